#pragma once

#include "compiler/graph/build.h"
#include "tests/random/dice.h"
#include "tests/random/trial.h"

namespace rlxc::trials {

// What an operator takes. f64 has no transcendental functions.
enum class Takes : uint8_t { Any, Number, Float, NarrowFloat, Bits, Integer };

// A trial that is being written, and the ways in which a move finds its operands.
class Draft : public Dice {
 public:
  explicit Draft(uint64_t seed);

  Graph& graph() { return trial.graph; }
  Tensor add(OpKind op, const std::vector<Tensor>& inputs, const Attributes& attributes = {});

  DType dtype(Takes takes);
  Dim extent();
  Shape shape(int64_t rank);
  int64_t largest(const Dim& dim) const;  // In any run.

  // Most often a recent result, of any shape. It is cast if it must be.
  Tensor recent(Takes takes = Takes::Any, int least_rank = 0);
  Tensor recent_of_rank(Takes takes, int rank);
  // An earlier result, a constant, or a new input or weight, perhaps through a view.
  Tensor operand(DType dtype, const Shape& shape);
  Tensor fresh(DType dtype, const Shape& shape, Mix mix);
  Tensor broadcastable(DType dtype, const Shape& to);

  Trial trial;
  std::vector<Tensor> results;

 private:
  Tensor as(Tensor x, DType dtype);
  Tensor declare(DType dtype, const Shape& shape, Mix mix);

  std::vector<Dim> symbols_;
};

// Adds a few nodes to the draft, and returns the last. It throws an Error if the dice asked for what cannot be.
using Move = Tensor (*)(Draft&);
Move random_move(Dice& dice);

}  // namespace rlxc::trials
