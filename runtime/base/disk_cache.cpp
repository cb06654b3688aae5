#include "runtime/base/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <filesystem>
#include <map>

#include "runtime/base/blob.h"
#include "runtime/base/output_file.h"
#include "runtime/base/text.h"

namespace rlxc {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".rlxc-cache";
constexpr time_t kAbandonedSeconds = 3600;  // An unfinished entry this old has lost its writer.

bool is_foreign(const struct stat& status) { return status.st_uid != geteuid(); }

std::string header(std::string_view name, std::string_view bytes) {
  return fmt::format("rlxc-cache 1 {} {:016x} {:016x}\n", name, bytes.size(), checksum(bytes));
}

std::string_view setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

// Entries, and what their writers have not finished. Other files in the folder are not the cache's to touch.
std::vector<fs::path> own_files(const std::string& folder) {
  std::vector<fs::path> files;
  std::error_code unreadable;
  for (fs::directory_iterator file(folder, unreadable), end; file != end; file.increment(unreadable)) {
    const fs::path& path = file->path();
    const fs::path entry = path.extension() == ".tmp" ? path.stem().stem() : path;
    if (entry.extension() == kExtension) files.push_back(path);
  }
  return files;
}

}  // namespace

DiskCache DiskCache::open(const std::string& folder, const std::function<void(const std::string&)>& warn) {
  DiskCache cache{.folder = folder, .warn = warn};
  for (const auto& [variable, rest] :
       {std::pair{"RLXC_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/rlxc"}, {"HOME", "/.cache/rlxc"}}) {
    if (cache.folder.empty() && !setting(variable).empty()) cache.folder = std::string(setting(variable)) + rest;
  }
  if (const std::string_view text = setting("RLXC_CACHE_MAX_BYTES"); !text.empty()) {
    const auto [end, failure] = std::from_chars(text.begin(), text.end(), cache.capacity);
    if (failure != std::errc() || end != text.end() || cache.capacity < 0) {
      throw Error("RLXC_CACHE_MAX_BYTES is {}", quote(text)).fix("set it to a whole number of bytes");
    }
  }
  return cache;
}

std::string DiskCache::name_for(const std::vector<std::string_view>& dependencies) {
  return join(dependencies, "-", [](std::string_view text) { return fmt::format("{:016x}", checksum(text)); });
}

std::vector<std::string> DiskCache::names() const {
  std::vector<std::string> names;
  for (const fs::path& path : own_files(folder)) {
    if (path.extension() == kExtension) names.push_back(path.stem().stem());
  }
  return names;
}

std::string DiskCache::own_path(std::string_view stem, std::string_view extension) const {
  const std::string shared = fmt::format("{}/{}{}", folder, stem, extension),
                    personal = fmt::format("{}/{}.{}{}", folder, stem, geteuid(), extension);
  struct stat status{};
  const bool is_taken = lstat(shared.c_str(), &status) == 0 && is_foreign(status);
  return is_taken || (lstat(personal.c_str(), &status) == 0 && !is_foreign(status)) ? personal : shared;
}

std::optional<std::string> DiskCache::read(const std::string& name) const {
  if (folder.empty()) return {};
  std::optional<std::string> own = read_entry(own_path(name, kExtension), name);
  if (own) return own;
  return read_entry(fmt::format("{}/{}{}", folder, name, kExtension), name);
}

std::optional<std::string> DiskCache::read_entry(const std::string& path, const std::string& name) const {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return {};
  struct stat status{};
  const bool is_trusted = fstat(file, &status) == 0 && (!is_foreign(status) || status.st_uid == 0);
  std::string whole(is_trusted ? std::min(status.st_size, capacity) : 0, '\0');
  whole.resize(std::max<ssize_t>(::read(file, whole.data(), whole.size()), 0));
  futimens(file, nullptr);  // Marks it as used, where the folder allows.
  close(file);
  std::string bytes = whole.substr(std::min(header(name, {}).size(), whole.size()));
  return whole.starts_with(header(name, bytes)) ? std::optional(std::move(bytes)) : std::nullopt;
}

void DiskCache::write(const std::string& name, std::string_view bytes) const try {
  if (folder.empty()) throw Error("none of RLXC_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
  std::error_code reported_below;
  fs::create_directories(folder, reported_below);
  write_file(own_path(name, kExtension), header(name, bytes).append(bytes));
  prune(capacity);
} catch (const Error& error) {
  static std::atomic_flag has_warned;
  if (warn && !has_warned.test_and_set()) warn(fmt::format("the cache is not used: {}", error.cause()));
}

DiskCache::Usage DiskCache::prune(int64_t most_bytes) const {
  std::multimap<std::pair<time_t, int64_t>, std::pair<fs::path, int64_t>> by_age;
  Usage usage;
  for (const fs::path& path : own_files(folder)) {
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0 || (is_foreign(status) && geteuid() != 0)) continue;
    if (path.extension() == kExtension) {
      by_age.emplace(std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec), std::pair(path, status.st_size));
      usage = {usage.entries + 1, usage.bytes + status.st_size};
    } else if (most_bytes == 0 || (most_bytes != INT64_MAX && time(nullptr) - status.st_mtime > kAbandonedSeconds)) {
      unlink(path.c_str());
    }
  }
  for (const auto& [age, entry] : by_age) {
    const bool is_wanted = usage.bytes <= most_bytes && most_bytes > 0;
    if (!is_wanted && unlink(entry.first.c_str()) == 0) usage = {usage.entries - 1, usage.bytes - entry.second};
  }
  return usage;
}

}  // namespace rlxc
