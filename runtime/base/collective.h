#pragma once

#include "runtime/base/shape.h"

namespace rlxc {

constexpr int64_t kMostRanks = 4096;

// An exchange in which every rank, which is one process of a job, gives a tensor and gets one.
struct Collective {
  // Executables store these numbers.
  enum class Kind : uint8_t {
    AllReduce,      // Each gets the operands combined.
    AllGather,      // Each gets the operands stacked along a new first axis.
    ReduceScatter,  // The operands' first axis counts the ranks, and each gets its own entry of them combined.
    Broadcast,      // Each gets the root's operand.
  };
  enum class Combine : uint8_t { Add, Min, Max };

  Kind kind = Kind::AllReduce;
  TensorType operand = {};
  int64_t ranks = 0, root = 0;
  Combine combine = Combine::Add;

  bool reduces() const { return kind == Kind::AllReduce || kind == Kind::ReduceScatter; }
  TensorType result() const;  // Throws if there can be no such exchange.
  const std::string& name() const;
};

}  // namespace rlxc
