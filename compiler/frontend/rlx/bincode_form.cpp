// bincode_graph_v1. An op's fields have no length, so nothing can be read past an op that is not known.

#include <algorithm>
#include <utility>

#include "compiler/frontend/rlx/operator.h"
#include "runtime/package/bincode.h"

namespace rlxc::rlx {
namespace {

class Decoder {
 public:
  Decoder(const Blob& bytes, Dialect dialect) : bytes_(bytes), in_(bytes.view()), dialect_(dialect) {}

  Description read_graph() {
    Description description;
    in_.bytes();  // Its name.
    for (size_t left = in_.count(); left > 0; --left) try {
        description.nodes.push_back(read_node());
      } catch (const Error& error) {
        throw error.within("node {}", description.nodes.size());
      }
    description.outputs = integers<uint32_t>();
    if (in_.remaining() > 0) throw in_.error(fmt::format("the graph has {} bytes after its end", in_.remaining()));
    return description;
  }

 private:
  Description::Node read_node() {
    Description::Node node{.id = in_.u32(), .op = &read_op()};
    try {
      read_fields(node.op->fields, node.fields);
      node.inputs = integers<uint32_t>();
      node.extents = in_.list([&](BincodeReader&) {
        return in_.variant(2) == 0 ? Extent{false, integer<uint64_t>()} : Extent{true, integer<uint32_t>()};
      });
      node.dtype = element_type(read_enum("type", dtypes_, node.fields));
      node.name = in_.optional(&BincodeReader::string).value_or("");
      if (in_.boolean()) skip_origin();
    } catch (const Error& error) {
      throw error.within("op number {} ({})", number_of(*node.op), node.op->name);
    }
    return node;
  }

  int64_t number_of(const Operator& op) const { return dialect_ == Dialect::A ? op.numbers.a : op.numbers.b; }

  const Operator& read_op() {
    const int64_t number = in_.u32();
    const auto op = std::ranges::find(operators(), number, [&](const Operator& row) { return number_of(row); });
    if (op != operators().end()) return *op;
    throw Error("op number {} is not supported", number)
        .fix("export the graph as graph.json, which names its ops; docs/rlx.md lists the supported ones");
  }

  void skip_origin() {
    in_.optional(&BincodeReader::u32);
    in_.optional(&BincodeReader::bytes);
    in_.optional(&BincodeReader::bytes);
  }

  void read_fields(const std::vector<Field>& layout, Fields& fields) {
    for (const Field& field : layout) {
      if (field.presence == Presence::OptionalSinceB && dialect_ == Dialect::A) continue;
      if (field.presence == Presence::Always || in_.boolean()) fields.emplace(field.name, read_value(field, fields));
    }
  }

  std::string read_enum(std::string_view what, const Variants& variants, Fields& fields) {
    const uint32_t number = in_.u32();
    if (number >= variants.size()) throw in_.error(fmt::format("there is no {} number {}", what, number));
    read_fields(variants[number].fields, fields);
    return std::string(variants[number].name);
  }

  Value read_value(const Field& field, Fields& fields) {
    switch (field.wire) {
      case Wire::Bool:
        return int64_t{in_.boolean()};
      case Wire::U8:
        return integer<uint8_t>();
      case Wire::U32:
        return integer<uint32_t>();
      case Wire::U64:
        return integer<uint64_t>();
      case Wire::I32:
        return integer<int32_t>();
      case Wire::I64:
        return integer<int64_t>();
      case Wire::F32:
        return real();
      case Wire::Text:
        return in_.string();
      case Wire::Bytes: {
        const size_t size = in_.bytes().size();
        return Bytes{bytes_.slice(in_.position() - size, size)};
      }
      case Wire::U64s:
        return integers<uint64_t>();
      case Wire::I32s:
        return integers<int32_t>();
      case Wire::I64s:
        return integers<int64_t>();
      case Wire::F32s:
        return in_.list([&](BincodeReader&) { return real(); });
      case Wire::Pairs:
        return integers<uint64_t>(2);
      case Wire::Enum:
        break;
    }
    return read_enum(field.name, field.variants, fields);
  }

  template <class Number>
  int64_t integer() {
    const auto value = in_.number<Number>();
    if (!std::in_range<int64_t>(value)) throw in_.error(fmt::format("{} is too large a size", value));
    return value;
  }

  template <class Number>
  Ints integers(size_t per_item = 1) {
    Ints values;
    for (size_t left = in_.count() * per_item; left > 0; --left) values.push_back(integer<Number>());
    return values;
  }

  Real real() { return {in_.number<float>()}; }

  const Blob& bytes_;
  BincodeReader in_;
  Dialect dialect_;
  Variants dtypes_ = dtype_variants();
};

}  // namespace

Description decode_bincode(const Blob& bytes, Dialect dialect) { return Decoder(bytes, dialect).read_graph(); }

}  // namespace rlxc::rlx
