#include "compiler/frontend/onnx/proto.h"

#include <algorithm>
#include <filesystem>
#include <protozero/pbf_reader.hpp>

#include "runtime/base/file_checks.h"

namespace rlxc::onnx {
namespace {

using protozero::pbf_wire_type;

Error malformed() {
  return Error("it is not an ONNX file, or is cut short or damaged").fix("download or export it again");
}

// One field of a message. Each reader checks the wire type, which protozero only asserts.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : reader_(reader) {}

  std::string_view bytes() {
    const protozero::data_view view = as(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::string text() { return std::string(bytes()); }
  int64_t integer() { return as(pbf_wire_type::varint).get_int64(); }
  double real() { return as(pbf_wire_type::fixed32).get_float(); }

  // Repeated numbers come packed or one by one.
  void append(Ints& values) {
    if (!is_packed()) return values.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) values.push_back(value);
  }
  void append(std::vector<double>& values, DType stored) {
    if (!is_packed()) return values.push_back(stored == DType::F32 ? real() : as(pbf_wire_type::fixed64).get_double());
    const Array packed{stored, {}, Blob::copy(bytes())};
    for (int64_t i = 0; i < packed.size(); ++i) values.push_back(packed.get(i).real);
  }
  bool is_packed() const { return reader_.wire_type() == pbf_wire_type::length_delimited; }
  void skip() { reader_.skip(); }

 private:
  protozero::pbf_reader& as(pbf_wire_type type) { return reader_.wire_type() == type ? reader_ : throw malformed(); }

  protozero::pbf_reader& reader_;
};

template <class Visit>
void for_fields(std::string_view message, Visit visit) try {
  protozero::pbf_reader reader(message.data(), message.size());
  for (Field field(reader); reader.next();) visit(reader.tag(), field);
} catch (const protozero::exception&) {
  throw malformed();
}

std::string_view only_field(std::string_view message, uint32_t wanted) {
  std::string_view found;
  for_fields(message, [&](uint32_t number, Field& field) {
    if (number != wanted) return field.skip();
    found = field.bytes();
  });
  return found;
}

std::string plain_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

// clang-format off
Attribute parse_attribute(std::string_view bytes) {
  Attribute attribute;
  for_fields(bytes, [&](uint32_t number, Field& field) {
    switch (number) {
      case 1: attribute.name = field.text(); break;
      case 2: attribute.real = field.real(); break;
      case 3: attribute.integer = field.integer(); break;
      case 4: attribute.text = field.bytes(); break;
      case 5: attribute.tensor = field.bytes(); break;
      case 6: attribute.graph = field.bytes(); break;
      case 7: field.append(attribute.reals, DType::F32); break;
      case 8: field.append(attribute.integers); break;
      case 9: attribute.texts.push_back(field.bytes()); break;
      case 21: attribute.reference = field.text(); break;
      default: field.skip();
    }
  });
  return attribute;
}

NodeProto parse_node(std::string_view bytes) {
  NodeProto node;
  for_fields(bytes, [&](uint32_t number, Field& field) {
    switch (number) {
      case 1: node.inputs.push_back(field.text()); break;
      case 2: node.outputs.push_back(field.text()); break;
      case 3: node.name = field.text(); break;
      case 4: node.op = field.text(); break;
      case 5: node.attributes.push_back(parse_attribute(field.bytes())); break;
      case 7: node.domain = plain_domain(field.text()); break;
      case 8: node.overload = field.text(); break;
      default: field.skip();
    }
  });
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
  return node;
}

void parse_opset(std::string_view bytes, std::optional<int64_t>& default_opset) {
  if (!plain_domain(std::string(only_field(bytes, 1))).empty()) return;
  for_fields(bytes, [&](uint32_t number, Field& field) {
    if (number != 2) return field.skip();
    default_opset = field.integer();
  });
}

FunctionProto parse_function(std::string_view bytes) {
  FunctionProto function;
  NodeProto& signature = function.signature;
  for_fields(bytes, [&](uint32_t number, Field& field) {
    switch (number) {
      case 1: signature.op = field.text(); break;
      case 4: signature.inputs.push_back(field.text()); break;
      case 5: signature.outputs.push_back(field.text()); break;
      case 7: function.nodes.push_back(parse_node(field.bytes())); break;
      case 9: parse_opset(field.bytes(), function.opset); break;
      case 10: signature.domain = plain_domain(field.text()); break;
      case 11: signature.attributes.push_back(parse_attribute(field.bytes())); break;
      case 13: signature.overload = field.text(); break;
      default: field.skip();
    }
  });
  return function;
}

std::vector<ValueInfo::Extent> parse_shape(std::string_view bytes) {
  std::vector<ValueInfo::Extent> shape;
  for_fields(bytes, [&](uint32_t outer, Field& dimension) {
    if (outer != 1) return dimension.skip();
    ValueInfo::Extent& extent = shape.emplace_back();
    for_fields(dimension.bytes(), [&](uint32_t number, Field& field) {
      switch (number) {
        case 1: extent.size = field.integer(); break;
        case 2: extent.symbol = field.text(); break;
        default: field.skip();
      }
    });
  });
  return shape;
}

ValueInfo parse_value_info(std::string_view bytes) {
  ValueInfo info{std::string(only_field(bytes, 1)), 0, {}};
  for_fields(only_field(only_field(bytes, 2), 1), [&](uint32_t number, Field& field) {
    switch (number) {
      case 1: info.element_type = static_cast<int>(field.integer()); break;
      case 2: info.shape = parse_shape(field.bytes()); break;
      default: field.skip();
    }
  });
  return info;
}

struct TensorProto {
  std::string name;
  int64_t element_type = 0;
  Ints shape, integers;
  std::vector<double> reals;
  std::string_view raw;
  std::map<std::string, std::string> external;
};

TensorProto parse_tensor(std::string_view bytes) {
  TensorProto tensor;
  for_fields(bytes, [&](uint32_t number, Field& field) {
    switch (number) {
      case 1: field.append(tensor.shape); break;
      case 2: tensor.element_type = field.integer(); break;
      case 4:  // Packed floats are laid out as raw data is.
        if (!field.is_packed()) return field.append(tensor.reals, DType::F32);
        tensor.raw = field.bytes();
        break;
      case 5: case 7: case 11: field.append(tensor.integers); break;
      case 8: tensor.name = field.text(); break;
      case 9: tensor.raw = field.bytes(); break;
      case 10: field.append(tensor.reals, DType::F64); break;
      case 13: {
        const std::string_view entry = field.bytes();
        tensor.external[std::string(only_field(entry, 1))] = only_field(entry, 2);
        break;
      }
      default: field.skip();
    }
  });
  return tensor;
}

}  // namespace

GraphProto parse_graph(std::string_view bytes) {
  GraphProto graph;
  for_fields(bytes, [&](uint32_t number, Field& field) {
    switch (number) {
      case 1: graph.nodes.push_back(parse_node(field.bytes())); break;
      case 5: graph.initializers.push_back(field.bytes()); break;
      case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
      case 12: graph.outputs.push_back(parse_value_info(field.bytes())); break;
      case 15: throw Error("it has a sparse initializer").fix("export the model with dense weights");
      default: field.skip();
    }
  });
  return graph;
}

Metadata parse_metadata(std::string_view bytes) {
  if (!bytes.starts_with('\x08')) throw malformed();  // Its IR version comes first.
  Metadata metadata;
  for_fields(bytes, [&](uint32_t number, Field& field) {
    switch (number) {
      case 2: metadata.texts["producer_name"] = field.bytes(); break;
      case 4: metadata.texts["domain"] = field.bytes(); break;
      case 5: metadata.version = field.integer(); break;
      case 6: metadata.texts["description"] = field.bytes(); break;
      case 7: {
        const std::string_view graph = field.bytes();
        metadata.texts["graph_name"] = only_field(graph, 2);
        metadata.texts["graph_description"] = only_field(graph, 10);
        for_fields(graph, [&](uint32_t inner, Field& port) {
          if (inner != 11 && inner != 12) return port.skip();
          metadata.ports.push_back(parse_value_info(port.bytes()));
        });
        break;
      }
      case 14: {
        const std::string_view entry = field.bytes();
        metadata.properties[only_field(entry, 1)] = only_field(entry, 2);
        break;
      }
      default: field.skip();
    }
  });
  return metadata;
}

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  for_fields(bytes, [&](uint32_t number, Field& field) {
    switch (number) {
      case 1: model.ir_version = field.integer(); break;
      case 7: model.graph = parse_graph(field.bytes()); break;
      case 8: parse_opset(field.bytes(), model.opset); break;
      case 25: model.functions.push_back(parse_function(field.bytes())); break;
      default: field.skip();
    }
  });
  if (only_field(bytes, 7).empty() || only_field(bytes, 8).empty()) throw malformed();
  return model;
}
// clang-format on

std::string_view tensor_name(std::string_view bytes) { return only_field(bytes, 8); }

DType element_type(int64_t code) {
  using enum DType;
  static const std::map<int64_t, DType> types = {{1, F32},  {2, U8},   {3, I8},   {4, U16},  {5, I16},
                                                 {6, I32},  {7, I64},  {9, Bool}, {10, F16}, {11, F64},
                                                 {12, U32}, {13, U64}, {16, BF16}};
  if (types.contains(code)) return types.at(code);
  throw Error("ONNX element type {} is not supported", code)
      .fix("use tensors of bool, integers or floats; docs/onnx.md lists the types");
}

StoredTensor TensorReader::read(std::string_view bytes) {
  const TensorProto tensor = parse_tensor(bytes);
  try {
    if (std::ranges::any_of(tensor.shape, [](int64_t extent) { return extent < 0; })) throw malformed();
    const NarrowType* narrow = find_narrow_type(tensor.element_type);
    Weight weight{{narrow ? DType::U8 : element_type(tensor.element_type), tensor.shape, {}}};
    if (narrow) weight.array.shape = {ceil_div(Shape::of(tensor.shape).elements(), 8 / narrow->bits).offset()};
    Array& array = weight.array;
    if (!tensor.external.empty()) {
      locate(weight, tensor.external);
    } else if (!tensor.raw.empty()) {
      weight.file = path_;
      weight.offset = tensor.raw.data() - model_.view().data();
      array.data = model_.slice(weight.offset, tensor.raw.size());
    } else {
      // 16-bit floats are listed as their bits.
      const Array listed = Array::zeros(is_half(array.dtype) ? DType::U16 : array.dtype,
                                        {std::ssize(tensor.integers) + std::ssize(tensor.reals)});
      for (int64_t i = 0; i < std::ssize(tensor.integers); ++i) listed.set(i, {.integer = tensor.integers[i]});
      for (int64_t i = 0; i < std::ssize(tensor.reals); ++i) listed.set(i, {.real = tensor.reals[i]});
      array.data = listed.data;
    }
    if (array.type().bytes() != std::ssize(array.data)) {
      throw Error("it is {} but has {} bytes", array.type(), array.data.size())
          .fix("the file is cut short or damaged; download or export it again");
    }
    return {tensor.name, weight, tensor.shape, narrow};
  } catch (const Error& error) {
    throw error.within("tensor '{}'", tensor.name);
  }
}

// The location counts from the model's path as given, not from a link's target, which is how model caches work.
void TensorReader::locate(Weight& weight, const std::map<std::string, std::string>& external) {
  const std::filesystem::path location = external.contains("location") ? external.at("location") : "";
  if (location.empty() || location.is_absolute() || std::ranges::count(location, std::filesystem::path("..")) > 0) {
    throw Error("its data is at '{}', which is not inside the model's folder", location.string())
        .fix("save the model with its data beside it");
  }
  const auto number = [&](const char* key, int64_t otherwise) {
    return external.contains(key) ? Scanner(external.at(key)).integer() : otherwise;
  };
  weight.file = std::filesystem::path(path_).parent_path() / location;
  weight.offset = number("offset", 0);
  if (!files_.contains(weight.file)) refuse_stray_link(weight.file, {path_});
  try {
    if (!files_.contains(weight.file)) files_.emplace(weight.file, Blob::map_file(weight.file));
    const int64_t length = number("length", weight.array.type().bytes().offset());
    if (length > 0) refuse_failed_download(files_[weight.file].view());
    weight.array.data = files_[weight.file].slice(weight.offset, length);
  } catch (const Error& error) {
    const Error located = error.within("data file '{}'", weight.file);
    throw files_.contains(weight.file) ? located : located.fix("put the model's whole data file there");
  }
}

}  // namespace rlxc::onnx
