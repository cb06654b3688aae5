#include "backends/registry/options.h"

#include <algorithm>

#include "backends/registry/devices.h"

namespace rlxc {
namespace {

std::string target_of(std::string_view arch) {
  if (arch.starts_with("sm_")) return "cuda";
  if (arch == "portable" || arch.starts_with("subgroup")) return "vulkan";
  constexpr std::string_view kCpus[] = {"x86-64-v2", "x86-64-v3",      "x86-64-v3+vnni",
                                        "x86-64-v4", "x86-64-v4+vnni", "x86-64-v4+bf16",
                                        "aarch64",   "aarch64+dot",    "aarch64+bf16"};
  if (std::ranges::count(kCpus, arch) > 0) return "cpu";
  throw Error("{} is not an architecture", quote(arch))
      .fix("use native, {}, sm_N, sm_90a, portable, subgroupN or subgroupN-mmaMxNxK", join(kCpus));
}

}  // namespace

std::vector<std::string> TargetOptions::archs_for(std::string_view target) const {
  std::vector<std::string> own;
  std::ranges::copy_if(archs, std::back_inserter(own),
                       [&](auto& arch) { return arch == "native" || target_of(arch) == target; });
  return own;
}

void TargetOptions::check() const {
  for (const std::string& target : targets) {
    if (target == "auto" || std::ranges::count(kTargets, target) > 0) continue;
    throw Error("{} is not a target", quote(target)).fix("use auto, {}", join(kTargets));
  }
  for (const std::string& arch : archs) {
    if (arch == "native" || target_of(arch) == "cpu" || std::ranges::count(targets, target_of(arch)) > 0) continue;
    throw Error("--arch {} needs --target={}", arch, target_of(arch)).fix("add that target");
  }
}

}  // namespace rlxc
