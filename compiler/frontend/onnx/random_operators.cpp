// A random number is a hash of the seed and its position, so it is the same on every target and in every run.

#include <bit>
#include <numbers>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

// Every bit of the input reaches every bit of the result.
Tensor scramble(Tensor bits) {
  bits = (bits ^ (bits >> 16)) * 0x85ebca6b;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35;
  return bits ^ (bits >> 16);
}

// f32s strictly between 0 and 1. Without a seed, a node's place in the graph sets it apart from the others.
Tensor draw(Call& c, const Shape& shape, int stream = 0) {
  const auto seed = std::bit_cast<uint32_t>(static_cast<float>(c.real("seed", -c.graph.size())));
  const Tensor position = reshape(iota(c.graph, {shape.elements()}, 0), shape);
  const Tensor key = scramble(scramble(constant(c.graph, DType::U32, {.integer = seed})) + (stream + 1));
  const Tensor bits = scramble(scramble(cast(position, DType::U32) + key) ^ (cast(position >> 32, DType::U32) + key));
  return (cast(bits >> 9, DType::F32) + 0.5) * 0x1p-23;
}

Tensor uniform(Call& c, const Shape& shape) {
  const double low = c.real("low", 0);
  return draw(c, shape) * (c.real("high", 1) - low) + low;
}

// Box and Muller's transform.
Tensor normal(Call& c, const Shape& shape) {
  const Tensor radius = sqrt(logarithm(draw(c, shape)) * -2);
  const Tensor angle = draw(c, shape, 1) * (2 * std::numbers::pi);
  return radius * make(OpKind::Cos, {angle}) * c.real("scale", 1) + c.real("mean", 0);
}

template <Tensor (*Distribution)(Call&, const Shape&)>
Results random_of_shape(Call& c) {
  return cast(Distribution(c, Shape::of(c.integers("shape"))), c.dtype("dtype", DType::F32));
}

template <Tensor (*Distribution)(Call&, const Shape&)>
Results random_like(Call& c) {
  return cast(Distribution(c, c[0].shape()), c.dtype("dtype", c[0].dtype()));
}

Results bernoulli(Call& c) {
  return cast(draw(c, c[0].shape()) < cast(c[0], DType::F32), c.dtype("dtype", c[0].dtype()));
}

// A sample's class is the number of running totals that lie below its draw.
Results multinomial(Call& c) {
  c.need(c[0].rank() == 2, "a matrix of log-probabilities");
  const Tensor weights = insert_axis(make(OpKind::Softmax, {cast(c[0], DType::F32)}), 1);
  const Tensor totals = scan(weights, OpKind::Add, 2);
  const Tensor draws = draw(c, {c[0].shape()[0], c.integer("sample_size", 1), 1}) * reduce(totals, OpKind::Max, {2});
  return cast(entry(reduce(cast(totals < draws, DType::I32), OpKind::Add, {2}), 2, 0), c.dtype("dtype", DType::I32));
}

Results dropout(Call& c) {
  c.ignore({"ratio", "seed"});
  c.need(!c.has(2) || constant_value(c[2]) == 0 || (c.has(1) && constant_value(c[1]) == 0), "training_mode off");
  return {c[0], broadcast(constant(c.graph, DType::Bool, {.integer = 1}), c[0].shape())};
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", random_of_shape<normal>},
      {"RandomNormalLike", random_like<normal>},
      {"RandomUniform", random_of_shape<uniform>},
      {"RandomUniformLike", random_like<uniform>},
  };
}

}  // namespace rlxc::onnx
