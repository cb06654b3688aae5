#pragma once

#include "compiler/graph/recurrences.h"
#include "compiler/schedule/common/pages.h"

namespace rlxc {

// The writer for an anchor that carries a state from one run to the next. All that kernels know of that state is here.
class RecurrenceWriter : public GroupWriter {
 public:
  RecurrenceWriter(const Graph& graph, const Group& group, const Target& target)
      : GroupWriter(graph, group, target, with_state(graph, group)), state(buffer(with_state(graph, group).back())) {}

  const Buffer state;  // One thread alone may read and write each element.

  // The state of one of the anchor's lines, whose index has all axes but the last two.
  struct Line {
    Dim start;        // Of its elements in `state`.
    Value continues;  // If not, those may hold anything, and count as zeros.
  };
  Line line(const Index& index) {
    const size_t carried = *info(anchor().op).carried_input, position = carried + 1, table = carried + 2;
    const Shape& pool = input_shape(carried);
    const Index first = index.append({0, 0});
    const bool is_paged = table < anchor().inputs.size();
    const Dim start = pool.flatten(is_paged ? in_pool(*this, pool, anchor().inputs[table], 1, first) : first);
    return {start, ~equal(input(position, index.slice(0, input_shape(position).rank())), 0)};
  }

 private:
  static std::vector<BufferId> with_state(const Graph& graph, const Group& group) {
    const Node& node = graph[*group.anchor];
    std::vector<BufferId> results(group.outputs.begin(), group.outputs.end());
    results.emplace_back(node.inputs[*info(node.op).carried_input]);
    return results;
  }
};

}  // namespace rlxc
