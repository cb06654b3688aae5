#include "compiler/frontend/onnx/operator.h"

#include <algorithm>

namespace rlxc::onnx {

void Call::need(bool holds, std::string_view what) const {
  if (holds) return;
  const auto type = [](Tensor input) { return input ? to_string(input.node().type) : "none"; };
  throw Error("it needs {}; its inputs are {}", what, inputs.empty() ? "none" : join(inputs, ", ", type))
      .fix("export the model so that this node has {}", what);
}

Tensor Call::operator[](size_t input) const {
  if (!has(input)) need(false, fmt::format("an input {}", input));
  return inputs[input];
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

int64_t Call::axis(int64_t value, int rank) const {
  if (value < -rank || value >= rank) need(false, fmt::format("an axis from {} to {}, not {}", -rank, rank - 1, value));
  return value < 0 ? value + rank : value;
}

Shape Call::dims(size_t input) const {
  if (const auto& elements = folder.elements((*this)[input])) return Shape(*elements);
  throw Error("the values of input '{}' decide a shape, but are only known when the model runs", node.inputs[input])
      .fix("export the model with that value as a constant, or pin the extents that it depends on with --dim");
}

Ints Call::constants(size_t input) const {
  const Shape values = dims(input);
  if (!values.is_static()) need(false, fmt::format("constants in '{}', not {}", node.inputs[input], values));
  return values.evaluate({});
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
    for (const auto part : {elementwise_operators, shape_operators, indexing_operators, reduction_operators,
                            matrix_operators, window_operators}) {
      table.merge(part());
    }
    return table;
  }();
  return all;
}

Tensor import_tensor(Graph& graph, const std::string& name, Weight weight) {
  const Array& array = weight.array;
  if (array.size() != 1) return graph.weight(name, std::move(weight));
  return broadcast(constant(graph, array.dtype, array.get(0)), Shape::of(array.shape));
}

}  // namespace rlxc::onnx
