#include "tests/random/dice.h"

#include <cmath>

namespace rlxc::trials {

Ints Dice::permutation(int64_t count) {
  Ints order;
  for (int64_t i = 0; i < count; ++i) order.insert(order.begin() + below(i + 1), i);
  return order;
}

Scalar Dice::scalar(DType dtype, Mix mix) {
  if (dtype == DType::Bool) return {.integer = chance(mix == Mix::Edges ? 95 : 50)};
  if (mix == Mix::Edges && chance(15)) {
    return Scalar::of(dtype, one_of<double>({NAN, HUGE_VAL, -HUGE_VAL, 0.0, -0.0, 1, -1, 65504, 0x1p31, -3e38}));
  }
  if (!is_float(dtype)) {
    const auto bits = static_cast<int64_t>(engine_());
    return Scalar::of(dtype, mix == Mix::Wide ? bits >> below(64) : mix == Mix::Ties ? below(3) : between(-8, 12));
  }
  if (mix == Mix::Ties) return {.real = static_cast<double>(between(-6, 6)) / 2};
  const int exponent = mix == Mix::Wide ? static_cast<int>(between(-14, 12)) : 0;
  return Scalar::of(dtype, std::ldexp(uniform(2), exponent));
}

Array Dice::array(DType dtype, const Ints& shape, Mix mix) {
  Array result = Array::zeros(dtype, shape);
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, scalar(dtype, mix));
  return result;
}

}  // namespace rlxc::trials
