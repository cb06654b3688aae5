// A backward kernel is its forward one, applied to variables and differentiated.

#include "compiler/frontend/ck/backward.h"

#include <algorithm>

#include "compiler/frontend/ck/call.h"
#include "compiler/frontend/ck/standard.h"
#include "compiler/graph/build.h"
#include "compiler/graph/gradients.h"

namespace rlxc::ck {
namespace {

class BackwardCall : public Call {
 public:
  using Call::Call;

  void run() {
    static const std::map<std::string, void (BackwardCall::*)()> kernels = {
        {"rmsnorm", &BackwardCall::rmsnorm},     {"qkv_project", &BackwardCall::qkv_project},
        {"rope", &BackwardCall::rope},           {"attention", &BackwardCall::attention},
        {"attn_proj", &BackwardCall::attn_proj}, {"residual_add", &BackwardCall::residual_add},
        {"mlp_up", &BackwardCall::mlp_up},       {"swiglu", &BackwardCall::swiglu},
        {"mlp_down", &BackwardCall::mlp_down}};
    if (calls_.prefill) (this->*kernels.at(node_.op))();
  }

 private:
  using Writer = decoder::Writer;

  void rmsnorm() {
    const Tensor x = variable(in("input")), gain = variable(in("gamma"));
    const Parts found = pull_back({normalized(x, gain, file_.config), in("d_out")}, {x, gain});
    add("d_input", {found[0]});  // It holds the gradient of the residual branch.
    add("d_gamma", {found[1]});
  }

  void qkv_project() {
    const Tensor x = in("input"), q = Writer::join_heads(in("d_q")), k = Writer::join_heads(in("d_k")),
                 v = Writer::join_heads(in("d_v"));
    const Tensor from_q = linear(x, {q}, "wq", "d_wq", "d_bq"), from_k = linear(x, {k}, "wk", "d_wk", "d_bk");
    out("d_input", {from_q + from_k + linear(x, {v}, "wv", "d_wv", "d_bv")});
  }

  void rope() {
    const Tensor q = in("d_q_out"), k = in("d_k_out"), cos = in("cos_cache"), sin = in("sin_cache");
    out("d_q", {make(OpKind::Rope, {q, cos, -sin})});
    out("d_k", {make(OpKind::Rope, {k, cos, -sin})});
  }

  void attention() {
    const Tensor q = variable(in("q")), k = variable(in("k")), v = variable(in("v"));
    const Parts found = pull_back({writer_.attend(node_.label(position_), q, k, v), in("d_out")}, {q, k, v});
    out("d_q", {found[0]});
    out("d_k", {found[1]});
    out("d_v", {found[2]});
    spoil("d_scores");
  }

  void attn_proj() {
    const Tensor joined = linear(Writer::join_heads(in("attn_out")), parts("d_out"), "wo", "d_wo", "d_bo");
    out("d_attn_out", {Writer::split_heads(joined, file_.config.heads)});
  }

  void residual_add() {
    const Tensor gradient = in("d_out");
    out("d_a", {gradient});
    out("d_b", {gradient});
  }

  void mlp_up() { out("d_input", {linear(in("input"), parts("d_out"), "w1", "d_w1", "d_b1")}); }

  void swiglu() {
    const Parts halves = parts("fc1_out");
    const Tensor gate = variable(halves[0]), rest = variable(halves[1]);
    out("d_input", pull_back({make(OpKind::Silu, {gate}) * rest, in("d_out")}, {gate, rest}));
  }

  void mlp_down() { out("d_input", {linear(in("swiglu_out"), parts("d_out"), "w2", "d_w2", "d_b2")}); }

  // Adds to the gradients of a matrix and its bias, and returns that of `input`.
  Tensor linear(Tensor input, const Parts& gradients, const char* matrix, const char* of_matrix, const char* of_bias) {
    Parts matrices = parts(matrix), biases;
    Tensor total;
    for (size_t i = 0; i < matrices.size(); ++i) {
      const Tensor x = variable(input), weights = variable(matrices[i]);
      const Parts found = pull_back({matmul(x, weights), gradients[i]}, {x, weights});
      total = total ? total + found[0] : found[0];
      matrices[i] = found[1];
      biases.push_back(reshape(reduce(gradients[i], OpKind::Add, {0, 1}), {weights.shape()[1]}));
    }
    add(of_matrix, matrices);
    add(of_bias, biases);
    return total;
  }

  // A gradient that is not bound is not wanted.
  void add(std::string_view argument, Parts terms) {
    if (!has(argument)) return;
    const Parts held = memory_.holds(use(argument)) ? parts(argument) : Parts();
    for (size_t i = 0; i < held.size(); ++i) terms[i] = terms[i] + held[i];
    out(argument, terms);
  }
};

// No node says what comes after the layers. Returns the gradient of the last one's output.
Tensor pull_back_head(const File& file, Memory& memory, std::vector<Seed>& seeds) {
  const auto read = [&](std::string_view name) { return memory.read(memory.named(name, file.config.layers - 1))[0]; };
  const Tensor x = variable(read("output")), gain = variable(read("final_ln_weight")),
               head = variable(read("lm_head_weight"));
  const Parts found =
      pull_back(seed_from_input("logits", matmul(normalized(x, gain, file.config), head)), {x, gain, head});
  seeds.insert(seeds.end(), {{gain.input(0), found[1]}, {head.input(0), found[2]}});
  return found[0];
}

// A weight's gradient is whatever the nodes have left in the buffer that is named after it.
void collect_gradients(const File& file, Memory& memory, int64_t layer, std::vector<Seed>& seeds) {
  for (const Buffer& buffer : file.buffers) {
    const std::string name = "d_" + buffer.name;
    const Buffer* standard = find_standard_buffer(buffer.name);
    const bool is_layer_weight = standard && standard->role == Role::Weight && standard->scope == Scope::Layer;
    if (!is_layer_weight || !file.is_enabled(buffer) || !has_buffer(file, name)) continue;
    if (!memory.holds(memory.named(name, layer))) continue;
    const Parts weights = memory.read(memory.named(buffer.name, layer)), found = memory.read(memory.named(name, layer));
    for (size_t i = 0; i < weights.size(); ++i) seeds.push_back({weights[i], found[i]});
  }
}

}  // namespace

File forward_twin(File file) {
  const File standard = standard_file(file.config, file.meta, false);
  file.nodes = standard.nodes;
  for (Node& node : file.nodes) {
    for (const auto& [argument, buffer] : std::exchange(node.bindings, {})) {
      if (const auto own = file.find_buffer(standard.buffers[buffer].name)) node.bindings.push_back({argument, *own});
    }
  }
  return file;
}

Graph follow_backward(const File& file, Memory& memory, decoder::Writer& writer, Tensor embedded) {
  std::vector<Seed> seeds;
  Tensor gradient = pull_back_head(file, memory, seeds);
  for (int64_t layer = file.config.layers; layer-- > 0;) {
    memory.write(memory.named("d_output", layer), {gradient});
    for (size_t position = 0; position < file.nodes.size(); ++position) try {
        if (file.nodes[position].layer == layer) BackwardCall(file, position, memory, writer).run();
      } catch (const Error& error) {
        throw error.within("{}", file.nodes[position].label(position));
      }
    try {
      gradient = memory.read(memory.named("d_input", layer))[0];
    } catch (const Error& error) {
      throw error.within("what comes before layer {}", layer);
    }
    collect_gradients(file, memory, layer, seeds);
  }
  seeds.push_back({embedded, gradient});
  output_gradients(writer.graph, seeds);
  return std::move(writer.graph);
}

}  // namespace rlxc::ck
