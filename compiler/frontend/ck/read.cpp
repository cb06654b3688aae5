#include <algorithm>

#include "compiler/frontend/ck/json_form.h"
#include "compiler/frontend/ck/lower.h"
#include "compiler/frontend/ck/standard.h"
#include "runtime/base/json.h"

namespace rlxc::ck {
namespace {

using Json = nlohmann::json;

constexpr size_t kMostBuffers = 4096, kMostNodes = 65536, kMostAxes = 4, kMostBindings = 24;
constexpr int64_t kMostFlags = 255;

template <class Enum, size_t N>
Enum choice(const JsonReader& name, const std::array<std::string_view, N>& names, std::optional<Enum> otherwise = {}) {
  if (name.absent() && otherwise) return *otherwise;
  const auto* found = std::ranges::find(names, name.text());
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  throw Error("the {} {} is unknown", name.key(), quote(name.text())).fix("use one of {}", join(names));
}

std::vector<JsonReader> items(const JsonReader& list, size_t least, size_t most) {
  if (list.absent() && least == 0) return {};
  if (list.value().is_array() && list.value().size() >= least && list.value().size() <= most) return list.list();
  throw list.malformed(fmt::format("a list of {} to {} entries", least, most));
}

Config read_config(const JsonReader& entry) {
  const Config config{.layers = entry["num_layers"].positive(),
                      .hidden_size = entry["hidden_size"].positive(),
                      .intermediate_size = entry["intermediate_size"].positive(),
                      .heads = entry["num_attention_heads"].positive(),
                      .kv_heads = entry["num_kv_heads"].positive(),
                      .vocab_size = entry["vocab_size"].count(0),
                      .context = entry["context_window"].count(0),
                      .epsilon = static_cast<float>(entry["rms_norm_eps"].non_negative(0)),
                      .theta = static_cast<float>(entry["rope_theta"].real(0))};  // A negative one means no rope.
  entry.refuse_unread();
  config.check();
  return config;
}

Meta read_meta(const JsonReader& entry) {
  const auto known = [&](const char* key) {
    return entry[key].absent() ? std::nullopt : std::optional(entry[key].flag());
  };
  return {entry["has_pos_emb"].flag(true), known("tie_word_embeddings"), known("fused_qkv"), known("gated_mlp")};
}

Lowering read_lowering(const JsonReader& entry, const Config& config) {
  const Mode mode = choice<Mode>(entry["mode"], kModeNames);
  const int64_t context = mode == Mode::Decode ? entry["base_context_window"].count(config.context) : config.context;
  const int64_t most = mode == Mode::Decode ? 1 : context;
  const int64_t tokens = entry["tokens"].integer({std::min<int64_t>(most, 1), most}, most);
  entry.skip({"training", "base_context_window"});
  entry.refuse_unread();
  return {mode, tokens, context};
}

Dimension read_dimension(const JsonReader& axis) {
  const JsonReader name = axis["dim"], number = axis["dim_id"];
  const auto* found = std::ranges::find(kDimensionNames, name.value().is_string() ? name.text() : "");
  if (found != kDimensionNames.end()) return static_cast<Dimension>(found - kDimensionNames.begin());
  for (const JsonReader& id : {number, name}) {
    if (id.value().is_number_unsigned() && id.value() < kDimensionNames.size())
      return static_cast<Dimension>(id.count());
  }
  throw name.malformed("one of " + join(kDimensionNames));
}

Axes read_shape(const JsonReader& entry) {
  const Buffer* standard = find_standard_buffer(entry["name"].text());
  if (standard && entry["shape"].absent()) return standard->shape;
  Axes shape;
  for (const JsonReader& axis : items(entry["shape"], 1, kMostAxes)) {
    const auto factor = [&](const char* key) {
      return std::max<int64_t>(axis[key].integer({INT32_MIN, INT32_MAX}, 1), 1);
    };
    shape.push_back({read_dimension(axis), factor("mult"), factor("div")});
  }
  return shape;
}

Buffer read_buffer(const JsonReader& entry, const File& file) {
  const std::string name = entry["name"].text();
  try {
    if (file.find_buffer(name)) throw Error("an earlier buffer has that name").fix("rename or remove one of them");
    Buffer buffer{.name = name,
                  .scope = choice<Scope>(entry["scope"], kScopeNames, Scope::Global),
                  .role = choice<Role>(entry["role"], kRoleNames, Role::Activation),
                  .shape = read_shape(entry),
                  .is_optional = entry["optional"].integer({0, 1}, 0) == 1,
                  .element = choice<Element>(entry["dtype"], kElementNames, Element::Fp32)};
    if (!entry["condition"].absent()) buffer.condition = choice<Condition>(entry["condition"], kConditionNames);
    if (const JsonReader target = entry["alias_of"]; !target.absent()) {
      buffer.alias_of = file.find_buffer(target.text());
      if (!buffer.alias_of) {
        throw Error("it is an alias of {}, which is no earlier buffer", quote(target.text()))
            .fix("list that buffer first");
      }
    }
    entry.skip({"resolved_shape"});
    entry.refuse_unread();
    file.bytes(buffer);
    return buffer;
  } catch (const Error& error) {
    throw error.within("{}", quote(name));
  }
}

Node read_node(const JsonReader& entry, const File& file) {
  const JsonReader kernel = entry["kernel"], variant = entry["kernel_variant"];
  Node node{.layer = entry["layer"].integer({0, file.config.layers - 1}, 0),
            .op = entry["op"].text(),
            .kernel = (kernel.absent() && !variant.absent() ? variant : kernel).text(),
            .element = choice<Element>(entry["kernel_dtype"], kElementNames, Element::Fp32),
            .flags = entry["flags"].integer({0, kMostFlags}, 0)};
  if (!entry["condition"].absent()) node.condition = entry["condition"].text();
  node.runs_in(Mode::Prefill);

  const Signature& signature = signature_of(node);
  for (const JsonReader& binding : items(entry["bindings"], 0, kMostBindings)) {
    const std::string argument = signature.argument(binding["arg"].text()).name, name = binding["buffer"].text();
    const std::optional<size_t> buffer = file.find_buffer(name);
    if (!buffer) throw Error("there is no buffer {}", quote(name)).fix("declare it, or bind '{}' to another", argument);
    if (std::ranges::count(node.bindings, argument, &Binding::argument) > 0) {
      throw Error("it binds '{}' twice", argument).fix("remove one of the bindings");
    }
    node.bindings.push_back({argument, *buffer});
  }
  entry.refuse_unread();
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

void check_derived_values(const JsonReader& top, File file) {
  file.nodes.clear();
  Json derived = parse_json(write_json(file));
  for (const char* key : {"dimensions", "lowering", "memory_plan"})
    check_agreement(top[key].value(), derived[key], key);
  for (size_t i = 0; i < file.buffers.size(); ++i) {
    check_agreement(top["buffers"].value()[i].value("resolved_shape", Json()), derived["buffers"][i]["resolved_shape"],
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
  const JsonReader top(parse_json(json));
  if (top["version"].count(2) != 2) {
    throw Error("it is version {} of CK IR", top["version"].count(2)).fix("write it as version 2");
  }
  File file{read_config(top["config"]), read_meta(top["meta"])};
  if (!top["lowering"].absent()) file.lowering = read_lowering(top["lowering"], file.config);

  for (const JsonReader& entry : items(top["buffers"], 1, kMostBuffers)) try {
      file.buffers.push_back(read_buffer(entry, file));
    } catch (const Error& error) {
      throw error.within("buffer {}", file.buffers.size());
    }
  for (const JsonReader& entry : items(top["nodes"], 1, kMostNodes)) try {
      file.nodes.push_back(read_node(entry, file));
    } catch (const Error& error) {
      throw error.within("node {}", file.nodes.size());
    }
  if (file.lowering) check_direction(file, file.lowering->mode);
  check_derived_values(top, file);
  return file;
}

}  // namespace rlxc::ck
