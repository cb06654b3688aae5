#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/executable/executable.h"

namespace rlxc {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMagic = "RLXCEXEC";
constexpr uint32_t kVersion = 2;
constexpr size_t kHeaderSize = 20, kMaxNesting = 64;
constexpr std::string_view kOptionalKeys[] = {"controls",    "input_presumptions", "stage",
                                              "tensor_maps", "is_persistent",      "rounding"};

Error damaged(std::string_view why) {
  return Error("the executable is damaged: {}", why).fix("copy the package again, or compile the model again");
}

// The library's parser recurses without limit: into lists, maps, and strings that come in pieces.
void check_nesting(std::string_view cbor) {
  enum Major : uint8_t { kBytes = 2, kText, kList, kMap };
  constexpr int kFirstLongForm = 24, kLastLongForm = 27;
  std::vector<uint64_t> items_left = {1};
  for (size_t at = 0; at < cbor.size() && !items_left.empty();) {
    const int head = static_cast<uint8_t>(cbor[at++]), major = head >> 5, form = head & 31;
    if (form > kLastLongForm) throw damaged("an item states no length");
    uint64_t count = form < kFirstLongForm ? form : 0;
    for (const char byte : cbor.substr(at, form < kFirstLongForm ? 0 : 1 << (form - kFirstLongForm))) {
      count = count << 8 | static_cast<uint8_t>(byte);
      ++at;
    }
    if (major >= kBytes && major <= kMap && count > cbor.size()) throw damaged("an item is longer than the whole");
    --items_left.back();
    if (major == kBytes || major == kText) at += count;
    if (major == kList || major == kMap) items_left.push_back(major == kMap ? 2 * count : count);
    if (items_left.size() > kMaxNesting) throw damaged(fmt::format("it nests more than {} deep", kMaxNesting));
    while (!items_left.empty() && items_left.back() == 0) items_left.pop_back();
  }
}

// Each record's keys are listed once, for both directions. They are in users' files, so a member may be renamed, but
// never its key. Symbols come first because Dims refer to them.
template <class Record, class Field>
void for_fields(Record& record, Field field) {
  using T = std::remove_const_t<Record>;
  if constexpr (std::same_as<T, Executable>) {
    field("symbols", record.symbols);
    field("target", record.target);
    field("arch", record.arch);
    field("requirements", record.requirements);
    field("values", record.values);
    field("inputs", record.inputs);
    field("outputs", record.outputs);
    field("kernels", record.kernels);
    field("init", record.init);
    field("main", record.main);
    field("controls", record.controls);
    field("batch_axes", record.batch_axes);
    field("sampler", record.sampler);
    field("input_presumptions", record.input_presumptions);
    field("index_checks", record.index_checks);
    field("rounding", record.rounding);
  } else if constexpr (std::same_as<T, Executable::Sampler>) {
    field("settings", record.settings);
    field("choice", record.choice);
    field("methods", record.methods);
  } else if constexpr (std::same_as<T, InputPresumptions>) {
    field("doubtful_extent", record.doubtful_extent);
    field("optional", record.optional);
  } else if constexpr (std::same_as<T, InputPresumptions::Optional>) {
    field("name", record.name);
    field("type", record.type);
    field("tensor", record.tensor);
  } else if constexpr (std::same_as<T, Symbol>) {
    field("name", record.name);
    field("range.min", record.range.min);
    field("range.max", record.range.max);
    field("divisor", record.divisor);
  } else if constexpr (std::same_as<T, Requirement>) {
    field("left", record.left);
    field("right", record.right);
    field("is_equality", record.is_equality);
    field("reason", record.reason);
    field("presumption", record.presumption);
    field("stage", record.stage);
  } else if constexpr (std::same_as<T, Executable::Control>) {
    field("kind", record.kind);
    field("source", record.source);
    field("position", record.position);
    field("value", record.value);
    field("partner", record.partner);
    field("count", record.count);
    field("moves", record.moves);
    field("symbols", record.symbols);
    field("extents", record.extents);
  } else if constexpr (std::same_as<T, Executable::Control::Move>) {
    field("from", record.from);
    field("to", record.to);
  } else if constexpr (std::same_as<T, Executable::Value>) {
    field("name", record.name);
    field("type", record.type);
    field("storage", record.storage);
    field("slot", record.slot);
  } else if constexpr (std::same_as<T, Executable::IndexCheck>) {
    field("source", record.source);
    field("stage", record.stage);
    field("value", record.value);
    field("limit", record.limit);
    field("from_end", record.counts_from_end);
  } else if constexpr (std::same_as<T, Collective>) {
    field("kind", record.kind);
    field("operand", record.operand);
    field("ranks", record.ranks);
    field("root", record.root);
    field("combine", record.combine);
  } else if constexpr (std::same_as<T, Executable::Output>) {
    field("name", record.name);
    field("value", record.value);
  } else if constexpr (std::same_as<T, Executable::Kernel>) {
    field("name", record.name);
    field("code", record.code);
    field("buffers", record.buffers);
    field("scalars", record.scalars);
    field("workgroup", record.workgroup);
    field("shared_bytes", record.shared_bytes);
    field("tensor_maps", record.tensor_maps);
    field("is_persistent", record.is_persistent);
    field("code_of", record.code_of);
  } else if constexpr (std::same_as<T, Executable::Sibling>) {
    field("arch", record.arch);
    field("kernel", record.kernel);
  } else if constexpr (std::same_as<T, TensorMap>) {
    field("buffer", record.buffer);
    field("element_bytes", record.element_bytes);
    field("extents", record.extents);
    field("strides", record.strides);
    field("box", record.box);
    field("swizzle_bytes", record.swizzle_bytes);
  } else if constexpr (std::same_as<T, Executable::Launch>) {
    field("kernel", record.kernel);
    field("grid", record.grid);
    field("buffers", record.buffers);
    field("writes", record.writes);
    field("scalars", record.scalars);
  } else if constexpr (std::same_as<T, Executable::Variant>) {
    field("guard", record.guard);
    field("workspaces", record.workspaces);
    field("launches", record.launches);
  } else {
    field("sources", record.sources);
    field("results", record.results);
    field("flops", record.flops);
    field("bytes", record.bytes);
    field("variants", record.variants);
    field("collective", record.collective);
  }
}

template <class T>
concept Parsable = requires(Scanner& text) { T::parse(text, {}); };

template <class T>
Json encode(const T& value) {
  if constexpr (std::is_scalar_v<T>) {
    return value;
  } else if constexpr (std::same_as<T, std::string>) {  // Names and code are any bytes, which CBOR text is not.
    return Json::binary({value.begin(), value.end()});
  } else if constexpr (Parsable<T>) {
    return to_string(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? encode(*value) : Json();
  } else if constexpr (requires { value.size(); }) {
    Json items = Json::array();
    for (const auto& item : value) items.push_back(encode(item));
    return items;
  } else {
    Json record;
    for_fields(value, [&](const char* key, const auto& field) { record[key] = encode(field); });
    return record;
  }
}

template <class T>
void decode(const Json& json, T& value, const std::vector<Symbol>& symbols) {
  if constexpr (std::is_scalar_v<T>) {
    if (json.is_number_float() || Json(json.get_to(value)) != json) throw damaged("a number is out of range");
  } else if constexpr (std::same_as<T, std::string>) {
    value.assign(json.get_binary().begin(), json.get_binary().end());
  } else if constexpr (Parsable<T>) {
    Scanner text(json.get_ref<const std::string&>());
    value = T::parse(text, symbols);
  } else if constexpr (requires { value.has_value(); }) {
    if (!json.is_null()) decode(json, value.emplace(typename T::value_type{}), symbols);
  } else if constexpr (requires { value.size(); }) {
    for (const Json& item : json) decode(item, value.emplace_back(), symbols);
  } else {
    for_fields(value, [&](std::string_view key, auto& field) {
      const bool may_be_absent = requires { field.has_value(); } || std::ranges::count(kOptionalKeys, key) > 0;
      if (json.contains(key) || !may_be_absent) decode(json.at(key), field, symbols);
    });
  }
}

// Without `index_checks`, only inputs are checked, each by a limit of its own. A least index is always 0.
void migrate_index_limits(Json& executable) {
  Json checks = Json::array();
  for (int id = 0; const Json& value : executable.at("values")) {
    if (const Json limit = value.value("index_limit", Json()); !limit.is_null()) {
      const bool from_end = value.value("least_index", Json()).is_null();
      checks.push_back({{"source", Json::binary({})}, {"value", id}, {"limit", limit}, {"from_end", from_end}});
    }
    ++id;
  }
  executable["index_checks"] = checks;
}

// In version 1, a dispatch had one result, and a variant was one launch. Only PTX stated a workgroup, in a comment.
void migrate_from_version_1(Json& executable) {
  for (Json& kernel : executable.at("kernels")) {
    std::string code;
    decode(kernel.at("code"), code, {});
    Scanner comment(code);
    Ints workgroup;
    kernel["shared_bytes"] = 0;
    if (comment.accept("// threads")) {
      do workgroup.push_back(comment.integer());
      while (comment.accept(","));
      comment.expect("; shared bytes");
      kernel["shared_bytes"] = comment.integer();
    }
    kernel["workgroup"] = workgroup;
  }
  for (const char* entry : {"init", "main"}) {
    for (Json& dispatch : executable.at(entry)) {
      const Json results = Json::array({dispatch.at("result")});
      dispatch["results"] = results;
      for (Json& variant : dispatch.at("variants")) {
        variant["writes"] = results;
        variant = {{"guard", variant.at("guard")}, {"workspaces", Json::array()}, {"launches", Json::array({variant})}};
      }
    }
  }
}

}  // namespace

std::string serialize(const Executable& executable) {
  std::string body;
  Json::to_cbor(encode(executable), body);
  const Blob numbers = Blob::allocate(kHeaderSize - kMagic.size());
  Scalar{.integer = kVersion}.store(DType::U32, numbers.data());
  Scalar{.integer = static_cast<int64_t>(checksum(body))}.store(DType::U64, numbers.data() + 4);
  return std::string(kMagic).append(numbers.view()) + body;
}

Executable deserialize_executable(const Blob& bytes) {
  if (bytes.size() < kHeaderSize || !bytes.view().starts_with(kMagic)) throw damaged("it has no header");
  const int64_t version = Scalar::load(DType::U32, bytes.data() + 8).integer;
  if (version < 1 || version > kVersion) {
    throw Error("the executable has format version {}, and this rlxc reads versions 1 to {}", version, kVersion)
        .fix("upgrade rlxc, or compile the model with this one");
  }
  const std::string_view body = bytes.view().substr(kHeaderSize);
  if (Scalar::load(DType::U64, bytes.data() + 12).integer != static_cast<int64_t>(checksum(body))) {
    throw damaged("its checksum does not match");
  }
  check_nesting(body);
  Executable executable;
  try {
    Json document = Json::from_cbor(body);
    if (version == 1) migrate_from_version_1(document);
    if (!document.contains("index_checks")) migrate_index_limits(document);
    decode(document, executable, executable.symbols);
  } catch (const Json::exception& error) {
    throw damaged(error.what());
  }
  validate(executable);
  return executable;
}

}  // namespace rlxc
