#include "compiler/frontend/ck/translate.h"

#include <algorithm>

#include "compiler/frontend/ck/backward.h"
#include "compiler/frontend/ck/call.h"
#include "compiler/frontend/ck/from_model.h"
#include "compiler/frontend/ck/lower.h"
#include "compiler/frontend/ck/standard.h"
#include "compiler/graph/build.h"

namespace rlxc::ck {
namespace {

using decoder::Writer;

class KernelCall : public Call {
 public:
  using Call::Call;

  void run() {
    static const std::map<std::string, void (KernelCall::*)()> kernels = {
        {"rmsnorm", &KernelCall::rmsnorm},     {"qkv_project", &KernelCall::qkv_project},
        {"rope", &KernelCall::rope},           {"attention", &KernelCall::attention},
        {"attn_proj", &KernelCall::attn_proj}, {"residual_add", &KernelCall::residual_add},
        {"mlp_up", &KernelCall::mlp_up},       {"swiglu", &KernelCall::swiglu},
        {"mlp_down", &KernelCall::mlp_down}};
    if (calls_.prefill || calls_.decode) (this->*kernels.at(node_.op))();
  }

 private:
  void rmsnorm() {
    const Tensor x = in("input");
    out("out", {normalized(x, in("gamma"), file_.config)});
    spoil("rstd");  // A backward kernel computes it again.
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
};

// No node says what comes before the layers, or after them.
Tensor embed(const File& file, Memory& memory, Writer& writer) {
  const auto has = [&](std::string_view name) { return has_buffer(file, name); };
  Tensor x = writer.embed_tokens(memory.read(memory.named("token_emb"))[0]);
  if (file.config.has_rope()) {
    const auto [cos, sin] = writer.rotation(*file.config.rope());
    if (has("rope_cos_cache")) memory.write(memory.named("rope_cos_cache"), {cos});
    if (has("rope_sin_cache")) memory.write(memory.named("rope_sin_cache"), {sin});
  } else if (has("pos_emb")) {
    x = x + memory.read(memory.named("pos_emb"))[0];
  }
  memory.write(memory.named("embedded_input"), {x});
  return x;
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

bool is_backward(const File& file) {
  if (file.lowering) return file.lowering->mode == Mode::Backward;
  return std::ranges::all_of(file.nodes, [](const Node& node) { return signature_of(node).is_backward; });
}

void check_runnable(const File& file) {
  if (!file.lowering && !is_backward(file)) {
    check_direction(file, Mode::Prefill);
    check_direction(file, Mode::Decode);
  }
  if (file.config.vocab_size == 0 || file.context() == 0) {
    throw Error("its vocab_size or context_window is 0").fix("give both in its config");
  }
}

Graph translate(const File& given, decoder::Description model, decoder::Options options) {
  check_runnable(given);
  const std::optional<File> backward = is_backward(given) ? std::optional(lower(given, Mode::Backward)) : std::nullopt;
  const File file = backward ? forward_twin(*backward) : given;
  match_weights(file, model);
  if (file.lowering && file.lowering->mode == Mode::Prefill) {
    const int64_t most = file.lowering->tokens;
    Range& tokens = options.ranges.try_emplace("tokens", Range{1, most}).first->second;
    if (tokens.min > most) throw Error("tokens must lie in 1..{}", most).fix("change that --dim");
    tokens.max = std::min(tokens.max, most);
  }

  Writer writer(model.checkpoint, file.context(), options);
  Memory memory(file, model, writer);
  const Tensor embedded = embed(file, memory, writer);
  for (size_t position = 0; position < file.nodes.size(); ++position) try {
      KernelCall(file, position, memory, writer).run();
    } catch (const Error& error) {
      throw error.within("{}", file.nodes[position].label(position));
    }
  if (backward && !options.has_cache) return follow_backward(*backward, memory, writer, embedded);
  return writer.finish(logits(file, memory, writer), model.sidecars);
}

}  // namespace rlxc::ck
