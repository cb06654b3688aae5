#include "runtime/session/job.h"

#include <algorithm>
#include <set>

#include "runtime/executable/executable.h"

namespace rlxc {

void Allocation::point_at(const Blob& bytes) {
  host = bytes;
  address = reinterpret_cast<uintptr_t>(bytes.data());
}

Region Region::of_host(const Blob& bytes) {
  Region region{std::make_shared<Allocation>(), 0, std::ssize(bytes)};
  region.memory->point_at(bytes);
  return region;
}

bool Region::overlaps(const Region& other) const {
  return memory == other.memory && std::max(offset, other.offset) < std::min(offset + size, other.offset + other.size);
}

bool Region::shares_addresses(const Region& other) const {
  return std::max(address(), other.address()) < std::min(address() + size, other.address() + other.size);
}

int64_t Launch::exchanged_elements() const {
  return std::min(buffers[0].size, buffers[1].size) / size_of(collective->operand.dtype);
}

std::vector<int> kernels_in(const Job& job) {
  std::set<int> kernels;
  for (const Launch& launch : job.launches) kernels.insert(launch.kernel);
  kernels.erase(Executable::kNoKernel);
  return {kernels.begin(), kernels.end()};
}

std::vector<bool> plan_barriers(std::span<const Launch> launches) {
  constexpr size_t kLongestRun = 128;  // Each launch is compared with all of its run, so runs must be short.
  std::vector<bool> barriers;
  std::vector<Region> touched, written;  // Since the last barrier.
  size_t run = 0;
  const auto meet = [](const std::vector<Region>& some, const std::vector<Region>& others) {
    return std::ranges::find_first_of(some, others, &Region::overlaps) != some.end();
  };
  for (const Launch& launch : launches) {
    barriers.push_back(run == kLongestRun || meet(launch.writes, touched) || meet(launch.buffers, written));
    if (barriers.back()) touched = written = {};
    run = barriers.back() ? 1 : run + 1;
    touched.insert(touched.end(), launch.buffers.begin(), launch.buffers.end());
    written.insert(written.end(), launch.writes.begin(), launch.writes.end());
  }
  return barriers;
}

// By addresses, as the kernels see them, and not by allocations, as the planner does.
void verify_barriers(std::span<const Launch> launches, const std::vector<bool>& barriers) {
  const auto disturbs = [&](const Launch& writer, const Launch& other) {
    return std::ranges::find_first_of(writer.writes, other.buffers, &Region::shares_addresses) != writer.writes.end();
  };
  for (size_t later = 0; later < launches.size(); ++later) {
    for (size_t earlier = later; earlier > 0 && !barriers[earlier]; --earlier) {
      if (disturbs(launches[earlier - 1], launches[later]) || disturbs(launches[later], launches[earlier - 1])) {
        throw Error("launches {} and {} share memory, with no barrier between them", earlier - 1, later);
      }
    }
  }
}

std::vector<Piece> split_launch(const Launch& launch, const Grid& most_groups, double most_work) {
  const Grid& grid = launch.grid;
  if (std::ranges::min(grid) <= 0) return {};
  const auto groups = [](const Grid& box) { return static_cast<double>(box[0]) * box[1] * box[2]; };
  const double work_per_group = launch.work / groups(grid);
  Grid step;
  std::ranges::transform(grid, most_groups, step.begin(), std::ranges::min);
  while (groups(step) > 1 && groups(step) * work_per_group > most_work) {
    int64_t& longest = *std::ranges::max_element(step);
    longest -= longest / 2;
  }
  std::vector<Piece> pieces;
  for (int64_t z = 0; z < grid[2]; z += step[2]) {
    for (int64_t y = 0; y < grid[1]; y += step[1]) {
      for (int64_t x = 0; x < grid[0]; x += step[0]) {
        const Grid count = {std::min(step[0], grid[0] - x), std::min(step[1], grid[1] - y),
                            std::min(step[2], grid[2] - z)};
        pieces.push_back({{x, y, z}, count, groups(count) * work_per_group});
      }
    }
  }
  return pieces;
}

}  // namespace rlxc
