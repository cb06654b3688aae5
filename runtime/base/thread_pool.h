#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace rlxc {

// The CPUs that this process may really use: the least of its affinity mask and its cgroup quota.
int available_threads(const std::string& cgroup_root = "/sys/fs/cgroup");

using Task = void (*)(const void* closure, int64_t index);

// Runs tasks 0 to count - 1 on the caller and up to threads - 1 workers of the one process-wide pool.
// Neighbouring tasks tend to run in order on one thread. Tasks must not throw. Nothing is allocated once the workers
// exist. While the pool is busy with another caller, the tasks run on this one alone.
void run_tasks(int threads, int64_t count, Task task, const void* closure);

template <class Body>
void parallel_for(int threads, int64_t count, const Body& body) {
  run_tasks(threads, count, [](const void* closure, int64_t i) { (*static_cast<const Body*>(closure))(i); }, &body);
}

// For slow tasks that may throw. Of several failures the first is reported, so that the message does not depend on
// timing.
void in_parallel(size_t count, const std::function<void(size_t)>& body);

}  // namespace rlxc
