#pragma once

#include <string>
#include <string_view>

namespace rlxc {

// Lays an ELF object's one function and its constants out as an image that runs at any aligned address.
// An object that refers to anything outside itself is an error.
std::string link_image(std::string_view object);

}  // namespace rlxc
