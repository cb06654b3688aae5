#include "runtime/base/disk_cache.h"

#include <atomic>
#include <filesystem>

#include "runtime/base/blob.h"
#include "runtime/base/error.h"

namespace rlxc {
namespace {

std::string path_of(const std::string& folder, std::string_view key) {
  return fmt::format("{}/{:016x}.driver", folder, checksum(key));
}

std::string header(std::string_view key, std::string_view bytes) {
  return fmt::format("rlxc-driver-cache 1 {:016x} {:016x} {:016x}\n", checksum(key), bytes.size(), checksum(bytes));
}

}  // namespace

std::string DiskCache::default_folder() {
  for (const auto& [variable, rest] :
       {std::pair{"RLXC_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/rlxc"}, {"HOME", "/.cache/rlxc"}}) {
    if (const char* start = std::getenv(variable); start && *start) return std::string(start) + rest;
  }
  return {};
}

std::optional<std::string> DiskCache::read(std::string_view key) const try {
  if (folder.empty()) return {};
  const Blob file = Blob::map_file(path_of(folder, key));
  const std::string_view bytes = file.view().substr(std::min(header(key, {}).size(), file.size()));
  return file.view().starts_with(header(key, bytes)) ? std::optional<std::string>(bytes) : std::nullopt;
} catch (const Error&) {
  return {};
}

void DiskCache::write(std::string_view key, std::string_view bytes) const try {
  if (folder.empty()) return;
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  write_file(path_of(folder, key), header(key, bytes).append(bytes));
} catch (const Error& error) {
  static std::atomic_flag has_warned;
  if (warn && !has_warned.test_and_set()) warn(fmt::format("the cache is not used: {}", error.cause()));
}

}  // namespace rlxc
