#pragma once

#include <functional>
#include <optional>
#include <string>

namespace rlxc {

// Bytes that are slow to make, kept as one file each. Processes may share the folder. A damaged entry is a miss.
struct DiskCache {
  std::string folder;                                 // If empty, nothing is kept.
  std::function<void(const std::string&)> warn = {};  // Called for the process's first entry that cannot be written.

  static std::string default_folder();  // From RLXC_CACHE_DIR, XDG_CACHE_HOME or HOME.

  // The key must hold everything that the bytes depend on.
  std::optional<std::string> read(std::string_view key) const;
  void write(std::string_view key, std::string_view bytes) const;
};

}  // namespace rlxc
