#include "shared_memory.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "error.h"

namespace ptxsim {

SharedMemory::SharedMemory(uint32_t size, int cell_size, int threads)
    : bytes_(size),
      history_((size + kLine - 1) / kLine * kLine / cell_size),
      changed_at_(history_.size()),
      readers_(history_.size()),
      is_whole_((size + kLine - 1) / kLine),
      seen_(threads),
      shift_(std::countr_zero<unsigned>(cell_size)) {}

void SharedMemory::reset() {
  std::ranges::fill(is_whole_, 1);
  for (size_t cell = 0; cell < history_.size(); cell += kLine >> shift_) {
    history_[cell] = {};
    changed_at_[cell] = kNever;
  }
  barrier();
}

void SharedMemory::split(uint32_t offset) {
  if (!std::exchange(is_whole_[offset / kLine], 0)) return;
  const uint32_t first = first_cell(offset);
  for (uint32_t cell = first + 1; cell < first + (kLine >> shift_); ++cell) {
    history_[cell] = history_[first];
    changed_at_[cell] = changed_at_[first];
    readers_[cell] = readers_[first];
  }
}

void SharedMemory::join_if_alike(uint32_t offset) {
  const auto [first, end] = cells(offset, kLine);
  for (uint32_t cell = first + 1; cell < end; ++cell) {
    if (history_[cell] != history_[first] || changed_at_[cell] != changed_at_[first]) return;
    if (readers_[cell] != readers_[first]) return;
  }
  is_whole_[offset / kLine] = 1;
}

void SharedMemory::barrier() {
  barrier_ = ++now_;
  std::ranges::fill(readers_, 0);
}

void SharedMemory::sync_warp(int warp, Mask lanes) {
  ++now_;
  Row* seen = &seen_[warp * kLanes];
  Row joined{};
  if (lanes == kAllLanes) joined.fill(now_);
  for (Mask rest = lanes == kAllLanes ? 0 : lanes; rest; rest &= rest - 1) {
    const int member = std::countr_zero(rest);
    for (int lane = 0; lane < kLanes; ++lane) joined[lane] = std::max(joined[lane], seen[member][lane]);
    joined[member] = now_;
  }
  for (Mask rest = lanes; rest; rest &= rest - 1) seen[std::countr_zero(rest)] = joined;
}

void SharedMemory::note_atomic(int thread, uint32_t offset, int size) {
  const uint32_t warp_bit = 1U << thread / kLanes;
  split(offset);
  for (uint32_t cell = offset >> shift_; cell < (offset + size) >> shift_; ++cell) {
    check_read(thread, cell, true);
    if (const uint32_t others = readers_[cell] & ~warp_bit) {
      refuse(thread, cell, "atomic on", "read by warp", std::countr_zero(others));
    }
    History& history = history_[cell];
    history.atomic_warps = (is_recent(history.atomic_at) ? history.atomic_warps : 0) | warp_bit;
    history.atomic_lane = thread % kLanes;
    history.atomic_at = changed_at_[cell] = now_;
  }
}

void SharedMemory::write(int thread, uint32_t offset, const std::byte* value, int size) {
  split(offset);
  for (int i = 0; i < size; i += 1 << shift_) {
    const uint32_t cell = (offset + i) >> shift_;
    const bool same_value = check_write(thread, cell, value + i, 1 << shift_);
    if (same_value && !is_recent(history_[cell].written_at)) {
      readers_[cell] |= 1U << thread / kLanes;  // Like a read, it conflicts only with a write of something else.
    } else {
      record_write(thread, cell, same_value);
    }
  }
  std::copy_n(value, size, &bytes_[offset]);
}

void SharedMemory::start_copy(int thread, uint32_t offset, const std::byte* value, int size) {
  size < kLine ? split(offset) : join_if_alike(offset);
  const int step = is_whole_[offset / kLine] ? kLine : 1 << shift_;
  for (int i = 0; i < size; i += step) {
    const uint32_t cell = (offset + i) >> shift_;
    check_write(thread, cell, value + i, step);
    ++history_[cell].copies_in_flight;
    history_[cell].written_at = changed_at_[cell] = kNever;
  }
  size == kLine ? std::memcpy(&bytes_[offset], value, kLine) : std::memcpy(&bytes_[offset], value, size);
}

void SharedMemory::land_copy(int thread, uint32_t offset, int size) {
  if (size < kLine) split(offset);
  for (auto [cell, end] = cells(offset, size); cell < end; ++cell) {
    --history_[cell].copies_in_flight;
    record_write(thread, cell, true);
  }
}

void SharedMemory::check_read(int thread, uint32_t cell, bool atomic) const {
  const History& history = history_[cell];
  const int warp = thread / kLanes, lane = thread % kLanes;
  if (history.copies_in_flight) {
    fault(kLaunchFailed, lane, "async data read before its wait, at shared byte {}", cell << shift_);
  }
  if (history.written_at == kNever) fault(kLaunchFailed, lane, "uninitialised read of shared byte {}", cell << shift_);

  if (is_recent(history.written_at)) {
    const int writer = std::countr_zero(history.writers);
    const bool ordered = (history.writers >> lane & 1) || history.written_at < seen_[thread][writer];
    if (history.warp != warp || !ordered) {
      refuse(thread, cell, "read of", "written by thread", history.warp * kLanes + writer);
    }
  }
  if (!atomic && is_recent(history.atomic_at)) {
    const uint32_t others = history.atomic_warps & ~(1U << warp);
    const bool ordered = history.atomic_lane == lane || history.atomic_at < seen_[thread][history.atomic_lane];
    if (others || !ordered) {
      refuse(thread, cell, "read of", "updated by warp", others ? std::countr_zero(others) : warp);
    }
  }
}

// Returns whether the cell already holds the value, in which case the order of the accesses cannot matter.
bool SharedMemory::check_write(int thread, uint32_t cell, const std::byte* value, int size) const {
  const History& history = history_[cell];
  const int warp = thread / kLanes;
  const bool has_value = history.written_at != kNever || history.copies_in_flight;
  const auto same = [](std::byte a, std::byte b) { return a == b; };  // Keeps so short a comparison inline.
  if (has_value && std::equal(value, value + size, &bytes_[cell << shift_], same)) return true;

  if (history.copies_in_flight) {
    fault(kLaunchFailed, thread % kLanes, "async data overwritten before its wait, at shared byte {}", cell << shift_);
  }
  if (const uint32_t others = readers_[cell] & ~(1U << warp)) {
    refuse(thread, cell, "write to", "read by warp", std::countr_zero(others));
  }
  if (is_recent(history.written_at) && history.warp != warp) {
    refuse(thread, cell, "write to", "written by warp", history.warp);
  }
  if (const uint32_t others = history.atomic_warps & ~(1U << warp); others && is_recent(history.atomic_at)) {
    refuse(thread, cell, "write to", "updated by warp", std::countr_zero(others));
  }
  return false;
}

void SharedMemory::record_write(int thread, uint32_t cell, bool same_value) {
  History& history = history_[cell];
  const bool repeats = same_value && is_recent(history.written_at);
  if (!repeats || history.warp != thread / kLanes) {
    if (repeats) readers_[cell] |= 1U << history.warp;  // The earlier writer still conflicts with another value.
    history.written_at = now_;
    history.warp = thread / kLanes;
    history.writers = 0;
  }
  history.writers |= 1U << thread % kLanes;
  changed_at_[cell] = history.copies_in_flight ? kNever : now_;
}

void SharedMemory::refuse(int thread, uint32_t cell, const char* what, const char* other, int index) const {
  fault(kLaunchFailed, thread % kLanes, "race: {} shared byte {}, {} {} with no barrier between", what, cell << shift_,
        other, index);
}

}  // namespace ptxsim
