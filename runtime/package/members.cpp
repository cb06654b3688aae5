#include "runtime/package/members.h"

#include <algorithm>
#include <filesystem>

#include "runtime/base/file_checks.h"
#include "runtime/base/mapped_file.h"
#include "runtime/base/output_file.h"
#include "runtime/base/text.h"
#include "runtime/package/damage.h"
#include "runtime/package/metadata.h"

namespace rlxc {

namespace fs = std::filesystem;

bool is_safe_member_path(std::string_view path) {
  return !path.empty() && !path.starts_with('/') && path.find_first_of(std::string_view("\\\0", 2)) == path.npos &&
         fmt::format("/{}/", path).find("/../") == path.npos;
}

Members Members::of_directory(const std::string& root) {
  Members members;
  members.root_ = fs::canonical(root);
  return members;
}

// Where a directory's member really is, or "" if it is absent.
std::string Members::resolve(const std::string& path) const {
  std::error_code absent;
  refuse_stray_link(fs::path(root_) / path, {fs::path(root_) / kManifestPath});
  return fs::canonical(fs::path(root_) / path, absent);
}

std::optional<Blob> Members::find(const std::string& path) const {
  if (!is_safe_member_path(path)) throw damaged_package("the path {} does not stay inside the package", quote(path));
  if (root_.empty()) return archive_.contains(path) ? std::optional(archive_.at(path)) : std::nullopt;
  const std::string real = resolve(path);
  if (real.empty()) return {};
  return path.ends_with('/') ? Blob() : Blob::map_file(real);
}

Blob Members::at(const std::string& path) const {
  if (const std::optional<Blob> bytes = find(path)) return *bytes;
  throw damaged_package("member '{}' is missing", path);
}

bool Members::has_folder(const std::string& path) const {
  if (!root_.empty()) return !resolve(path + "/").empty();
  const auto next = archive_.lower_bound(path + "/");
  return archive_.contains(path) || (next != archive_.end() && next->first.starts_with(path + "/"));
}

std::vector<std::string> Members::paths() const try {
  std::vector<std::string> paths;
  for (const auto& [path, bytes] : archive_) paths.push_back(path);
  if (root_.empty()) return paths;
  for (fs::recursive_directory_iterator file(root_), end; file != end; ++file) {
    const std::string path = file->path().lexically_relative(root_);
    if (file->path().filename().native().starts_with('.')) {
      file.disable_recursion_pending();
    } else if (!file->is_directory()) {
      paths.push_back(path);
    } else if (fs::is_empty(*file)) {
      paths.push_back(path + "/");
    }
  }
  std::ranges::sort(paths);
  return paths;
} catch (const fs::filesystem_error& error) {
  throw Error("cannot list '{}': {}", root_, error.code().message()).fix("make all of it readable");
}

void write_pieces(const std::vector<Blob>& pieces, const std::string& path) {
  FileWatch sources;
  for (const Blob& piece : pieces) sources.add(piece);
  OutputFile file(path);
  sources.during([&] {
    for (const Blob& piece : pieces) file.write(piece.view());
  });
  file.commit();
}

}  // namespace rlxc
