#pragma once

#include "runtime/package/package.h"

namespace rlxc {

// A folder that exists, or a new name without an extension, is a directory; ".zip" is ZIP; anything else is flat.
Container container_for(const std::string& path);

// Checks each entry, streams its stored bytes, as they are, and renames the result into place. The same package gives
// the same bytes. It replaces a folder only if that is empty or a package.
void write_package(const Package& package, const std::string& path, Container container);
inline void write_package(const Package& package, const std::string& path) {
  write_package(package, path, container_for(path));
}

}  // namespace rlxc
