#include "compiler/driver/executable_cache.h"

#include <link.h>

#include <algorithm>
#include <bit>

namespace rlxc {
namespace {

// The notes of the program or library that holds this code. The linker puts a hash of its contents among them.
std::string_view compiler_build() {
  static std::string notes;
  [[maybe_unused]] static const int found = dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void*) -> int {
        const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
        const auto start = [&](const ElfW(Phdr) & segment) { return object->dlpi_addr + segment.p_vaddr; };
        const auto holds_this = [&](const ElfW(Phdr) & segment) {
          return reinterpret_cast<uintptr_t>(&compiler_build) - start(segment) < segment.p_memsz;
        };
        if (std::ranges::none_of(segments, holds_this)) return 0;
        for (const ElfW(Phdr) & segment : segments) {
          if (segment.p_type == PT_NOTE) notes.append(std::bit_cast<const char*>(start(segment)), segment.p_memsz);
        }
        return 1;
      },
      nullptr);
  return notes;
}

}  // namespace

Executable ExecutableCache::find_or_make(const Key& key, const std::function<Executable()>& make) {
  was_asked_ = true;
  const std::string name = DiskCache::name_for({key.graph, key.target, key.options, compiler_build()});
  if (const std::optional<std::string> bytes = disk_.read(name)) return deserialize_executable(Blob::copy(*bytes));
  if (miss_.empty()) miss_ = explain_miss(name);
  Executable executable = make();
  disk_.write(name, serialize(executable));
  return executable;
}

// By the entry whose name shares the most parts with this one, from the front.
std::string ExecutableCache::explain_miss(const std::string& name) const {
  constexpr const char* kReasons[] = {
      "no entry has this graph", "the graph was compiled only for other targets or architectures",
      "the graph was compiled only with other options", "the entry is from another build of rlxc",
      "the entry is damaged, unreadable or another user's"};
  ptrdiff_t most = 0;
  for (const std::string& other : disk_.names()) {
    const std::string a = name + "-", b = other + "-";
    most = std::max(most, std::count(a.begin(), std::ranges::mismatch(a, b).in1, '-'));
  }
  return kReasons[most];
}

}  // namespace rlxc
