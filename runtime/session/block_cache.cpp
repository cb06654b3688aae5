#include "runtime/session/block_cache.h"

#include <algorithm>
#include <bit>

namespace rlxc {
namespace {

constexpr size_t kSmallestCachedBlock = size_t{64} << 10;  // The C library recycles smaller ones.
constexpr size_t kSizesPerOctave = 16;

size_t size_class_of(size_t size) {
  const size_t step = std::bit_floor(size) / kSizesPerOctave;
  return (size + step - 1) / step * step;
}

}  // namespace

std::vector<Region> BlockCache::allocate_regions(const Ints& sizes) {
  std::vector<Region> regions;
  for (const size_t size : sizes) {
    if (size < kSmallestCachedBlock) {
      regions.push_back(Region::of_host(Blob::allocate(size)));
      continue;
    }
    Blob block = take(size_class_of(size));
    std::byte* start = block.data();
    auto give_back = [cache = weak_from_this(), block = std::move(block)](std::byte*) mutable {
      if (const auto alive = cache.lock()) alive->keep(std::move(block));
    };
    regions.push_back(Region::of_host({{start, std::move(give_back)}, size}));
  }
  return regions;
}

Blob BlockCache::take(size_t size) {
  const std::lock_guard lock(mutex_);
  Blob block;
  if (const auto found = std::ranges::find(free_, size, &Blob::size); found != free_.end()) {
    block = std::move(*found);
    free_.erase(found);
    free_bytes_ -= size;
  } else {
    for (; !free_.empty() && free_bytes_ + used_bytes_ + size > most_used_bytes_; free_.pop_back())
      free_bytes_ -= free_.back().size();
    block = Blob::allocate(size);
  }
  used_bytes_ += size;
  most_used_bytes_ = std::max(most_used_bytes_, used_bytes_);
  return block;
}

void BlockCache::keep(Blob block) {
  const std::lock_guard lock(mutex_);
  used_bytes_ -= block.size();
  free_bytes_ += block.size();
  free_.push_front(std::move(block));
}

}  // namespace rlxc
