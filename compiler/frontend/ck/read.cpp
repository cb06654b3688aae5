#include <algorithm>

#include "compiler/frontend/ck/json_form.h"
#include "compiler/frontend/ck/lower.h"
#include "compiler/frontend/ck/standard.h"
#include "compiler/frontend/decoder/settings.h"

namespace rlxc::ck {
namespace {

using decoder::Settings;
using Json = nlohmann::json;

constexpr size_t kMostBuffers = 4096, kMostNodes = 65536, kMostAxes = 4, kMostBindings = 24;
constexpr int64_t kMostFlags = 255;

template <class Enum, size_t N>
Enum choice(const Settings& entry, const std::string& key, const std::array<std::string_view, N>& names,
            std::optional<Enum> otherwise = {}) {
  if (!entry.has(key) && otherwise) return *otherwise;
  const auto* found = std::ranges::find(names, entry.text(key));
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  throw Error("the {} {} is unknown", key, quote(entry.text(key))).fix("use one of {}", join(names));
}

const Json& items(const Settings& entry, const std::string& key, size_t least, size_t most) {
  const Json& list = entry.raw(key);
  if ((list.is_array() || list.is_null()) && list.size() >= least && list.size() <= most) return list;
  throw Error("'{}' is not a list of {} to {} entries", key, least, most).fix("make it one");
}

int64_t up_to(const Settings& entry, const std::string& key, int64_t most) {
  const int64_t value = entry.integer(key, 0, 0);
  if (value > most) throw Error("its '{}' is {}", key, value).fix("use 0 to {}", most);
  return value;
}

Config read_config(const Settings& entry) {
  const Json& theta = entry.raw("rope_theta");  // It may be negative, which means no rope.
  const Config config{
      .layers = entry.integer("num_layers"),
      .width = entry.integer("hidden_size"),
      .hidden = entry.integer("intermediate_size"),
      .heads = entry.integer("num_attention_heads"),
      .kv_heads = entry.integer("num_kv_heads"),
      .vocabulary = entry.integer("vocab_size", 0, 0),
      .context = entry.integer("context_window", 0, 0),
      .epsilon = static_cast<float>(entry.real("rms_norm_eps", 0)),
      .theta = static_cast<float>(theta.is_number() ? theta.get<double>() : entry.real("rope_theta", 0))};
  config.check();
  return config;
}

Meta read_meta(const Settings& entry) {
  const auto known = [&](const char* key) {
    return entry.has(key) ? std::optional(entry.flag(key, false)) : std::nullopt;
  };
  return {entry.flag("has_pos_emb", true), known("tie_word_embeddings"), known("fused_qkv"), known("gated_mlp")};
}

Lowering read_lowering(const Settings& entry, const Config& config) {
  const Mode mode = choice<Mode>(entry, "mode", kModeNames);
  const int64_t context =
      mode == Mode::Decode ? entry.integer("base_context_window", config.context, 0) : config.context;
  const int64_t most = mode == Mode::Decode ? 1 : context, tokens = entry.integer("tokens", most, most > 0 ? 1 : 0);
  if (tokens > most) {
    throw Error("lowering.tokens is {} in {} mode", tokens, name_in(kModeNames, mode)).fix("make it {}", most);
  }
  return {mode, tokens, context};
}

Dimension read_dimension(const Settings& axis) {
  const Json& name = axis.raw("dim");
  const auto* found = std::ranges::find(kDimensionNames, name.is_string() ? name.get<std::string>() : "");
  if (found != kDimensionNames.end()) return static_cast<Dimension>(found - kDimensionNames.begin());
  for (const char* key : {"dim_id", "dim"}) {
    const Json& id = axis.raw(key);
    if (id.is_number_unsigned() && id < kDimensionNames.size()) return static_cast<Dimension>(id.get<int>());
  }
  throw Error("the axis {} is unknown", name.dump(-1, ' ', true).substr(0, 200))
      .fix("make its 'dim' one of {}", join(kDimensionNames));
}

Axes read_shape(const Settings& entry) {
  const Buffer* standard = find_standard_buffer(entry.text("name"));
  if (standard && !entry.has("shape")) return standard->shape;
  Axes shape;
  for (const Json& item : items(entry, "shape", 1, kMostAxes)) {
    const Settings axis(item);
    const auto factor = [&](const char* key) { return std::max<int64_t>(axis.integer(key, 1, INT32_MIN), 1); };
    shape.push_back({read_dimension(axis), factor("mult"), factor("div")});
  }
  return shape;
}

Buffer read_buffer(const Settings& entry, const File& file) {
  const std::string name = entry.text("name");
  try {
    if (file.find_buffer(name)) throw Error("an earlier buffer has that name").fix("rename or remove one of them");
    Buffer buffer{.name = name,
                  .scope = choice<Scope>(entry, "scope", kScopeNames, Scope::Global),
                  .role = choice<Role>(entry, "role", kRoleNames, Role::Activation),
                  .shape = read_shape(entry),
                  .is_optional = up_to(entry, "optional", 1) == 1,
                  .element = choice<Element>(entry, "dtype", kElementNames, Element::Fp32)};
    if (entry.has("condition")) buffer.condition = choice<Condition>(entry, "condition", kConditionNames);
    if (entry.has("alias_of")) buffer.alias_of = file.find_buffer(entry.text("alias_of"));
    if (entry.has("alias_of") && !buffer.alias_of) {
      throw Error("it is an alias of {}, which is no earlier buffer", quote(entry.text("alias_of")))
          .fix("list that buffer first");
    }
    file.bytes(buffer);
    return buffer;
  } catch (const Error& error) {
    throw error.within("{}", quote(name));
  }
}

Node read_node(const Settings& entry, const File& file) {
  Node node{.layer = up_to(entry, "layer", file.config.layers - 1),
            .op = entry.text("op"),
            .kernel = entry.text(entry.has("kernel") || !entry.has("kernel_variant") ? "kernel" : "kernel_variant"),
            .element = choice<Element>(entry, "kernel_dtype", kElementNames, Element::Fp32),
            .flags = up_to(entry, "flags", kMostFlags)};
  if (entry.has("condition")) node.condition = entry.text("condition");
  node.runs_in(Mode::Prefill);

  const Signature& signature = signature_of(node);
  for (const Json& item : items(entry, "bindings", 0, kMostBindings)) {
    const Settings binding(item);
    const std::string argument = signature.argument(binding.text("arg")).name, name = binding.text("buffer");
    const std::optional<size_t> buffer = file.find_buffer(name);
    if (!buffer) throw Error("there is no buffer {}", quote(name)).fix("declare it, or bind '{}' to another", argument);
    if (std::ranges::count(node.bindings, argument, &Binding::argument) > 0) {
      throw Error("it binds '{}' twice", argument).fix("remove one of the bindings");
    }
    node.bindings.push_back({argument, *buffer});
  }
  return node;
}

// What `given` leaves out or adds does not count.
void check_agreement(const Json& given, const Json& derived, const std::string& path) {
  if (given.is_object() && derived.is_object()) {
    for (const auto& [key, value] : derived.items()) {
      if (given.contains(key)) check_agreement(given[key], value, fmt::format("{}.{}", path, key));
    }
  } else if (given.is_array() && derived.is_array() && given.size() == derived.size()) {
    for (size_t i = 0; i < given.size(); ++i) check_agreement(given[i], derived[i], fmt::format("{}[{}]", path, i));
  } else if (!given.is_null() && given != derived) {
    throw Error("{} is {:.80}, but the rest of the file makes it {:.80}", path, given.dump(-1, ' ', true),
                derived.dump(-1, ' ', true))
        .fix("correct it, or remove `dimensions`, `memory_plan` and each `resolved_shape`, which rlxc works out");
  }
}

void check_derived_values(const Settings& top, File file) {
  file.nodes.clear();
  Json derived = parse_json(write_json(file));
  for (const char* key : {"dimensions", "lowering", "memory_plan"}) check_agreement(top.raw(key), derived[key], key);
  for (size_t i = 0; i < file.buffers.size(); ++i) {
    check_agreement(top.raw("buffers")[i].value("resolved_shape", Json()), derived["buffers"][i]["resolved_shape"],
                    quote(file.buffers[i].name) + ".resolved_shape");
  }
}

}  // namespace

bool is_ck_ir(std::string_view json) {
  // Spares a large RLX graph from being parsed twice.
  if (json.find("\"buffers\"") == std::string_view::npos && json.find("\"config\"") == std::string_view::npos)
    return false;
  const Json top = parse_json(json);
  return top.contains("buffers") || (top.contains("config") && top.contains("version"));
}

File read_json(std::string_view json) {
  const Settings top(parse_json(json));
  if (top.integer("version", 2, 0) != 2) {
    throw Error("it is version {} of CK IR", top.integer("version", 2, 0)).fix("write it as version 2");
  }
  File file{read_config(top.section("config")), read_meta(top.section("meta"))};
  if (top.has("lowering")) file.lowering = read_lowering(top.section("lowering"), file.config);

  for (const Json& entry : items(top, "buffers", 1, kMostBuffers)) try {
      file.buffers.push_back(read_buffer(Settings(entry), file));
    } catch (const Error& error) {
      throw error.within("buffer {}", file.buffers.size());
    }
  for (const Json& entry : items(top, "nodes", 1, kMostNodes)) try {
      file.nodes.push_back(read_node(Settings(entry), file));
    } catch (const Error& error) {
      throw error.within("node {}", file.nodes.size());
    }
  if (file.lowering) check_direction(file, file.lowering->mode);
  check_derived_values(top, file);
  return file;
}

}  // namespace rlxc::ck
