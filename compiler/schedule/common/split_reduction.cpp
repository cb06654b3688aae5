#include "compiler/schedule/common/split_reduction.h"

namespace rlxc {
namespace {

Scheduled schedule_combine(const Graph& graph, const Group& group, const Target& target, const Workspace& partials,
                           OpKind op) {
  GroupWriter w(graph, group, target);
  const Shape &shape = w.shape(), splits = {partials.type.shape[0], 1};
  const auto combine = [&](Value a, Value b) { return elementwise(op, {a, b}); };
  w.form_teams(shape, splits);
  w.for_elements(shape.drop_back(1), shape[-1], splits[0], [&](const Index& row, const Dim& column) {
    const Index index = row.append({column});
    const Var accumulator = w.k.var(w.k.constant(w.dtype(), identity_of(op, w.dtype())), w.lanes());
    w.for_reduction(splits, [&](const Index& split) {
      accumulator.set(combine(accumulator.get(), w.read(partials, Index{split[0]}.append(index))));
    });
    const Value result = w.reduce_team(accumulator.get(), combine);
    w.once_per_team([&] { w.output(index, result); });
  });
  return w.finish("combine_splits");
}

}  // namespace

GroupWriter ReductionSplit::writer(const Graph& graph, const Group& group, const Target& target) const {
  if (!partials) return {graph, group, target};
  return {graph, group, target, {*partials}};
}

void ReductionSplit::output(GroupWriter& w, const Dim& split, const Index& index, Value x) const {
  partials ? w.write(*partials, Index{split}.append(index), x) : w.output(index, x);
}

Variant split_reduction(const Graph& graph, const Group& group, const Target& target, int count, OpKind combine,
                        const std::function<Scheduled(const ReductionSplit&)>& schedule_partials) {
  const TensorType& type = graph[*group.anchor].type;
  Variant variant;
  const Workspace partials = variant.add_workspace({compute_type(type.dtype), Shape{count}.append(type.shape)});
  variant.add_launch(schedule_partials({count, partials}));
  variant.add_launch(schedule_combine(graph, group, target, partials, combine));
  return variant;
}

}  // namespace rlxc
