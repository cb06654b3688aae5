#include "runtime/session/host_collectives.h"

#include <algorithm>
#include <chrono>

#include "runtime/session/world.h"

namespace rlxc {
namespace {

// Room for the largest operand and the largest result, for a device whose memory the host cannot reach.
std::vector<Region> allocate_staging(const Job& job, const Device& device) {
  Ints sizes(2);
  for (const Launch& launch : job.launches) {
    for (size_t i = 0; launch.collective && i < sizes.size(); ++i)
      sizes[i] = std::max(sizes[i], launch.buffers[i].size);
  }
  return device.allocate_regions(sizes, Place::Staging);
}

// Cuts a job at its collectives, and alternates the device's recordings of the pieces with the host's exchanges.
class AlternatingRecording final : public Recording {
 public:
  AlternatingRecording(const Module& module, const Device& device, Job whole)
      : Recording(std::move(whole)), module_(module), device_(device) {
    update();
  }

  // The pieces take what the job holds.
  void update() override {
    turns_.clear();
    const std::vector<Region> staging = device_.is_host() ? std::vector<Region>() : allocate_staging(job, device_);
    Job piece{.uploads = std::move(job.uploads)};
    const auto close = [&](Job next, Launch exchange) {
      const size_t launches = piece.launches.size();
      turns_.push_back({module_.record(std::exchange(piece, std::move(next))), launches, std::move(exchange)});
    };
    for (Launch& launch : job.launches) {
      if (!launch.collective) {
        piece.launches.push_back(std::move(launch));
        continue;
      }
      Job next;
      if (!device_.is_host()) {
        const Region operand = launch.buffers[0], result = launch.buffers[1];
        launch.buffers = {staging[0].slice(0, operand.size), staging[1].slice(0, result.size)};
        piece.downloads = {{operand, launch.buffers[0]}};
        next.uploads = {{launch.buffers[1], result}};
      }
      close(std::move(next), std::move(launch));
    }
    piece.downloads = std::move(job.downloads);
    close({}, {});
    job = {};
  }

  void start(Recording* after) override {
    if (after) after->wait();
    run({});
  }

  void run(std::span<Interval> times) override {
    const auto now = [start = std::chrono::steady_clock::now()] {
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    for (const Turn& turn : turns_) {
      const std::span<Interval> own = times.first(times.empty() ? 0 : turn.launches);
      const double start = now();
      turn.kernels->run(own);
      for (Interval& time : own) time = {start + time.start, start + time.end};
      if (!turn.exchange.collective) return;

      const double ready = now();
      carry_out(turn.exchange);
      if (times.empty()) continue;
      times[turn.launches] = {ready, now()};
      times = times.subspan(turn.launches + 1);
    }
  }

 private:
  struct Turn {
    std::unique_ptr<Recording> kernels;
    size_t launches;
    Launch exchange;  // The last turn's has no collective.
  };

  static void carry_out(const Launch& launch) {
    if (launch.exchanged_elements() == 0) return;
    World::current().exchange(*launch.collective, launch.buffers[0].bytes().data(), launch.buffers[1].bytes().data(),
                              launch.exchanged_elements());
  }

  const Module& module_;
  const Device& device_;
  std::vector<Turn> turns_;
};

class AlternatingModule : public Module {
 public:
  AlternatingModule(std::unique_ptr<Module> kernels, const Device& device)
      : kernels_(std::move(kernels)), device_(device) {}

  std::unique_ptr<Recording> record(Job job) const override {
    const auto is_kernel = [](const Launch& launch) { return !launch.collective; };
    if (std::ranges::all_of(job.launches, is_kernel)) return kernels_->record(std::move(job));
    return std::make_unique<AlternatingRecording>(*kernels_, device_, std::move(job));
  }

 private:
  std::unique_ptr<Module> kernels_;
  const Device& device_;
};

}  // namespace

std::unique_ptr<Module> with_host_collectives(std::unique_ptr<Module> module, const Device& device) {
  return std::make_unique<AlternatingModule>(std::move(module), device);
}

}  // namespace rlxc
