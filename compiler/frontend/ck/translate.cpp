#include "compiler/frontend/ck/translate.h"

#include <algorithm>

#include "compiler/frontend/ck/from_model.h"
#include "compiler/frontend/ck/lower.h"
#include "compiler/frontend/ck/memory.h"
#include "compiler/frontend/ck/standard.h"
#include "compiler/graph/build.h"

namespace rlxc::ck {
namespace {

using decoder::Writer;

Tensor normalized(Tensor x, Tensor gain, const Config& config) {
  return make(OpKind::RmsNorm, {x}, {.real = config.epsilon}) * gain;
}

Calls calls_of(const File& file, const Node& node) {
  if (!file.config.has_rope() && (node.op == "rope" || node.condition == kIfRope)) return {false, false};
  if (!file.lowering) return {node.runs_in(Mode::Prefill), node.runs_in(Mode::Decode)};
  return {node.runs_in(file.lowering->mode), node.runs_in(file.lowering->mode)};
}

// One node's kernel. It reads all of its operands before it writes a result.
class KernelCall {
 public:
  KernelCall(const File& file, size_t position, Memory& memory, Writer& writer)
      : file_(file),
        node_(file.nodes[position]),
        position_(position),
        calls_(calls_of(file, node_)),
        memory_(memory),
        writer_(writer) {}

  void run() {
    static const std::map<std::string, void (KernelCall::*)()> kernels = {
        {"rmsnorm", &KernelCall::rmsnorm},     {"qkv_project", &KernelCall::qkv_project},
        {"rope", &KernelCall::rope},           {"attention", &KernelCall::attention},
        {"attn_proj", &KernelCall::attn_proj}, {"residual_add", &KernelCall::residual_add},
        {"mlp_up", &KernelCall::mlp_up},       {"swiglu", &KernelCall::swiglu},
        {"mlp_down", &KernelCall::mlp_down}};
    writer_.graph.source = node_.label(position_);
    if (calls_.prefill || calls_.decode) (this->*kernels.at(node_.op))();
  }

 private:
  void rmsnorm() {
    const Tensor x = in("input");
    out("out", {normalized(x, in("gamma"), file_.config)});
    spoil("rstd");  // Only backward kernels read it.
  }

  void qkv_project() {
    const Tensor x = in("input");
    const Tensor q = linear(x, "wq", "bq")[0], k = linear(x, "wk", "bk")[0], v = linear(x, "wv", "bv")[0];
    out("q", {Writer::split_heads(q, file_.config.heads)});
    out("k", {Writer::split_heads(k, file_.config.kv_heads)});
    out("v", {Writer::split_heads(v, file_.config.kv_heads)});
  }

  void rope() {
    const Tensor q = in("q"), k = in("k"), cos = in("cos_cache"), sin = in("sin_cache");
    out("q", {make(OpKind::Rope, {q, cos, sin})});
    out("k", {make(OpKind::Rope, {k, cos, sin})});
  }

  // Each node has its own cache, so one that is repeated gives the same in steps as in one pass. Even a node that only
  // decodes needs the prompt's keys and values.
  void attention() {
    const Calls cached{.prefill = true, .decode = calls_.decode};
    const Tensor q = in("q"), k = memory_.read(use("k"), cached)[0], v = memory_.read(use("v"), cached)[0];
    out("attn_out", {writer_.attend(fmt::format("nodes.{}.attention", position_), q, k, v)});
    spoil("scores");
  }

  void attn_proj() {
    out("proj_tmp", linear(Writer::join_heads(in("attn_out")), "wo", "bo"));
    spoil("proj_scratch");
  }

  void residual_add() {
    const Tensor a = in("a");
    out("out", {a + in("b")});
  }

  void mlp_up() { out("fc1_out", linear(in("input"), "w1", "b1")); }

  void swiglu() {
    const Parts halves = memory_.read(use("fc1_out"), calls_);
    out("swiglu_out", {make(OpKind::Silu, {halves[0]}) * halves[1]});
  }

  void mlp_down() { out("mlp_out", linear(in("swiglu_out"), "w2", "b2")); }

  Parts linear(Tensor x, std::string_view matrix, std::string_view bias) {
    Parts parts = memory_.read(use(matrix), calls_);
    const Parts biases = has(bias) ? memory_.read(use(bias), calls_) : Parts();
    for (Tensor& part : parts) part = matmul(x, part);
    for (size_t i = 0; i < biases.size(); ++i) {
      if (constant_value(biases[i]) != 0) parts[i] = parts[i] + biases[i];
    }
    return parts;
  }

  bool has(std::string_view argument) const {
    return std::ranges::any_of(node_.bindings, [&](const Binding& binding) {
      return binding.argument == argument && file_.is_enabled(file_.buffers[binding.buffer]);
    });
  }

  Memory::Use use(std::string_view argument) const {
    const auto found = std::ranges::find(node_.bindings, argument, &Binding::argument);
    if (found == node_.bindings.end()) throw Error("it does not bind '{}'", argument).fix("add that binding");
    return {found->buffer, node_.layer, signature_of(node_).argument(argument).standard};
  }

  Tensor in(std::string_view argument) { return memory_.read(use(argument), calls_)[0]; }

  void out(std::string_view argument, Parts parts) {
    const auto [earlier, is_first] = results_.emplace(memory_.storage_of(use(argument)), argument);
    if (!is_first) {
      throw Error("its results '{}' and '{}' share storage", earlier->second, argument).fix("bind them to two buffers");
    }
    memory_.write(use(argument), std::move(parts), calls_);
  }

  void spoil(std::string_view argument) {
    if (has(argument)) out(argument, {});
  }

  const File& file_;
  const Node& node_;
  size_t position_;
  Calls calls_;
  Memory& memory_;
  Writer& writer_;
  std::map<Memory::Storage, std::string_view> results_;
};

// No node says what comes before the layers, or after them.
void embed(const File& file, Memory& memory, Writer& writer) {
  const auto has = [&](std::string_view name) {
    const std::optional<size_t> buffer = file.find_buffer(name);
    return buffer && file.is_enabled(file.buffers[*buffer]);
  };
  Tensor x = writer.embed_tokens(memory.read(memory.named("token_emb"))[0]);
  if (file.config.has_rope()) {
    const auto [cos, sin] = writer.rotation(decoder::rope_frequencies(file.config.theta, file.config.head_size()));
    if (has("rope_cos_cache")) memory.write(memory.named("rope_cos_cache"), {cos});
    if (has("rope_sin_cache")) memory.write(memory.named("rope_sin_cache"), {sin});
  } else if (has("pos_emb")) {
    x = x + memory.read(memory.named("pos_emb"))[0];
  }
  memory.write(memory.named("embedded_input"), {x});
}

Tensor logits(const File& file, Memory& memory, const Writer& writer) try {
  const auto read = [&](std::string_view name) { return memory.read(memory.named(name, file.config.layers - 1))[0]; };
  const auto through = [&](std::string_view name, Tensor x) {
    memory.write(memory.named(name, file.config.layers - 1), {x});
    return read(name);
  };
  const Tensor last = writer.wanted_positions(read("output"));
  const Tensor x = through("final_output", normalized(last, read("final_ln_weight"), file.config));
  return through("logits", matmul(x, read("lm_head_weight")));
} catch (const Error& error) {
  throw error.within("the final norm and head");
}

}  // namespace

void check_runnable(const File& file) {
  const auto is_backward = [](const Node& node) { return signature_of(node).is_backward; };
  if (file.lowering ? file.lowering->mode == Mode::Backward : std::ranges::all_of(file.nodes, is_backward)) {
    throw Error("it is a backward file, which rlxc reads and writes but does not run").fix("run a forward file");
  }
  if (!file.lowering) {
    check_direction(file, Mode::Prefill);
    check_direction(file, Mode::Decode);
  }
  if (file.config.vocabulary == 0 || file.context() == 0) {
    throw Error("its vocab_size or context_window is 0").fix("give both in its config");
  }
}

Graph translate(const File& file, decoder::Description model, decoder::Options options) {
  check_runnable(file);
  check_expressible(model, file.context());
  if (file.lowering && file.lowering->mode == Mode::Prefill) {
    const int64_t most = file.lowering->tokens;
    Range& tokens = options.ranges.try_emplace("tokens", Range{1, most}).first->second;
    if (tokens.min > most) throw Error("tokens must lie in 1..{}", most).fix("change that --dim");
    tokens.max = std::min(tokens.max, most);
  }

  Writer writer(model.checkpoint, file.context(), options);
  Memory memory(file, model, writer);
  embed(file, memory, writer);
  for (size_t position = 0; position < file.nodes.size(); ++position) try {
      KernelCall(file, position, memory, writer).run();
    } catch (const Error& error) {
      throw error.within("{}", file.nodes[position].label(position));
    }
  return writer.finish(logits(file, memory, writer), model.stop_tokens, model.tokenizer);
}

}  // namespace rlxc::ck
