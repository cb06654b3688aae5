#pragma once

// What a device is asked to do, in terms that all back ends share.

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "runtime/base/blob.h"
#include "runtime/base/collective.h"
#include "runtime/base/shape.h"

namespace rlxc {

// A back end's subclass frees it.
struct Allocation {
  virtual ~Allocation() = default;

  uint64_t address = 0;  // As kernels see it.
  Blob host;             // Empty unless the host can reach it.

  void point_at(const Blob& bytes);
};

struct Region {
  std::shared_ptr<Allocation> memory;
  int64_t offset = 0, size = 0;

  static Region of_host(const Blob& bytes);
  uint64_t address() const { return memory->address + offset; }
  Region slice(int64_t start, int64_t length) const { return {memory, offset + start, length}; }
  Blob bytes() const { return {{memory, memory->host.data() + offset}, static_cast<size_t>(size)}; }
  bool operator==(const Region&) const = default;
  bool overlaps(const Region& other) const;
  bool shares_addresses(const Region& other) const;  // As kernels see them, whatever their allocations.
};

using Grid = std::array<int64_t, 3>;

// The one dispatch ABI: a grid, buffer addresses and integer scalars.
struct Launch {
  int kernel = 0;
  Grid grid = {};
  std::vector<Region> buffers;
  Ints scalars;
  std::vector<Region> writes = {};  // Those of its buffers that it may change.
  double work = 0;                  // Roughly, in floating-point operations.
  // In place of a kernel, from the first buffer to the second. A module gets one only after `open_transport`.
  std::optional<Collective> collective = {};

  int64_t exchanged_elements() const;  // Those of the smaller buffer, which is what transports count.
};

struct Copy {
  Region from, to;
  bool operator==(const Copy&) const = default;
};

// Each of the three parts ends before the next begins. Launches have the effect of running in order.
struct Job {
  std::vector<Copy> uploads;
  std::vector<Launch> launches;
  std::vector<Copy> downloads;
};

std::vector<int> kernels_in(const Job& job);  // Each once.

// For each launch, whether it must wait for all before it. It must only where byte ranges overlap.
std::vector<bool> plan_barriers(std::span<const Launch> launches);

// Throws if two launches that may run at once touch bytes that one of them writes.
void verify_barriers(std::span<const Launch> launches, const std::vector<bool>& barriers);

// A box of a launch's workgroups.
struct Piece {
  Grid first, count;
  double work;
};

// Covers the grid with pieces that keep within `most_groups` on each axis and, unless one group exceeds it,
// `most_work`.
std::vector<Piece> split_launch(const Launch& launch, const Grid& most_groups, double most_work);

}  // namespace rlxc
