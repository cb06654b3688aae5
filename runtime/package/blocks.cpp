#include "runtime/package/blocks.h"

#include "runtime/base/thread_pool.h"
#include "runtime/package/bincode.h"
#include "runtime/package/damage.h"
#include "runtime/package/zstd_frame.h"

namespace rlxc {
namespace {

constexpr std::string_view kMagic = "ZBLK";
constexpr uint64_t kParallelAbove = 1 << 20;

uint64_t count_blocks(uint64_t size, uint64_t block_size) { return size / block_size + (size % block_size != 0); }

}  // namespace

Blocks::Blocks(std::string_view stored) : stored_size_(stored.size()) {
  BincodeReader in(stored);
  if (in.take(kMagic.size()) != kMagic) throw damaged_package("its blocks do not start with {}", kMagic);
  block_size_ = in.u32();
  decoded_size_ = in.u64();
  const uint32_t count = in.u32();
  if (block_size_ == 0 || count != count_blocks(decoded_size_, block_size_)) {
    throw damaged_package("{} blocks of {} bytes do not make {}", count, block_size_, decoded_size_);
  }
  for (uint32_t i = 0; i < count; ++i) {
    frames_.push_back(in.take(in.u32()));
    if (size_of_block(i) > frames_[i].size() * kMaxZstdExpansion) {
      throw damaged_package("block {} is too short to hold {} bytes", i, size_of_block(i));
    }
  }
  if (in.remaining() > 0) throw damaged_package("{} bytes follow its last block", in.remaining());
}

std::string Blocks::encode(std::string_view bytes, uint32_t block_size) {
  std::vector<std::string> frames(count_blocks(bytes.size(), block_size));
  in_parallel(frames.size(), [&](size_t i) { frames[i] = compress_frame(bytes.substr(i * block_size, block_size)); });
  BincodeWriter out;
  out.append(kMagic);
  out.u32(block_size);
  out.u64(bytes.size());
  out.u32(frames.size());
  for (std::string& frame : frames) {
    out.u32(frame.size());
    out.append(std::exchange(frame, {}));
  }
  return std::move(out).bytes();
}

uint64_t Blocks::size_of_block(uint64_t index) const {
  return std::min(block_size_, decoded_size_ - index * block_size_);
}

Blob Blocks::decode() const {
  Blob bytes = Blob::allocate(decoded_size_);
  const auto decode_block = [&](size_t i) {
    decompress_frame(frames_[i], bytes.slice(i * block_size_, size_of_block(i)));
  };
  if (stored_size_ > kParallelAbove) {
    in_parallel(frames_.size(), decode_block);
  } else {
    for (size_t i = 0; i < frames_.size(); ++i) decode_block(i);
  }
  return bytes;
}

Blob Blocks::decode(uint64_t index) const {
  if (index >= frames_.size()) {
    throw Error("there is no block {} among its {}", index, frames_.size()).fix("count blocks from 0");
  }
  Blob bytes = Blob::allocate(size_of_block(index));
  decompress_frame(frames_[index], bytes);
  return bytes;
}

}  // namespace rlxc
