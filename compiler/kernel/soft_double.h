#pragma once

// A little of f64 arithmetic in 64-bit integers, rounded as IEEE 754 rounds it, for kernels that must agree with the
// host to the bit on devices that have no f64. A double is a u64 that holds its bits. Each must be 0, or positive and
// normal, so they compare as integers do.

#include "compiler/kernel/builder.h"

namespace rlxc {

Value multiply_high(Value a, Value b);  // The upper half of the product of two u64s.

namespace soft_double {

Value of_integer(Value x);              // A u64 of at most 2^63.
Value distance(Value high, Value low);  // Between two finite f32s, given as their bits in u32s.
Value multiply(Value a, Value b);
Value to_integer(Value x);  // It rounds down, and `x` must be below 2^53.

}  // namespace soft_double
}  // namespace rlxc
