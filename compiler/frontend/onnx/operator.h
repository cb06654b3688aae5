#pragma once

// An ONNX operator is a short function that builds primitives.

#include "compiler/frontend/onnx/proto.h"
#include "compiler/frontend/onnx/shape_folder.h"
#include "compiler/graph/build.h"

namespace rlxc::onnx {

// One ONNX node, with its inputs imported.
class Call {
 public:
  Graph& graph;
  ShapeFolder& folder;
  TensorReader& tensors;
  const NodeProto& node;
  int64_t opset;
  std::vector<Tensor> inputs;  // Those left out are empty.
  std::set<std::string, std::less<>> attributes_read = {};

  bool has(size_t input) const { return input < inputs.size() && inputs[input]; }
  bool wants(size_t output) const { return output < node.outputs.size() && !node.outputs[output].empty(); }
  Tensor operator[](size_t input) const;

  const Attribute* attribute(std::string_view name);
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {});
  double real(std::string_view name, double otherwise);
  std::string_view text(std::string_view name, std::string_view otherwise);
  Ints integers(std::string_view name, const Ints& otherwise = {});
  int64_t axis(int64_t value, int rank) const;  // Counted from the front.

  // Inputs that decide a shape or an attribute, and so must be known now.
  Shape dims(size_t input) const;
  Ints constants(size_t input) const;
  // For what older opsets give as an attribute and newer ones as an input.
  std::optional<Shape> dims(std::string_view attribute, size_t input);
  std::optional<Ints> axes(size_t input, int rank);

  // Throws unless `holds`, saying what the operator needs.
  void need(bool holds, std::string_view what) const;
};

// One tensor, or several.
struct Results : std::vector<Tensor> {
  using vector::vector;
  Results(Tensor only) : vector{only} {}
};

using Operator = Results (*)(Call&);
using Operators = std::map<std::string_view, Operator>;

Operators elementwise_operators();
Operators shape_operators();
Operators indexing_operators();
Operators reduction_operators();
Operators matrix_operators();
Operators window_operators();
const Operators& operators();  // All of them.

// A constant if it has one element, and otherwise a weight.
Tensor import_tensor(Graph& graph, const std::string& name, Weight weight);

}  // namespace rlxc::onnx
