#pragma once

#include "runtime/session/model.h"

namespace rlxc {

// Lets the models on one device hold a single copy of the weights that they have in common, and of what `init` derives
// from those. A constant lasts for as long as any model uses it.
class ConstantPool {
 public:
  // By a weight's name: any text that stands for its values. Equal texts must mean equal values, in all the models.
  // A weight that has none, such as a table that a pass has added, is known by its bytes.
  using Identities = std::map<std::string, std::string>;

  // Its `init` computes only what no other model has.
  Model load(Executable executable, const Arrays& weights, const Identities& identities, const Device& device);

 private:
  std::map<uint64_t, std::weak_ptr<Allocation>> constants_;  // By their keys.
};

}  // namespace rlxc
