#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/base/interrupt.h"

namespace rlxc {

// A file that appears whole, on commit, with the permissions of the one that it replaces. Until then it has no name or,
// where the file system needs one, a temporary name that Ctrl-C removes.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  int64_t seek(int64_t offset, int whence);  // As lseek.
  void commit();

 private:
  void take_temporary_name();
  [[noreturn]] void fail() const;

  std::string path_, temporary_;
  std::optional<DeferredSignals> deferred_;  // While there is a temporary name.
  int descriptor_ = -1;
  bool is_in_place_ = false;
};

void write_file(const std::string& path, std::string_view bytes);

// Gives `to` the owner, group, mode and access list of `from`, if that exists, and as far as this user may.
void copy_permissions(const std::string& from, const std::string& to);

}  // namespace rlxc
