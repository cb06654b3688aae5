#include "compiler/schedule/common/custom.h"

#include <algorithm>
#include <utility>

#include "compiler/custom/divergence.h"
#include "compiler/custom/program.h"

namespace rlxc {
namespace {

constexpr int kBallotBits = 64;

// The importer makes only nodes that fit, but graph text may say anything.
void check_fits(bool holds) {
  if (!holds) throw Error("the node does not fit its kernel's declarations").fix("compile from the original model");
}

// A GPU's subgroup operations wait for all of a subgroup.
void check_subgroups(const Program& program, const Target& target) {
  walk(program.body, [&](const Op& op) {
    if (!custom::is_meeting(op.code) || op.code == Opcode::Barrier) return;
    const auto [x, y, z] = program.workgroup;
    if (x % target.subgroup_size != 0 || y * z != 1) {
      throw Error("it has subgroup operations, and its workgroup is not one row of whole subgroups of {}",
                  target.subgroup_size)
          .fix("use workgroup [64] or [128]");
    }
    if (op.code == Opcode::SubgroupBallot && target.subgroup_size > kBallotBits) {
      throw Error("a ballot cannot hold a subgroup of {}", target.subgroup_size).fix("use --arch portable");
    }
  });
}

void check_room(const Program& program, const Target& target) {
  const auto [x, y, z] = program.workgroup;
  int64_t bytes = 0;
  for (const Binding& binding : program.bindings)
    bytes += binding.is_local() ? *binding.count * size_of(binding.dtype) : 0;
  if (!target.is_simt() || (int64_t{x} * y * z <= target.max_invocations && bytes <= target.shared_bytes)) return;
  throw Error("a workgroup has {} invocations and {} shared bytes, and {} {} allows {} and {}", x * y * z, bytes,
              target.backend, target.arch, target.max_invocations, target.shared_bytes)
      .fix("make it smaller, or name with --arch only architectures that have room");
}

Scheduled schedule_clear(const Graph& graph, const Group& group, const Target& target, const BufferId& output,
                         const TensorType& type) {
  GroupWriter w(graph, group, target, {output});
  w.for_elements({}, type.shape.elements(), 1, [&](const Index&, const Dim& at) {
    w.store(w.buffer(output), at, cast(w.k.constant(compute_type(type.dtype), 0), type.dtype));
  });
  return w.finish("clear");
}

// The kernel writes even the outputs that nothing reads.
BufferId buffer_of_output(const Graph& graph, const Group& group, size_t position, Variant& variant) {
  const Node& node = graph[*group.anchor];
  if (node.results.empty()) return *group.anchor;
  for (const NodeId id : group.outputs) {
    if (std::cmp_equal(graph[id].attrs<ResultAttrs>().index, position)) return id;
  }
  return variant.add_workspace(node.results[position]);
}

}  // namespace

Variant schedule_custom(const Graph& graph, const Group& group, const Target& target) try {
  const Node& node = graph[*group.anchor];
  const custom::Definition kernel(node.attrs<CustomAttrs>().text);
  check_fits(node.attrs<CustomAttrs>().parameters.rank() == std::ssize(kernel.parameters));
  const custom::Instance instance(kernel, node.attrs<CustomAttrs>().parameters);
  std::vector<TensorType> inputs(node.inputs.size());
  std::ranges::transform(node.inputs, inputs.begin(), [&](NodeId input) { return graph[input].type; });
  const auto same_dtype = [](const TensorType& given, const auto& port) { return given.dtype == port.type.dtype; };
  check_fits(instance.outputs == (node.results.empty() ? std::vector{node.type} : node.results) &&
             std::ranges::equal(inputs, kernel.inputs, same_dtype));

  auto [program, scalars] = custom::write_program(instance, inputs);
  check_subgroups(program, target);
  check_room(program, target);
  Variant variant;
  std::vector<BufferId> buffers;
  for (const TensorType& type : instance.outputs) {
    buffers.push_back(buffer_of_output(graph, group, buffers.size(), variant));
    variant.add_launch(schedule_clear(graph, group, target, buffers.back(), type));
  }
  buffers.insert(buffers.end(), node.inputs.begin(), node.inputs.end());
  variant.add_launch({"custom", std::make_shared<Program>(std::move(program)), instance.grid(), scalars, buffers});
  return variant;
} catch (const Error& error) {
  throw error.within("the kernel of '{}'", graph[*group.anchor].source);
}

}  // namespace rlxc
