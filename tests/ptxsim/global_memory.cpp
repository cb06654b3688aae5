#include "global_memory.h"

#include "error.h"

namespace ptxsim {

uint64_t GlobalMemory::allocate(uint64_t size) {
  if (size == 0) fail(kInvalidValue, "cannot allocate 0 bytes");
  if (size > kCapacity - used_) fail(kOutOfMemory, "cannot allocate {} bytes: {} are free", size, kCapacity - used_);
  slots_.emplace_back(size, std::byte{0xFF});
  used_ += size;
  return kBase + ((slots_.size() - 1) << kSlotBits) + kStart;
}

void GlobalMemory::free(uint64_t address) {
  used_ -= slots_[slot_of(address)].size();
  slots_[slot_of(address)] = std::vector<std::byte>();
}

void GlobalMemory::refuse(int lane, uint64_t address, int size) const {
  const uint64_t slot = slot_of(address);
  if (slot >= slots_.size() || slots_[slot].empty()) {
    fault(kIllegalAddress, lane, "out-of-bounds global access: {:#x} is in no live allocation", address);
  }
  fault(kIllegalAddress, lane, "out-of-bounds global access: {} bytes at offset {} of an allocation of {}", size,
        static_cast<int64_t>(offset_of(address)), slots_[slot].size());
}

}  // namespace ptxsim
