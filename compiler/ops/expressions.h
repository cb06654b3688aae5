#pragma once

// What the frontends share beyond compiler/graph/build.h. A number or a Dim takes the type of the tensor beside it.

#include "compiler/graph/build.h"

namespace rlxc {

inline Tensor number(Tensor other, const Dim& value) { return extent(*other.graph, value, other.dtype()); }

inline Tensor operator-(Tensor a, double b) { return a - like(a, b); }
inline Tensor operator-(double a, Tensor b) { return like(b, a) - b; }
inline Tensor operator/(double a, Tensor b) { return like(b, a) / b; }
inline Tensor operator&(Tensor a, double b) { return a & like(a, b); }
inline Tensor operator<(Tensor a, double b) { return a < like(a, b); }
inline Tensor operator>(Tensor a, double b) { return like(a, b) < a; }
inline Tensor operator+(Tensor a, const Dim& b) { return a + number(a, b); }
inline Tensor operator*(Tensor a, const Dim& b) { return a * number(a, b); }
inline Tensor operator/(Tensor a, const Dim& b) { return a / number(a, b); }
inline Tensor operator%(Tensor a, const Dim& b) { return make(OpKind::Rem, {a, number(a, b)}); }
inline Tensor operator^(Tensor a, Tensor b) { return make(OpKind::Xor, {a, b}); }

inline Tensor equals(Tensor x, double value) { return equal(x, like(x, value)); }
inline Tensor magnitude(Tensor x) { return make(OpKind::Abs, {x}); }
inline Tensor rounded(Tensor x) { return make(OpKind::Round, {x}); }
inline Tensor rounded_down(Tensor x) { return make(OpKind::Floor, {x}); }
inline Tensor logarithm(Tensor x) { return make(OpKind::Log, {x}); }
inline Tensor raised(Tensor x, double exponent) { return make(OpKind::Pow, {x, like(x, exponent)}); }
inline Tensor clamp(Tensor x, double low, double high) { return minimum(maximum(x, like(x, low)), like(x, high)); }
inline Tensor or_zero(Tensor condition, Tensor x) { return select(condition, x, like(x, 0)); }
inline Tensor is_within(Tensor index, const Dim& size) { return (index > -1) & (index < number(index, size)); }
inline Tensor softplus(Tensor x) { return maximum(x, like(x, 0)) + log1p(exp(-magnitude(x))); }  // It cannot overflow.

inline Tensor channels_last(Tensor x) { return move_axis(x, 1, x.rank() - 1); }
inline Tensor channels_first(Tensor x) { return move_axis(x, x.rank() - 1, 1); }
inline Tensor swap_last(Tensor x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }
inline Tensor reversed(Tensor x, int64_t axis) { return slice(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1); }
Tensor insert_axis(Tensor x, int64_t axis);                 // Of extent 1.
Tensor entry(Tensor x, int64_t axis, const Dim& position);  // That axis is dropped.
Tensor along(Tensor vector, int64_t axis, int rank);        // Shaped to broadcast along that axis.
Tensor repeat_each(Tensor x, int64_t axis, const Dim& times);
Tensor stack(std::vector<Tensor> parts, int64_t axis);
// `count` elements of an axis from `start`, with `fill` wherever that lies outside it.
Tensor pad_axis(Tensor x, int64_t axis, const Dim& start, const Dim& count, double fill = 0);

// An index as i64, counted from the front if it was negative.
Tensor wrapped(Tensor index, const Dim& size);
// Gathers from `table` with an index tensor for each of its leading axes.
Tensor gather_at(Tensor table, const std::vector<Tensor>& indices);
// The same with `indices` for one axis, and each element's own position for the others.
Tensor gather_along(Tensor table, Tensor indices, int64_t axis);

}  // namespace rlxc
