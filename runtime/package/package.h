#pragma once

#include <map>
#include <string>

#include "runtime/base/array.h"

namespace rlxc {

// The contents of a .rlxp file: named tensors, and named blobs called sidecars. See docs/formats.md.
struct Package {
  std::string name;
  Arrays tensors;
  std::map<std::string, Blob, std::less<>> sidecars;
};

bool is_package(const Blob& file);

// The result points into `file`. No tensor's bytes are touched.
Package read_package(const Blob& file);

void write_package(const Package& package, const std::string& path);

}  // namespace rlxc
