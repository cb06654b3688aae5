#include "compiler/driver/compile.h"

#include <algorithm>

#include "compiler/driver/kernel_set.h"
#include "compiler/driver/sampler.h"
#include "compiler/graph/alternatives.h"
#include "compiler/graph/collectives.h"
#include "compiler/graph/control.h"
#include "compiler/graph/indexing.h"

#include "compiler/driver/arithmetic.h"
#include "compiler/graph/text_form.h"
#include "compiler/passes/batch_axes.h"
#include "compiler/passes/in_place.h"
#include "compiler/plan/memory_plan.h"

namespace rlxc {
namespace {

using Storage = Executable::Storage;

Dim count_flops(const Graph& graph, const Node& node) {
  const auto input = [&](size_t position) -> const Shape& { return graph[node.inputs[position]].type.shape; };
  const Shape& shape = node.type.shape;
  if (node.attributes.is<AttentionAttrs>()) {
    const Dim features = node.op == OpKind::Attention ? input(0)[-1] + shape[-1] : input(0)[-1] * 3 + shape[-1] * 2;
    return shape.drop_back(1).elements() * input(1)[-2] * features * 2;
  }
  const bool multiplies = node.op == OpKind::MatMul || node.op == OpKind::Conv || node.op == OpKind::DepthwiseConv;
  const int in_words = node.attributes.has_quads() ? 4 : node.attributes.is_paired() ? 2 : 1;
  return multiplies ? shape.elements() * input(1)[-2] * 2 * in_words : 0;
}

// Of the buffers that its most general variant binds, each once.
Dim count_bytes(const Graph& graph, const Group& group, const std::vector<Variant>& variants) {
  std::set<NodeId> buffers(group.outputs.begin(), group.outputs.end());
  if (variants.empty()) buffers.insert(graph[group.root()].inputs[0]);  // A collective has no kernel.
  for (const Scheduled& launch : variants.empty() ? std::span<const Scheduled>() : variants.back().launches) {
    for (const BufferId& buffer : launch.buffers) {
      if (const NodeId* id = std::get_if<NodeId>(&buffer)) buffers.insert(*id);
    }
  }
  // Without a loop, no more is read of a buffer than there are results.
  const bool loops =
      std::ranges::any_of(group.nodes, [&](NodeId id) { return info(graph[id].op).role >= Role::Streamed; });
  const Dim results = graph[group.root()].type.shape.elements();
  Dim bytes;
  for (const NodeId id : buffers) {
    const Dim elements = graph[id].type.shape.elements();
    bytes = bytes + (loops ? elements : min(elements, results)) * size_of(graph[id].type.dtype);
  }
  return bytes;
}

// The anchor's name leads. Constants are shared, so their names would mislead.
std::vector<std::string> source_names(const Graph& graph, const Group& group) {
  std::vector<std::string> names = {graph[group.anchor.value_or(group.root())].source};
  for (const NodeId id : group.nodes) {
    if (info(graph[id].op).role != Role::Generated && std::ranges::count(names, graph[id].source) == 0) {
      names.push_back(graph[id].source);
    }
  }
  return names;
}

class ExecutableWriter {
 public:
  ExecutableWriter(const Graph& graph, const KernelSet& kernels, Executable& executable)
      : graph_(graph), kernels_(kernels), executable_(executable) {}

  int declare(NodeId id, Storage storage) {
    const Node& node = graph_[id];
    const std::string name = info(node.op).role == Role::Stored ? node.name() : fmt::format("rlxc.value.{}", id);
    executable_.values.push_back({name, storage_type(node), storage});
    return values_[id] = static_cast<int>(executable_.values.size()) - 1;
  }

  // Whatever no step of this executable makes is given to it.
  int value(NodeId id) {
    if (values_.contains(id)) return values_[id];
    if (const auto target = graph_[id].overwritten()) return value(*target);
    const OpKind op = graph_[id].op;
    if (op == OpKind::Assign) return value(graph_[id].inputs[0]);  // Fusion has given it no kernel.
    if (op == OpKind::Variable) return declare(id, Storage::Arena);
    return declare(id, op == OpKind::State     ? Storage::State
                       : op == OpKind::Setting ? Storage::Setting
                                               : Storage::Weight);
  }

  void add_dispatch(const Group& group, const std::vector<Variant>& variants) {
    Executable::Dispatch dispatch{.sources = source_names(graph_, group),
                                  .bytes = count_bytes(graph_, group, variants)};
    for (const NodeId id : group.nodes) dispatch.flops = dispatch.flops + count_flops(graph_, graph_[id]);
    if (group.is_in_place) values_[group.root()] = value(scattered_table(graph_, group.anchor.value()));
    for (const NodeId id : group.outputs) {
      dispatch.results.push_back(group.is_in_place || graph_[id].overwritten() ? value(id)
                                                                               : declare(id, storage_for(group)));
    }
    const Node& anchor = graph_[group.anchor.value_or(group.root())];
    if (const auto state = info(anchor.op).carried_input) dispatch.results.push_back(value(anchor.inputs[*state]));
    for (const Variant& variant : variants) dispatch.variants.push_back(lower(group, variant));
    if (const Node& root = graph_[group.root()]; is_collective(root.op)) {
      dispatch.collective = collective_of(graph_, root);
      const std::vector<int> buffers = {value(root.inputs[0]), dispatch.results[0]};
      dispatch.variants = {{0, {}, {{Executable::kNoKernel, {0, 0, 0}, buffers, dispatch.results}}}};
    }
    (group.is_init ? executable_.init : executable_.main).push_back(std::move(dispatch));
    if (!group.is_init) stages_.push_back(graph_[group.root()].stage);
  }

  void add_control(const ControlNode& found) {
    using Kind = Executable::Control::Kind;
    const Node& node = graph_[found.node];
    Executable::Control control{
        .kind = node.op == OpKind::Measure ? Kind::Measure
                : node.op == OpKind::Loop  ? Kind::Loop
                                           : Kind::Repeat,
        .source = node.source,
        .position = static_cast<int>(std::ranges::upper_bound(stages_, node.stage) - stages_.begin()),
        .value = node.op == OpKind::Measure ? value(found.node) : 0,
        .partner = found.partner,
        .count = node.op == OpKind::Measure ? 0 : node.attrs<CountAttrs>().count,
        .symbols = found.symbols,
        .extents = found.extents};
    for (const auto& [from, to] : found.moves) {
      const Executable::Control::Move move{value(from), value(to)};
      if (move.from != move.to) control.moves.push_back(move);
    }
    executable_.controls.push_back(std::move(control));
  }

 private:
  static Storage storage_for(const Group& group) { return group.is_init ? Storage::Derived : Storage::Arena; }

  Executable::Variant lower(const Group& group, const Variant& variant) {
    Executable::Variant lowered{variant.when.guard()};
    const auto add_workspace = [&](const TensorType& type) {
      executable_.values.push_back({"rlxc.workspace", type, storage_for(group)});
      return lowered.workspaces.emplace_back(std::ssize(executable_.values) - 1);
    };
    std::ranges::for_each(variant.workspace, add_workspace);
    std::map<NodeId, int> intermediates;
    const auto value_of = [&](const BufferId& buffer) {
      if (const Workspace* own = std::get_if<Workspace>(&buffer)) return lowered.workspaces.at(own->number);
      const NodeId id = std::get<NodeId>(buffer);
      if (!group.contains(id) || std::ranges::count(group.outputs, id) > 0) return value(id);
      if (!intermediates.contains(id)) intermediates[id] = add_workspace(storage_type(graph_[id]));
      return intermediates[id];
    };
    for (const Scheduled& scheduled : variant.launches) {
      Executable::Launch& launch =
          lowered.launches.emplace_back(Executable::Launch{.kernel = kernels_.kernel_of.at(scheduled.program.get()),
                                                           .grid = scheduled.grid,
                                                           .scalars = scheduled.scalars});
      std::ranges::transform(scheduled.buffers, std::back_inserter(launch.buffers), value_of);
      std::ranges::transform(scheduled.writes(), std::back_inserter(launch.writes), value_of);
    }
    return lowered;
  }

  const Graph& graph_;
  const KernelSet& kernels_;
  Executable& executable_;
  std::map<NodeId, int> values_;
  std::vector<int> stages_;  // By dispatch of `main`.
};

}  // namespace

Compilation::Compilation(const Graph& source, const Backend& backend, Precision precision, ExecutableCache* cache,
                         const TuningRecords& records)
    : backend_(backend),
      precision_(precision),
      cache_(cache),
      records_(records),
      source_text_(cache ? to_text(source, WeightText::Omitted) : ""),
      input_presumptions_(source.alternatives ? source.alternatives->inputs : InputPresumptions()),
      graph_(run_passes(source, pipeline(backend.preparation(precision)))),
      index_limits_(limit_indices(graph_)),
      groups_(backend.fuse(graph_)) {}

std::vector<std::string> Compilation::portable_archs() const {
  const bool has_halves = std::ranges::any_of(graph_.nodes, [](const Node& node) { return is_half(node.type.dtype); });
  const auto multiplies_integers = [](const Node& node) {
    return node.has_layout<Int8Blocks>() || node.attributes.has_quads();
  };
  const auto multiplies_bf16 = [&](const Node& node) {
    const bool multiplies =
        node.op == OpKind::MatMul || node.op == OpKind::Conv || node.attributes.is<AttentionAttrs>();
    return multiplies && graph_[node.inputs[0]].type.dtype == DType::BF16;
  };
  return backend_.portable_archs({precision_ >= Precision::F16 || (has_halves && precision_ != Precision::F32),
                                  std::ranges::any_of(graph_.nodes, multiplies_integers),
                                  std::ranges::any_of(graph_.nodes, multiplies_bf16)});
}

std::string Compilation::trace_passes(const Graph& source) const {
  std::string text = "# source\n" + to_text(source, WeightText::Omitted);
  run_passes(source, pipeline(backend_.preparation(precision_)), [&](const Pass& pass, const Graph& result) {
    text += fmt::format("\n# after {}\n{}", pass.name, to_text(result, WeightText::Omitted));
  });
  text += "\n# groups\n";
  const auto labelled = [&](NodeId id) { return fmt::format("%{} {}", id, graph_[id].op); };
  for (const Group& group : groups_) {
    text += fmt::format("{}: {}{}; writes {}\n", group.is_init ? "init" : "main", join(group.nodes, ", ", labelled),
                        group.anchor ? fmt::format("; anchor %{}", *group.anchor) : "",
                        join(group.outputs, " ", [](NodeId id) { return fmt::format("%{}", id); }));
  }
  return text;
}

Arrays Compilation::weights() const {
  Arrays arrays;
  for (const auto& [name, weight] : graph_.weights) arrays[name] = weight.array;
  return arrays;
}

Tuning Compilation::tuning_for(const Target& target) const {
  const auto known = records_.find(records_key(target.backend, target.arch));
  if (known == records_.end()) return {};
  Tuning tuning;
  for (const Group& group : groups_) {
    const auto record = known->second.find(tuning_key(graph_, group));
    if (record != known->second.end()) tuning.insert(*record);
  }
  return tuning;
}

Executable Compilation::generate(const Target& target, Entries entries, KernelForm form,
                                 EmittedKernels* emitted) const {
  const Tuning tuning = tuning_for(target);
  const auto make = [&] {
    Executable executable = build(target, tuning, entries, form, emitted);
    add_sampler(executable, backend_, target, form);
    return executable;
  };
  if (!cache_ || form != KernelForm::Code) return make();
  std::string options = fmt::format("{} {}", static_cast<int>(precision_), static_cast<int>(entries));
  for (const auto& [kind, knobs] : tuning) {
    for (const auto& [name, value] : knobs) options += fmt::format(" {} {} {}", kind, quote(name), value);
  }
  Executable executable = cache_->find_or_make({source_text_, options, target.backend + " " + target.arch}, make);
  if (entries != Entries::Init) state_conditions(executable);  // The key does not say which are only presumed.
  return executable;
}

void Compilation::state_conditions(Executable& executable) const {
  executable.requirements = graph_.requirements;
  executable.input_presumptions = input_presumptions_;
}

Executable Compilation::build(Target target, const Tuning& tuning, Entries entries, KernelForm form,
                              EmittedKernels* emitted) const {
  target.precision = precision_;
  std::vector<Group> groups;
  std::ranges::copy_if(groups_, std::back_inserter(groups),
                       [&](const Group& group) { return entries != (group.is_init ? Entries::Main : Entries::Init); });
  KernelSet set = build_kernels(graph_, groups, backend_, target, tuning, form, emitted);

  Executable executable{.target = target.backend, .arch = target.arch, .kernels = std::move(set.kernels)};
  ExecutableWriter writer(graph_, set, executable);
  for (NodeId id = 0; entries != Entries::Init && id < graph_.size(); ++id) {
    if (graph_[id].op == OpKind::Input) executable.inputs.push_back(writer.declare(id, Storage::Input));
  }
  for (size_t i = 0; i < groups.size(); ++i) writer.add_dispatch(groups[i], set.variants[i]);
  if (entries != Entries::Init) {
    executable.symbols = graph_.symbols;
    state_conditions(executable);
    for (const ControlNode& control : find_controls(graph_)) writer.add_control(control);
    for (const auto& [indices, range, source, stage] : index_limits_) {
      executable.index_checks.push_back({source, stage, writer.value(indices), range.limit, range.counts_from_end});
    }
    executable.batch_axes = find_batch_axes(graph_);
    executable.rounding = Arithmetic(graph_, target).rounding;
    for (const auto& [name, node] : graph_.outputs) executable.outputs.push_back({name, writer.value(node)});
  }
  plan_memory(executable);
  validate(executable);
  return executable;
}

}  // namespace rlxc
