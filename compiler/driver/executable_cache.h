#pragma once

#include "runtime/base/disk_cache.h"
#include "runtime/executable/executable.h"

namespace rlxc {

// Executables by what they were compiled from. They hold no weights, so a fine-tuned model finds its base's entry.
class ExecutableCache {
 public:
  struct Key {
    std::string_view graph, options, target;
  };

  explicit ExecutableCache(DiskCache disk) : disk_(std::move(disk)) {}

  bool is_on() const { return !disk_.folder.empty() || disk_.warn; }
  Executable find_or_make(const Key& key, const std::function<Executable()>& make);

  // Of all requests so far.
  std::string outcome() const { return !was_asked_ || disk_.folder.empty() ? "off" : miss_.empty() ? "hit" : "miss"; }
  const std::string& first_miss() const { return miss_; }  // Why.

 private:
  std::string explain_miss(const std::string& name) const;

  DiskCache disk_;
  bool was_asked_ = false;
  std::string miss_;
};

}  // namespace rlxc
