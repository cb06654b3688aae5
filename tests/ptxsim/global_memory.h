#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ptxsim {

// The device's address space. Each allocation has a vast slot to itself that is never used again, so an overrun or a
// stale pointer cannot land in another allocation, and a device address is no use as a host pointer.
class GlobalMemory {
 public:
  static constexpr uint64_t kCapacity = uint64_t{16} << 30;

  uint64_t allocate(uint64_t size);
  void free(uint64_t address);  // Only what `allocate` returned, and once.

  // Null unless all the bytes lie in one live allocation.
  std::byte* find(uint64_t address, uint64_t size) {
    if (slot_of(address) >= slots_.size()) return nullptr;
    std::vector<std::byte>& allocation = slots_[slot_of(address)];
    const uint64_t offset = offset_of(address);
    return offset < allocation.size() && size <= allocation.size() - offset ? &allocation[offset] : nullptr;
  }

  // Throws the fault for an access that `find` refused.
  [[noreturn]] void refuse(int lane, uint64_t address, int size) const;

 private:
  static constexpr int kSlotBits = 36;
  // Aligned to 256 bytes and no more, as the driver promises, and so placed that addresses soon carry past bit 31.
  static constexpr uint64_t kStart = (uint64_t{1} << (kSlotBits - 1)) - 256;
  static constexpr uint64_t kBase = uint64_t{1} << 60;  // Above every host address.
  static uint64_t slot_of(uint64_t address) { return (address - kBase) >> kSlotBits; }
  static uint64_t offset_of(uint64_t address) { return address % (uint64_t{1} << kSlotBits) - kStart; }

  std::vector<std::vector<std::byte>> slots_;
  uint64_t used_ = 0;
};

}  // namespace ptxsim
