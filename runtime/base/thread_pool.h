#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace rlxc {

// The CPUs that this process may really use: the least of its affinity mask and its cgroup quota.
int available_threads(const std::string& cgroup_root = "/sys/fs/cgroup");

// Steps that run in order, each of tasks that may run at once.
class Steps {
 public:
  // Tasks are numbered through all the steps. `starts` has the first number of each, and then the total.
  explicit Steps(std::span<const int64_t> starts) : starts(starts) {}
  virtual ~Steps() = default;

  virtual void run(size_t step, int64_t task) const noexcept = 0;  // `task` counts from the step's first.
  virtual void reach(size_t /*step*/) {
  }  // Called on the caller's thread, once the earlier steps are done. It may throw.

  size_t size() const { return starts.size() - 1; }
  int64_t count(size_t step) const { return starts[step + 1] - starts[step]; }

  std::span<const int64_t> starts;
};

// Runs them on the caller and up to threads - 1 workers of the one process-wide pool. Neighbouring tasks tend to run in
// order on one thread. Nothing is allocated once the workers exist. While the pool is busy with another caller, the
// tasks run on this one alone.
void run_steps(int threads, Steps& steps);

// One step. Its tasks must not throw.
template <class Body>
void parallel_for(int threads, int64_t count, const Body& body) {
  struct Loop final : Steps {
    Loop(std::span<const int64_t> starts, const Body& body) : Steps(starts), body(body) {}
    void run(size_t /*step*/, int64_t task) const noexcept override { body(task); }
    const Body& body;
  };
  const std::array<int64_t, 2> starts = {0, count};
  Loop loop(starts, body);
  run_steps(static_cast<int>(std::min<int64_t>(threads, count)), loop);
}

// For slow tasks that may throw. Of several failures the first is reported, so that the message does not depend on
// timing.
void in_parallel(size_t count, const std::function<void(size_t)>& body);

}  // namespace rlxc
