// Each value, variable and block is a vertex, with edges to what it decides. Whatever an invocation's own id reaches
// may differ within a workgroup.

#include "compiler/custom/divergence.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/kernel/views.h"

namespace rlxc::custom {
namespace {

class Influences {
 public:
  explicit Influences(const Kernel& kernel) : kernel_(kernel) {
    while (variables_.size() < kernel.variables.size()) variables_.push_back(vertex({}));
    returned_ = vertex({});
    trace(kernel.body, vertex({}));
  }

  std::optional<size_t> first_divergent() const {
    std::vector<bool> varies(edges_.size());
    for (std::vector<Vertex> open = {kInvocation}; !open.empty();) {
      const Vertex next = open.back();
      open.pop_back();
      if (!varies[next]) open.insert(open.end(), edges_[next].begin(), edges_[next].end());
      varies[next] = true;
    }
    const auto found = std::ranges::find_if(meetings_, [&](Vertex meeting) -> bool { return varies[meeting]; });
    return found == meetings_.end() ? std::optional<size_t>() : found - meetings_.begin();
  }

 private:
  using Vertex = size_t;
  static constexpr Vertex kInvocation = 0;

  Vertex vertex(const std::vector<Vertex>& causes) {
    for (const Vertex cause : causes) edges_[cause].push_back(edges_.size());
    edges_.emplace_back();
    return edges_.size() - 1;
  }

  // Other workgroups may write an output between one invocation's load and the next one's.
  bool is_own(const Op& op) const {
    if (op.code == Opcode::Load) {
      const Binding& binding = *kernel_.binding(AccessOp(op).buffer());
      return binding.access != Access::Read && !binding.is_local();
    }
    return op.code == Opcode::LocalId || op.code == Opcode::GlobalId || op.code == Opcode::Atomic ||
           op.code == Opcode::SubgroupLane;
  }

  // `control` decides whether the body runs.
  void trace(const Body& body, Vertex control) {
    for (const Op& op : body.ops) {
      const OpcodeInfo& row = info(op.code);
      std::vector<Vertex> causes;
      for (size_t i = 0; i < op.operands.size(); ++i) {
        if (row.operand_kind(i) == 'V') causes.push_back(values_.at(op.operands[i]));
      }
      if (is_own(op)) causes.push_back(kInvocation);
      if (op.code == Opcode::VariableRead) causes.push_back(variables_[op.operands[0]]);
      const Vertex value = values_[op.result] = vertex(causes), action = vertex({value, control});
      if (op.code == Opcode::VariableInit || op.code == Opcode::VariableWrite) {
        edges_[action].push_back(variables_[op.operands[0]]);
      }
      if (is_meeting(op.code)) meetings_.push_back(vertex({control, returned_}));
      if (op.code == Opcode::Return) returned_ = vertex({control, returned_});

      const Vertex before = returned_ = vertex({returned_});
      for (size_t i = 0; i < op.operands.size(); ++i) {
        if (row.operand_kind(i) == 'C') trace(body.children[op.operands[i]], action);
      }
      if (op.code == Opcode::For) edges_[returned_].push_back(before);  // A return late in one trip precedes the next.
    }
  }

  const Kernel& kernel_;
  std::vector<std::vector<Vertex>> edges_{1};
  std::unordered_map<Id, Vertex> values_;
  std::vector<Vertex> variables_, meetings_;
  Vertex returned_ = 0;  // It decides who has left by now.
};

}  // namespace

std::optional<size_t> find_divergent_meeting(const Kernel& kernel) { return Influences(kernel).first_divergent(); }

}  // namespace rlxc::custom
