#include "tests/random/draft.h"

#include <algorithm>

namespace rlxc::trials {
namespace {

constexpr int64_t kMostElements = 3000;

bool is_taken(DType dtype, Takes takes) {
  if (takes == Takes::Float || takes == Takes::Bits) return is_float(dtype) == (takes == Takes::Float);
  if (takes == Takes::NarrowFloat) return is_float(dtype) && dtype != DType::F64;
  return takes == Takes::Integer ? is_integer(dtype) : takes == Takes::Any || dtype != DType::Bool;
}

// Whether every run meets the graph's requirements, and is quick to evaluate.
bool can_run(const Draft& draft) {
  const Graph& graph = draft.trial.graph;
  const auto holds = [&](const Requirement& requirement) {
    const Dim excess = requirement.left - requirement.right;
    return draft.largest(excess) <= 0 && (!requirement.is_equality || draft.largest(0 - excess) <= 0);
  };
  const auto is_small = [&](const Node& node) {
    const bool is_weight = node.op == OpKind::Weight || node.op >= OpKind::Pack;
    return draft.largest(node.type.shape.elements()) <= kMostElements * (is_weight ? 4 : 1);
  };
  return std::ranges::all_of(graph.requirements, holds) && std::ranges::all_of(graph.nodes, is_small);
}

void try_move(Draft& draft) {
  const Trial before = draft.trial;
  const size_t results = draft.results.size();
  try {
    const Tensor result = random_move(draft)(draft);
    if (can_run(draft)) return draft.results.push_back(result);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the move is taken back, like one that cannot run.
  }
  draft.trial = before;
  draft.results.resize(results);
}

}  // namespace

Draft::Draft(uint64_t seed) : Dice(seed) {
  const int64_t symbols = below(3);
  trial.runs.resize(symbols + 1);
  for (int64_t i = 0; i < symbols; ++i) {
    const int64_t divisor = chance(15) ? one_of({2, 4, 8}) : 1;
    const Symbol symbol{i == 0 ? "n" : "m", {below(2) * divisor, one_of({16, 72, 4096, INT32_MAX})}, divisor};
    symbols_.push_back(graph().symbol(symbol));
    for (Run& run : trial.runs) {
      const int64_t wanted = chance(30) ? below(2) : chance(75) ? between(2, 9) : between(10, 40);
      run.bindings[symbol.name] = std::clamp(wanted / divisor * divisor, symbol.range.min, symbol.range.max);
    }
  }
}

Tensor Draft::add(OpKind op, const std::vector<Tensor>& inputs, const Attributes& attributes) {
  std::vector<NodeId> ids(inputs.size());
  std::ranges::transform(inputs, ids.begin(), &Tensor::id);
  return graph().add(op, ids, attributes);
}

DType Draft::dtype(Takes takes) {
  for (;;) {
    const DType dtype = chance(40) ? DType::F32 : static_cast<DType>(below(static_cast<int>(DType::F64) + 1));
    if (is_taken(dtype, takes)) return dtype;
  }
}

Dim Draft::extent() {
  if (!symbols_.empty() && chance(30)) return symbols_[below(std::ssize(symbols_))];
  if (chance(2)) return 0;
  return chance(78) ? between(1, 8) : one_of({9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 70, 130});
}

Shape Draft::shape(int64_t rank) {
  Shape result;
  while (result.rank() < rank) result.push_back(extent());
  return result;
}

int64_t Draft::largest(const Dim& dim) const {
  int64_t most = INT64_MIN;
  for (const Run& run : trial.runs) most = std::max(most, dim.evaluate(run.bindings));
  return most;
}

Tensor Draft::as(Tensor x, DType dtype) { return x.dtype() == dtype ? x : add(OpKind::Cast, {x}, DTypeAttrs{dtype}); }

Tensor Draft::recent(Takes takes, int least_rank) {
  if (!results.empty() && chance(93)) {
    const Tensor x = chance(65) ? results.back() : results[below(std::ssize(results))];
    if (x.rank() >= least_rank) return is_taken(x.dtype(), takes) ? x : as(x, dtype(takes));
  }
  const Shape extents = shape(std::max(least_rank, one_of({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5})));
  const DType type = dtype(takes);
  return results.emplace_back(fresh(type, extents, mix()));
}

Tensor Draft::recent_of_rank(Takes takes, int rank) {
  const Tensor x = recent(takes, std::min(rank, chance(50) ? 2 : rank));
  Shape extents = x.shape();
  while (extents.rank() < rank) extents = Shape{1}.append(extents);
  while (extents.rank() > rank) extents = extents.drop_front(1).with(0, extents[0] * extents[1]);
  return extents == x.shape() ? x : add(OpKind::Reshape, {x}, ShapeAttrs{extents});
}

Tensor Draft::operand(DType dtype, const Shape& shape) {
  for (const int64_t position : permutation(std::ssize(results))) {
    if (results[position].shape() == shape && chance(60)) return as(results[position], dtype);
  }
  if (!chance(shape.rank() == 0 ? 70 : 4)) return fresh(dtype, shape, mix());
  const Scalar value =
      chance(50) ? Scalar::of(dtype, one_of<double>({0, 1, 2, 3, -1, 0.5, -0.5})) : scalar(dtype, mix());
  const Tensor single = constant(graph(), dtype, value);
  return shape.rank() == 0 ? single : add(OpKind::Broadcast, {single}, ShapeAttrs{shape});
}

Tensor Draft::broadcastable(DType dtype, const Shape& to) {
  if (chance(45)) return operand(dtype, to);
  Shape extents;
  for (const Dim& dim : to.take_back(between(0, to.rank()))) extents.push_back(chance(30) ? 1 : dim);
  return operand(dtype, extents);
}

Tensor Draft::fresh(DType dtype, const Shape& shape, Mix mix) {
  if (shape.rank() > 1 && chance(12)) {
    const Ints order = permutation(shape.rank());
    return add(OpKind::Transpose, {fresh(dtype, shape.pick(order), mix)}, TransposeAttrs{inverse(order)});
  }
  // An input's extents cannot be expressions, so those are cut from fixed ones.
  Shape whole, starts;
  for (const Dim& dim : shape) {
    const bool is_cut = chance(4) || (!dim.is_constant() && std::ranges::count(symbols_, dim) == 0);
    starts.push_back(is_cut ? below(3) : 0);
    whole.push_back(is_cut ? starts[-1] + std::max<int64_t>(largest(dim), 0) : dim);
  }
  const Tensor x = declare(dtype, whole, mix);
  return whole == shape
             ? x
             : add(OpKind::Slice, {x}, SliceAttrs{.shape = shape, .starts = starts, .steps = Ints(x.rank(), 1)});
}

Tensor Draft::declare(DType dtype, const Shape& shape, Mix mix) {
  if (largest(shape.elements()) > 4 * kMostElements) throw Error("{} is too large", shape);
  const std::string name = fmt::format("x{}", graph().size());
  if (shape.is_static() && chance(30)) return graph().weight(name, {array(dtype, shape.evaluate({}), mix)});
  for (Run& run : trial.runs) run.inputs[name] = array(dtype, shape.evaluate(run.bindings), mix);
  return graph().input(name, {dtype, shape});
}

Trial random_trial(uint64_t seed) {
  Draft draft(seed);
  const int64_t wanted = draft.between(2, draft.chance(10) ? 20 : 8);
  while (std::ssize(draft.results) < wanted) try_move(draft);

  // Whatever nothing reads is an output, and so is some of the rest.
  Graph& graph = draft.graph();
  std::set<NodeId> read;
  for (const Node& node : graph.nodes) read.insert(node.inputs.begin(), node.inputs.end());
  for (const Tensor result : draft.results) {
    if (read.contains(result.id) && !draft.chance(12)) continue;
    graph.output(fmt::format("y{}", graph.outputs.size()), result);
  }
  if (graph.outputs.empty()) graph.output("y", draft.results.back());
  graph.remove_dead_nodes();
  return std::move(draft.trial);
}

}  // namespace rlxc::trials
