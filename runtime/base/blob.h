#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace rlxc {

// A byte range that keeps its heap block or file mapping alive. Copies share the bytes.
class Blob {
 public:
  Blob() = default;
  Blob(std::shared_ptr<std::byte> start, size_t size) : start_(std::move(start)), size_(size) {}
  static Blob allocate(size_t size);  // Zeroed, and aligned to a cache line.
  static Blob borrow(void* start, size_t size) {
    return {{std::shared_ptr<void>(), static_cast<std::byte*>(start)}, size};
  }  // Owns nothing.
  static Blob copy(std::string_view bytes);
  static Blob map_file(const std::string& path);  // Read-only. See mapped_file.h for what happens if it changes.

  std::byte* data() const { return start_.get(); }
  size_t size() const { return size_; }
  std::string_view view() const { return {reinterpret_cast<const char*>(data()), size_}; }
  bool contains(uint64_t offset, uint64_t size) const { return offset <= size_ && size <= size_ - offset; }
  Blob slice(uint64_t offset, uint64_t size) const;
  bool is_mapped_file() const;
  void populate() const;       // Maps its pages now, so that reading them later does not fault.
  void release_pages() const;  // If they are a file's, from which they come back when they are read.

 private:
  friend class FileWatch;

  std::shared_ptr<std::byte> start_;
  size_t size_ = 0;
};

using Blobs = std::map<std::string, Blob, std::less<>>;

uint64_t checksum(std::string_view bytes);  // XXH3, 64 bits.
// The same, without keeping a file's pages mapped.
uint64_t checksum_in_passing(const Blob& bytes);

}  // namespace rlxc
