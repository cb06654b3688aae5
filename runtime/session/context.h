#pragma once

#include "runtime/session/model.h"

namespace rlxc {

// One caller's memory for running a model, which must outlive it.
class Context {
 public:
  explicit Context(const Model& model);

  // The outputs, in the model's order, are valid until the next run. Shapes seen before cause no allocation.
  // `times` is empty, or receives an interval for each dispatch of `main`.
  std::span<const Array> run(const Arrays& inputs, std::span<Interval> times = {});

  // Of the last run.
  const Bindings& bindings() const { return bindings_; }
  const Blob& arena() const { return arena_; }

 private:
  // Everything that depends on the symbols' values alone.
  struct Plan {
    ArenaLayout arena;
    Ints index_limits;  // By value.
    std::vector<const Executable::Variant*> variants;
    std::vector<Launch> launches;
    std::vector<Array> outputs;
  };

  void bind(const Arrays& inputs);
  Plan make_plan() const;

  const Model& model_;
  const Executable& executable_;
  Bindings bindings_;
  std::map<Bindings, Plan> plans_;
  Plan* plan_ = nullptr;
  Blob arena_;
  std::vector<Blob> memory_;  // By value.
};

}  // namespace rlxc
