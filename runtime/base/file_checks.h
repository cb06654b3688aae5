#pragma once

// The things that people get in place of the file that they wanted.

#include "runtime/base/error.h"

namespace rlxc {

// Throws for an empty file, a Git LFS pointer or a web page. No real data starts as they do, so it suits raw weights.
void refuse_failed_download(std::string_view bytes);

// The same, and for any markup or UTF-16. Raw bytes may look like those by chance.
void refuse_spoiled_file(std::string_view bytes);

}  // namespace rlxc
