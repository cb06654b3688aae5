// graph.json. A variant without fields is its name; any other is an object whose one key is its name.

#include <algorithm>
#include <cmath>

#include "compiler/frontend/rlx/operator.h"
#include "runtime/base/json.h"

namespace rlxc::rlx {
namespace {

constexpr Range kUnsigned = {0, INT64_MAX}, kSigned = {INT64_MIN, INT64_MAX};

// RLX writes an infinity or a NaN as null, which does not say which it was.
Real read_real(const JsonReader& json) {
  const double value = json.value().is_number() ? Scalar::of(DType::F32, json.real()).real : NAN;
  if (!std::isfinite(value)) throw json.malformed("a finite f32");
  return {static_cast<float>(value)};
}

std::string variant_name(const JsonReader& json) {
  if (json.value().is_object() && json.value().size() == 1) return json.value().begin().key();
  if (!json.value().is_string()) throw json.malformed("a name, or an object with one key");
  return json.text();
}

void read_fields(const JsonReader& variant, std::string_view name, const std::vector<Field>& layout, Fields& fields);

std::string read_enum(const JsonReader& json, const Variants& variants, Fields& fields) {
  std::string name = variant_name(json);
  const auto variant = std::ranges::find(variants, name, &Variant::name);
  if (variant == variants.end()) {
    throw Error("its {} {} is not supported", json.key(), quote(name))
        .fix("use one of {}", join(variants, ", ", [](const Variant& known) { return known.name; }));
  }
  read_fields(json, name, variant->fields, fields);
  return name;
}

Value read_value(const JsonReader& json, const Field& field, Fields& fields) {
  switch (field.wire) {
    case Wire::Bool:
      return int64_t{json.flag()};
    case Wire::U8:
    case Wire::U32:
    case Wire::U64:
      return json.integer(kUnsigned);
    case Wire::I32:
    case Wire::I64:
      return json.integer(kSigned);
    case Wire::F32:
      return read_real(json);
    case Wire::Text:
      return json.text();
    case Wire::Bytes: {
      const Ints values = json.integers({0, 255});
      const Blob blob = Blob::allocate(values.size());
      std::ranges::transform(values, blob.data(), [](int64_t value) { return static_cast<std::byte>(value); });
      return Bytes{blob};
    }
    case Wire::U64s:
      return json.integers(kUnsigned);
    case Wire::I32s:
    case Wire::I64s:
      return json.integers(kSigned);
    case Wire::F32s: {
      std::vector<Real> values;
      for (const JsonReader& item : json.list()) values.push_back(read_real(item));
      return values;
    }
    case Wire::Pairs: {
      Ints values;
      for (const JsonReader& pair : json.list()) {
        const Ints both = pair.integers(kUnsigned);
        if (both.size() != 2) throw json.malformed("a list of pairs");
        values.insert(values.end(), both.begin(), both.end());
      }
      return values;
    }
    case Wire::Enum:
      break;
  }
  return read_enum(json, field.variants, fields);
}

void read_fields(const JsonReader& variant, std::string_view name, const std::vector<Field>& layout, Fields& fields) {
  const JsonReader payload = (variant.value().is_string() ? JsonReader(nullptr) : variant)[name];
  for (const Field& field : layout) {
    const JsonReader json = field.name == name ? payload : payload[field.name];
    if (json.absent() && field.presence != Presence::Always) continue;
    fields.emplace(field.name, read_value(json, field, fields));
  }
}

Description::Node read_node(const JsonReader& json) {
  static const Variants dtypes = dtype_variants();
  Description::Node node{.id = json["id"].integer(kUnsigned)};
  const std::string name = variant_name(json["op"]);
  const auto op = std::ranges::find(operators(), name, &Operator::name);
  if (op == operators().end()) {
    throw Error("the op {} is not supported", quote(name))
        .fix("export the graph without it; docs/rlx.md lists the supported ones");
  }
  node.op = &*op;
  read_fields(json["op"], name, op->fields, node.fields);
  json["op"].refuse_unread();  // A misspelt field that is optional would otherwise pass for an absent one.
  node.inputs = json["inputs"].integers(kUnsigned);
  for (const JsonReader& dim : json["shape"]["dims"].list()) {
    const std::string kind = variant_name(dim);
    if (kind != "Static" && kind != "Dynamic") throw dim.malformed("a Static or a Dynamic extent");
    node.extents.push_back({kind == "Dynamic", dim[kind].integer(kUnsigned)});
  }
  node.dtype = element_type(read_enum(json["shape"]["dtype"], dtypes, node.fields));
  node.name = json["name"].text("");
  return node;
}

}  // namespace

Description decode_json(std::string_view text) {
  const JsonReader json(parse_json(text), {"export the graph again; docs/rlx.md describes the form"});
  if (!json.value().contains("nodes")) {
    throw Error("it is JSON without 'nodes', so not an RLX graph").fix("give the model's graph.json, or its package");
  }
  Description description;
  for (const JsonReader& node : json["nodes"].list()) try {
      description.nodes.push_back(read_node(node));
    } catch (const Error& error) {
      throw error.within("node {}", description.nodes.size());
    }
  description.outputs = json["outputs"].integers(kUnsigned);
  return description;
}

}  // namespace rlxc::rlx
