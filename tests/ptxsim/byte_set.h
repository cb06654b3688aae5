#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ptxsim {

// A set of device addresses.
class ByteSet {
 public:
  struct Range {
    uint64_t begin = 0, end = 0;
    bool holds(uint64_t address, int size) const { return begin <= address && address + size <= end; }
  };

  void add(uint64_t address, uint64_t size) {
    if (!ranges_.empty() && ranges_.back().end == address) {
      ranges_.back().end += size;
    } else {
      ranges_.push_back({address, address + size});
      if (ranges_.size() > 2 * tidied_ + kSlack) tidy();
    }
  }
  void add(const ByteSet& other);

  // The widest range around `address` that has none of the set; empty if it is in the set. Valid after adding a set.
  Range gap_at(uint64_t address) const;

 private:
  static constexpr size_t kSlack = 4096;
  void tidy();  // Sorts and merges.

  std::vector<Range> ranges_;
  size_t tidied_ = 0;  // How many ranges that left.
};

}  // namespace ptxsim
