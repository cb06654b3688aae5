#pragma once

// The CPU's templates for work that is bound by memory. Each tries the axes that its vectors could run along, counts
// what the loads and indices would then cost, and takes the cheapest.

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// The variants of a group that one of those suits. Otherwise there are none.
std::vector<Variant> schedule_by_layout(const Graph& graph, const Group& group, const Target& target);

Scheduled schedule_copy(const Graph& graph, const Group& group, const Target& target);  // Elementwise, or a pack.
std::vector<Variant> schedule_reduce_by_layout(const Graph& graph, const Group& group, const Target& target);
Scheduled schedule_scan_abreast(const Graph& graph, const Group& group, const Target& target);
Scheduled schedule_planar_window(const Graph& graph, const Group& group, const Target& target);

// Neighbouring axes, from `first` up to `end`, that a loop takes as one.
struct AxisRun {
  int first, end;

  Shape of(const Shape& shape) const { return shape.slice(first, end); }
  Shape others(const Shape& shape) const;  // With 1 on these axes.
  // `index`, with these axes moved to a position along them.
  Index at(Indexer& w, const Shape& shape, Index index, const Dim& position) const;
};

double likely_elements(const Shape& shape);  // With a modest value for each symbol.
Index any_element(Indexer& w, const Shape& shape);

// The rough cycles for each element of a loop over `extents`, if `body` does a vector of it.
double cost_along(GroupWriter& w, const Shape& extents, const Indexer::Loop& body);

// Of the runs of `shape` that hold only `allowed` axes, the one along which `read` costs least for each element.
struct RunChoice {
  AxisRun run;
  double cost;
};
std::optional<RunChoice> cheapest_run(GroupWriter& w, const Shape& shape, const std::function<bool(int axis)>& allowed,
                                      const std::function<void(const Index&)>& read);

}  // namespace rlxc
