#pragma once

#include <string>
#include <string_view>

namespace rlxc::cli {

// Any bytes as text, in an element or a quoted attribute. What is not UTF-8, or is a control character, shows as
// U+FFFD.
std::string escaped(std::string_view text);

std::string bytes_text(double bytes);
std::string figure_text(double value);  // To about three digits.

}  // namespace rlxc::cli
