#pragma once

#include <vector>

#include "runtime/base/blob.h"

namespace rlxc {

// The warm tier's codec: "ZBLK", u32 block size, u64 decoded size, u32 block count, then for each block a u32 length
// and a zstd frame. This is a checked view of such bytes, which must outlive it.
class Blocks {
 public:
  explicit Blocks(std::string_view stored);
  static std::string encode(std::string_view bytes, uint32_t block_size);

  uint64_t decoded_size() const { return decoded_size_; }
  Blob decode() const;  // In parallel, if there is enough to share out.
  Blob decode(uint64_t index) const;

 private:
  uint64_t size_of_block(uint64_t index) const;

  uint64_t stored_size_, block_size_, decoded_size_;
  std::vector<std::string_view> frames_;
};

}  // namespace rlxc
