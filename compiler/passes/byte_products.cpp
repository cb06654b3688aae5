// Processors multiply unsigned bytes a by signed bytes b. With zero points y and z,
//
//   sum((a - y) * (b - z)) = sum(a * b) - y * sum(b - z) - z * sum(a)
//
// where the second sum is a constant, and most models have no third. All of that wraps, so it is exact.

#include "compiler/passes/byte_products.h"

#include "compiler/graph/indexing.h"
#include "compiler/ops/convolution.h"
#include "compiler/ops/expressions.h"
#include "compiler/ops/linear_quantization.h"
#include "compiler/passes/places.h"
#include "compiler/passes/requantize.h"

namespace rlxc {
namespace {

constexpr int kQuad = 4;
constexpr int64_t kLongestByteSum = 1 << 15;  // That surely fits in an i32.

// A scale or a zero point, with an extent of 1 on `axes`. It is empty if it may vary along those.
Tensor shared_along(Tensor parameter, const Shape& shape, const Ints& axes) {
  Tensor shared = broadcast(parameter, shape), source = shared;
  const Index start = symbolic_index(shape);
  Index index = start;
  for (; info(source.node().op).role == Role::View; source = source.input(0)) {
    index = source_index(*source.graph, source.node(), index);
  }
  for (const int64_t axis : axes) {
    if (shape[axis] == 1) continue;
    if (!proves_below(0, shape[axis]) && source.rank() > 0) return {};
    if (source.shape().flatten(index).stride_of(start[axis]) != 0) return {};
    if (source.rank() > 0) shared = slice(shared, axis, 0, 1);
  }
  return source.rank() == 0 ? source : shared;
}

// The bytes of an operand, if one scale and one zero point serve all along `axes`.
std::optional<Quantized> operand_of(Tensor x, const Ints& axes) {
  const std::optional<Quantized> found = find_quantized(x);
  if (!found) return {};
  const Tensor scale = shared_along(found->scale, x.shape(), axes), zero = shared_along(found->zero, x.shape(), axes);
  return scale && zero ? std::optional(Quantized{found->codes, scale, zero}) : std::nullopt;
}

// `axis` is `runs` runs of bytes. Each becomes words, the last of which is made up with zeros.
Tensor quads_along(Tensor bytes, int axis, const Dim& runs) {
  const Shape& shape = bytes.shape();
  const Dim length = shape[axis] / runs, count = ceil_div(length, kQuad);
  bytes =
      reshape(cast(bytes, DType::U8), shape.slice(0, axis).append({runs, length}).append(shape.drop_front(axis + 1)));
  Tensor words;
  for (int i = 0; i < kQuad; ++i) {
    const Tensor part = slice(pad_axis(bytes, axis + 1, i, count * kQuad), axis + 1, 0, count, kQuad);
    const Tensor placed = cast(part, DType::I32) << 8 * i;
    words = words ? words | placed : placed;
  }
  return reshape(words, shape.with(axis, runs * count));
}

// Rows of whole words are read where they lie. An image's few colours are better taken one by one.
Tensor row_quads(Tensor bytes, const Dim& runs) {
  const int last = bytes.rank() - 1;
  const Dim length = bytes.shape()[last] / runs, padded = ceil_div(length, kQuad) * kQuad;
  if (length % kQuad == 0) return from_bytes(bytes, DType::I32);
  if (proves_below(length, kQuad)) return quads_along(bytes, last, runs);
  const Shape rows = bytes.shape().drop_back(1);
  const Tensor whole = pad_axis(reshape(bytes, rows.append({runs, length})), last + 1, 0, padded);
  return from_bytes(reshape(whole, rows.append({runs * padded})), DType::I32);
}

class ByteProduct {
 public:
  ByteProduct(Tensor y, const Quantized& a, const Quantized& b) : y_(y), is_conv_(y.is(OpKind::Conv)), a_(a), b_(b) {}

  Tensor build() const {
    const Tensor a = with_byte_type(a_.codes, DType::U8), a_zero = cast(with_byte_type(a_.zero, DType::U8), DType::I32);
    const Tensor b = with_byte_type(b_.codes, DType::I8), b_zero = cast(with_byte_type(b_.zero, DType::I8), DType::I32);
    Tensor sums = multiply(a, a_zero, b);
    if (constant_value(a_zero) != 0) {
      const Tensor centred = minus_zero_point(b_.codes, b_.zero, DType::I32);
      sums = sums - per_row(a_zero) * per_column(reduce(centred, OpKind::Add, {b.rank() - 2}));
    }
    if (constant_value(b_zero) != 0) {
      const Shape column = is_conv_ ? b.shape().with(-1, 1) : Shape{b.shape()[-2], 1};
      sums = sums - for_each_column(multiply(a, a_zero, broadcast(like(b, 1), column))) * per_column(b_zero);
    }
    return cast(sums, y_.dtype()) * (per_row(a_.scale) * per_column(b_.scale));
  }

 private:
  // Beyond an image's edges lies the code for 0.
  Tensor multiply(Tensor a, Tensor a_zero, Tensor b) const {
    if (!is_conv_) return matmul(row_quads(a, 1), quads_along(b, b.rank() - 2, 1), {.has_quads = true});
    WindowAttrs window = y_.attributes().window();
    Tensor image = row_quads(a, b.shape()[0]);
    if (constant_value(a_zero) != 0) image = with_border(image, per_row(a_zero) * 0x01010101, window);
    return conv(image, quads_along(b, 1, Shape::of(window.window).elements()), window, true);
  }

  // These three shape a value to broadcast against the result.
  Tensor per_row(Tensor x) const { return is_conv_ ? reshape(x, {}) : x; }
  Tensor per_column(Tensor x) const { return is_conv_ && x.rank() > 0 ? reshape(x, {y_.shape()[-1]}) : x; }
  Tensor for_each_column(Tensor x) const {
    return x.shape()[-1] == 1 ? x : repeat_each(x, x.rank() - 1, b_.codes.shape()[-1]);
  }

  Tensor y_;
  bool is_conv_;
  Quantized a_, b_;
};

// It has no sums along the channels, so it multiplies whole numbers in its own type. They are widened as they are read.
Tensor depthwise_of_codes(Tensor y, const Quantized& image, const Quantized& weights) {
  const Tensor x = minus_zero_point(image.codes, reshape(image.zero, {}), y.dtype());
  const Tensor sums = with_inputs(y, {x, minus_zero_point(weights.codes, weights.zero, y.dtype())});
  return sums * (reshape(image.scale, {}) * weights.scale);
}

Tensor multiply_bytes(Tensor y) {
  if ((y.dtype() != DType::I32 && y.dtype() != DType::F32) || is_routed(y.node())) return {};
  const Tensor x = y.input(0), weights = y.input(1);
  if (y.attributes().is_paired() || y.attributes().has_quads() || x.dtype() != y.dtype() ||
      weights.dtype() != y.dtype())
    return {};
  // Packing a second activation in every run would cost what the bytes save.
  if (y.dtype() == DType::F32 && !(weights.node().is_constant && proves_at_most(weights.shape()[-2], kLongestByteSum)))
    return {};
  const auto a = operand_of(x, count_up(y.is(OpKind::MatMul) ? x.rank() - 1 : 0, x.rank()));
  const auto b = a ? operand_of(weights, {weights.rank() - 2}) : std::nullopt;
  if (!a || !b) return {};
  return y.is(OpKind::DepthwiseConv) ? depthwise_of_codes(y, *a, *b) : ByteProduct(y, *a, *b).build();
}

}  // namespace

Graph use_byte_products(const Graph& graph) {
  return rewrite(graph, [](Tensor y) {
    return y.is(OpKind::MatMul) || y.is(OpKind::Conv) || y.is(OpKind::DepthwiseConv) ? multiply_bytes(y)
                                                                                     : requantize(y);
  });
}

}  // namespace rlxc
