#include "runtime/package/directory.h"

#include <fcntl.h>

#include <cstdio>
#include <cstring>
#include <filesystem>

#include "runtime/package/package.h"

namespace rlxc {
namespace {

namespace fs = std::filesystem;

Error cannot_write(const std::string& path, const std::string& why) {
  return Error("cannot write '{}': {}", path, why)
      .fix("name a place in a folder that exists, is writable and has room");
}

// Through links, and without a trailing slash.
fs::path real_path(const std::string& path) {
  std::error_code failure;
  const fs::path real = fs::weakly_canonical(fs::absolute(path, failure), failure);
  if (failure) throw cannot_write(path, failure.message());
  return real.has_filename() ? real : real.parent_path();
}

bool is_replaceable(const fs::path& path) try {
  if (!fs::is_directory(path)) return false;
  if (!fs::is_empty(path)) open_package(path);
  return true;
} catch (const Error&) {
  return false;
}

// Leaves the old folder in the scratch folder, which removes it.
void replace(const fs::path& old, const fs::path& fresh) {
  if (renameat2(AT_FDCWD, fresh.c_str(), AT_FDCWD, old.c_str(), RENAME_EXCHANGE) == 0) return;
  const fs::path aside = fresh.native() + ".old";  // Not every file system can exchange.
  fs::rename(old, aside);
  try {
    fs::rename(fresh, old);
  } catch (const fs::filesystem_error&) {
    fs::rename(aside, old);
    throw;
  }
}

}  // namespace

ScratchFolder::ScratchFolder(const std::string& path) : folder_(real_path(path).native() + ".tmp.XXXXXX") {
  if (!mkdtemp(folder_.data())) throw cannot_write(path, std::strerror(errno));
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void write_directory(const std::vector<NewMember>& members, const std::string& path) try {
  const fs::path target = real_path(path);
  const bool exists = fs::exists(target);
  if (exists && !is_replaceable(target)) {
    throw Error("'{}' exists, and is neither an empty folder nor a package in one", path).fix("give -o another name");
  }
  const ScratchFolder scratch(path);
  const fs::path fresh = scratch.file("package");
  for (const NewMember& member : members) {
    fs::create_directories((fresh / member.path).parent_path());
    if (member.path.ends_with('/')) continue;
    OutputFile file(fresh / member.path);
    for (const Blob& piece : member.pieces) file.write(piece.view());
    file.commit();
  }
  exists ? replace(target, fresh) : fs::rename(fresh, target);
} catch (const fs::filesystem_error& error) {
  throw cannot_write(path, error.code().message());
}

}  // namespace rlxc
