#pragma once

// The rules that the operator table names. Each takes a node `y` and the gradient of its result, and builds the
// gradient of one input, or gives an empty Tensor where that is 0.
//
// Gradients of 16-bit values are f32. A rule may leave its answer broadcast: the caller sums it to the input's shape.

#include "compiler/graph/graph.h"

namespace rlxc {

using Derivative = Tensor(Tensor y, Tensor gradient, size_t input);

// elementwise_derivatives.cpp
Derivative derive_flat, derive_copy, derive_neg, derive_abs, derive_sqrt, derive_exp, derive_log, derive_tanh,
    derive_erf, derive_sin, derive_cos, derive_cast, derive_sub, derive_mul, derive_div, derive_rem, derive_pow,
    derive_extreme, derive_select, derive_sigmoid, derive_silu, derive_gelu, derive_gelu_tanh;

// moving_derivatives.cpp
Derivative derive_reshape, derive_transpose, derive_slice, derive_pad, derive_concat, derive_gather, derive_scatter,
    derive_rope;

// summing_derivatives.cpp
Derivative derive_reduce, derive_scan, derive_fourier, derive_matmul, derive_softmax, derive_norm, derive_attention;

// window_derivatives.cpp
Derivative derive_conv, derive_depthwise, derive_pool;

Tensor zeros(Tensor of_type, const Shape& shape);
Tensor only_where(Tensor condition, Tensor x);  // Elsewhere 0.

// For a rule to throw if it does not cover the node's `combine`.
Error no_derivative_for(OpKind combine);

}  // namespace rlxc
