#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/blob.h"

namespace rlxc {

// Relative, and without "..", backslashes or NUL: it cannot name anything outside the package.
bool is_safe_member_path(std::string_view path);

// The files of a ZIP or directory package, by path. An empty folder is listed with a trailing slash.
class Members {
 public:
  Members() = default;
  explicit Members(Blobs archive) : archive_(std::move(archive)) {}
  static Members of_directory(const std::string& root);

  std::optional<Blob> find(const std::string& path) const;
  Blob at(const std::string& path) const;
  bool has_folder(const std::string& path) const;
  std::vector<std::string> paths() const;  // Sorted, and without a directory's hidden files, such as .git.

 private:
  std::string resolve(const std::string& path) const;

  std::string root_;  // Of a directory, whose files are mapped on demand.
  Blobs archive_;
};

// A file to be written, as the pieces that make it up.
struct NewMember {
  std::string path;
  std::vector<Blob> pieces;
};

// No file appears if one that a piece lies in has changed.
void write_pieces(const std::vector<Blob>& pieces, const std::string& path);

}  // namespace rlxc
