// Linear quantization, and the products of quantized tensors. Sums of integers are exact.

#include <algorithm>
#include <array>

#include "compiler/frontend/onnx/window.h"
#include "compiler/ops/linear_quantization.h"

namespace rlxc::onnx {
namespace {

// Input `position`, if there is one. Quantizers often repeat one number for every channel, and a scalar is less work.
Tensor zero_point(Call& c, size_t position) {
  const Tensor given = c.optional(position);
  if (!given || !given.is(OpKind::Weight) || !is_integer(given.dtype()) || given.shape().elements() == 0) return given;
  const Array& array = c.graph.weights.at(given.node().name()).array;
  for (int64_t i = 1; i < array.size(); ++i) {
    if (array.get(i).integer != array.get(0).integer) return given;
  }
  return broadcast(constant(c.graph, array.dtype, array.get(0)), given.shape());
}

// A scale or a zero point, shaped to broadcast against input 0.
Tensor parameter(Call& c, Tensor given) {
  const int64_t axis = c.integer("axis", 1), block = c.integer("block_size", 0);
  if (given.shape().elements() == 1) return reshape(given, {});
  const int64_t chosen = c.axis(axis, c[0].rank());
  c.need(block >= 0 && given.rank() == (block ? c[0].rank() : 1), "parameters for a tensor, an axis or its blocks");
  if (block == 0) return along(given, chosen, c[0].rank());
  return slice(repeat_each(given, chosen, block), chosen, 0, c[0].shape()[chosen]);
}

Results quantize_linear(Call& c) {
  const int64_t code = c.integer("output_dtype", 0);
  const bool saturates = c.integer("saturate", 1) != 0;
  const NarrowType* type = c.narrow_result = c.has(2) ? c.narrow_type(2) : find_narrow_type(code);
  const Tensor zero = c.has(2) ? parameter(c, zero_point(c, 2))
                               : constant(c.graph, type ? type->carrier : c.dtype("output_dtype", DType::U8), {});
  const DType precision = c.dtype("precision", is_float(c[1].dtype()) ? c[1].dtype() : DType::F32);
  const Tensor scaled =
      widen(cast(widen(cast(c[0], precision)) / widen(cast(parameter(c, c[1]), precision)), precision));
  if (!type) return to_codes(scaled, zero);
  if (is_float(type->carrier)) return narrow(*type, cast(scaled, DType::F32) + zero, saturates);
  return clamp(to_codes(scaled, zero), type->lowest, type->highest);
}

Results dequantize_linear(Call& c) {
  c.narrow_result = nullptr;
  const Tensor zero = c.has(2) ? parameter(c, zero_point(c, 2)) : Tensor();
  return cast(Quantized{c[0], parameter(c, c[1]), zero}.values(), c.dtype("output_dtype", c[1].dtype()));
}

Results dynamic_quantize_linear(Call& c) {
  const auto [codes, scale, zero] = quantize_dynamically(c[0]);
  return {codes, scale, zero};
}

// On the left of a product, a vector of parameters has one for each row.
Tensor per_row(Tensor given) {
  if (!given || given.rank() != 1) return given;
  return given.shape()[0] == 1 ? reshape(given, {}) : insert_axis(given, 1);
}

Tensor integer_product(Call& c, Tensor a, Tensor a_zero, Tensor b, Tensor b_zero) {
  c.need(is_integer(a.dtype()) && is_integer(b.dtype()), "integers");
  return product(c, minus_zero_point(a, per_row(a_zero), DType::I32), minus_zero_point(b, b_zero, DType::I32));
}

Tensor requantize(Tensor sums, Tensor x_scale, Tensor w_scale, Tensor y_scale, Tensor y_zero) {
  return to_codes(cast(sums, DType::F32) * (widen(x_scale) * widen(w_scale) / widen(y_scale)), y_zero);
}

Results linear_matmul(Call& c) {
  return requantize(integer_product(c, c[0], c[2], c[3], zero_point(c, 5)), per_row(c[1]), c[4], per_row(c[6]),
                    per_row(c[7]));
}

Tensor integer_convolution(Call& c, Tensor x, Tensor x_zero, Tensor filters, Tensor filters_zero) {
  c.need(filters.rank() > 0 && is_integer(x.dtype()) && is_integer(filters.dtype()),
         "an image and filters of integers");
  const Tensor image = minus_zero_point(x, x_zero ? reshape(x_zero, {}) : x_zero, DType::I32);
  if (filters_zero) filters_zero = along(filters_zero, 0, filters.rank());
  return node_convolution(c, image, minus_zero_point(filters, filters_zero, DType::I32));
}

Results linear_convolution(Call& c) {
  const Tensor sums = c.plus(integer_convolution(c, c[0], c[2], c[3], zero_point(c, 5)), 8);
  return channels_first(requantize(sums, c[1], c[4], c[6], c[7]));
}

Results integer_matmul_to_float(Call& c) {
  const Tensor sums = cast(integer_product(c, c[0], c.optional(4), c[1], zero_point(c, 5)), DType::F32);
  return c.plus(cast(sums * (widen(per_row(c[2])) * widen(c[3])), c[2].dtype()), 6);
}

Results dynamic_matmul(Call& c) {
  const auto [codes, scale, zero] = quantize_dynamically(c[0]);
  return c.plus(cast(integer_product(c, codes, zero, c[1], zero_point(c, 3)), DType::F32) * (scale * c[2]), 4);
}

Results general_product(Call& c) {
  c.need(c[0].rank() == 2 && c[3].rank() == 2, "two matrices");
  const auto operand = [&](size_t input, const char* flag) {
    return c.integer(flag, 0) ? swap_last(c[input]) : c[input];
  };
  const Tensor a = operand(0, "transA"), b = operand(3, "transB");
  const Tensor sums = c.plus(integer_product(c, a, zero_point(c, 2), b, zero_point(c, 5)), 6);
  const Tensor scale = c[1] * c.real("alpha", 1);
  if (!c.has(7)) return cast(sums, DType::F32) * (scale * c[4]);
  return requantize(sums, scale, c[4], c[7], c.has(8) ? c[8] : like(c[0], 0));
}

// The weights of a recurrent network are [directions, inputs, gates], with parameters for each direction or gate.
Results dynamic_lstm(Call& c) {
  const auto weights = [&](size_t input, size_t scale) {
    c.need(c[input].rank() == 3 && c[scale].rank() > 0 && c[scale + 1].rank() > 0, "weights for each direction");
    const auto spread = [](Tensor given) { return given.rank() == 1 ? along(given, 0, 3) : insert_axis(given, 1); };
    return swap_last(Quantized{c[input], spread(c[scale]), spread(zero_point(c, scale + 1))}.values());
  };
  const std::array both = {weights(1, 8), weights(2, 10)};
  std::ranges::copy(both, c.inputs.begin() + 1);
  return lstm(c, [](Tensor x) { return quantize_dynamically(x).values(); });
}

Results quantized_attention(Call& c) {
  c.need(c[0].rank() == 3 && c[1].rank() == 2, "a batch of sequences, and a matrix of weights");
  const Tensor sums = cast(integer_product(c, c[0], zero_point(c, 6), c[1], zero_point(c, 7)), DType::F32);
  const Tensor projections = cast(sums * (widen(c[3]) * widen(c[4])), c[2].dtype()) + c[2];
  return attend_to_projections(c, projections, c.optional(5), c.optional(8), {});
}

}  // namespace

Operators quantized_operators() {
  return {
      {"ConvInteger",
       [](Call& c) -> Results {
         return channels_first(integer_convolution(c, c[0], c.optional(2), c[1], zero_point(c, 3)));
       }},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger",
       [](Call& c) -> Results { return integer_product(c, c[0], c.optional(2), c[1], zero_point(c, 3)); }},
      {"QLinearConv", linear_convolution},
      {"QLinearMatMul", linear_matmul},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.DynamicQuantizeLSTM", dynamic_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", integer_matmul_to_float},
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.QGemm", general_product},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace rlxc::onnx
