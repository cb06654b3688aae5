#pragma once

#include "runtime/base/array.h"
#include "runtime/base/collective.h"

namespace rlxc {

// The processes that were started together as one job, which are called ranks. This class is a world of one process,
// and a transport's subclass joins others. Every rank must make the same calls in the same order, from one thread.
class World {
 public:
  virtual ~World() = default;

  static const World& current();
  static void make_current(const World& world);  // For the rest of the process.

  // In host memory. `count` is the number of elements in the smaller of the operand and the result.
  virtual void exchange(const Collective& collective, const void* operand, void* result, int64_t count) const;
  // Every rank's `part` in order, on rank 0. The others get none.
  virtual std::vector<Array> gather(const Array& part) const { return {part}; }

  template <class Plain>
  Plain from_rank_zero(const Plain& own) const {
    Plain shared;
    exchange({Collective::Kind::Broadcast, {DType::U8}}, &own, &shared, sizeof(Plain));
    return shared;
  }

  std::vector<uint64_t> checksums_of(std::string_view text) const;  // Each rank's.
  void check_size(int64_t ranks) const;                             // Throws unless it has as many as a model needs.

  int rank = 0, size = 1;
  int rank_on_host = 0;   // How many of the ranks before this one run on its machine.
  int ranks_on_cpus = 1;  // How many, with this one, may use just the CPUs that it may.
};

}  // namespace rlxc
