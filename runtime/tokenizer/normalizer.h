#pragma once

#include <functional>

#include "runtime/base/json.h"

namespace rlxc {

// Rewrites text before it is split into words.
class Normalizer {
 public:
  explicit Normalizer(const JsonReader& normalizer);
  std::string apply(std::string_view text) const;

 private:
  void add(const JsonReader& step);

  std::vector<std::function<std::string(const std::string&)>> steps_;
};

}  // namespace rlxc
