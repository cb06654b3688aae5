#pragma once

#include <list>
#include <mutex>

#include "runtime/session/job.h"

namespace rlxc {

// Host memory for contexts that take turns. A freed block is kept for the next that needs one of its size, since fresh
// pages are slow. All its blocks together never exceed the most that were in use at once. Threads may share it.
class BlockCache : public std::enable_shared_from_this<BlockCache> {
 public:
  std::vector<Region> allocate_regions(const Ints& sizes);  // They may outlive the cache.

 private:
  Blob take(size_t size);
  void keep(Blob block);

  std::mutex mutex_;
  std::list<Blob> free_;  // The latest is first.
  size_t free_bytes_ = 0, used_bytes_ = 0, most_used_bytes_ = 0;
};

}  // namespace rlxc
