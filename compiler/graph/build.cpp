#include "compiler/graph/build.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rlxc {

Tensor constant(Graph& graph, DType dtype, Scalar value) {
  if (is_float(dtype)) value = Scalar::of(dtype, value.real);
  return graph.apply(OpKind::Constant, {}, ConstantAttrs{dtype, value});
}

Tensor like(Tensor other, double value) {
  return constant(*other.graph, other.dtype(), Scalar::of(other.dtype(), value));
}

Tensor extent(Graph& graph, const Dim& value, DType dtype) {
  if (value.is_constant()) return constant(graph, dtype, Scalar::of(dtype, value.offset()));
  return graph.apply(OpKind::Extent, {}, ExtentAttrs{dtype, value});
}

Tensor iota(Graph& graph, const Shape& shape, int64_t axis) {
  const Tensor positions = graph.apply(OpKind::Iota, {}, CountAttrs{shape[axis]});
  return reshape(positions, Shape::filled(shape.rank(), 1).with(axis, shape[axis]));
}

std::optional<double> constant_value(Tensor x) {
  if (x.is(OpKind::Broadcast)) x = x.input(0);
  if (!x.is(OpKind::Constant)) return {};
  return x.attrs<ConstantAttrs>().value.as_real(x.dtype());
}

Tensor with_rank(Tensor x, int rank) {
  return reshape(x, Shape::filled(std::max(rank - x.rank(), 0), 1).append(x.shape()));
}

Tensor move_axis(Tensor x, int64_t from, int64_t to) {
  Ints axes = count_up(0, x.rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return transpose(x, axes);
}

Tensor slice(Tensor x, int64_t axis, const Dim& start, const Dim& count, int64_t step) {
  Ints steps(x.rank(), 1);
  steps.at(axis) = step;
  const Shape starts = Shape::filled(x.rank(), 0).with(axis, start);
  return slice(x, {.shape = x.shape().with(axis, count), .starts = starts, .steps = steps});
}

Tensor slice(Tensor x, const SliceAttrs& part) { return make(OpKind::Slice, {x}, part); }
Tensor pad(Tensor x, Tensor fill, const PadAttrs& padding) { return make(OpKind::Pad, {x, fill}, padding); }
Tensor pack(Tensor matrix, const Panels& panels) { return make(OpKind::Pack, {matrix}, PackAttrs{panels}); }

Tensor update(Tensor state, Tensor values, Tensor position, int64_t axis, Tensor adds) {
  std::vector<Tensor> inputs = {state, values, position};
  if (adds) inputs.push_back(adds);
  return make(OpKind::Update, inputs, UpdateAttrs{axis});
}

Tensor mean(Tensor x, const Ints& axes) {
  const Tensor sum = reduce(widen(x), OpKind::Add, axes);
  return cast(sum / extent(*x.graph, x.shape().pick(axes).elements(), sum.dtype()), x.dtype());
}

Tensor scan(Tensor x, OpKind combine, int64_t axis) { return make(OpKind::Scan, {x}, ScanAttrs{axis, combine}); }

Tensor scatter(Tensor table, Tensor rows, Tensor updates, OpKind combine) {
  return make(OpKind::Scatter, {table, rows, updates}, ScatterAttrs{combine});
}

Tensor argsort(Tensor x, const SortAttrs& order) { return make(OpKind::Sort, {x}, order); }

Tensor suppress(Tensor boxes, Tensor order, Tensor overlap, const Dim& most) {
  return make(OpKind::Suppress, {boxes, order, overlap}, CountAttrs{most});
}

Tensor fourier(Tensor signal, const Dim& bins) { return make(OpKind::Fourier, {signal}, CountAttrs{bins}); }
Tensor matmul(Tensor a, Tensor b, const MatMulAttrs& attrs) { return make(OpKind::MatMul, {a, b}, attrs); }

Tensor matmul_by_experts(Tensor a, Tensor b, Tensor choices, int64_t experts) {
  return make(OpKind::MatMul, {a, b, choices}, MatMulAttrs{.experts = experts});
}

Tensor with_operands(Tensor product, Tensor a, Tensor b) {
  std::vector<Tensor> inputs = product.inputs();
  inputs[0] = a;
  inputs[1] = b;
  return with_inputs(product, inputs);
}

Tensor conv(Tensor image, Tensor weights, const WindowAttrs& window, bool has_quads) {
  return make(OpKind::Conv, {image, weights}, ConvAttrs{.window = window, .has_quads = has_quads});
}

Tensor depthwise_conv(Tensor image, Tensor weights, const WindowAttrs& window) {
  return make(OpKind::DepthwiseConv, {image, weights}, window);
}

Tensor pool(Tensor image, const WindowAttrs& window, OpKind combine) {
  return make(OpKind::Pool, {image}, PoolAttrs{window, combine});
}

Tensor to_tiles(Tensor image, const TileAttrs& tiles) { return make(OpKind::ToTiles, {image}, tiles); }

Tensor from_tiles(Tensor tiles, Tensor image, Tensor filters, const TileAttrs& pixels) {
  return make(OpKind::FromTiles, {tiles, image, filters}, pixels);
}

Tensor is_empty_row(Tensor scores) {
  return equal(reduce(scores, OpKind::Max, {scores.rank() - 1}), like(scores, -HUGE_VAL));
}

Tensor softmax_or_zeros(Tensor scores) {
  return select(is_empty_row(scores), like(scores, 0), make(OpKind::Softmax, {scores}));
}

Tensor normalize(OpKind norm, Tensor x, double epsilon) { return make(norm, {x}, NormAttrs{epsilon}); }

AttentionInputs AttentionInputs::of(std::span<const Tensor> inputs, const AttentionAttrs& attrs) {
  auto next = inputs.begin();
  const auto take = [&](bool is_present = true) { return is_present ? *next++ : Tensor(); };
  return {take(),
          take(),
          take(),
          take(attrs.has_mask),
          take(attrs.has_kv_length),
          take(attrs.has_kv_start),
          take(attrs.has_sinks)};
}

Tensor attention(const AttentionInputs& inputs, AttentionAttrs attrs) {
  std::vector<Tensor> present = {inputs.q,         inputs.k,        inputs.v,    inputs.mask,
                                 inputs.kv_length, inputs.kv_start, inputs.sinks};
  std::erase(present, Tensor());
  attrs.has_mask = static_cast<bool>(inputs.mask);
  attrs.has_kv_length = static_cast<bool>(inputs.kv_length);
  attrs.has_kv_start = static_cast<bool>(inputs.kv_start);
  attrs.has_sinks = static_cast<bool>(inputs.sinks);
  return make(OpKind::Attention, present, attrs);
}

std::vector<Tensor> results_of(Tensor node) {
  if (node.node().results.empty()) return {node};
  std::vector<Tensor> results;
  while (results.size() < node.node().results.size()) {
    results.push_back(make(OpKind::Result, {node}, ResultAttrs{std::ssize(results)}));
  }
  return results;
}

Tensor collective(OpKind op, Tensor x, const CollectiveAttrs& attrs) { return make(op, {x}, attrs); }

Tensor log1p(Tensor x) {
  const Tensor sum = x + 1;
  const Tensor correction = select(equal(x, sum), like(x, 1), x / (sum + -1));  // For the rounding of the sum.
  return select(equal(sum, like(x, 1)), x, make(OpKind::Log, {sum}) * correction);
}

Tensor stop_gradient(Tensor x) {
  if (!is_float(x.dtype())) return x;
  return bitcast(bitcast(x, is_half(x.dtype())        ? DType::U16
                            : x.dtype() == DType::F32 ? DType::U32
                                                      : DType::U64),
                 x.dtype());
}

Tensor expm1(Tensor x) {
  const Tensor half = make(OpKind::Tanh, {x * 0.5});
  return select(make(OpKind::Abs, {x}) < like(x, 1), half * 2 / (like(x, 1) - half), exp(x) + -1);
}

Tensor apply_along(OpKind op, Tensor x, const Ints& axes, const Attributes& attributes) {
  Ints order = count_up(0, x.rank());
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  order.insert(order.end(), axes.begin(), axes.end());
  const Tensor moved = transpose(x, order);
  const Tensor rows =
      reshape(moved, moved.shape().drop_back(std::ssize(axes)).append({x.shape().pick(axes).elements()}));
  return transpose(reshape(make(op, {rows}, attributes), moved.shape()), inverse(order));
}

Ints count_up(int64_t from, int64_t to) {
  Ints values(std::max<int64_t>(to - from, 0));
  std::iota(values.begin(), values.end(), from);
  return values;
}

Ints inverse(const Ints& permutation) {
  Ints result(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) result[permutation[i]] = i;
  return result;
}

}  // namespace rlxc
