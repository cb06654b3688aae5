#include "compiler/frontend/onnx/operator.h"

#include <algorithm>

#include "compiler/graph/control.h"
#include "compiler/graph/index_checks.h"

namespace rlxc::onnx {
namespace {

Error unknown_values(const std::string& input) {
  return Error(
             "the values of input '{}' decide a rank, an axis or an attribute, but are only known when the model runs",
             input)
      .fix("export the model with that value as a constant, or pin the extents that it depends on with --dim");
}

}  // namespace

void Call::need(bool holds, std::string_view what) const {
  if (holds) return;
  std::vector<std::string> types;
  types.reserve(inputs.size());
  for (const Tensor input : inputs) {
    types.push_back(input ? to_string(input.node().type) : operand(types.size()).sequence ? "a sequence" : "none");
  }
  throw Error("it needs {}; its inputs are {}", what, inputs.empty() ? "none" : join(types))
      .fix("export the model so that this node has {}", what);
}

Tensor Call::operator[](size_t input) const {
  if (!has(input)) need(false, fmt::format("an input {}", input));
  return inputs[input];
}

Tensor Call::checked_indices(Tensor indices, const Dim& limit) const {
  need(is_integer(indices.dtype()), "integer indices");
  if (checks_indices) require_indices(indices, {.limit = limit, .counts_from_end = true});
  return indices;
}

Tensor Call::checked_positions(Tensor positions, const Dim& limit) const {
  need(is_integer(positions.dtype()), "integer positions");
  if (checks_indices) require_indices(positions, {limit});
  return positions;
}

Tensor Call::look_up(Tensor table, Tensor positions) const {
  need(table.rank() > 0, "a table with rows");
  return gather(table, checked_positions(positions, table.shape()[0]), 0);
}

void Call::need_equal(const Dim& a, const Dim& b, std::string_view what) const {
  need(graph.require({a, b, true, fmt::format("{} '{}' needs {}", node.op, node.name, what)}), what);
}

std::vector<Tensor> Call::inputs_from(size_t first) const {
  std::vector<Tensor> rest;
  for (size_t i = first; i < inputs.size(); ++i) rest.push_back((*this)[i]);
  return rest;
}

Results Call::tensors_of(std::span<const Value> values) const {
  Results results;
  for (const Value& value : values) {
    need(static_cast<bool>(value.tensor), "a body that gives tensors");
    results.push_back(value.tensor);
  }
  return results;
}

GraphProto Call::subgraph(std::string_view name) {
  const Attribute* found = attribute(name);
  need(found != nullptr, fmt::format("the attribute '{}'", name));
  return parse_graph(found->graph);
}

const Attribute* Call::attribute(std::string_view name) {
  attributes_read.emplace(name);
  const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
  return found == node.attributes.end() ? nullptr : &*found;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) {
  const Attribute* found = attribute(name);
  if (!found && !otherwise) need(false, fmt::format("the attribute '{}'", name));
  return (found ? found->integer : otherwise).value_or(0);
}

double Call::real(std::string_view name, double otherwise) {
  const Attribute* found = attribute(name);
  return found ? found->real.value_or(0) : otherwise;
}

std::string_view Call::text(std::string_view name, std::string_view otherwise) {
  const Attribute* found = attribute(name);
  return found ? found->text : otherwise;
}

Ints Call::integers(std::string_view name, const Ints& otherwise) {
  const Attribute* found = attribute(name);
  return found ? found->integers : otherwise;
}

std::string_view Call::choice(std::string_view name, const std::vector<std::string_view>& options) {
  const std::string_view chosen = text(name, options.at(0));
  if (std::ranges::count(options, chosen) == 0) need(false, fmt::format("{} set to {}", name, join(options, " or ")));
  return chosen;
}

DType Call::dtype(std::string_view name, DType otherwise) {
  const int64_t code = integer(name, 0);
  return code == 0 ? otherwise : element_type(code);
}

void Call::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) attributes_read.emplace(name);
}

int64_t Call::axis(int64_t value, int rank) const {
  if (value < -rank || value >= rank) need(false, fmt::format("an axis from {} to {}, not {}", -rank, rank - 1, value));
  return value < 0 ? value + rank : value;
}

Shape Call::dims(size_t input, const std::function<Tensor(Tensor)>& settle) {
  const Tensor x = (*this)[input];
  if (const auto elements = folder.elements(x)) return Shape(*elements);
  if (measured.contains(input)) return measured.at(input);
  const ShapeFolder::Partial known = folder.known_part(x).value_or(ShapeFolder::Partial());
  need(!known.empty(), fmt::format("a small, fixed number of elements in '{}'", node.inputs[input]));
  const Tensor sizes = settle(reshape(cast(x, DType::I64), {std::ssize(known)}));
  std::vector<Tensor> unknown;
  for (int i = 0; i < std::ssize(known); ++i) {
    if (!known[i]) unknown.push_back(slice(sizes, 0, i, 1));
  }
  const Shape symbols = measure(concat(unknown, 0));
  Shape& all = measured[input];
  for (int next = 0; const std::optional<Dim>& element : known) all.push_back(element ? *element : symbols[next++]);
  return all;
}

Dim Call::dim(size_t input) {
  need((*this)[input].shape().elements() == 1, fmt::format("one number in '{}'", node.inputs[input]));
  return dims(input)[0];
}

Ints Call::constants(size_t input) const {
  const auto elements = folder.elements((*this)[input]);
  if (!elements) throw unknown_values(node.inputs[input]);
  const Shape values(*elements);
  if (!values.is_static()) need(false, fmt::format("constants in '{}', not {}", node.inputs[input], values));
  return values.evaluate({});
}

int64_t Call::fixed(size_t input) const {
  need((*this)[input].shape().elements() == 1, fmt::format("one number in '{}'", node.inputs[input]));
  return constants(input)[0];
}

std::vector<double> Call::reals(size_t input) const {
  const Tensor x = (*this)[input];
  if (const auto values = folder.reals(x)) return *values;
  throw unknown_values(node.inputs[input]);
}

std::optional<Shape> Call::dims(std::string_view attribute, size_t input) {
  if (this->attribute(attribute)) return Shape::of(integers(attribute));
  return has(input) ? dims(input) : std::optional<Shape>();
}

std::optional<Ints> Call::axes(size_t input, int rank) {
  if (!attribute("axes") && !has(input)) return {};
  Ints values = has(input) ? constants(input) : integers("axes");
  for (int64_t& value : values) value = axis(value, rank);
  need(std::set(values.begin(), values.end()).size() == values.size(), "distinct axes");
  return values;
}

const Operators& operators() {
  static const Operators all = [] {
    Operators table;
    for (Family* family :
         {activation_operators, attention_operators,   block_operators,       cast_operators,
          control_operators,    convolution_operators, elementwise_operators, indexing_operators,
          matrix_operators,     norm_operators,        pooling_operators,     qlinear_operators,
          quantized_operators,  random_operators,      ranking_operators,     recurrent_operators,
          reduction_operators,  resampling_operators,  scatter_operators,     selection_operators,
          sequence_operators,   shape_operators,       signal_operators,      trigonometric_operators}) {
      table.merge(family());
    }
    return table;
  }();
  return all;
}

Tensor import_tensor(Graph& graph, const std::string& name, const StoredTensor& stored) {
  const Array& array = stored.weight.array;
  const Tensor x = array.size() == 1 ? broadcast(constant(graph, array.dtype, array.get(0)), Shape::of(array.shape))
                                     : graph.weight(name, {array, stored.weight.file, stored.weight.offset, true});
  if (!stored.narrow_type) return x;
  const Shape shape = Shape::of(stored.shape);
  return decode(*stored.narrow_type,
                reshape(slice(split_bytes(x, stored.narrow_type->bits), 0, 0, shape.elements()), shape));
}

}  // namespace rlxc::onnx
