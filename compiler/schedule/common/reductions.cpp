#include <algorithm>

#include "compiler/schedule/common/templates.h"

namespace rlxc {
namespace {

constexpr int64_t kLongestSingleSum = 1 << 16;  // Longer f32 sums lose digits that show.

// Combines `term(column)` over a row, into a scalar.
Value fold_row(GroupWriter& w, int lanes, OpKind op, const std::function<Value(const Dim&)>& term) {
  const auto combine = [&](Value a, Value b) { return elementwise(op, {a, b}); };
  const Value identity = w.k.constant(w.dtype(), identity_of(op, w.dtype()));
  const Var partial = w.k.var(identity, w.shape()[-1] == 1 ? 1 : lanes);
  w.for_lanes(w.shape()[-1], lanes, [&](const Dim& column) {
    partial.set(combine(partial.get(), w.or_where_masked(term(column), identity)));
  });
  return fold_lanes(partial.get(), combine);
}

}  // namespace

// Lanes run along the last axis, whether that is reduced or kept.
Scheduled schedule_reduce(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group);
  const OpKind op = w.anchor().attributes.combine;
  const Shape& kept = w.shape();
  Shape reduced = Shape::filled(kept.rank(), 1);
  for (const int64_t axis : w.anchor().attributes.axes) reduced[axis] = w.input_shape(0)[axis];

  const bool is_long_sum =
      op == OpKind::Add && w.dtype() == DType::F32 && !proves_at_most(reduced.elements(), kLongestSingleSum);
  const DType wide = is_long_sum ? DType::F64 : w.dtype();
  const auto combine = [&](Value a, Value b) { return elementwise(op, {a, b}); };
  const auto identity = [&] { return w.k.constant(wide, identity_of(op, wide)); };
  const auto accumulate = [&](const Var& total, Index index, const Index& offset) {
    for (int axis = 0; axis < index.rank(); ++axis) index[axis] = index[axis] + offset[axis];
    total.set(combine(total.get(), w.or_where_masked(cast(w.input(0, index), wide), identity())));
  };

  w.for_rows(kept.drop_back(1), kept[-1] * reduced.elements(), [&](const Index& row) {
    const auto across_lanes = [&](const Dim& column) {
      const Index index = row.append({column});
      const bool folds = reduced[-1] != 1;
      const Var total = w.k.var(identity(), folds ? target.lanes : w.lanes());
      w.for_each(reduced.drop_back(1), [&](const Index& outer) {
        w.for_lanes(reduced[-1], target.lanes,
                    [&](const Dim& inner) { accumulate(total, index, outer.append({inner})); });
      });
      w.output(index, cast(folds ? fold_lanes(total.get(), combine) : total.get(), w.dtype()));
    };
    w.for_lanes(kept[-1], target.lanes, across_lanes, reduced.elements());
  });
  return w.finish("reduce");
}

Scheduled schedule_scan(const Graph& graph, const Group& group, const Target& /*target*/) {
  GroupWriter w(graph, group);
  const int64_t axis = w.anchor().attributes.axis;
  w.for_rows(w.shape().with(axis, 1), w.shape()[axis], [&](const Index& line) {
    const Var total = w.k.var(w.number(0));
    w.for_range(w.shape()[axis], [&](const Dim& position) {
      total.set(total + w.input(0, line.with(axis, position)));
      w.output(line.with(axis, position), total.get());
    });
  });
  return w.finish("scan");
}

Scheduled schedule_softmax(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group);
  if (w.dtype() != DType::F32) {
    throw Error("softmax '{}' is not available in f64", w.anchor().source).fix("export the model in float32");
  }
  w.for_rows(w.shape().drop_back(1), w.shape()[-1] * 4, [&](const Index& row) {
    const auto x = [&](const Dim& column) { return w.input(0, row.append({column})); };
    const Value top = fold_row(w, target.lanes, OpKind::Max, x);
    const auto weight = [&](const Dim& column) { return w.k.call("exp_nonpositive", DType::F32, {x(column) - top}); };
    const Value scale = 1 / fold_row(w, target.lanes, OpKind::Add, weight);
    w.for_lanes(w.shape()[-1], target.lanes,
                [&](const Dim& column) { w.output(row.append({column}), weight(column) * scale); });
  });
  return w.finish("softmax");
}

// The variance is that of the centred values: E[x^2] - E[x]^2 cancels to noise when the mean is large.
Scheduled schedule_norm(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group);
  const Dim columns = w.shape()[-1];
  w.for_rows(w.shape().drop_back(1), columns * 2, [&](const Index& row) {
    const auto mean = [&](const auto& term) {
      return fold_row(w, target.lanes, OpKind::Add, term) / cast(w.value(columns), w.dtype());
    };
    const auto x = [&](const Dim& column) { return w.input(0, row.append({column})); };
    const Value centre = w.anchor().op == OpKind::LayerNorm ? mean(x) : Value();
    const auto centred = [&](const Dim& column) { return centre ? x(column) - centre : x(column); };
    const Value variance = mean([&](const Dim& column) {
      const Value deviation = centred(column);
      return deviation * deviation;
    });
    const Value scale = 1 / unary(Code::Sqrt, variance + w.anchor().attributes.real);
    w.for_lanes(columns, target.lanes,
                [&](const Dim& column) { w.output(row.append({column}), centred(column) * scale); });
  });
  return w.finish(to_string(w.anchor().op));
}

}  // namespace rlxc
