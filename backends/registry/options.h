#pragma once

#include "runtime/session/device.h"

namespace rlxc {

// Where a model should run. The command line and the C API spell the same choices.
struct TargetOptions {
  std::vector<std::string> targets = {"auto"}, archs;
  std::optional<int> device;
  int threads = 0;
  bool no_fallback = false, no_cache = false;
  std::string cache_dir;
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  std::string tuning = {};  // The file of records, if not the cache's.
  bool no_verify = false;   // Whether a compiled package is loaded without comparing its checksums.

  DeviceOptions for_device() const { return {threads, no_cache ? DiskCache() : DiskCache::open(cache_dir, warn)}; }
  std::vector<std::string> archs_for(std::string_view target) const;
  void check() const;  // Throws for a target that is unknown, or an architecture of one that was not asked for.
};

}  // namespace rlxc
