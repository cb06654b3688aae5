#include "runtime/base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <fstream>
#include <memory>
#include <thread>

#include "runtime/base/interrupt.h"

namespace rlxc {
namespace {

constexpr int kMaxThreads = 256;
// Long enough to bridge the gap between two jobs, short enough that an idle model costs nothing.
constexpr std::chrono::nanoseconds kSpinTime{500'000};
constexpr std::chrono::nanoseconds kCallersSpinTime{5'000'000};  // Beside this, waking up is quick.
// To take another thread's task moves cache lines between cores, which does not pay if that one is about to finish.
constexpr std::chrono::nanoseconds kPatience{2000};

template <class Condition>
bool spin_until(Condition done, std::chrono::nanoseconds limit = kSpinTime) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

// Workers stay with a job through all its steps. A step ends when its tasks are done, whoever did them, so a worker
// that is asleep or descheduled delays nothing. Between two steps, only one cache line moves.
class Pool {
 public:
  // The caller has reached step `first`.
  bool try_run(int threads, Steps& steps, size_t first) {
    if (busy_.exchange(true)) return false;
    const std::unique_ptr<Pool, Closer> open(this);
    for (; workers_ < threads - 1; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    threads_ = threads;
    steps_ = &steps;
    for (int i = 0; i < threads; ++i) shares_[i].next.store(0, std::memory_order_relaxed);
    done_.store(0, std::memory_order_relaxed);
    step_.store(first, std::memory_order_relaxed);
    ++epoch_;
    epoch_.notify_all();
    for (size_t step = first; step < steps.size(); ++step) {
      if (step > first) steps.reach(step);
      if (steps.count(step) > 1) {
        work(0, step);
        if (!spin_until([&] { return step_ > step; }, kCallersSpinTime)) step_.wait(step);
        continue;
      }
      if (steps.count(step) == 1) steps.run(step, 0);
      if (step + 1 < steps.size() && steps.count(step + 1) > 1) advance(step + 1 - step_);
    }
    return true;
  }

 private:
  static constexpr uint32_t kClosed = 1U << 31;  // Beyond any step.

  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;  // In the job's numbering, so that it never has to be set back.
  };

  struct Closer {
    void operator()(Pool* pool) const {
      pool->epoch_ += pool->epoch_ % 2;
      pool->advance(kClosed);
      while (!spin_until([&] { return pool->joined_ == 0; })) std::this_thread::yield();
      pool->busy_ = false;
    }
  };

  void advance(uint32_t steps) {
    step_ += steps;
    step_.notify_all();
  }

  // Runs what is left of a thread's share of the step.
  void drain(int owner, int owners, size_t step) {
    const int64_t first = steps_->starts[step], count = steps_->count(step);
    const int64_t start = first + count * owner / owners, end = first + count * (owner + 1) / owners;
    std::atomic<int64_t>& next = shares_[owner].next;
    int64_t ran = 0;
    for (int64_t seen = next.load(std::memory_order_relaxed); seen < end;) {
      const int64_t task = std::max(seen, start);
      if (!next.compare_exchange_weak(seen, task + 1, std::memory_order_relaxed)) continue;
      steps_->run(step, task - first);
      seen = task + 1;
      ++ran;
    }
    if (ran == 0 || done_.fetch_add(ran) + ran < count) return;
    done_.store(0, std::memory_order_relaxed);
    advance(1);
  }

  // A thread drains its own share of the tasks, then helps with the others.
  void work(int self, size_t step) {
    const int owners = static_cast<int>(std::min<int64_t>(threads_, steps_->count(step)));
    if (self >= owners) return;
    drain(self, owners, step);
    if (spin_until([&] { return step_ != step; }, kPatience)) return;
    for (int i = 1; i < owners && step_ == step; ++i) drain((self + i) % owners, owners, step);
  }

  void follow(int self) {
    for (uint32_t step = step_; step < steps_->size(); step = step_) {
      if (steps_->count(step) > 1) work(self, step);
      if (!spin_until([&] { return step_ != step; })) step_.wait(step);
    }
  }

  [[noreturn]] void serve(int self) {
    for (uint32_t seen = 0;;) {
      if (!spin_until([&] { return epoch_ != seen; })) epoch_.wait(seen);
      seen = epoch_;
      if (seen % 2 == 0) continue;
      ++joined_;
      if (epoch_ == seen && self < threads_) follow(self);
      --joined_;
    }
  }

  alignas(64) std::atomic<uint32_t> epoch_ = 0;  // Odd while a job is open.
  std::atomic<int> joined_ = 0;
  std::atomic<bool> busy_ = false;
  int workers_ = 0, threads_ = 0;
  const Steps* steps_ = nullptr;
  alignas(64) std::atomic<uint32_t> step_ = 0;
  std::atomic<int64_t> done_ = 0;  // Of that step's tasks.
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

void run_steps(int threads, Steps& steps) {
  for (size_t step = 0; step < steps.size(); ++step) {
    steps.reach(step);
    if (threads > 1 && steps.count(step) > 1 && pool().try_run(std::min(threads, kMaxThreads), steps, step)) return;
    for (int64_t task = 0; task < steps.count(step); ++task) steps.run(step, task);
  }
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
