#include "compiler/frontend/ck/json_form.h"
#include "compiler/frontend/ck/lower.h"
#include "runtime/base/json.h"

namespace rlxc::ck {
namespace {

using Lines = std::vector<std::string>;

std::string string_literal(std::string_view text) { return nlohmann::json(text).dump(); }

// An object or a list, with each item indented on its own lines.
std::string block(char open, const Lines& items, char close) {
  std::string text(1, open);
  for (const char each : items.empty() ? "" : "\n" + join(items, ",\n")) {
    text += each;
    if (each == '\n') text += "  ";
  }
  return text + (items.empty() ? "" : "\n") + close;
}

std::string pair(std::string_view key, const auto& value) { return fmt::format(R"("{}": {})", key, value); }
std::string text_pair(std::string_view key, std::string_view value) { return pair(key, string_literal(value)); }
std::string object_pair(std::string_view key, const Lines& items) { return pair(key, block('{', items, '}')); }
std::string list_pair(std::string_view key, const Lines& items) { return pair(key, block('[', items, ']')); }
std::string one_line(const Lines& pairs) { return "{" + join(pairs) + "}"; }

Lines config_lines(const Config& config) {
  return {pair("num_layers", config.layers),
          pair("hidden_size", config.hidden_size),
          pair("intermediate_size", config.intermediate_size),
          pair("num_attention_heads", config.heads),
          pair("num_kv_heads", config.kv_heads),
          pair("vocab_size", config.vocab_size),
          pair("context_window", config.context),
          pair("rms_norm_eps", fmt::format("{:.9g}", double{config.epsilon})),
          pair("rope_theta", fmt::format("{:.9g}", double{config.theta}))};
}

Lines dimension_lines(const File& file) {
  Lines lines;
  for (size_t id = 0; id < kDimensionNames.size(); ++id) {
    const int64_t value = file.value(static_cast<Dimension>(id));
    lines.push_back(one_line({pair("id", id), text_pair("name", kDimensionNames[id]), pair("value", value)}));
  }
  return lines;
}

Lines meta_lines(const Meta& meta) {
  const auto flag = [](const char* key, std::optional<bool> value) {
    return value ? pair(key, *value) : pair(key, "null");
  };
  return {flag("has_pos_emb", meta.has_positions), flag("tie_word_embeddings", meta.is_tied),
          flag("fused_qkv", meta.is_qkv_fused), flag("gated_mlp", meta.is_gated)};
}

Lines lowering_lines(const Lowering& lowering) {
  Lines lines = {text_pair("mode", name_in(kModeNames, lowering.mode)),
                 pair("training", lowering.mode == Mode::Backward), pair("tokens", lowering.tokens)};
  if (lowering.mode == Mode::Decode) lines.push_back(pair("base_context_window", lowering.context));
  return lines;
}

Lines plan_lines(const File& file) {
  const MemoryPlan plan = memory_plan(file);
  Lines totals, places;
  for (size_t i = 0; i < plan.totals.size(); ++i) totals.push_back(pair(kArenaNames[i], plan.totals[i]));
  for (const auto& [arena, offset, size] : plan.places) {
    places.push_back(
        one_line({text_pair("name", file.buffers[places.size()].name), text_pair("arena", name_in(kArenaNames, arena)),
                  pair("offset_bytes", offset), pair("size_bytes", size), pair("enabled", size > 0)}));
  }
  return {pair("alignment_bytes", MemoryPlan::kAlignment), object_pair("total_bytes", totals),
          list_pair("buffers", places)};
}

Lines buffer_lines(const File& file, const Buffer& buffer) {
  const auto axis_text = [](const Axis& axis) {
    return fmt::format(R"({{"dim":"{}","dim_id":{},"mult":{},"div":{}}})", name_in(kDimensionNames, axis.dimension),
                       static_cast<int>(axis.dimension), axis.times, axis.over);
  };
  return {text_pair("name", buffer.name),
          text_pair("scope", name_in(kScopeNames, buffer.scope)),
          text_pair("role", name_in(kRoleNames, buffer.role)),
          text_pair("dtype", name_in(kElementNames, buffer.element)),
          pair("optional", buffer.is_optional ? 1 : 0),
          pair("shape", "[" + join(buffer.shape, ", ", axis_text) + "]"),
          pair("resolved_shape", "[" + join(file.extents(buffer.shape)) + "]"),
          pair("alias_of", buffer.alias_of ? string_literal(file.buffers[*buffer.alias_of].name) : "null"),
          pair("condition", buffer.condition ? string_literal(name_in(kConditionNames, *buffer.condition)) : "null")};
}

Lines node_lines(const File& file, const Node& node) {
  Lines bindings;
  for (const auto& [argument, buffer] : node.bindings) {
    bindings.push_back(one_line({text_pair("arg", argument), text_pair("buffer", file.buffers[buffer].name)}));
  }
  return {pair("layer", node.layer),
          text_pair("op", node.op),
          text_pair("kernel", node.kernel),
          text_pair("kernel_variant", node.kernel),
          text_pair("kernel_dtype", name_in(kElementNames, node.element)),
          pair("flags", node.flags),
          pair("condition", node.condition ? string_literal(*node.condition) : "null"),
          list_pair("bindings", bindings)};
}

}  // namespace

std::string write_json(const File& file) {
  const Lines notes = {R"("shape.dim uses symbolic names; see dimensions for resolved values")",
                       R"("resolved_shape applies mult/div using alignment_bytes=64 and elem_bytes=4")",
                       R"("kernel is the selected impl; kernel_dtype records dtype selection")"};
  Lines top = {pair("version", 2), list_pair("notes", notes), object_pair("config", config_lines(file.config)),
               list_pair("dimensions", dimension_lines(file)), object_pair("meta", meta_lines(file.meta))};
  if (file.lowering) {
    top.push_back(object_pair("lowering", lowering_lines(*file.lowering)));
    top.push_back(object_pair("memory_plan", plan_lines(file)));
  }
  Lines buffers, nodes;
  for (const Buffer& buffer : file.buffers) buffers.push_back(block('{', buffer_lines(file, buffer), '}'));
  for (const Node& node : file.nodes) nodes.push_back(block('{', node_lines(file, node), '}'));
  top.push_back(list_pair("buffers", buffers));
  top.push_back(list_pair("nodes", nodes));
  return block('{', top, '}') + "\n";
}

}  // namespace rlxc::ck
