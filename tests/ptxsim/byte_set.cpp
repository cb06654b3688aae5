#include "byte_set.h"

#include <algorithm>

namespace ptxsim {

void ByteSet::add(const ByteSet& other) {
  ranges_.insert(ranges_.end(), other.ranges_.begin(), other.ranges_.end());
  tidy();
}

void ByteSet::tidy() {
  std::ranges::stable_sort(ranges_, {}, &Range::begin);  // A merge sort, which is quick on sorted runs.
  tidied_ = 0;
  for (const Range range : ranges_) {
    if (tidied_ > 0 && range.begin <= ranges_[tidied_ - 1].end) {
      ranges_[tidied_ - 1].end = std::max(ranges_[tidied_ - 1].end, range.end);
    } else {
      ranges_[tidied_++] = range;
    }
  }
  ranges_.resize(tidied_);
}

ByteSet::Range ByteSet::gap_at(uint64_t address) const {
  const auto next = std::ranges::upper_bound(ranges_, address, {}, &Range::begin);
  const Range gap{next == ranges_.begin() ? 0 : std::prev(next)->end, next == ranges_.end() ? UINT64_MAX : next->begin};
  return gap.begin <= address ? gap : Range{};
}

}  // namespace ptxsim
