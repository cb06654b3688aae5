#include "runtime/base/error.h"

#include <algorithm>

namespace rlxc {

std::string Error::spell(fmt::string_view text, fmt::format_args args) {
  std::string message = fmt::vformat(text, args);
  std::ranges::replace(message, '\0', '?');  // A name from a file may hold one, which would end the message.
  return message;
}

}  // namespace rlxc
