#include "compiler/driver/kernel_set.h"

#include <algorithm>

#include "compiler/graph/collectives.h"
#include "compiler/graph/indexing.h"
#include "compiler/graph/text_form.h"
#include "compiler/kernel/lower.h"
#include "runtime/base/thread_pool.h"

namespace rlxc {
namespace {

// A group with its nodes' numbers and names taken out.
struct Signature {
  std::string text, updates;
  std::vector<NodeId> nodes;  // What the text's numbers stand for.

  Signature(const Graph& graph, const Group& group) : text(group.anchor ? "anchored\n" : ""), nodes(group.nodes) {
    for (const NodeId id : group.nodes) {
      std::vector<NodeId> inputs = graph[id].inputs;
      for (NodeId& input : inputs) input = add(input);
      text += version1_operation_text(graph[id].op, inputs, graph[id].attributes) + "\n";
    }
    for (const NodeId id : nodes) text += fmt::format("{} {}\n", graph[id].type, storage_type(graph[id]));
    if (group.outputs.size() > 1) text += "outputs " + positions(group.outputs);
    if (group.is_in_place) text += "in place";
    for (const Group& part : group.parts) text += "part " + positions(part.nodes);

    // A kernel may read a state's old rows early, and so asks which setting says where the new ones go.
    for (size_t i = group.nodes.size(); i < nodes.size(); ++i) {
      const Node& operand = graph[nodes[i]];
      if (!operand.overwritten()) continue;
      std::vector<NodeId> inputs = operand.inputs;
      for (NodeId& input : inputs) input = graph[input].op == OpKind::Setting ? add(input) : -1;
      updates += fmt::format("{} {}", i, operation_text(operand.op, inputs, operand.attributes));
      for (const NodeId input : operand.inputs) updates += to_string(graph[input].type);
    }
  }

  std::string kind() const { return fmt::format("{:016x}", checksum(text)); }
  // Groups that agree in this have equal kernels.
  std::string with_memories(const Graph& graph, const Group& group, const Target& target) const {
    std::string key = text + updates;
    for (const NodeId id : nodes) {
      if (group.contains(id)) continue;
      key += graph[id].op == OpKind::Setting                           ? 's'
             : memory_of(graph[id], group, target) == Memory::Constant ? 'c'
                                                                       : 'g';
    }
    return key;
  }
  int position(NodeId id) const { return static_cast<int>(std::ranges::find(nodes, id) - nodes.begin()); }
  int add(NodeId id) {
    if (position(id) == std::ssize(nodes)) nodes.push_back(id);
    return position(id);
  }
  std::string positions(const std::vector<NodeId>& ids) const {
    return join(ids, " ", [&](NodeId id) { return position(id); }) + "\n";
  }

  // The variants of an equal group, made to name this one's nodes.
  std::vector<Variant> adopt(std::vector<Variant> variants, const Signature& model) const {
    for (Variant& variant : variants) {
      for (Scheduled& launch : variant.launches) {
        for (BufferId& buffer : launch.buffers) {
          if (NodeId* id = std::get_if<NodeId>(&buffer)) *id = nodes.at(model.position(*id));
        }
      }
    }
    return variants;
  }
};

}  // namespace

Executable::Kernel emit_kernel(const std::string& name, const Program& program, const Backend& backend,
                               const Target& target, KernelForm form) {
  const Lowered lowered = lower_for_emit(program, target);
  const KernelDescriptor& descriptor = lowered.descriptor;
  if (form == KernelForm::Descriptor) {
    return stored_kernel(name, descriptor, fmt::format("# {}\n{}", lowered.stats, to_string(descriptor)));
  }
  const auto spell = form == KernelForm::Code ? backend.emit_code : backend.emit_source;
  return stored_kernel(name, descriptor, spell(descriptor, target));
}

std::string tuning_key(const Graph& graph, const Group& group) { return Signature(graph, group).kind(); }

KernelSet build_kernels(const Graph& graph, const std::vector<Group>& groups, const Backend& backend,
                        const Target& target, const Tuning& tuning, KernelForm form, EmittedKernels* emitted) {
  std::vector<Signature> signatures;
  std::unordered_map<std::string, size_t> first_with;
  std::vector<size_t> models;  // For each group, the first with equal kernels.
  for (const Group& group : groups) {
    const std::string key = signatures.emplace_back(graph, group).with_memories(graph, group, target);
    models.push_back(first_with.emplace(key, models.size()).first->second);
  }

  KernelSet set{.variants = std::vector<std::vector<Variant>>(groups.size())};
  in_parallel(groups.size(), [&](size_t i) {
    if (models[i] != i || is_collective(graph[groups[i].root()].op)) return;
    const auto record = tuning.find(signatures[i].kind());
    Knobs knobs{record == tuning.end() ? Knobs::Values() : record->second};
    set.variants[i] = backend.schedule(graph, groups[i], target, knobs);
  });

  std::vector<const Program*> programs;
  std::map<uint64_t, int> kernel_with;
  const auto add_kernel = [&](const Scheduled& launch) {
    const Program* program = launch.program.get();
    if (set.kernel_of.contains(program)) return;
    const auto [kernel, is_new] = kernel_with.emplace(content_hash(*program), static_cast<int>(programs.size()));
    set.kernel_of[program] = kernel->second;
    if (!is_new) return;
    set.kernels.push_back({fmt::format("{}_{}", launch.name, kernel->second)});
    programs.push_back(program);
  };
  for (size_t i = 0; i < groups.size(); ++i) {
    const size_t model = models[i];
    if (model != i) set.variants[i] = signatures[i].adopt(set.variants[model], signatures[model]);
    for (const Variant& variant : set.variants[i]) std::ranges::for_each(variant.launches, add_kernel);
  }
  std::vector<EmittedKernels::key_type> keys(programs.size());
  for (const auto& [hash, i] : kernel_with) keys[i] = {least_arch(*programs[i], target), hash};
  in_parallel(programs.size(), [&](size_t i) {
    const std::string name = set.kernels[i].name;
    const bool is_known =
        emitted && emitted->contains(keys[i]) && emitted->at(keys[i]).shared_bytes <= target.shared_bytes;
    set.kernels[i] = is_known ? emitted->at(keys[i]) : emit_kernel(name, *programs[i], backend, target, form);
    set.kernels[i].name = name;
  });
  for (size_t i = 0; emitted && i < keys.size(); ++i) emitted->emplace(keys[i], set.kernels[i]);
  return set;
}

}  // namespace rlxc
