#pragma once

#include "compiler/ops/expressions.h"

namespace rlxc::onnx {

// The pixels along one axis that make up each sample, and their shares. The last axis of both counts the taps.
struct Taps {
  Tensor indices, weights;
  Tensor is_read = {};  // If some are not. A share of 0 alone would let a NaN or an infinity through.

  // Those beyond the image get no share. Otherwise they read its edge.
  Taps inside(const Dim& size) const { return only(is_within(indices, size)); }
  Taps only(Tensor condition) const { return {indices, or_zero(condition, weights), condition}; }
};

inline Tensor as_real(Tensor x) { return is_float(x.dtype()) ? widen(x) : cast(x, DType::F32); }

// A pixel's share at a distance from the sample.
Tensor linear_share(Tensor distance);
Tensor cubic_share(Tensor distance, double sharpness = -0.75);

// 1 tap for a whole position, 2 to interpolate linearly, or 4 for a cubic.
Taps taps_around(Tensor position, int count);

// Samples [batch, spatial..., channels] at `batch` and the taps for each spatial axis, giving [samples..., channels].
Tensor interpolate(Tensor image, Tensor batch, const std::vector<Taps>& taps, OpKind combine = OpKind::Add);

}  // namespace rlxc::onnx
