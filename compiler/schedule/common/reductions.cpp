#include <cmath>

#include "compiler/schedule/common/templates.h"

namespace rlxc {
namespace {

constexpr int64_t kLongestSingleSum = 1 << 16;  // Longer f32 sums lose digits that show.

struct RowSplit {
  Dim count;                             // Of the workgroups that share each row.
  std::vector<Workspace> partials = {};  // What they find in each pass but the last.
  size_t launch = 0;

  bool is_last() const { return launch == partials.size(); }
};

// A template that passes over each row several times. Where rows are split, it is written once for each launch. A
// launch makes one of the passes, and finds the results of the earlier ones in their workspaces.
class RowPasses {
 public:
  using Element = std::function<Value(const Dim& column)>;

  RowPasses(const Graph& graph, const Group& group, const Target& target, const RowSplit& split)
      : w(split.is_last() ? GroupWriter(graph, group, target)
                          : GroupWriter(graph, group, target, {split.partials[split.launch]})),
        split_(split),
        part_(w.form_split_teams(w.shape().with(-1, 1), {w.shape()[-1]}, split.count)) {}

  // Combines the elements of a row into a scalar.
  Value reduce(const Index& row, OpKind op, const Element& element) {
    const auto combine = [&](Value a, Value b) { return elementwise(op, {a, b}); };
    const Value identity = w.k.constant(w.dtype(), identity_of(op, w.dtype()));
    const size_t pass = passes_++;
    if (pass < split_.launch) {
      const Var total = w.k.var(identity);
      w.for_members(split_.count, [&](const Dim& part) {
        const Value partial = w.read(split_.partials[pass], row.append({part}));
        total.set(combine(total.get(), partial));
      });
      return w.reduce_team(total.get(), combine);
    }
    if (pass > split_.launch && !split_.is_last()) return identity;  // Nothing will use it.
    const Var partial = w.k.var(identity, w.lanes_along(w.shape()[-1]));
    w.for_reduction({w.shape()[-1]}, [&](const Index& column) {
      partial.set(combine(partial.get(), w.or_where_masked(element(column[0]), identity)));
    });
    const Value total = w.reduce_team(reduce_lanes(partial.get(), combine), combine);
    if (!split_.is_last()) w.once_per_team([&] { w.write(split_.partials[pass], row.append({part_}), total); });
    return total;
  }

  void output(const Index& row, const Element& element) {
    if (!split_.is_last()) return;
    w.for_reduction({w.shape()[-1]}, [&](const Index& column) { w.output(row.append(column), element(column[0])); });
  }

  Scheduled finish() { return w.finish(to_string(w.anchor().op) + (split_.is_last() ? "" : "_pass")); }

  GroupWriter w;

 private:
  const RowSplit& split_;
  Dim part_;
  size_t passes_ = 0;
};

void write_softmax(RowPasses& passes) {
  GroupWriter& w = passes.w;
  w.for_rows(w.shape().drop_back(1), w.shape()[-1] * 4, [&](const Index& row) {
    const auto x = [&](const Dim& column) { return w.input(0, row.append({column})); };
    const Value row_max = passes.reduce(row, OpKind::Max, x);
    const auto weight = [&](const Dim& column) {
      return w.k.call("exp_nonpositive", DType::F32, {x(column) - row_max});
    };
    const Value scale = 1 / passes.reduce(row, OpKind::Add, weight);
    passes.output(row, [&](const Dim& column) { return weight(column) * scale; });
  });
}

// The variance is that of the centred values: E[x^2] - E[x]^2 cancels to noise when the mean is large.
void write_norm(RowPasses& passes) {
  GroupWriter& w = passes.w;
  const Dim columns = w.shape()[-1];
  w.for_rows(w.shape().drop_back(1), columns * 2, [&](const Index& row) {
    const auto mean = [&](const auto& element) {
      return passes.reduce(row, OpKind::Add, element) / cast(w.value(columns), w.dtype());
    };
    const auto x = [&](const Dim& column) { return w.input(0, row.append({column})); };
    const Value centre = w.anchor().op == OpKind::LayerNorm ? mean(x) : Value();
    const auto centred = [&](const Dim& column) { return centre ? x(column) - centre : x(column); };
    const Value variance = mean([&](const Dim& column) {
      const Value deviation = centred(column);
      return deviation * deviation;
    });
    const Value scale = 1 / unary(Opcode::Sqrt, variance + w.anchor().attrs<NormAttrs>().epsilon);
    passes.output(row, [&](const Dim& column) { return centred(column) * scale; });
  });
}

}  // namespace

bool is_long_sum(const Graph& graph, const Node& reduce) {
  return reduce.attributes.combine() == OpKind::Add && compute_type(reduce.type.dtype) == DType::F32 &&
         !proves_at_most(reduced_extents(graph, reduce).elements(), kLongestSingleSum);
}

void add_compensated(const Var& accumulator, const Var& excess, Value element) {
  const Value corrected = element - excess, sum = accumulator + corrected, error = (sum - accumulator) - corrected;
  excess.set(select(unary(Opcode::Abs, error) < HUGE_VAL, error, 0.0));
  accumulator.set(sum);
}

Shape reduced_extents(const Graph& graph, const Node& reduce) {
  Shape extents = Shape::filled(reduce.type.shape.rank(), 1);
  for (const int64_t axis : reduce.attrs<ReduceAttrs>().axes) extents[axis] = graph[reduce.inputs[0]].type.shape[axis];
  return extents;
}

// Lanes run along the last axis, whether that is reduced or kept.
Scheduled schedule_reduce(const Graph& graph, const Group& group, const Target& target, const ReductionSplit& splits) {
  GroupWriter w = splits.writer(graph, group, target);
  const OpKind op = w.anchor().attributes.combine();
  const Shape& kept = w.shape();
  const Shape reduced = reduced_extents(graph, w.anchor());
  const bool reduces_lanes = reduced[-1] != 1;
  const bool compensates = is_long_sum(graph, w.anchor());
  const auto combine = [&](Value a, Value b) { return elementwise(op, {a, b}); };

  const Dim split = w.form_split_teams(kept, reduced, splits.count);
  w.for_elements(kept.drop_back(1), kept[-1], reduced.elements(), [&](const Index& row, const Dim& column) {
    const Index index = row.append({column});
    const Value identity = w.k.constant(w.dtype(), identity_of(op, w.dtype()));
    const int lanes = reduces_lanes ? w.lanes_along(reduced[-1]) : w.lanes();
    const Var accumulator = w.k.var(identity, lanes), excess = w.k.var(identity, lanes);
    w.for_reduction(reduced, [&](Index source) {
      for (int axis = 0; axis < index.rank(); ++axis) source[axis] = source[axis] + index[axis];
      const Value element = w.or_where_masked(w.input(0, source), identity);
      compensates ? add_compensated(accumulator, excess, element)
                  : accumulator.set(combine(accumulator.get(), element));
    });
    const Value result =
        w.reduce_team(reduces_lanes ? reduce_lanes(accumulator.get(), combine) : accumulator.get(), combine);
    w.once_per_team([&] { splits.output(w, split, index, result); });
  });
  return w.finish("reduce");
}

Scheduled schedule_scan(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group, target);
  const int64_t axis = w.anchor().attrs<ScanAttrs>().axis;
  w.for_rows(w.shape().with(axis, 1), w.shape()[axis], [&](const Index& line) {
    const OpKind combine = w.anchor().attributes.combine();
    const Var accumulator = w.k.var(w.k.constant(w.dtype(), identity_of(combine, w.dtype())));
    w.for_range(w.shape()[axis], [&](const Dim& position) {
      accumulator.set(elementwise(combine, {accumulator.get(), w.input(0, line.with(axis, position))}));
      w.output(line.with(axis, position), accumulator.get());
    });
  });
  return w.finish("scan");
}

Variant schedule_row_passes(const Graph& graph, const Group& group, const Target& target, const Dim& splits) {
  const Node& node = graph[*group.anchor];
  const size_t reductions = splits == 1 ? 0 : node.op == OpKind::RmsNorm ? 1 : 2;
  Variant variant;
  RowSplit split{splits};
  while (split.partials.size() < reductions) {
    split.partials.push_back(variant.add_workspace({compute_type(node.type.dtype), node.type.shape.with(-1, splits)}));
  }
  for (; split.launch <= reductions; ++split.launch) {
    RowPasses passes(graph, group, target, split);
    node.op == OpKind::Softmax ? write_softmax(passes) : write_norm(passes);
    variant.add_launch(passes.finish());
  }
  return variant;
}

}  // namespace rlxc
