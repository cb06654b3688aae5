#include "compiler/check/first_mismatch.h"

#include <algorithm>
#include <set>

#include "compiler/graph/build.h"
#include "compiler/graph/evaluate.h"
#include "runtime/session/model.h"

namespace rlxc {
namespace {

// Whether its memory holds its elements in order, and nothing older.
bool is_plain(const Node& node) {
  return node.has_layout<RowMajor>() && !node.overwritten() && info(node.op).role != Role::Effect;
}

// The nodes that make one result of a dispatch from values that can be read back.
struct Excerpt {
  NodeId root;
  int value;
  std::set<NodeId> nodes, operands;
};

class Search {
 public:
  Search(const Compilation& compiled, const Executable& executable, const Device& device, const Arrays& inputs,
         const Bindings& bindings)
      : graph_(compiled.graph()),
        executable_(executable),
        device_(device),
        inputs_(inputs),
        bindings_(bindings),
        module_(device.load(executable.arch, executable.kernels)),
        steps_(executable.init) {
    // Up to the first loop, each dispatch runs once, and with the run's last bindings.
    const auto loop =
        std::ranges::find(executable.controls, Executable::Control::Kind::Loop, &Executable::Control::kind);
    steps_.insert(steps_.end(), executable.main.begin(),
                  loop == executable.controls.end() ? executable.main.end() : executable.main.begin() + loop->position);
    std::vector<Group> groups = compiled.groups();
    std::ranges::stable_partition(groups, &Group::is_init);
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (const int value : choose_variant(steps_[step], bindings).buffers()) last_use_[value] = step;
      std::vector<Excerpt>& excerpts = excerpts_.emplace_back();
      for (size_t i = 0; const NodeId output : groups[step].outputs) {
        const int value = steps_[step].results.at(i++);
        if (!is_plain(graph_[output])) continue;
        for (const NodeId operand : excerpts.emplace_back(excerpt_of(output, value)).operands) {
          if (value_of_.contains(operand)) last_use_[value_of_[operand]] = step;
        }
      }
      // No sooner: a kernel need not compute one output from another as that was stored.
      for (const Excerpt& excerpt : excerpts) value_of_[excerpt.root] = excerpt.value;
    }
  }

  std::optional<Mismatch> run(const Arithmetic& arithmetic, double tolerance) {
    for (size_t step = 0; step < steps_.size(); ++step) {
      dispatch(steps_[step]);
      for (const Excerpt& excerpt : excerpts_[step]) {
        if (std::ranges::any_of(excerpt.nodes, [&](NodeId id) { return graph_[id].op == OpKind::Custom; })) continue;
        Mismatch suspect{name_of(executable_, steps_[step], choose_variant(steps_[step], bindings_)),
                         steps_[step].sources};
        write_out(excerpt, suspect);
        const ExactArray exact = evaluate_with_slack(suspect.graph, suspect.inputs, arithmetic)[0];
        suspect.difference = compare(results_.at(excerpt.value), to_array(exact), exact.slack, arithmetic.tolerance());
        if (suspect.difference.error > tolerance) return suspect;
      }
      std::erase_if(results_, [&](const auto& known) { return last_use_.at(known.first) <= step; });
    }
    return {};
  }

 private:
  Excerpt excerpt_of(NodeId root, int value) const {
    Excerpt excerpt{root, value};
    for (std::vector<NodeId> pending = {root}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (value_of_.contains(id) || graph_[id].op == OpKind::Input) {
        excerpt.operands.insert(id);
      } else if (excerpt.nodes.insert(id).second) {
        pending.insert(pending.end(), graph_[id].inputs.begin(), graph_[id].inputs.end());
      }
    }
    return excerpt;
  }

  Array contents(int id) const {
    const Executable::Value& value = executable_.values[id];
    if (results_.contains(id)) return results_.at(id);
    if (value.storage == Executable::Storage::Input) return inputs_.at(value.name);
    if (value.storage == Executable::Storage::Weight) return graph_.weights.at(value.name).array;
    return Array::zeros(value.type.dtype, value.type.shape.evaluate(bindings_));
  }

  // Only the host keeps values between dispatches.
  void dispatch(const Executable::Dispatch& step) {
    std::vector<Region> regions(executable_.values.size());
    for (const int id : choose_variant(step, bindings_).buffers()) regions[id] = device_.upload({contents(id).data})[0];
    module_->record({.launches = make_launches({&step, 1}, bindings_, regions)})->run({});
    for (const int id : step.results) {
      const TensorType& type = executable_.values[id].type;
      results_[id] = {type.dtype, type.shape.evaluate(bindings_), device_.read(regions[id])};
    }
  }

  // Extents stay symbolic, so that the same kernel is made. Each symbol's least value is the one that it has now.
  void write_out(const Excerpt& excerpt, Mismatch& suspect) const {
    Graph& copy = suspect.graph;
    for (const auto& [name, range, divisor] : graph_.symbols) {
      copy.symbols.push_back({name, {bindings_.at(name), std::max(range.max, bindings_.at(name) + divisor)}, divisor});
    }
    std::map<NodeId, Tensor> copies;
    for (const NodeId id : excerpt.operands) copies[id] = add_operand(id, suspect);
    for (const NodeId id : excerpt.nodes) {
      const Node& node = graph_[id];
      std::vector<NodeId> inputs = node.inputs;
      for (NodeId& input : inputs) input = copies.at(input).id;
      if (node.op == OpKind::Weight) copy.weights[node.name()] = graph_.weights.at(node.name());
      copy.source = node.source;
      copies[id] = copy.add(node.op, inputs, node.attributes);
    }
    copy.output("result", copies.at(excerpt.root));
  }

  // Flat, since an input's extents cannot be expressions; and bf16 as its bits, since NumPy's files lack it.
  Tensor add_operand(NodeId id, Mismatch& suspect) const {
    const Node& node = graph_[id];
    const Array array = node.op == OpKind::Input ? inputs_.at(node.name()) : results_.at(value_of_.at(id));
    const std::string name = fmt::format("operand{}", suspect.inputs.size());
    const Array& flat =
        suspect.inputs[name] = {array.dtype == DType::BF16 ? DType::U16 : array.dtype, {array.size()}, array.data};
    const Tensor shaped = reshape(suspect.graph.input(name, flat.type()), node.type.shape);
    return flat.dtype == array.dtype ? shaped : bitcast(shaped, array.dtype);
  }

  const Graph& graph_;
  const Executable& executable_;
  const Device& device_;
  const Arrays& inputs_;
  const Bindings& bindings_;
  std::unique_ptr<Module> module_;
  std::vector<Executable::Dispatch> steps_;
  std::vector<std::vector<Excerpt>> excerpts_;  // By step, for each result that has no layout of its own.
  std::map<NodeId, int> value_of_;              // For the results that can be read back.
  std::map<int, size_t> last_use_;
  std::map<int, Array> results_;
};

}  // namespace

std::optional<Mismatch> find_first_mismatch(const Compilation& compiled, const Executable& executable,
                                            const Device& device, const Arrays& inputs, const Bindings& bindings,
                                            const Arithmetic& arithmetic, double tolerance) {
  return Search(compiled, executable, device, inputs, bindings).run(arithmetic, tolerance);
}

}  // namespace rlxc
