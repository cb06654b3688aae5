#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace rlxc {

// Bytes that are slow to make, kept as one file each. Processes share the folder without locks: an entry appears by a
// rename, and one that is damaged or vanishes is a miss.
struct DiskCache {
  struct Usage {
    int64_t entries = 0, bytes = 0;
  };

  std::string folder;  // If empty, nothing is kept.
  int64_t capacity = int64_t{1} << 30;
  std::function<void(const std::string&)> warn = {};  // Called for the process's first entry that cannot be written.

  // In `folder` or, if that is empty, where the environment says. With no such place, writing warns.
  static DiskCache open(const std::string& folder, const std::function<void(const std::string&)>& warn);

  // An entry's name is made of the hashes of everything that its bytes depend on.
  static std::string name_for(const std::vector<std::string_view>& dependencies);
  std::vector<std::string> names() const;

  // Where this user keeps a file. If another has taken its name, which a sticky folder lets nobody else replace, the
  // user's id follows the stem.
  std::string own_path(std::string_view stem, std::string_view extension) const;

  // Entries hold machine code, so only this user's and root's are read.
  std::optional<std::string> read(const std::string& name) const;
  void write(const std::string& name, std::string_view bytes) const;

  // Removes the entries that were used least recently, until `most_bytes` hold the rest, and returns what is left.
  // Only root counts those of other users.
  Usage prune(int64_t most_bytes) const;

 private:
  std::optional<std::string> read_entry(const std::string& path, const std::string& name) const;
};

}  // namespace rlxc
