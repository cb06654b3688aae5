#pragma once

// An ONNX operator is a short function that builds primitives.

#include "compiler/frontend/onnx/presumer.h"
#include "compiler/frontend/onnx/proto.h"
#include "compiler/frontend/onnx/shape_folder.h"
#include "compiler/ops/expressions.h"

namespace rlxc::onnx {

// One tensor, or several.
struct Results : std::vector<Tensor> {
  using vector::vector;
  Results(Tensor only) : vector{only} {}
};

using Sequence = std::vector<Tensor>;

// What a name stands for: a tensor, a sequence or, for an empty optional, neither.
struct Value {
  Tensor tensor = {};
  const NarrowType* narrow_type = nullptr;
  std::optional<Sequence> sequence = {};
};
using Values = std::vector<Value>;

// One ONNX node, with its inputs imported.
class Call {
 public:
  Graph& graph;
  ShapeFolder& folder;
  Presumer& presumer;
  TensorReader& tensors;
  const NodeProto& node;
  int64_t opset;
  std::vector<Tensor> inputs;  // Those left out are empty.
  std::vector<const NarrowType*> narrow_types = {};
  const NarrowType* narrow_result = nullptr;  // It starts as that of input 0, and counts if the carrier stays too.
  // In this node's scope. The body of a loop comes with its counter.
  std::function<Values(const GraphProto&, const Values& inputs, Tensor counter)> run_graph = {};
  std::string place = {};             // It tells the node from every other, and is the same in each import.
  std::vector<Tensor> counters = {};  // Of the loops around it.
  std::set<std::string, std::less<>> attributes_read = {};
  std::map<size_t, Shape> measured = {};  // By input.
  bool checks_indices = true;             // False if whoever makes the call has rules of its own for them.
  bool is_trained = false;                // Then a short loop is always unrolled, since only so has it a gradient.
  Values operands = {};                   // The inputs again, with those that are sequences.
  std::optional<Values> given = {};

  // An operator that takes sequences or makes any reads `operands`, and returns what `give` makes of its results.
  Value operand(size_t input) const { return input < operands.size() ? operands[input] : Value(); }
  Results give(Values results) { return given = std::move(results), Results(); }
  Results tensors_of(std::span<const Value> values) const;

  bool has(size_t input) const { return input < inputs.size() && inputs[input]; }
  bool wants(size_t output) const { return output < node.outputs.size() && !node.outputs[output].empty(); }
  Tensor operator[](size_t input) const;
  Tensor optional(size_t input) const { return has(input) ? inputs[input] : Tensor(); }
  std::vector<Tensor> inputs_from(size_t first) const;
  Tensor plus(Tensor x, size_t input) const { return has(input) ? x + inputs[input] : x; }  // An optional bias.
  const NarrowType* narrow_type(size_t input) const { return has(input) ? narrow_types[input] : nullptr; }

  const Attribute* attribute(std::string_view name);
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {});
  double real(std::string_view name, double otherwise);
  std::string_view text(std::string_view name, std::string_view otherwise);
  Ints integers(std::string_view name, const Ints& otherwise = {});
  std::string_view choice(std::string_view name, const std::vector<std::string_view>& options);  // Else the first.
  GraphProto subgraph(std::string_view name);
  DType dtype(std::string_view name, DType otherwise);
  // For those that tune training, or ask for the precision that rlxc always has.
  void ignore(std::initializer_list<std::string_view> names);
  int64_t axis(int64_t value, int rank) const;  // Counted from the front.

  // Inputs that decide a shape. What is not known now is measured when the model runs. Since that cannot be negative,
  // `settle` may first turn the elements, a vector of i64, into the sizes that they stand for.
  Shape dims(size_t input, const std::function<Tensor(Tensor)>& settle = std::identity());
  Dim dim(size_t input);
  // Inputs that decide a rank or an attribute, and so must be known now.
  Ints constants(size_t input) const;
  int64_t fixed(size_t input) const;
  std::vector<double> reals(size_t input) const;
  // For what older opsets give as an attribute and newer ones as an input.
  std::optional<Shape> dims(std::string_view attribute, size_t input);
  std::optional<Ints> axes(size_t input, int rank);

  // Throws unless `holds`, saying what the operator needs.
  void need(bool holds, std::string_view what) const;
  void need_equal(const Dim& a, const Dim& b, std::string_view what) const;  // If unproved, it is checked at run time.
  // A run fails unless they are all below the limit. An index may count from the end, and a position may not.
  Tensor checked_indices(Tensor indices, const Dim& limit) const;
  Tensor checked_positions(Tensor positions, const Dim& limit) const;
  Tensor look_up(Tensor table, Tensor positions) const;  // The rows at those positions, which are checked.
};

using Operator = Results (*)(Call&);
using Operators = std::map<std::string_view, Operator>;  // Outside the default domain, by "domain.Name".

// Each family is a file.
using Family = Operators();
Family activation_operators, attention_operators, block_operators, cast_operators, control_operators,
    convolution_operators, elementwise_operators, indexing_operators, matrix_operators, norm_operators,
    pooling_operators, qlinear_operators, quantized_operators, random_operators, ranking_operators, recurrent_operators,
    reduction_operators, resampling_operators, scatter_operators, selection_operators, sequence_operators,
    shape_operators, signal_operators, trigonometric_operators;
const Operators& operators();  // All of them.

// These have files of their own.
Results einsum(Call& c);
Results resize(Call& c);

// Parts of these sizes, which must add up to the axis.
Results split_into(Call& c, Tensor x, int64_t axis, const Shape& sizes);

// MatMul's product, which takes vectors too.
Tensor product(Call& c, Tensor a, Tensor b);

// LSTM, whose products take `as_operand` of its inputs and states.
Results lstm(Call& c, Tensor (*as_operand)(Tensor));

// The rest of ONNX Runtime's Attention, from its queries, keys and values side by side. The last three may be empty.
Results attend_to_projections(Call& c, Tensor all, Tensor padding, Tensor past, Tensor bias);

// A constant if it has one element, and otherwise a weight that is not learned.
Tensor import_tensor(Graph& graph, const std::string& name, const StoredTensor& stored);

}  // namespace rlxc::onnx
