#include "compiler/graph/index_checks.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/element_formula.h"

namespace rlxc {
namespace {

constexpr int kMostBoundVisits = 200;          // A node is visited once for each path to it.
constexpr int64_t kMostHostIndices = 1 << 16;  // A kernel looks through more than these sooner.

// Of all the elements of a tensor of integers. Either may be unknown.
struct Bounds {
  std::optional<Dim> low, high;

  bool lies_within(const Dim& least, const Dim& most) const {
    return low && high && proves_at_most(least, *low) && proves_at_most(*high, most);
  }
};

using PickBound = Dim (*)(const Dim&, const Dim&);

std::optional<Dim> of_both(PickBound pick, const std::optional<Dim>& a, const std::optional<Dim>& b) {
  return a && b ? std::optional(pick(*a, *b)) : std::nullopt;
}

std::optional<Dim> of_either(PickBound pick, const std::optional<Dim>& a, const std::optional<Dim>& b) {
  return a && b ? pick(*a, *b) : a ? a : b;
}

Bounds hull(const Bounds& a, const Bounds& b) { return {of_both(min, a.low, b.low), of_both(max, a.high, b.high)}; }

Bounds bounds_of_values(const Array& array) {
  Range range{INT64_MAX, INT64_MIN};
  for (int64_t i = 0; i < array.size(); ++i) {
    range = {std::min(range.min, array.get(i).integer), std::max(range.max, array.get(i).integer)};
  }
  return {range.min, range.max};
}

Bounds combine_bounds(OpKind op, const Bounds& a, const Bounds& b) {
  if (op == OpKind::Min) return {of_both(min, a.low, b.low), of_either(min, a.high, b.high)};
  if (op == OpKind::Max) return {of_either(max, a.low, b.low), of_both(max, a.high, b.high)};
  if (!a.low || !a.high || !b.low || !b.high) return {};  // It may wrap.
  if (op == OpKind::Add) return {*a.low + *b.low, *a.high + *b.high};
  if (op == OpKind::Sub) return {*a.low - *b.high, *a.high - *b.low};
  if (!proves_at_most(0, *a.low) || !proves_at_most(0, *b.low)) return {};
  return op == OpKind::Mul ? Bounds{*a.low * *b.low, *a.high * *b.high} : Bounds{0, *b.high - 1};
}

class BoundFinder {
 public:
  Bounds find(Tensor x) {
    if (is_float(x.dtype())) return {};
    Bounds found = ++visits_ > kMostBoundVisits ? Bounds() : follow(x);
    if (x.dtype() == DType::I64) return found;
    if (x.dtype() == DType::U64) return found.lies_within(0, INT32_MAX) ? found : Bounds();
    const Dim least = Scalar::of(x.dtype(), x.dtype() == DType::Bool ? 0 : -HUGE_VAL).integer;
    const Dim most = Scalar::of(x.dtype(), HUGE_VAL).integer;
    return found.lies_within(least, most) ? found : Bounds{least, most};
  }

 private:
  Bounds follow(Tensor x) {
    using enum OpKind;
    if (info(x.node().op).role == Role::View) return find(x.input(0));
    // clang-format off
    switch (x.node().op) {
      case Constant: return {x.attrs<ConstantAttrs>().value.integer, x.attrs<ConstantAttrs>().value.integer};
      case Extent: return {x.attrs<ExtentAttrs>().value, x.attrs<ExtentAttrs>().value};
      case Iota: return {0, x.shape()[0] - 1};
      case Sort: return {0, x.input(0).shape()[-1] - 1};
      case Weight: return x.node().is_constant ? bounds_of_values(x.graph->weights.at(x.node().name()).array) : Bounds();
      case Cast: return x.dtype() == DType::Bool ? Bounds() : find(x.input(0));
      case Gather: return find(x.input(0));
      case Select: return hull(find(x.input(1)), find(x.input(2)));
      case Add: case Sub: case Mul: case Rem: case Min: case Max:
        return combine_bounds(x.node().op, find(x.input(0)), find(x.input(1)));
      default: return {};
    }
    // clang-format on
  }

  int visits_ = 0;
};

// Bounds know of weights and clamps, and a formula knows which element is which.
bool proves_in_range(Tensor indices, const Dim& least, const Dim& most) try {
  if (indices.shape().elements() == 0 || BoundFinder().find(indices).lies_within(least, most)) return true;
  Index index;
  for (const Dim& size : indices.shape()) index.push_back(size == 1 ? 0 : Dim::index(index.rank() + 1, size));
  const std::optional<Dim> element = element_formula(*indices.graph, indices.id, index);
  return Bounds{element, element}.lies_within(least, most);
} catch (const Error&) {
  return false;  // A bound has overflowed.
}

// One index, which is out of range if any is: as unsigned numbers, those below `least` lie the furthest above it.
// Where there is none, it is `least`.
Tensor worst_index(Tensor indices, const Dim& least) {
  const Tensor wide = with_rank(cast(indices, DType::I64), 1), start = extent(*indices.graph, least);
  return cast(reduce(cast(wide - start, DType::U64), OpKind::Max, count_up(0, wide.rank())), DType::I64) + start;
}

}  // namespace

void require_indices(Tensor indices, IndexAttrs range) {
  const Tensor origin = origin_of_indices(indices, range);
  const Dim least = range.counts_from_end ? 0 - range.limit : 0, count = origin.shape().elements();
  if (proves_in_range(indices, least, range.limit - 1)) return;
  Graph& graph = *origin.graph;
  if (origin.is(OpKind::Iota) && graph.require(positions_fit(origin, range.limit, graph.source))) return;
  const bool is_read_whole =
      origin.is(OpKind::Input) ? !proves_below(kMostHostIndices, count) : count == 1 && !origin.is(OpKind::Variable);
  if (!is_read_whole) range.limit = max(range.limit, 1 - min(count, 1));  // Nothing may be taken from nothing.
  make(OpKind::CheckIndices, {is_read_whole ? origin : worst_index(origin, least)}, range);
}

Tensor origin_of_indices(Tensor indices, IndexAttrs& range) {
  for (;; indices = indices.input(0)) {
    range.counts_from_end = range.counts_from_end && is_signed(indices.dtype());
    const bool widens = indices.is(OpKind::Cast) && is_signed(indices.input(0).dtype()) &&
                        size_of(indices.dtype()) >= std::min(size_of(indices.input(0).dtype()), 4);
    if (!widens && !indices.is(OpKind::Reshape) && !indices.is(OpKind::Transpose) && !indices.is(OpKind::Broadcast)) {
      return indices;
    }
  }
}

Requirement positions_fit(Tensor iota, const Dim& limit, const std::string& source) {
  return {iota.shape()[0], limit, false, fmt::format("gather '{}': positions must lie within the table", source)};
}

}  // namespace rlxc
