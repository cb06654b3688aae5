// graph.json. A variant without fields is its name; any other is an object whose one key is its name.

#include <algorithm>
#include <cmath>

#include "compiler/frontend/rlx/operator.h"
#include "runtime/base/json.h"

namespace rlxc::rlx {
namespace {

using Json = nlohmann::json;

Error malformed(std::string_view what, std::string_view expected) {
  return Error("'{}' is not {}", what, expected).fix("export the graph again; docs/rlx.md describes the form");
}

// Null if it is absent.
const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

const Json::array_t& list(const Json& json, std::string_view what) {
  if (!json.is_array()) throw malformed(what, "a list");
  return json.get_ref<const Json::array_t&>();
}

const std::string& text(const Json& json, std::string_view what) {
  if (!json.is_string()) throw malformed(what, "a string");
  return json.get_ref<const std::string&>();
}

int64_t integer(const Json& json, std::string_view what, int64_t least = 0, int64_t most = INT64_MAX) {
  const bool fits = json.is_number_unsigned() ? json.get<uint64_t>() <= uint64_t{INT64_MAX} : json.is_number_integer();
  if (fits && json.get<int64_t>() >= least && json.get<int64_t>() <= most) return json.get<int64_t>();
  throw malformed(what, fmt::format("a whole number from {} to {}", least, most));
}

Ints integers(const Json& json, std::string_view what, int64_t least = 0) {
  Ints values;
  for (const Json& item : list(json, what)) values.push_back(integer(item, what, least));
  return values;
}

// RLX writes an infinity or a NaN as null, which does not say which it was.
Real real(const Json& json, std::string_view what) {
  const double value = json.is_number() ? Scalar::of(DType::F32, json.get<double>()).real : NAN;
  if (!std::isfinite(value)) throw malformed(what, "a finite f32");
  return {static_cast<float>(value)};
}

const std::string& variant_name(const Json& json, std::string_view what) {
  if (json.is_object() && json.size() == 1) return json.get_ref<const Json::object_t&>().begin()->first;
  if (!json.is_string()) throw malformed(what, "a name, or an object with one key");
  return text(json, what);
}

void read_fields(const Json& variant, std::string_view name, const std::vector<Field>& layout, Fields& fields);

std::string read_enum(const Json& json, std::string_view what, const Variants& variants, Fields& fields) {
  const std::string& name = variant_name(json, what);
  const auto variant = std::ranges::find(variants, name, &Variant::name);
  if (variant == variants.end()) {
    throw Error("its {} {} is not supported", what, quote(name))
        .fix("use one of {}", join(variants, ", ", [](const Variant& known) { return known.name; }));
  }
  read_fields(json, name, variant->fields, fields);
  return name;
}

Value read_value(const Json& json, const Field& field, Fields& fields) {
  const std::string_view what = field.name;
  switch (field.wire) {
    case Wire::Bool:
      if (!json.is_boolean()) throw malformed(what, "true or false");
      return int64_t{json.get<bool>()};
    case Wire::U8:
    case Wire::U32:
    case Wire::U64:
      return integer(json, what);
    case Wire::I32:
    case Wire::I64:
      return integer(json, what, INT64_MIN);
    case Wire::F32:
      return real(json, what);
    case Wire::Text:
      return text(json, what);
    case Wire::Bytes: {
      const Blob blob = Blob::allocate(list(json, what).size());
      std::ranges::transform(list(json, what), blob.data(),
                             [&](const Json& item) { return static_cast<std::byte>(integer(item, what, 0, 255)); });
      return Bytes{blob};
    }
    case Wire::U64s:
      return integers(json, what);
    case Wire::I32s:
    case Wire::I64s:
      return integers(json, what, INT64_MIN);
    case Wire::F32s: {
      std::vector<Real> values;
      for (const Json& item : list(json, what)) values.push_back(real(item, what));
      return values;
    }
    case Wire::Pairs: {
      Ints values;
      for (const Json& pair : list(json, what)) {
        if (list(pair, what).size() != 2) throw malformed(what, "a list of pairs");
        for (const Json& item : pair) values.push_back(integer(item, what));
      }
      return values;
    }
    case Wire::Enum:
      break;
  }
  return read_enum(json, what, field.variants, fields);
}

void read_fields(const Json& variant, std::string_view name, const std::vector<Field>& layout, Fields& fields) {
  const Json& payload = member(variant, name);
  for (const Field& field : layout) {
    const Json& json = field.name == name ? payload : member(payload, field.name);
    if (json.is_null() && field.presence != Presence::Always) continue;
    fields.emplace(field.name, read_value(json, field, fields));
  }
}

Description::Node read_node(const Json& json) {
  static const Variants dtypes = dtype_variants();
  Description::Node node{.id = integer(member(json, "id"), "id")};
  const std::string& name = variant_name(member(json, "op"), "op");
  const auto op = std::ranges::find(operators(), name, &Operator::name);
  if (op == operators().end()) {
    throw Error("the op {} is not supported", quote(name))
        .fix("export the graph without it; docs/rlx.md lists the supported ones");
  }
  node.op = &*op;
  read_fields(member(json, "op"), name, op->fields, node.fields);
  node.inputs = integers(member(json, "inputs"), "inputs");
  const Json& shape = member(json, "shape");
  for (const Json& dim : list(member(shape, "dims"), "dims")) {
    const std::string& kind = variant_name(dim, "dims");
    if (kind != "Static" && kind != "Dynamic") throw malformed("dims", "a list of Static and Dynamic extents");
    node.extents.push_back({kind == "Dynamic", integer(member(dim, kind), kind)});
  }
  node.dtype = element_type(read_enum(member(shape, "dtype"), "dtype", dtypes, node.fields));
  if (!member(json, "name").is_null()) node.name = text(member(json, "name"), "name");
  return node;
}

}  // namespace

Description decode_json(std::string_view text) {
  const Json json = parse_json(text);
  if (!json.contains("nodes")) {
    throw Error("it is JSON without 'nodes', so not an RLX graph").fix("give the model's graph.json, or its package");
  }
  Description description;
  for (const Json& node : list(member(json, "nodes"), "nodes")) try {
      description.nodes.push_back(read_node(node));
    } catch (const Error& error) {
      throw error.within("node {}", description.nodes.size());
    }
  description.outputs = integers(member(json, "outputs"), "outputs");
  return description;
}

}  // namespace rlxc::rlx
