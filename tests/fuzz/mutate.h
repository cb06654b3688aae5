#pragma once

#include <random>
#include <string>

namespace rlxc::fuzz {

using Random = std::minstd_rand;

// libFuzzer's own changes or, now and then, an extreme number in place of some bytes or digits.
std::string mutate_bytes(std::string_view bytes, Random& random);

// Changes one field of a protobuf message, at any depth, and keeps the lengths around it right.
std::string mutate_message(std::string_view message, Random& random);

}  // namespace rlxc::fuzz
