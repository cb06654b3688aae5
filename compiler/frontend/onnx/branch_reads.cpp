#include "compiler/frontend/onnx/branch_reads.h"

#include <set>

namespace rlxc::onnx {
namespace {

struct Reads {
  std::set<std::string> always;
  std::map<std::string, std::string> in_branches;
};

Reads find_reads(const GraphProto& graph, int& bodies) {
  Reads reads;
  for (const ValueInfo& output : graph.outputs) reads.always.insert(output.name);
  for (const NodeProto& node : graph.nodes) {
    reads.always.insert(node.inputs.begin(), node.inputs.end());
    std::set<std::string> in_other_branch;
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph.empty()) continue;
      const std::string number = std::to_string(++bodies) + ' ';
      const Reads inner = find_reads(parse_graph(attribute.graph), bodies);
      for (const auto& [name, branches] : inner.in_branches) reads.in_branches[name] += branches;
      for (const std::string& name : inner.always) {
        reads.in_branches[name] += number;
        if (node.op != "If" || !in_other_branch.insert(name).second) reads.always.insert(name);
      }
    }
  }
  for (const std::string& name : reads.always) reads.in_branches.erase(name);
  return reads;
}

}  // namespace

std::map<std::string, std::string> read_only_in_branches(const GraphProto& graph) {
  int bodies = 0;
  return find_reads(graph, bodies).in_branches;
}

}  // namespace rlxc::onnx
