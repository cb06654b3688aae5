#pragma once

#include "runtime/package/members.h"

namespace rlxc {

// The members point into `file`. Only each one's first byte is read.
Blobs read_zip(const Blob& file);

// Uncompressed, with each member's bytes at a multiple of `alignment`, and renamed into place.
void write_zip(const std::vector<NewMember>& members, uint16_t alignment, const std::string& path);

}  // namespace rlxc
