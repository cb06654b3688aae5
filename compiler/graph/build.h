#pragma once

// Free functions that add nodes to the graph of their operands. They read like NumPy.

#include "compiler/graph/graph.h"

namespace rlxc {

// Outside this folder, an operator that has attributes is built by its own function below.
inline Tensor make(OpKind op, const std::vector<Tensor>& inputs, const Attributes& attributes = {}) {
  return inputs.at(0).graph->apply(op, inputs, attributes);
}

// The operator and attributes of `y`, applied to other inputs.
inline Tensor with_inputs(Tensor y, const std::vector<Tensor>& inputs) {
  return make(y.node().op, inputs, y.attributes());
}

Tensor constant(Graph& graph, DType dtype, Scalar value);
Tensor like(Tensor other, double value);  // A scalar of `other`'s type.
Tensor extent(Graph& graph, const Dim& value, DType dtype = DType::I64);
// 0, 1, 2... along `axis`, shaped to broadcast against `shape`.
Tensor iota(Graph& graph, const Shape& shape, int64_t axis);

// The one value that all of a tensor's elements have, if it is a constant.
std::optional<double> constant_value(Tensor x);

inline Tensor operator+(Tensor a, Tensor b) { return make(OpKind::Add, {a, b}); }
inline Tensor operator-(Tensor a, Tensor b) { return make(OpKind::Sub, {a, b}); }
inline Tensor operator*(Tensor a, Tensor b) { return make(OpKind::Mul, {a, b}); }
inline Tensor operator/(Tensor a, Tensor b) { return make(OpKind::Div, {a, b}); }
inline Tensor operator<(Tensor a, Tensor b) { return make(OpKind::Less, {a, b}); }
inline Tensor operator&(Tensor a, Tensor b) { return make(OpKind::And, {a, b}); }
inline Tensor operator|(Tensor a, Tensor b) { return make(OpKind::Or, {a, b}); }
inline Tensor operator>>(Tensor a, Tensor b) { return make(OpKind::Shr, {a, b}); }
inline Tensor operator>>(Tensor a, int count) { return a >> like(a, count); }
inline Tensor operator<<(Tensor a, int count) { return make(OpKind::Shl, {a, like(a, count)}); }
inline Tensor operator+(Tensor a, double b) { return a + like(a, b); }
inline Tensor operator*(Tensor a, double b) { return a * like(a, b); }
inline Tensor operator-(Tensor x) { return make(OpKind::Neg, {x}); }
inline Tensor operator~(Tensor x) { return make(OpKind::Xor, {x, like(x, 1)}); }  // For bools.
inline Tensor equal(Tensor a, Tensor b) { return make(OpKind::Equal, {a, b}); }
inline Tensor minimum(Tensor a, Tensor b) { return make(OpKind::Min, {a, b}); }
inline Tensor maximum(Tensor a, Tensor b) { return make(OpKind::Max, {a, b}); }
inline Tensor is_nan(Tensor x) { return ~equal(x, x); }
inline Tensor exp(Tensor x) { return make(OpKind::Exp, {x}); }
inline Tensor sqrt(Tensor x) { return make(OpKind::Sqrt, {x}); }
inline Tensor select(Tensor condition, Tensor a, Tensor b) { return make(OpKind::Select, {condition, a, b}); }
inline Tensor cast(Tensor x, DType dtype) { return make(OpKind::Cast, {x}, DTypeAttrs{dtype}); }
inline Tensor bitcast(Tensor x, DType dtype) { return make(OpKind::Bitcast, {x}, DTypeAttrs{dtype}); }
inline Tensor from_bytes(Tensor bytes, DType dtype) { return make(OpKind::FromBytes, {bytes}, DTypeAttrs{dtype}); }
inline Tensor widen(Tensor x) { return is_half(x.dtype()) ? cast(x, DType::F32) : x; }

inline Tensor reshape(Tensor x, const Shape& shape) { return make(OpKind::Reshape, {x}, ShapeAttrs{shape}); }
inline Tensor broadcast(Tensor x, const Shape& shape) { return make(OpKind::Broadcast, {x}, ShapeAttrs{shape}); }
inline Tensor transpose(Tensor x, const Ints& axes) { return make(OpKind::Transpose, {x}, TransposeAttrs{axes}); }
inline Tensor concat(const std::vector<Tensor>& parts, int64_t axis) {
  return make(OpKind::Concat, parts, AxisAttrs{axis});
}
inline Tensor gather(Tensor x, Tensor indices, int64_t axis) {
  return make(OpKind::Gather, {x, indices}, AxisAttrs{axis});
}
Tensor with_rank(Tensor x, int rank);  // Adds leading axes of extent 1.
Tensor move_axis(Tensor x, int64_t from, int64_t to);
Tensor slice(Tensor x, int64_t axis, const Dim& start, const Dim& count, int64_t step = 1);
Tensor slice(Tensor x, const SliceAttrs& part);
Tensor pad(Tensor x, Tensor fill, const PadAttrs& padding);
Tensor pack(Tensor matrix, const Panels& panels);
// `state` with `values` written from `position` along `axis`. If the i64 `adds` is not 0, they are added instead.
Tensor update(Tensor state, Tensor values, Tensor position, int64_t axis = 0, Tensor adds = {});

// The reduced axes stay, with extent 1.
inline Tensor reduce(Tensor x, OpKind combine, const Ints& axes) {
  return make(OpKind::Reduce, {x}, ReduceAttrs{axes, combine});
}
Tensor mean(Tensor x, const Ints& axes);
Tensor scan(Tensor x, OpKind combine, int64_t axis);
Tensor scatter(Tensor table, Tensor rows, Tensor updates, OpKind combine = OpKind::Add);
Tensor argsort(Tensor x, const SortAttrs& order);
Tensor suppress(Tensor boxes, Tensor order, Tensor overlap, const Dim& most);
Tensor fourier(Tensor signal, const Dim& bins);

Tensor matmul(Tensor a, Tensor b, const MatMulAttrs& attrs);
inline Tensor matmul(Tensor a, Tensor b) { return matmul(a, b, {}); }
// [..., M, K] x [K, experts * N] -> [..., M, N], where each row takes the N columns that `choices`, [..., M], names.
Tensor matmul_by_experts(Tensor a, Tensor b, Tensor choices, int64_t experts);
Tensor with_operands(Tensor product, Tensor a, Tensor b);  // Of a matmul or a convolution. Any choices stay.
Tensor conv(Tensor image, Tensor weights, const WindowAttrs& window, bool has_quads = false);
Tensor depthwise_conv(Tensor image, Tensor weights, const WindowAttrs& window);
Tensor pool(Tensor image, const WindowAttrs& window, OpKind combine = OpKind::Add);
Tensor to_tiles(Tensor image, const TileAttrs& tiles);
Tensor from_tiles(Tensor tiles, Tensor image, Tensor filters, const TileAttrs& pixels);

Tensor normalize(OpKind norm, Tensor x, double epsilon);  // By LayerNorm or RmsNorm.

Tensor is_empty_row(Tensor scores);      // Whether all along the last axis are minus infinity.
Tensor softmax_or_zeros(Tensor scores);  // Zeros for such a row, and NaN for one that holds a NaN.

struct AttentionInputs {
  Tensor q, k, v, mask = {};
  // These two are scalars, or have an element for each sequence along the first axis. kv_start is the row of key 0,
  // clamped to fit. Later keys wrap around, and the mask counts keys, not rows.
  Tensor kv_length = {}, kv_start = {};
  Tensor sinks = {};  // For each query, as [..., queries, 1]: one more score, whose value is 0.

  static AttentionInputs of(std::span<const Tensor> inputs, const AttentionAttrs& attrs);
};
Tensor attention(const AttentionInputs& inputs, AttentionAttrs attrs);

inline Tensor soft_capped(Tensor x, double cap) { return cap == 0 ? x : make(OpKind::Tanh, {x * (1 / cap)}) * cap; }

std::vector<Tensor> results_of(Tensor node);  // Just itself, unless it has several.

Tensor collective(OpKind op, Tensor x, const CollectiveAttrs& attrs);

Tensor log1p(Tensor x);  // log(1 + x), without losing a small x in the sum.
Tensor expm1(Tensor x);  // exp(x) - 1, likewise.

Tensor stop_gradient(Tensor x);  // The same values, by way of their bits, which have no gradient.

// Applies an operator that works along the last axis to `axes` instead, taken together.
Tensor apply_along(OpKind op, Tensor x, const Ints& axes, const Attributes& attributes = {});

Ints count_up(int64_t from, int64_t to);
Ints inverse(const Ints& permutation);

}  // namespace rlxc
