#pragma once

#include "runtime/base/error.h"

namespace rlxc {

// Throws if a file is one of the things that people get in place of the file that they wanted.
inline void refuse_mishap(std::string_view bytes) {
  if (bytes.empty()) throw Error("the file is empty").fix("download or export the model again");
  if (bytes.starts_with("version https://git-lfs")) {
    throw Error("it is a Git LFS pointer, not the model").fix("run `git lfs pull`");
  }
  if (bytes.starts_with('<')) {
    throw Error("it is a web page, not a model").fix("download the raw file, not the page about it");
  }
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    throw Error("it is UTF-16 text").fix("save it as UTF-8");
  }
}

}  // namespace rlxc
