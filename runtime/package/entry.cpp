#include "runtime/package/entry.h"

#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/mapped_file.h"
#include "runtime/package/blocks.h"
#include "runtime/package/scheme.h"
#include "runtime/package/zstd_frame.h"

namespace rlxc {
namespace {

constexpr uint64_t kMaxUnstatedLength = uint64_t{1} << 30, kMaxElements = uint64_t{1} << 48;

std::string checksum_text(const Blob& bytes) { return fmt::format("{:016x}", checksum_in_passing(bytes)); }

Blocks blocks_of(const Entry& entry) {
  Blocks blocks(entry.stored.view());
  if (entry.raw_length && *entry.raw_length != blocks.decoded_size()) {
    throw damaged_package("its blocks hold {} bytes, not {}", blocks.decoded_size(), *entry.raw_length);
  }
  return blocks;
}

Blob decode_frame(const Entry& entry) {
  const std::string_view frame = entry.stored.view();
  const uint64_t size = entry.raw_length ? *entry.raw_length : measure_frame(frame, kMaxUnstatedLength);
  if (size > frame.size() * kMaxZstdExpansion) throw damaged_package("it is too short to hold {} bytes", size);
  Blob bytes = Blob::allocate(size);
  decompress_frame(frame, bytes);
  return bytes;
}

}  // namespace

Entry Entry::of(std::string name, const Blob& bytes) {
  return {.name = std::move(name),
          .length = bytes.size(),
          .raw_length = bytes.size(),
          .checksum = checksum_text(bytes),
          .stored = bytes,
          .is_trusted = true};
}

Blob Entry::view() const {
  if (is_mappable()) return stored;
  throw Error("'{}' is {} with codec {}, so it cannot be used in place", name, tier, codec)
      .fix("decode it, or make it hot with `rlxc tier --hot`");
}

Blob Entry::decode() const try {
  Blob bytes = stored;
  FileWatch(stored).during([&] {
    if (codec != Codec::None) bytes = codec == Codec::Zstd ? decode_frame(*this) : blocks_of(*this).decode();
    if (!checksum || is_trusted) return;
    const std::string actual = checksum_text(bytes);
    if (actual != *checksum) throw damaged_package("its checksum is {}, not {}", actual, *checksum);
  });
  return bytes;
} catch (const Error& error) {
  throw error.within("'{}'", name);
}

Blob Entry::copy() const { return codec == Codec::None ? Blob::copy(decode().view()) : decode(); }

Blob Entry::decode_block(uint64_t index) const try {
  if (codec != Codec::ZstdBlocks) throw Error("codec {} has no blocks", codec).fix("decode the whole of it");
  return blocks_of(*this).decode(index);
} catch (const Error& error) {
  throw error.within("'{}'", name);
}

void Entry::prefetch() const {
  if (stored.size() == 0) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(stored.data()) % sysconf(_SC_PAGESIZE);
  madvise(stored.data() - into_page, stored.size() + into_page, MADV_WILLNEED);
}

TensorEntry TensorEntry::of(std::string name, const Array& array) {
  return {Entry::of(std::move(name), array.data), array.shape, to_string(array.dtype)};
}

std::optional<uint64_t> TensorEntry::expected_length() const {
  if (shape.size() > kMaxRank) throw damaged_package("it has {} axes, and the limit is {}", shape.size(), kMaxRank);
  uint64_t elements = 1, span = 1;  // An empty tensor's other extents must not overflow either.
  for (const uint64_t extent : shape) {
    if (extent > kMaxElements / span) throw damaged_package("its shape [{}] is too large", join(shape));
    span *= std::max<uint64_t>(extent, 1);
    elements *= extent;
  }
  const std::optional<Scheme> known = find_scheme(scheme);
  if (!known) return {};
  if (elements % known->block_elements != 0) {
    throw damaged_package("{}[{}] is not whole blocks of {}", scheme, join(shape), known->block_elements);
  }
  return elements / known->block_elements * known->block_bytes;
}

Array TensorEntry::array() const {
  const std::optional<Scheme> known = find_scheme(scheme);
  if (!known) {
    throw Error("tensor '{}' has the unknown scheme '{}'", name, scheme).fix("export it as f32, f16 or a GGUF type");
  }
  const Blob bytes = decode();
  if (!known->dense) return {DType::U8, {std::ssize(bytes)}, bytes};
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % known->block_bytes == 0;
  return {*known->dense, shape, is_aligned ? bytes : Blob::copy(bytes.view())};
}

std::vector<float> TensorEntry::floats() const {
  if (scheme != "f32") throw Error("tensor '{}' is {}, not f32", name, scheme).fix("read it as bytes");
  const Array values = array();
  const auto* first = reinterpret_cast<const float*>(values.data.data());
  return {first, first + values.size()};
}

}  // namespace rlxc
