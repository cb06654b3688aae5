#pragma once

// The parts of onnx.proto that rlxc reads. Every view points into the mapped file, so no weight is copied.

#include <optional>

#include "compiler/frontend/onnx/narrow_types.h"

namespace rlxc::onnx {

struct Attribute {
  std::string name;
  std::string reference;  // In a function: the caller's attribute that it stands for.
  std::optional<double> real;
  std::optional<int64_t> integer;
  std::string_view text, tensor, graph;
  std::vector<std::string_view> texts;
  std::vector<double> reals;
  Ints integers;
};

struct NodeProto {
  std::string name, op, domain, overload;  // The default domain is "".
  std::vector<std::string> inputs, outputs;
  std::vector<Attribute> attributes;
};

struct ValueInfo {
  struct Extent {
    int64_t size = -1;
    std::string symbol;
  };
  std::string name;
  int element_type = 0;
  std::optional<std::vector<Extent>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<std::string_view> initializers;
  std::vector<ValueInfo> inputs, outputs;
};

struct FunctionProto {
  NodeProto signature;  // Its name as `op`, and its attributes' defaults.
  std::vector<NodeProto> nodes;
  std::optional<int64_t> opset;
};

struct ModelProto {
  GraphProto graph;
  std::vector<FunctionProto> functions;
  int64_t ir_version = 0;
  std::optional<int64_t> opset;
};

// What a model says about itself, which the compiler skips.
struct Metadata {
  std::map<std::string, std::string_view> texts;  // By the names that ONNX Runtime gives them.
  std::optional<int64_t> version;
  std::map<std::string_view, std::string_view> properties;
  std::vector<ValueInfo> ports;  // Its inputs and outputs, as it declares them.
};

Metadata parse_metadata(std::string_view bytes);
ModelProto parse_model(std::string_view bytes);
GraphProto parse_graph(std::string_view bytes);
std::string_view tensor_name(std::string_view bytes);

DType element_type(int64_t code);

struct StoredTensor {
  std::string name;
  Weight weight;  // For a narrow type, the packed bytes.
  Ints shape;
  const NarrowType* narrow_type;
};

// Finds a TensorProto's bytes, in the model or in a file beside it.
class TensorReader {
 public:
  TensorReader(Blob model, std::string path) : model_(std::move(model)), path_(std::move(path)) {}
  StoredTensor read(std::string_view bytes);

 private:
  void locate(Weight& weight, const std::map<std::string, std::string>& external);

  Blob model_;
  std::string path_;
  std::map<std::string, Blob> files_;
};

}  // namespace rlxc::onnx
