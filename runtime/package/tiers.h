#pragma once

#include "runtime/package/package.h"

namespace rlxc {

// The first rule that fits a tensor decides its tier, and one that none fits is hot. Texts match any part of a name,
// in either case, except that a hot text which is a tensor's whole name means that tensor alone.
struct TierRules {
  std::vector<std::string> hot, cold;
  std::vector<std::string> warm = {"expert", "lora", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
  uint64_t warm_from_bytes = uint64_t{16} << 20;
  uint32_t block_size = 1 << 20;
};

// The package with its tensors stored by these rules. They are recoded one at a time, into a nameless file beside
// `output`.
Package with_tiers(const Package& package, const TierRules& rules, const std::string& output);

}  // namespace rlxc
