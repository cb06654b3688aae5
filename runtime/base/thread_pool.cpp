#include "runtime/base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <fstream>
#include <mutex>
#include <thread>

#include "runtime/base/interrupt.h"

namespace rlxc {
namespace {

constexpr int kMaxThreads = 256;
// Long enough to bridge the gap between two kernels, short enough that an idle model costs nothing.
constexpr std::chrono::microseconds kSpinTime{500};

template <class Condition>
bool spin_until(Condition done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

class Pool {
 public:
  bool try_run(int threads, int64_t count, Task task, const void* closure) {
    if (busy_.exchange(true)) return false;
    for (; workers_ < threads - 1; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    threads_ = threads;
    task_ = task;
    closure_ = closure;
    for (int i = 0; i < threads; ++i) {
      shares_[i].next.store(count * i / threads, std::memory_order_relaxed);
      shares_[i].end = count * (i + 1) / threads;
    }
    ++epoch_;
    epoch_.notify_all();
    work(0);
    // Only workers that joined are waited for, so one that is asleep or descheduled delays nothing.
    ++epoch_;
    while (!spin_until([&] { return joined_ == 0; })) std::this_thread::yield();
    busy_ = false;
    return true;
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  // A thread drains its own share of the tasks, then helps with the others.
  void work(int self) {
    for (int i = 0; i < threads_; ++i) {
      Share& share = shares_[(self + i) % threads_];
      for (int64_t index = share.next++; index < share.end; index = share.next++) task_(closure_, index);
    }
  }

  [[noreturn]] void serve(int self) {
    for (uint32_t seen = 0;;) {
      if (!spin_until([&] { return epoch_ != seen; })) epoch_.wait(seen);
      seen = epoch_;
      if (seen % 2 == 0) continue;
      ++joined_;
      if (epoch_ == seen && self < threads_) work(self);
      --joined_;
    }
  }

  alignas(64) std::atomic<uint32_t> epoch_ = 0;  // Odd while a job is open.
  std::atomic<int> joined_ = 0;
  std::atomic<bool> busy_ = false;
  int workers_ = 0, threads_ = 0;
  Task task_ = nullptr;
  const void* closure_ = nullptr;
  std::array<Share, kMaxThreads> shares_;
};

// Never destroyed, so that exit joins nothing. A forked child has no workers, and starts afresh.
Pool& pool() {
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&pool()) Pool; });
    return new Pool;
  }();
  return *instance;
}

// Version 2 has "QUOTA PERIOD" in one file, version 1 has two files; no limit reads "max" or -1.
int64_t cgroup_quota(const std::string& root, const std::string& group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(root + group + "/cpu.max") >> quota >> period)) {
    std::ifstream(root + "/cpu" + group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(root + "/cpu" + group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : kMaxThreads;
}

}  // namespace

int available_threads(const std::string& cgroup_root) {
  cpu_set_t mask;
  int64_t threads = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : kMaxThreads;
  threads = std::min(threads, cgroup_quota(cgroup_root, ""));
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // A limit on any enclosing group binds too.
    for (std::string group = line.substr(line.rfind(':') + 1); group.starts_with('/'); group.erase(group.rfind('/'))) {
      threads = std::min(threads, cgroup_quota(cgroup_root, group));
    }
  }
  return static_cast<int>(threads);
}

void run_tasks(int threads, int64_t count, Task task, const void* closure) {
  threads = static_cast<int>(std::min<int64_t>({threads, count, kMaxThreads}));
  if (threads > 1 && pool().try_run(threads, count, task, closure)) return;
  for (int64_t index = 0; index < count; ++index) task(closure, index);
}

void in_parallel(size_t count, const std::function<void(size_t)>& body) {
  std::vector<std::exception_ptr> failures(count);
  std::atomic<bool> is_interrupted = false;
  parallel_for(available_threads(), std::ssize(failures), [&](int64_t i) {
    bool has_started = false;
    try {
      if (is_interrupted) return;
      InterruptHook::poll();
      has_started = true;
      body(i);
    } catch (...) {
      failures[i] = std::current_exception();
      if (!has_started) is_interrupted = true;
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace rlxc
