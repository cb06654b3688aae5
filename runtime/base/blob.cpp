#include "runtime/base/blob.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/base/error.h"

namespace rlxc {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr std::align_val_t kCacheLine{64};

struct Unmap {
  size_t size;
  bool is_file;

  void operator()(std::byte* start) const { munmap(start, size); }
};

void advise(const Blob& bytes, int advice) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(bytes.data() - before, before + bytes.size(), advice);
}

}  // namespace

Blob Blob::own_mapping(void* start, size_t size, bool is_file) {
  return {{static_cast<std::byte*>(start), Unmap{size, is_file}}, size};
}

Blob Blob::allocate(size_t size) {
  if (size < kHugePage) {
    return {{new (kCacheLine) std::byte[size](), [](std::byte* bytes) { operator delete[](bytes, kCacheLine); }}, size};
  }
  void* start = mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw Error("cannot allocate {} bytes", size).fix("use smaller inputs, or free some memory");
  Blob blob = own_mapping(start, size + kHugePage, false).slice(-reinterpret_cast<uintptr_t>(start) % kHugePage, size);
  madvise(blob.data(), size, MADV_HUGEPAGE);
  return blob;
}

Blob Blob::copy(std::string_view bytes) {
  Blob blob = allocate(bytes.size());
  std::ranges::copy(bytes, reinterpret_cast<char*>(blob.data()));
  return blob;
}

Blob Blob::map_file(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw Error("cannot open '{}': {}", path, std::strerror(errno)).fix("check the path");
  struct stat status{};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  void* start =
      regular && status.st_size > 0 ? mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  close(descriptor);
  if (!regular) throw Error("'{}' is not a file", path).fix("give the path of the file itself");
  if (start == MAP_FAILED) {
    throw Error("cannot map '{}': {}", path, std::strerror(errno)).fix("copy it to a local disk");
  }
  return start ? own_mapping(start, status.st_size, true) : Blob();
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
  const Unmap* mapping = std::get_deleter<Unmap>(start_);
  if (mapping && mapping->is_file) advise(*this, MADV_DONTNEED);
}

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  // Renaming over a device or a pipe would replace it.
  struct stat status{};
  const bool in_place = stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  if (!in_place) temporary_ = fmt::format("{}.{:08x}.tmp", path_, std::random_device()());
  descriptor_ =
      open((in_place ? path_ : temporary_).c_str(), O_WRONLY | O_CLOEXEC | (in_place ? 0 : O_CREAT | O_EXCL), 0666);
  if (descriptor_ < 0) fail();
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void OutputFile::commit() {
  if (close(std::exchange(descriptor_, -1)) != 0) fail();
  if (!temporary_.empty() && rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
}

void OutputFile::fail() const {
  throw Error("cannot write '{}': {}", path_, std::strerror(errno))
      .fix("name a file in a folder that exists, is writable and has room");
}

void write_file(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace rlxc
