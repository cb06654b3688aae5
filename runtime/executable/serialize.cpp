#include <nlohmann/json.hpp>

#include "runtime/executable/executable.h"

namespace rlxc {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMagic = "RLXCEXEC";
constexpr uint32_t kVersion = 1;
constexpr size_t kHeaderSize = 20, kMaxNesting = 64;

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

// Each record's keys are listed once, for both directions. Symbols come first because Dims refer to them.
template <class Record, class Field>
void for_fields(Record& record, Field field) {
  using T = std::remove_const_t<Record>;
#define RLXC_FIELD(name) field(#name, record.name)
  if constexpr (std::same_as<T, Executable>) {
    RLXC_FIELD(symbols), RLXC_FIELD(target), RLXC_FIELD(arch), RLXC_FIELD(requirements), RLXC_FIELD(values);
    RLXC_FIELD(inputs), RLXC_FIELD(outputs), RLXC_FIELD(kernels), RLXC_FIELD(init), RLXC_FIELD(main);
    RLXC_FIELD(controls), RLXC_FIELD(batch_axes);
  } else if constexpr (std::same_as<T, Symbol>) {
    RLXC_FIELD(name), RLXC_FIELD(range.min), RLXC_FIELD(range.max), RLXC_FIELD(divisor);
  } else if constexpr (std::same_as<T, Requirement>) {
    RLXC_FIELD(left), RLXC_FIELD(right), RLXC_FIELD(is_equality), RLXC_FIELD(reason), RLXC_FIELD(stage);
  } else if constexpr (std::same_as<T, Executable::Control>) {
    RLXC_FIELD(kind), RLXC_FIELD(source), RLXC_FIELD(position), RLXC_FIELD(value), RLXC_FIELD(partner);
    RLXC_FIELD(count), RLXC_FIELD(moves), RLXC_FIELD(symbols), RLXC_FIELD(extents);
  } else if constexpr (std::same_as<T, Executable::Control::Move>) {
    RLXC_FIELD(from), RLXC_FIELD(to);
  } else if constexpr (std::same_as<T, Executable::Value>) {
    RLXC_FIELD(name), RLXC_FIELD(type), RLXC_FIELD(storage), RLXC_FIELD(slot), RLXC_FIELD(index_limit);
    RLXC_FIELD(least_index);
  } else if constexpr (std::same_as<T, Collective>) {
    RLXC_FIELD(kind), RLXC_FIELD(operand), RLXC_FIELD(ranks), RLXC_FIELD(root), RLXC_FIELD(combine);
  } else if constexpr (std::same_as<T, Executable::Output>) {
    RLXC_FIELD(name), RLXC_FIELD(value);
  } else if constexpr (std::same_as<T, Executable::Kernel>) {
    RLXC_FIELD(name), RLXC_FIELD(code), RLXC_FIELD(buffers), RLXC_FIELD(scalars);
  } else if constexpr (std::same_as<T, Executable::Variant>) {
    RLXC_FIELD(guard), RLXC_FIELD(kernel), RLXC_FIELD(grid), RLXC_FIELD(buffers), RLXC_FIELD(scalars);
  } else {
    RLXC_FIELD(sources), RLXC_FIELD(result), RLXC_FIELD(flops), RLXC_FIELD(bytes), RLXC_FIELD(variants);
    RLXC_FIELD(collective);
  }
#undef RLXC_FIELD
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
    if (!json.is_null()) decode(json, value.emplace(), symbols);
  } else if constexpr (requires { value.size(); }) {
    for (const Json& item : json) decode(item, value.emplace_back(), symbols);
  } else {
    for_fields(value, [&](std::string_view key, auto& field) {
      const bool may_be_absent = requires { field.has_value(); } || key == "controls" || key == "stage";
      if (json.contains(key) || !may_be_absent) decode(json.at(key), field, symbols);
    });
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
  if (version != kVersion) {
    throw Error("the executable has format version {}, and this rlxc reads version {}", version, kVersion)
        .fix("upgrade rlxc, or compile the model with this one");
  }
  const std::string_view body = bytes.view().substr(kHeaderSize);
  if (Scalar::load(DType::U64, bytes.data() + 12).integer != static_cast<int64_t>(checksum(body))) {
    throw damaged("its checksum does not match");
  }
  check_nesting(body);
  Executable executable;
  try {
    decode(Json::from_cbor(body), executable, executable.symbols);
  } catch (const Json::exception& error) {
    throw damaged(error.what());
  }
  validate(executable);
  return executable;
}

}  // namespace rlxc
