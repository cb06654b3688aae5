#pragma once

#include "runtime/base/error.h"

namespace rlxc {

template <class... Args>
Error damaged_package(fmt::format_string<Args...> text, Args&&... args) {
  return Error(text, std::forward<Args>(args)...).fix("the package is damaged; copy it again, or make it again");
}

}  // namespace rlxc
