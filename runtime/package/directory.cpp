#include "runtime/package/directory.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <set>

#include "runtime/base/output_file.h"
#include "runtime/package/metadata.h"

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

// Those that the folder's manifest names. None if it is neither empty nor a package.
std::optional<std::set<std::string>> files_of_package(const fs::path& path) try {
  if (!fs::is_directory(path)) return {};
  const std::vector<std::string> named =
      fs::is_empty(path) ? Package().parsed_members : open_package(path).parsed_members;
  return std::set(named.begin(), named.end());
} catch (const Error&) {
  return {};
}

void refuse_to_lose_files(const fs::path& old, const std::vector<NewMember>& members, const std::string& path) {
  const std::optional<std::set<std::string>> own = files_of_package(old);
  if (!own) {
    throw Error("'{}' exists, and is neither an empty folder nor a package in one", path).fix("give -o another name");
  }
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(old)) {
    const std::string name = file.path().lexically_relative(old);
    if (fs::is_directory(file.symlink_status()) || own->contains(name)) continue;
    if (file.is_regular_file()) {
      const Blob bytes = Blob::map_file(file.path());
      const auto same = std::ranges::find(members, name, &NewMember::path);
      if (same != members.end() && same->pieces.size() == 1 && same->pieces[0].view() == bytes.view()) continue;
      if (name == kGraphIoPath && bytes.view() == kEmptyGraphIo) continue;
    }
    throw Error("'{}' also holds '{}', which is not part of its package and would be lost", path, name)
        .fix("move that out, or give -o another name");
  }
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
  if (exists) refuse_to_lose_files(target, members, path);
  const ScratchFolder scratch(path);
  const fs::path fresh = scratch.file("package");
  for (const NewMember& member : members) {
    fs::create_directories((fresh / member.path).parent_path());
    if (member.path.ends_with('/')) continue;
    write_pieces(member.pieces, fresh / member.path);
  }
  for (const fs::path& file : fs::recursive_directory_iterator(fresh)) {
    copy_permissions(target / file.lexically_relative(fresh), file);
  }
  copy_permissions(target, fresh);
  exists ? replace(target, fresh) : fs::rename(fresh, target);
} catch (const fs::filesystem_error& error) {
  throw cannot_write(path, error.code().message());
}

}  // namespace rlxc
