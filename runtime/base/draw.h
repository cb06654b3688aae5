#pragma once

#include <cstdint>
#include <string_view>

namespace rlxc {

// What a run's random numbers are made from. The runtime gives the two settings new values for each run.
struct Draw {
  int64_t run = 0;      // How many of the model's runs came before. Operators with a seed use this,
  int64_t entropy = 0;  // and the others this.
};

constexpr std::string_view kRunSetting = "rlxc.run", kEntropySetting = "rlxc.entropy";

constexpr bool is_draw_setting(std::string_view name) { return name == kRunSetting || name == kEntropySetting; }

}  // namespace rlxc
