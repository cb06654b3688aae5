#include "runtime/base/blob.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/base/error.h"

namespace rlxc {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr std::align_val_t kCacheLine{64};

void advise(const Blob& bytes, int advice) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(bytes.data() - before, before + bytes.size(), advice);
}

}  // namespace

Blob Blob::allocate(size_t size) {
  if (size < kHugePage) {
    return {{new (kCacheLine) std::byte[size](), [](std::byte* bytes) { operator delete[](bytes, kCacheLine); }}, size};
  }
  void* start = mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw Error("cannot allocate {} bytes", size).fix("use smaller inputs, or free some memory");
  const auto unmap = [size](std::byte* bytes) { munmap(bytes, size + kHugePage); };
  Blob blob = Blob({static_cast<std::byte*>(start), unmap}, size + kHugePage)
                  .slice(-reinterpret_cast<uintptr_t>(start) % kHugePage, size);
  madvise(blob.data(), size, MADV_HUGEPAGE);
  return blob;
}

Blob Blob::copy(std::string_view bytes) {
  Blob blob = allocate(bytes.size());
  std::ranges::copy(bytes, reinterpret_cast<char*>(blob.data()));
  return blob;
}

Blob Blob::slice(uint64_t offset, uint64_t size) const {
  if (!contains(offset, size)) {
    throw Error("{} bytes at offset {} lie past the end, at {}", size, offset, size_)
        .fix("the file is cut short or damaged; copy or download it again");
  }
  return {{start_, data() + offset}, size};
}

void Blob::populate() const { advise(*this, MADV_POPULATE_READ); }

void Blob::release_pages() const {
  if (is_mapped_file()) advise(*this, MADV_DONTNEED);
}

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t checksum_in_passing(const Blob& bytes) {
  constexpr size_t kPiece = size_t{2} << 20;
  if (!bytes.is_mapped_file() || bytes.size() < kPiece / 32) return checksum(bytes.view());
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  for (size_t done = 0; done < bytes.size(); done += kPiece) {
    const Blob piece = bytes.slice(done, std::min(kPiece, bytes.size() - done));
    XXH3_64bits_update(&state, piece.data(), piece.size());
    // A fault maps its neighbours too, so the piece before may have come back.
    const size_t behind = std::min(done, kPiece);
    bytes.slice(done - behind, behind + piece.size()).release_pages();
  }
  return XXH3_64bits_digest(&state);
}

}  // namespace rlxc
