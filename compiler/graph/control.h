#pragma once

// Control flow lies flat in a graph's order. This adds up the rows of x, however many it has:
//
//   assign zeros name=sum                     An assignment takes effect at the next loop or repeat.
//   assign 0 name=i
//   loop count=rows                           The nodes up to its repeat run that many times: for a branch, 0 or 1.
//   assign (sum + gather(x, i)) name=sum      `sum` and `i` are variables, the only values that outlast a trip.
//   assign (i + 1) name=i
//   repeat count=1                            With a count of 0, the loop would stop early.
//
// Where a variable's extent is a symbol, an assignment sets that too. A measure sets symbols to computed values. A
// graph refuses to read what a loop computed once that loop has ended, so the passes need not know about any of this.

#include "compiler/graph/graph.h"

namespace rlxc {

// Whether it ends a stage.
constexpr bool is_control(OpKind op) { return op == OpKind::Measure || op == OpKind::Loop || op == OpKind::Repeat; }

// Whether it must stay even if nothing reads it.
bool has_effect(const Graph& graph, const Node& node);

Dim new_symbol(Graph& graph, Range range = {});

Tensor declare_variable(Graph& graph, const std::string& name, const TensorType& type);
void assign_variable(const std::string& name, Tensor value);
void begin_loop(Graph& graph, const Dim& trips);
void end_loop(Graph& graph, const Dim& goes_on = 1);

// A symbol for each element of a tensor of fixed extents. A value outside the range is an error at run time.
Shape measure(Tensor counts, Range range = {});

// What ends a stage.
struct ControlNode {
  NodeId node;
  int partner = 0;                                    // The stage that the loop's other end ends.
  std::vector<std::pair<NodeId, NodeId>> moves = {};  // From an assign to its variable.
  Shape symbols = {}, extents = {};
};

// By stage. Throws unless loops are closed and assignments fit their variables.
std::vector<ControlNode> find_controls(const Graph& graph);

}  // namespace rlxc
