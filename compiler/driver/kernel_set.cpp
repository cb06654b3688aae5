#include "compiler/driver/kernel_set.h"

#include <algorithm>

#include "compiler/graph/collectives.h"
#include "compiler/graph/indexing.h"
#include "compiler/graph/text_form.h"
#include "compiler/kernel/lower.h"
#include "runtime/base/thread_pool.h"

namespace rlxc {
namespace {

// A group with its nodes' numbers and names taken out. Groups with equal text have equal kernels.
struct Signature {
  std::string text;
  std::vector<NodeId> nodes;  // What the text's numbers stand for.

  Signature(const Graph& graph, const Group& group) : text(group.anchor ? "anchored\n" : ""), nodes(group.nodes) {
    for (const NodeId id : group.nodes) {
      std::vector<NodeId> inputs = graph[id].inputs;
      for (NodeId& input : inputs) {
        if (position(input) == std::ssize(nodes)) nodes.push_back(input);
        input = position(input);
      }
      text += operation_text(graph[id].op, inputs, graph[id].attributes) + "\n";
    }
    for (const NodeId id : nodes) text += fmt::format("{} {}\n", graph[id].type, storage_type(graph[id]));
  }

  std::string kind() const { return fmt::format("{:016x}", checksum(text)); }
  int position(NodeId id) const { return static_cast<int>(std::ranges::find(nodes, id) - nodes.begin()); }
};

Executable::Kernel emit(const std::string& name, const Program& program, const Backend& backend, const Target& target,
                        KernelForm form) {
  const Lowered lowered = lower_for_emit(program, target);
  const KernelDescriptor& descriptor = lowered.descriptor;
  if (form == KernelForm::Descriptor) {
    return stored_kernel(name, descriptor, fmt::format("# {}\n{}", lowered.stats, to_string(descriptor)));
  }
  const auto spell = form == KernelForm::Code ? backend.emit_code : backend.emit_source;
  return stored_kernel(name, descriptor, spell(descriptor, target));
}

}  // namespace

std::string tuning_key(const Graph& graph, const Group& group) { return Signature(graph, group).kind(); }

KernelSet build_kernels(const Graph& graph, const std::vector<Group>& groups, const Backend& backend,
                        const Target& target, const Tuning& tuning, KernelForm form) {
  std::vector<Signature> signatures;
  std::unordered_map<std::string, size_t> first_with;
  for (size_t i = 0; i < groups.size(); ++i) first_with.emplace(signatures.emplace_back(graph, groups[i]).text, i);

  std::vector<std::vector<Scheduled>> schedules(groups.size());
  in_parallel(groups.size(), [&](size_t i) {
    if (first_with.at(signatures[i].text) != i || is_collective(graph[groups[i].root()].op)) return;
    const auto record = tuning.find(signatures[i].kind());
    Knobs knobs{record == tuning.end() ? Knobs::Values() : record->second};
    schedules[i] = backend.schedule(graph, groups[i], target, knobs);
  });

  KernelSet set;
  std::vector<const Program*> programs;
  std::map<uint64_t, int> kernel_with;
  for (size_t i = 0; i < groups.size(); ++i) {
    const size_t model = first_with.at(signatures[i].text);
    std::vector<Executable::Variant>& variants =
        set.variants.emplace_back(model == i ? std::vector<Executable::Variant>() : set.variants[model]);
    for (const auto& [name, program, grid, scalars, buffers, guard] : schedules[i]) {
      const auto [kernel, is_new] = kernel_with.emplace(content_hash(program), static_cast<int>(programs.size()));
      if (is_new) {
        set.kernels.push_back({fmt::format("{}_{}", name, kernel->second)});
        programs.push_back(&program);
      }
      variants.push_back({guard, {}, {{kernel->second, grid, buffers, {groups[i].root()}, scalars}}});
    }
    for (Executable::Variant& variant : variants) {
      for (int& buffer : variant.launches[0].buffers) buffer = signatures[i].nodes[signatures[model].position(buffer)];
      variant.launches[0].writes = {groups[i].root()};
    }
  }
  in_parallel(programs.size(),
              [&](size_t i) { set.kernels[i] = emit(set.kernels[i].name, *programs[i], backend, target, form); });
  return set;
}

}  // namespace rlxc
