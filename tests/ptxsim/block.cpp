// Scheduling: the paths of a divergent warp, and the warps of a block from one barrier to the next.
#include "block.h"

#include <algorithm>

namespace ptxsim {
namespace {

using Path = Warp::Path;

constexpr Row kLaneBits = [] {
  Row bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

Dim3 coordinates(uint64_t index, const Dim3& extent) {
  return {static_cast<uint32_t>(index % extent[0]), static_cast<uint32_t>(index / extent[0] % extent[1]),
          static_cast<uint32_t>(index / extent[0] / extent[1])};
}

void start(Warp& warp, const Dim3& block_index) {
  const Launch& launch = warp.block->launch;
  const std::vector<Row>& initial = launch.kernel->registers;
  std::copy(initial.begin() + kSink, initial.end(), warp.registers.begin() + kSink);
  for (int axis = 0; axis < 3; ++axis) warp[kCtaid + axis].fill(block_index[axis]);
  std::ranges::fill(warp.local, std::byte{0xFF});
  for (Warp::CopyQueue& queue : warp.queues) queue.copies.clear();
  warp.alive = kAllLanes >> std::max<int>(warp.thread(kLanes) - volume(launch.block), 0);
  warp.early = kAllLanes;
  warp.paths = {{0, warp.alive}};
}

// Lanes that branch straight to a `ret` are gone at once, so that no barrier waits for them.
void add_path(Warp& warp, const Path& path) {
  if (!path.lanes) return;
  const Instruction& in = warp.block->launch.kernel->code[path.pc];
  const auto same_place = std::ranges::find(warp.paths, path.pc, &Path::pc);
  if (in.flow == Flow::Exit && !in.guarded) {
    warp.alive &= ~path.lanes;
    warp.block->count(1, path.lanes);
  } else if (same_place != warp.paths.end()) {
    *same_place = {path.pc, same_place->lanes | path.lanes};
  } else {
    warp.paths.insert(std::ranges::upper_bound(warp.paths, path.pc, {}, &Path::pc), path);
  }
}

// Takes the lanes that branch or exit out of their path.
void leave(Warp& warp, const Instruction& in, Path& path, Mask lanes) {
  if (in.variant && lanes != path.lanes) fault(kIllegalInstruction, std::countr_zero(lanes), "divergent bra.uni");
  path.lanes &= ~lanes;
  if (in.flow == Flow::Exit) {
    warp.alive &= ~lanes;
  } else {
    add_path(warp, {static_cast<uint32_t>(in.offset), lanes});
  }
}

// The lanes that must execute a barrier or a collective along with `lanes`, but are not among them.
Mask missing_lanes(Warp& warp, const Instruction& in, Mask lanes) {
  if (in.flow == Flow::Barrier) return warp.alive & ~lanes;
  Mask members = 0;
  for_lanes(lanes, [&](int lane) {
    const Mask named = warp[in.members][lane];
    if (!(named >> lane & 1)) fault(kIllegalInstruction, lane, "the lane is not in its own mask, {:#010x}", named);
    members |= named;
  });
  return members & ~lanes & (in.flow == Flow::WarpSync ? warp.alive : kAllLanes);
}

[[noreturn]] void refuse_divergence(Warp& warp, const Path& path) {
  warp.current = &warp.block->launch.kernel->code[path.pc];
  fault(kIllegalInstruction, std::countr_zero(path.lanes), "divergent {}: lanes {:#010x} of the warp never arrive",
        warp.current->flow == Flow::Collective ? "warp-wide instruction" : "barrier", path.awaited);
}

// Runs a path until it splits, ends, waits or may meet another. Returns whether the warp has reached a barrier.
bool run_path(Warp& warp, Path path, uint32_t meeting) {
  const Instruction* const code = warp.block->launch.kernel->code.data();
  const Mask on_path = path.lanes;
  uint64_t executed = 0;
  while (path.pc != meeting) {
    const Instruction& in = code[path.pc++];
    warp.current = &in;
    ++executed;
    Mask lanes = path.lanes;
    if (in.guarded) lanes &= true_lanes(warp[in.guard]) ^ (in.guard_negated ? kAllLanes : 0);
    if (!lanes) continue;

    if (in.flow != Flow::Next) [[unlikely]] {
      if (in.flow == Flow::Exit || in.flow == Flow::Branch) {
        leave(warp, in, path, lanes);
        break;
      }
      if (const Mask missing = missing_lanes(warp, in, lanes)) {
        path = {path.pc - 1, path.lanes, missing};
        --executed;
        break;
      }
      if (in.flow == Flow::Barrier) {
        warp.block->count(executed, on_path);
        warp.paths = {path};
        return true;
      }
    }
    in.execute(warp, in, lanes);
  }
  warp.block->count(executed, on_path);
  add_path(warp, path);
  return false;
}

// Returns true at a barrier, and false once every lane has exited.
bool run_to_barrier(Warp& warp) {
  while (!warp.paths.empty()) {
    const auto ready = std::ranges::find(warp.paths, Mask{0}, &Path::awaited);
    if (ready == warp.paths.end()) refuse_divergence(warp, warp.paths.front());
    const Path path = *ready;
    const auto ahead = warp.paths.erase(ready);
    if (run_path(warp, path, ahead == warp.paths.end() ? ~uint32_t{0} : ahead->pc)) return true;
  }
  return false;
}

}  // namespace

Mask true_lanes(const Row& predicate) {
  Mask lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= -(predicate[lane] & 1) & kLaneBits[lane];
  return lanes;
}

Block::Block(const Launch& launch, GlobalMemory& global, Counters* counters, Overlap* overlap)
    : launch(launch),
      global(global),
      counters(counters),
      overlap(overlap),
      shared(launch.kernel->static_shared_bytes + launch.dynamic_shared_bytes, launch.kernel->smallest_shared_access,
             volume(launch.block)),
      warps((volume(launch.block) + kLanes - 1) / kLanes) {
  for (Warp& warp : warps) {
    warp.block = this;
    warp.index = &warp - warps.data();
    warp.registers.resize(launch.kernel->registers.size());
    warp.local.resize(launch.kernel->local_bytes * kLanes);
    for (int lane = 0; lane < kLanes; ++lane) {
      warp[kLaneId][lane] = lane;
      const Dim3 thread = coordinates(warp.thread(lane), launch.block);
      for (int axis = 0; axis < 3; ++axis) {
        warp[kTid + axis][lane] = thread[axis];
        warp[kNtid + axis][lane] = launch.block[axis];
        warp[kNctaid + axis][lane] = launch.grid[axis];
      }
    }
  }
}

void Block::run(uint64_t index) {
  const Dim3 block_index = coordinates(index, launch.grid);
  shared.reset();
  executed = thread_executed = 0;
  has_signalled_early = false;
  for (Warp& warp : warps) start(warp, block_index);

  for (Warp* first = warps.data(); first;) {
    first = nullptr;  // To reach the next barrier.
    for (Warp& warp : warps) {
      try {
        if (!run_to_barrier(warp)) continue;
        if (!first) first = &warp;
        if (warp.current != first->current) {
          fault(kIllegalInstruction, std::countr_zero(warp.alive),
                "divergent barrier: warp {} waits on line {} instead", first->index, first->current->line);
        }
      } catch (const Error& error) {
        fail(error.status, "kernel {}, line {}, block {}, thread {}: {}", launch.kernel->name, warp.current->line,
             to_json(block_index), to_json(coordinates(warp.thread(error.lane), launch.block)), error.message);
      }
    }
    if (first && first->current->execute) first->current->execute(*first, *first->current, first->alive);
    shared.barrier();
  }
  if (counters) counters->end_block(executed, thread_executed);
  const bool has_waited = std::ranges::any_of(warps, [](const Warp& warp) { return warp.early != kAllLanes; });
  if (overlap) overlap->end_block(has_waited, has_signalled_early);
}

}  // namespace ptxsim
