#include "compiler/frontend/exported/cache.h"

#include <algorithm>

#include "compiler/frontend/exported/padding.h"
#include "compiler/frontend/exported/rows.h"
#include "compiler/graph/build.h"
#include "compiler/graph/evaluate.h"
#include "compiler/graph/index_checks.h"
#include "runtime/executable/decoder_interface.h"

namespace rlxc::exported {
namespace {

using enum OpKind;

// Exporters put these between a model's ports and its cache.
NodeId behind_conversions(const Graph& graph, NodeId id) {
  while (graph[id].op == Cast || graph[id].op == Reshape) id = graph[id].inputs[0];
  return id;
}

bool is_past_input(const Node& node) { return node.op == State && grows(node.type.shape); }

// By each present, which is a concat, the past that it extends.
std::map<NodeId, NodeId> find_presents(const Graph& step) {
  std::map<NodeId, NodeId> pasts;
  for (const Graph::Output& output : step.outputs) {
    const NodeId id = behind_conversions(step, output.node);
    const Node& node = step[id];
    if (node.op != Concat || node.inputs.size() != 2) continue;
    const NodeId past = behind_conversions(step, node.inputs[0]);
    const bool appends =
        grows(node.type.shape[node.attrs<AxisAttrs>().axis]) && !grows(step[node.inputs[1]].type.shape);
    if (appends && is_past_input(step[past])) pasts[id] = past;
  }
  return pasts;
}

// The head multiplies only the rows whose logits are wanted.
Tensor without_skipped(Tensor logits, const Dim& skipped) {
  const Dim count = logits.shape()[1] - skipped;
  int products = 0;
  const Rows wanted{count, [&](Tensor x, int axis) { return slice(x, axis, skipped, count); },
                    [&](Tensor x) { return !x.is(MatMul) || products++ == 0; }};
  return wanted.of(logits, 1);
}

}  // namespace

Graph past_to_state(const Graph& step) {
  const std::map<NodeId, NodeId> pasts = find_presents(step);
  const Dim tokens = step[step.outputs[0].node].type.shape[1];
  Graph graph;
  graph.symbols = step.symbols;
  graph.weights = step.weights;
  for (const Requirement& requirement : step.requirements) graph.require(requirement, requirement.stage);
  const Dim capacity = graph.symbol({kCapacitySetting});
  const Tensor position = graph.setting(kPositionSetting);
  require_indices(position, {max(capacity, tokens) - tokens + 1});
  const Padding padding(position, tokens);

  std::vector<Tensor> values(step.size());  // A past has none.
  const auto value = [&](NodeId id) {
    if (values[id]) return values[id];
    throw Error("it does not just append to its input '{}' and return the whole, so that cannot become a cache",
                step[behind_conversions(step, id)].name())
        .fix("run the file through rlxc.InferenceSession, and feed it each past");
  };
  for (NodeId id = 0; id < step.size(); ++id) {
    const Node& node = step[id];
    graph.source = node.source;
    if (const auto past = pasts.find(id); past != pasts.end()) {
      const Tensor state = graph.state(step[past->second].name(), node.type);
      values[id] = update(state, value(node.inputs[1]), position, node.attrs<AxisAttrs>().axis);
    } else if (!is_past_input(step[behind_conversions(step, id)])) {
      std::vector<Tensor> inputs(node.inputs.size());
      std::ranges::transform(node.inputs, inputs.begin(), value);
      values[id] = padding.apply(node, std::move(inputs));
    }
  }
  const Dim skipped = min(graph.symbol({kSkippedSetting, capacity.range()}), tokens);
  const Tensor logits = cast(value(step.outputs[0].node), DType::F32);
  graph.output(kLogitsOutput, without_skipped(logits, skipped));
  graph.remove_dead_nodes();
  return graph;
}

// The first layer's mask is evaluated for two tokens that follow one.
bool hides_later_tokens(const Graph& step) {
  constexpr double kHidden = -1e4;  // The least that exporters add.
  const auto layer = std::ranges::find_if(step.nodes, [&](const Node& node) {
    return node.op == Attention && grows(step[node.inputs[kKeys]].type.shape[-2]);
  });
  if (layer == step.nodes.end() || !layer->attrs<AttentionAttrs>().has_mask) return false;
  Graph part = step;
  const Tensor mask = {&part, layer->inputs[kMask]};
  part.outputs = {{"mask", broadcast(mask, layer->type.shape.with(-1, step[layer->inputs[kKeys]].type.shape[-2])).id}};
  part.remove_dead_nodes();
  Bindings sample;
  for (Symbol& symbol : part.symbols) sample[symbol.name] = symbol.range.min = symbol.name == kCapacitySetting ? 3 : 2;
  Arrays inputs;
  for (const Node& node : part.nodes) {
    if (node.op == Input) inputs[node.name()] = Array::zeros(node.type.dtype, node.type.shape.evaluate(sample));
  }
  const Array scores = evaluate(part, inputs).at(0);
  const auto is_hidden = [&](int64_t query, int64_t key) { return scores.get(query * 3 + key).real <= kHidden; };
  return scores.size() >= 6 && is_hidden(0, 2) && !is_hidden(0, 1) && !is_hidden(1, 2);
}

}  // namespace rlxc::exported
