#pragma once

#include "compiler/kernel/builder.h"

namespace rlxc {

// Branch-free f32 functions, the same on every target: exp, log, tanh, erf, sin, cos, pow, rem, sigmoid, silu, gelu and
// gelu_tanh, named as their graph operators are; and exp_nonpositive, a shorter exp for x <= 0 that flushes denormals.
// The first eight are there in f64 too, with names such as exp_f64.
const Library& math_library();

Value call_math(std::string_view name, const std::vector<Value>& x);  // In the type of its operands.

// f16 and bf16 conversions in integer arithmetic, rounding to nearest even.
Value widen_half(Value x);
Value narrow_to_half(Value x, DType half);

}  // namespace rlxc
