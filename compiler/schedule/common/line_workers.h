#pragma once

#include "compiler/schedule/common/work_mapper.h"

namespace rlxc {

// For tasks that each need a piece of a workspace. On a GPU every line has its own worker, a team. On a CPU a worker
// takes many lines in turn, so that its piece stays in cache.
struct LineWorkers {
  LineWorkers(const Shape& lines, const Dim& work_per_line, const Target& target);

  void for_lines(WorkMapper& w, const std::function<void(const Dim& worker, const Index& line)>& body) const;

  Shape lines;
  Dim count;
};

}  // namespace rlxc
