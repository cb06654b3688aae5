#include "runtime/base/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "runtime/base/output_file.h"
#include "tests/support.h"

namespace rlxc {
namespace {

bool runs_each_task_once(int threads, int count) {
  std::vector<std::atomic<int>> runs(count);
  parallel_for(threads, count, [&](int64_t task) { ++runs[task]; });
  return std::ranges::all_of(runs, [](const std::atomic<int>& times) { return times == 1; });
}

// Neither task ends until both have begun, so this returns only if a worker joins in.
void meet_a_worker() {
  std::atomic<int> arrived = 0;
  parallel_for(2, 2, [&](int64_t) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
}

}  // namespace

TEST_CASE("callers on several threads share the pool") {
  std::atomic<int> failures = 0;
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int count = 0; count < 300; ++count) failures += !runs_each_task_once(1 + count % 4, count);
    });
  }
  callers.clear();
  CHECK(failures == 0);
}

TEST_CASE("a step begins only when the one before is done, and the caller may stop between two") {
  struct Checked final : Steps {
    using Steps::Steps;
    void run(size_t step, int64_t task) const noexcept override {
      faults += done < starts[step] || task >= count(step);
      ++done;
    }
    void reach(size_t step) override {
      faults += step != reached++ || done < starts[step];
      if (step == last) throw Error("stopped");
    }
    mutable std::atomic<int64_t> done = 0, faults = 0;
    size_t reached = 0, last = SIZE_MAX;
  };
  Ints starts = {0};
  for (int step = 0; step < 500; ++step) starts.push_back(starts.back() + step * step % 7 % 4 * (1 + step % 5));
  for (const int threads : {1, 2, 3, 8}) {
    Checked stopped(starts), whole(starts);
    stopped.last = 100;
    CHECK_FAILS_WITH(run_steps(threads, stopped), "stopped");
    run_steps(threads, whole);
    CHECK(whole.done == starts.back());
    CHECK(whole.faults + stopped.faults == 0);
  }
}

TEST_CASE("a forked child has a pool of its own, and exits cleanly") {
  meet_a_worker();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    meet_a_worker();
    _exit(runs_each_task_once(2, 100) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("idle workers go to sleep, and wake for the next job") {
  meet_a_worker();
  const auto running_threads = [] {
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/task"), [](const auto& task) {
      std::string id, name, state;
      std::ifstream(task.path() / "stat") >> id >> name >> state;
      return state == "R";
    });
  };
  for (int wait = 0; wait < 1000 && running_threads() > 1; ++wait) usleep(10'000);
  CHECK(running_threads() == 1);
  meet_a_worker();
}

TEST_CASE("a cgroup quota limits the threads") {
  const test::TemporaryFolder root;
  const int unlimited = available_threads(root.path);
  write_file(root.path + "/cpu.max", "max 100000\n");
  CHECK(available_threads(root.path) == unlimited);
  write_file(root.path + "/cpu.max", "50000 100000\n");
  CHECK(available_threads(root.path) == 1);
}

}  // namespace rlxc
