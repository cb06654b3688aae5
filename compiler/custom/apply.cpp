#include "compiler/custom/apply.h"

#include <algorithm>

#include "compiler/custom/program.h"
#include "compiler/graph/build.h"

namespace rlxc::custom {
namespace {

int64_t attribute_value(const Definition::Parameter& attribute, const AttributeSource& source) {
  const std::optional<Scalar> given = source(attribute);
  if (!given && !attribute.fallback) {
    throw Error("the attribute '{}' has no value", attribute.name).fix("give it one, or a default in the kernel");
  }
  if (!given) return *attribute.fallback;
  if (is_float(attribute.dtype)) return bits_of(given->real);
  if (given->integer >= INT32_MIN && given->integer <= INT32_MAX) return given->integer;
  throw Error("the attribute '{}' is {}", attribute.name, given->integer).fix("keep it within an i32");
}

void check_input_types(const Definition& kernel, const std::vector<Tensor>& inputs) {
  const auto fits = [](const Definition::Port& port, Tensor x) {
    return x && x.dtype() == port.type.dtype && x.rank() == port.type.shape.rank();
  };
  if (std::ranges::equal(kernel.inputs, inputs, fits)) return;
  throw Error("it takes ({}), but is given ({})", join(kernel.inputs, ", ", std::mem_fn(&Definition::Port::type)),
              join(inputs, ", ", [](Tensor x) { return x ? to_string(x.node().type) : "none"; }))
      .fix("cast or reshape the inputs, or change the kernel's");
}

Dim first_extent(const Definition& kernel, const std::vector<Tensor>& inputs, const std::string& name) {
  for (size_t i = 0;; ++i) {
    const Shape& declared = kernel.inputs.at(i).type.shape;
    const auto found = std::ranges::find(declared, Dim(Symbol{name}));
    if (found != declared.end()) return inputs[i].shape()[found - declared.begin()];
  }
}

void require_extents(Graph& graph, const Instance& instance, const std::vector<Tensor>& inputs) {
  const Definition& kernel = instance.definition;
  const auto require = [&](const Dim& left, const Dim& right, bool is_equality, const std::string& reason) {
    if (graph.require({left, right, is_equality, fmt::format("kernel {}: {}", quote(kernel.name), reason)})) return;
    throw Error("{}, but this needs {} {} {}", reason, left, is_equality ? "==" : "<=", right)
        .fix("change the inputs' shapes, or the kernel's");
  };
  const auto require_countable = [&](const Dim& count, const std::string& what) {
    require(count, INT32_MAX, false, fmt::format("an i32 must count {}", what));
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, type] = kernel.inputs[i];
    const Shape wanted = instance.resolve(type.shape);
    for (int axis = 0; axis < wanted.rank(); ++axis) {
      require(inputs[i].shape()[axis], wanted[axis], true, fmt::format("'{}' must be {}", name, type));
    }
    require_countable(wanted.elements(), fmt::format("the elements of '{}'", name));
  }
  for (const auto& [name, type] : kernel.outputs) {
    require_countable(instance.resolve(type.shape).elements(), fmt::format("the elements of '{}'", name));
  }
  for (int axis = 0; const Dim& groups : instance.grid()) {
    require_countable(groups * kernel.workgroup.at(axis++), "the invocations along each axis");
  }
}

}  // namespace

std::vector<Tensor> add_node(Graph& graph, const Instance& instance, const std::vector<Tensor>& inputs) {
  CustomAttrs attrs{instance.definition.body.plain_text(), instance.values};
  if (instance.outputs.size() == 1) {
    attrs.type = instance.outputs[0];
  } else {
    attrs.results = instance.outputs;
  }
  return results_of(graph.apply(OpKind::Custom, inputs, attrs));
}

std::vector<Tensor> apply(Graph& graph, const Definition& kernel, const std::vector<Tensor>& inputs,
                          const AttributeSource& attribute) try {
  check_input_types(kernel, inputs);
  Shape values;
  for (const Definition::Parameter& parameter : kernel.parameters) {
    values.push_back(parameter.is_attribute ? attribute_value(parameter, attribute)
                                            : first_extent(kernel, inputs, parameter.name));
  }
  const Instance instance(kernel, values);
  require_extents(graph, instance, inputs);

  // A kernel sees only elements in order, so a reshape needs no copy.
  std::vector<Tensor> buffers = inputs;
  std::vector<TensorType> types;
  for (Tensor& buffer : buffers) {
    if (buffer.is(OpKind::Reshape)) buffer = buffer.input(0);
    types.push_back(buffer.node().type);
  }
  write_program(instance, types);  // For its errors, which belong with the model's.

  return add_node(graph, instance, buffers);
} catch (const Error& error) {
  throw error.within("kernel {}", quote(kernel.name));
}

Graph graph_of(const Definition& kernel, const std::map<std::string, Range>& ranges) {
  for (const auto& [name, range] : ranges) {
    const auto found = std::ranges::find(kernel.parameters, name, &Definition::Parameter::name);
    if (found == kernel.parameters.end() || found->dtype != DType::I32) {
      throw Error("the kernel has no extent or i32 attribute '{}'", name).fix("leave out that --dim");
    }
    if (found->is_attribute && range.min != range.max) {
      throw Error("'{}' is an attribute, which has one value", name).fix("use --dim {}=N", name);
    }
  }
  const auto attribute = [&](const Definition::Parameter& parameter) {
    return ranges.contains(parameter.name) ? Scalar{.integer = ranges.at(parameter.name).min} : std::optional<Scalar>();
  };
  Graph graph;
  graph.source = kernel.name;
  Shape values;
  for (const Definition::Parameter& parameter : kernel.parameters) {
    const Range range = ranges.contains(parameter.name) ? ranges.at(parameter.name) : Range();
    values.push_back(parameter.is_attribute ? attribute_value(parameter, attribute)
                                            : graph.symbol({parameter.name, range}));
  }
  const Instance instance(kernel, values);
  std::vector<Tensor> inputs(kernel.inputs.size());
  std::ranges::transform(kernel.inputs, inputs.begin(), [&](const Definition::Port& port) {
    return graph.input(port.name, {port.type.dtype, instance.resolve(port.type.shape)});
  });
  for (size_t i = 0; const Tensor output : custom::apply(graph, kernel, inputs, attribute)) {
    graph.output(kernel.outputs[i++].name, output);
  }
  graph.remove_dead_nodes();
  return graph;
}

}  // namespace rlxc::custom
