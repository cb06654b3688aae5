#pragma once

#include <functional>

#include "runtime/tokenizer/setting.h"

namespace rlxc {

// Rewrites text before it is split into words.
class Normalizer {
 public:
  explicit Normalizer(const Setting& normalizer);
  std::string apply(std::string_view text) const;

 private:
  void add(const Setting& step);

  std::vector<std::function<std::string(const std::string&)>> steps_;
};

}  // namespace rlxc
