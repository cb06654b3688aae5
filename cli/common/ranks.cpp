#include "cli/common/ranks.h"

#include <algorithm>
#include <thread>

#include "runtime/base/thread_pool.h"
#include "runtime/mpi/mpi.h"

namespace rlxc::cli {
namespace {

// Most errors strike every rank. The others give rank 0 this long to report one and end the job.
constexpr std::chrono::seconds kWaitForRankZero{3};

std::optional<Mpi> joined_job;

}  // namespace

void join_job(Options& options) {
  if (!Mpi::was_launched()) return;
  const World& world = joined_job.emplace();
  World::make_current(world);
  check_ranks_agree("--trace", options.trace.empty() ? "off" : "on");  // It adds a run.
  if (options.threads == 0) options.threads = std::max(available_threads() / world.ranks_on_cpus, 1);
  if (world.rank == 0) return;

  constexpr const char* kNowhere = "/dev/null";
  if (!std::freopen(kNowhere, "w", stdout)) throw Error("cannot open {}", kNowhere).fix("make it writable");
  options.warn = [](const std::string&) {};
  options.output = options.report = "";
  if (!options.trace.empty()) options.trace = kNowhere;
}

void leave_job() {
  if (joined_job) joined_job->leave();
}

int report_failure(const std::string& message, int status) {
  const int rank = World::current().rank;
  if (rank != 0) std::this_thread::sleep_for(kWaitForRankZero);
  std::fprintf(stderr, "error: %s%s\n", rank == 0 ? "" : fmt::format("rank {}: ", rank).c_str(), message.c_str());
  if (joined_job) joined_job->end_job(status);
  return status;
}

// The architecture may differ, since every one has the same steps.
void check_ranks_agree(const Executable& executable) {
  if (!joined_job) return;
  check_ranks_agree("target", executable.target);
  const auto port = [&](int id) {
    return fmt::format("{} {}", executable.values[id].name, executable.values[id].type);
  };
  std::string outline = join(executable.inputs, ",", port) + join(executable.batch_axes.value_or(Ints()));
  for (const Executable::Dispatch& step : executable.main) outline += join(step.results, ",", port);
  check_ranks_agree("model", outline);
}

void check_ranks_agree(const Arrays& inputs) {
  if (!joined_job) return;
  check_ranks_agree("inputs", join(inputs, ",", [](const auto& input) {
                      return fmt::format("{} {} {}", input.first, input.second.type(),
                                         checksum(input.second.data.view()));
                    }));
}

void check_ranks_agree(std::string_view what, std::string_view own) {
  const std::vector<uint64_t> all = World::current().checksums_of(own);
  const auto other = std::ranges::find_if(all, [&](uint64_t sum) { return sum != all[0]; });
  if (other == all.end()) return;
  throw Error("ranks 0 and {} differ in their {}", other - all.begin(), what)
      .fix("give every rank the same files and options; --no-fallback says why one lacks a device");
}

}  // namespace rlxc::cli
