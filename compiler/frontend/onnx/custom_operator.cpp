#include "compiler/frontend/onnx/custom_operator.h"

#include <algorithm>

#include "compiler/custom/apply.h"

namespace rlxc::onnx {

std::string qualified_name(const NodeProto& node) {
  return node.domain.empty() ? node.op : node.domain + "." + node.op;
}

const custom::Definition* find_kernel(Kernels kernels, const NodeProto& node) {
  const auto found = std::ranges::find(kernels, qualified_name(node), &custom::Definition::name);
  return found == kernels.end() ? nullptr : &*found;
}

Results run_kernel(const custom::Definition& kernel, Call& call) {
  const auto value_of = [&](const custom::Definition::Parameter& wanted) -> std::optional<Scalar> {
    const Attribute* given = call.attribute(wanted.name);
    if (!given) return {};
    if (given->integer) return Scalar{static_cast<double>(*given->integer), *given->integer};
    if (given->real && is_float(wanted.dtype)) return Scalar{.real = *given->real};
    throw Error("the attribute '{}' is not one {}", wanted.name, wanted.dtype).fix("change the node, or the kernel");
  };
  const std::vector<Tensor> outputs = custom::apply(call.graph, kernel, call.inputs, value_of);
  for (const Attribute& attribute : call.node.attributes) {
    if (call.attributes_read.contains(attribute.name)) continue;
    throw Error("its kernel has no attribute '{}'", attribute.name).fix("declare it there, or take it off the node");
  }
  if (call.node.outputs.size() > outputs.size()) {
    throw Error("it has {} outputs, and its kernel has {}", call.node.outputs.size(), outputs.size())
        .fix("change the node, or the kernel");
  }
  return Results(outputs.begin(), outputs.end());
}

}  // namespace rlxc::onnx
