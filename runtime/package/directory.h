#pragma once

#include "runtime/base/interrupt.h"
#include "runtime/package/members.h"

namespace rlxc {

// A private folder beside `path`, and so on the same file system. It is removed with all that it holds, on Ctrl-C too.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::string& path);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string file(std::string_view name) const { return folder_ + "/" + std::string(name); }

 private:
  DeferredSignals deferred_;
  std::string folder_;
};

// The folder appears whole. It takes the place, and the permissions, of nothing but an empty folder or a package, and
// never of one with other files, which would be lost.
void write_directory(const std::vector<NewMember>& members, const std::string& path);

}  // namespace rlxc
