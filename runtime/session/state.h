#pragma once

#include "runtime/session/model.h"

namespace rlxc {

// The values that a model keeps between runs, such as a KV cache. Contexts may share them, if their runs take turns.
class State {
 public:
  // A symbol that `capacity` leaves out has its least value. The contents are undefined until something writes them.
  State(const Model& model, Bindings capacity);

  Region operator[](std::string_view name) const;
  Region operator[](int value) const { return regions_.at(value); }

  // For a run. Extents decide where each element lies, so it throws unless the run's are the state's own.
  Region region(int value, const Bindings& bindings) const;
  const Model& model() const { return model_; }

 private:
  const Model& model_;
  Bindings capacity_;
  std::map<int, Region> regions_;  // By value.
};

}  // namespace rlxc
