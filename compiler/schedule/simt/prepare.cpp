#include <algorithm>

#include "compiler/graph/build.h"
#include "compiler/graph/composites.h"
#include "compiler/graph/quantized.h"
#include "compiler/passes/split_attention.h"
#include "compiler/schedule/simt/simt.h"

namespace rlxc {
namespace {

using enum OpKind;

constexpr int64_t kAlignedColumns = 8, kPanelColumns = 64;
// A sum is split across workgroups if it has at most this many results, each of at least this many terms.
constexpr int64_t kFewProducts = 128 * 128, kDeepProduct = 8192, kFewSums = 64, kLongSum = 1 << 17;
constexpr int64_t kProductParts = 16, kSumParts = 256;
constexpr int64_t kKeysPerPart = 128;  // A thread each, which every device allows.
constexpr int kMostWeightSteps = 10;   // It bounds the search, which would otherwise follow every path through a graph.

bool comes_from_weights(Tensor x, int steps = 0) {
  while (x.node().inputs.size() == 1 && x.shape().is_static()) x = x.input(0);
  if (x.node().inputs.size() == 2 && info(x.node().op).role == Role::Elementwise && steps < kMostWeightSteps) {
    return comes_from_weights(x.input(0), steps + 1) && comes_from_weights(x.input(1), steps + 1);
  }
  return x.is(Weight) || x.is(Constant);
}

// Init narrows the weights once, and starts each of their rows on a whole vector.
Tensor prepared(Tensor weights, Precision precision) {
  if (weights.is(Pack) || !comes_from_weights(weights)) return weights;
  if (weights.dtype() == DType::F32 && precision >= Precision::F16) {
    weights = cast(weights, precision == Precision::F16 ? DType::F16 : DType::BF16);
  }
  const Dim& columns = weights.shape()[-1];
  const bool is_ragged = columns % kAlignedColumns != 0 && proves_below(kPanelColumns, columns);
  return is_ragged ? make(Pack, {weights}, {.extent = kPanelColumns}) : weights;
}

// Cuts `axis` in two, of which the first has `parts` entries. The last part is made up with `fill`.
Tensor cut(Tensor x, int axis, int64_t parts, Scalar fill) {
  const Shape shape = x.shape();
  const Dim length = ceil_div(shape[axis], parts * kAlignedColumns) * kAlignedColumns;
  if (length * parts != shape[axis]) {
    x = make(Pad, {x, constant(*x.graph, x.dtype(), fill)},
             {.shape = shape.with(axis, length * parts), .starts = Shape::filled(shape.rank(), 0)});
  }
  return reshape(x, shape.slice(0, axis).append({parts, length}).append(shape.drop_front(axis + 1)));
}

// Split-K across workgroups: a batch of shallower products, and a sum that takes the epilogue.
Tensor split_product(Tensor y, Precision precision) {
  const Tensor a = y.input(0), b = y.input(1);
  if (is_half(b.dtype()) || a.shape()[-1] % (kProductParts * kAlignedColumns) != 0 || b.is(Pack) || b.is(Unpack) ||
      !proves_at_most(kDeepProduct, a.shape()[-1]) || !proves_at_most(y.shape().elements(), kFewProducts)) {
    return {};
  }
  const Tensor lefts = move_axis(cut(a, a.rank() - 1, kProductParts, {}), a.rank() - 1, a.rank() - 2);
  const Tensor parts = matmul(lefts, prepared(cut(b, b.rank() - 2, kProductParts, {}), precision));
  return reshape(reduce(parts, Add, {y.rank() - 2}), y.shape());
}

Tensor split_reduction(Tensor y) {
  const Tensor x = y.input(0);
  const Attributes& attributes = y.attributes();
  Dim terms = 1;
  for (const int64_t axis : attributes.axes) terms = terms * x.shape()[axis];
  if (!proves_at_most(kLongSum, terms) || !proves_at_most(y.shape().elements(), kFewSums)) return {};
  // The reduced axes must be neighbours, so that they can be taken as one.
  const auto [first, last] = std::ranges::minmax(attributes.axes);
  if (last - first + 1 != std::ssize(attributes.axes)) return {};
  const Tensor wide = attributes.combine == Add || attributes.combine == Mul ? widen(x) : x;
  const Tensor flat = reshape(wide, x.shape().slice(0, first).append({terms}).append(x.shape().drop_front(last + 1)));
  const Tensor parts = cut(flat, static_cast<int>(first), kSumParts, identity_of(attributes.combine, wide.dtype()));
  const Tensor total = reduce(reduce(parts, attributes.combine, {first + 1}), attributes.combine, {first});
  return cast(reshape(total, y.shape()), y.dtype());
}

}  // namespace

Graph prepare_for_simt(const Graph& graph, Precision precision) {
  return rewrite(graph, [&](Tensor y) -> Tensor {
    if (y.is(Dequantize)) return decompose(y);
    if (y.is(Attention)) return with_attention_parts(y, kKeysPerPart);
    if (y.is(Reduce)) return split_reduction(y);
    if (!y.is(MatMul) && !y.is(Conv)) return {};
    if (y.attributes().extent == kPaired) {
      throw Error("'{}' multiplies pairs of integers, which only a CPU does", y.node().source)
          .fix("compile from the original model, not from the graph text of another target");
    }
    if (const Tensor split = y.is(MatMul) ? split_product(y, precision) : Tensor()) return split;
    return make(y.node().op, {y.input(0), prepared(y.input(1), precision)}, y.attributes());
  });
}

}  // namespace rlxc
