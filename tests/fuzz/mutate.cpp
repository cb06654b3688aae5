#include "tests/fuzz/mutate.h"

#include <bit>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "compiler/frontend/onnx/operator.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t room);

namespace rlxc::fuzz {
namespace {

using Wire = protozero::pbf_wire_type;

bool one_in(unsigned count, Random& random) { return random() % count == 0; }

// Small, or next to a power of two.
int64_t telling_number(Random& random) {
  const uint64_t size = one_in(2, random) ? random() % 9 : (uint64_t{1} << random() % 64) - random() % 2;
  return static_cast<int64_t>(one_in(4, random) ? -size : size);
}

struct Field {
  uint32_t number;
  Wire wire;
  int64_t integer = 0;
  std::string bytes = {};
};

// None, unless it is a message.
std::vector<Field> fields_of(std::string_view message) try {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
    Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
    if (field.wire == Wire::fixed64) return {};
    if (field.wire == Wire::varint) field.integer = reader.get_int64();
    if (field.wire == Wire::fixed32) field.integer = reader.get_fixed32();
    if (field.wire == Wire::length_delimited) field.bytes = reader.get_bytes();
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string message_of(const std::vector<Field>& fields) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const auto& [number, wire, integer, bytes] : fields) {
    if (wire == Wire::varint) writer.add_int64(number, integer);
    if (wire == Wire::fixed32) writer.add_fixed32(number, integer);
    if (wire == Wire::length_delimited) writer.add_bytes(number, bytes);
  }
  return message;
}

void mutate_field(Field& field, Random& random) {
  const onnx::Operators& operators = onnx::operators();
  if (field.wire == Wire::varint) {
    field.integer = telling_number(random);
  } else if (field.wire == Wire::fixed32) {
    const float whole = static_cast<float>(telling_number(random));
    field.integer = std::bit_cast<uint32_t>(one_in(4, random)   ? whole * INFINITY
                                            : one_in(2, random) ? 1 / whole
                                                                : whole);
  } else if (operators.contains(field.bytes)) {
    field.bytes = std::next(operators.begin(), random() % operators.size())->first;
  } else {
    field.bytes = mutate_message(field.bytes, random);
  }
}

}  // namespace

std::string mutate_bytes(std::string_view bytes, Random& random) {
  constexpr const char* kDigits = "0123456789";
  std::string result(bytes);
  const size_t at = random() % (bytes.size() + 1), digit = bytes.find_first_of(kDigits, at);
  const int64_t number = telling_number(random);
  if (bytes.size() % sizeof number == 0 && at < bytes.size() && one_in(2, random)) {
    Scalar{.integer = number}.store(DType::I64, reinterpret_cast<std::byte*>(&result[at - at % sizeof number]));
  } else if (digit != std::string::npos && one_in(3, random)) {
    result.replace(digit, bytes.find_first_not_of(kDigits, digit) - digit, std::to_string(number));
  } else {
    result.resize(bytes.size() * 2 + 16);
    result.resize(LLVMFuzzerMutate(result.data(), bytes.size(), result.size()));
  }
  return result;
}

std::string mutate_message(std::string_view message, Random& random) {
  std::vector<Field> fields = fields_of(message);
  if (fields.empty() || one_in(50, random)) return mutate_bytes(message, random);
  // The longer of two, since most of what matters lies deep.
  const auto pick = [&] { return fields.begin() + random() % fields.size(); };
  const auto field = std::max(pick(), pick(), [](auto a, auto b) { return a->bytes.size() < b->bytes.size(); });
  if (one_in(16, random)) {
    fields.erase(field);
  } else if (one_in(16, random)) {
    fields.insert(pick(), Field(*field));
  } else {
    mutate_field(*field, random);
  }
  return one_in(3, random) ? mutate_message(message_of(fields), random) : message_of(fields);
}

}  // namespace rlxc::fuzz
