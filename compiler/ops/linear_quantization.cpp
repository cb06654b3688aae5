#include "compiler/ops/linear_quantization.h"

#include "compiler/ops/expressions.h"

namespace rlxc {
namespace {

constexpr int kMostViewsOfCodes = 16;

bool is_a_view(Tensor x) { return info(x.node().op).role == Role::View; }

// `view`, applied to something that broadcasts to its input.
Tensor viewed_like(Tensor view, Tensor x) { return with_inputs(view, {broadcast(x, view.input(0).shape())}); }

// Applies `find` to what lies behind any views, and those views to its result, unless that is empty.
Tensor through_views(Tensor x, const std::function<Tensor(Tensor)>& find, int views = 0) {
  if (!is_a_view(x) || views == kMostViewsOfCodes) return find(x);
  const Tensor found = through_views(x.input(0), find, views + 1);
  return found ? viewed_like(x, found) : found;
}

Tensor flip_sign_bits(Tensor bytes) { return bytes ^ like(bytes, kSignShift); }

// The u8s from which `with_byte_type` made these i8s, if it did.
Tensor unsigned_origin(Tensor bytes) {
  return through_views(bytes, [](Tensor x) {
    if (x.dtype() != DType::I8 || !x.is(OpKind::Cast) || x.input(0).dtype() != DType::U8) return Tensor();
    const Tensor flipped = x.input(0);
    return flipped.is(OpKind::Xor) && constant_value(flipped.input(1)) == kSignShift ? flipped.input(0) : Tensor();
  });
}

// `number` as a code of that type, if it is one.
Tensor as_code(Tensor number, DType dtype) {
  const std::optional<double> value = constant_value(number);
  if (!value) {
    return through_views(
        number, [&](Tensor x) { return x.is(OpKind::Cast) && x.input(0).dtype() == dtype ? x.input(0) : Tensor(); });
  }
  const Scalar code = Scalar::of(dtype, *value);
  return code.as_real(dtype) == *value ? constant(*number.graph, dtype, code) : Tensor();
}

std::optional<Quantized> find_codes(Tensor x, int steps) {
  if (x.is(OpKind::Cast) && is_byte(x.input(0).dtype())) return Quantized{x.input(0), like(x, 1), like(x.input(0), 0)};
  const bool maps_codes = (x.is(OpKind::Sub) || x.is(OpKind::Mul)) && x.input(0).shape() == x.shape();
  if ((!maps_codes && !is_a_view(x)) || steps == kMostViewsOfCodes) return {};
  const std::optional<Quantized> inner = find_codes(x.input(0), steps + 1);
  if (!inner) return {};
  const auto [codes, scale, zero] = *inner;
  if (is_a_view(x)) return Quantized{viewed_like(x, codes), viewed_like(x, scale), viewed_like(x, zero)};
  if (constant_value(scale) != 1) return {};
  if (x.is(OpKind::Mul)) return Quantized{codes, x.input(1), zero};
  const Tensor subtracted = constant_value(zero) == 0 ? as_code(x.input(1), codes.dtype()) : Tensor();
  return subtracted ? std::optional(Quantized{codes, scale, subtracted}) : std::nullopt;
}

}  // namespace

Tensor with_byte_type(Tensor bytes, DType dtype) {
  if (bytes.dtype() == dtype) return bytes;
  if (dtype == DType::I8) return cast(flip_sign_bits(bytes), dtype);
  const Tensor origin = unsigned_origin(bytes);
  return origin ? origin : flip_sign_bits(cast(bytes, dtype));
}

Tensor minus_zero_point(Tensor codes, Tensor zero, DType dtype) {
  if (!zero) zero = like(codes, 0);
  if (const Tensor origin = zero.dtype() == DType::I8 ? unsigned_origin(codes) : Tensor()) {
    codes = origin;
    zero = with_byte_type(zero, DType::U8);
  }
  return constant_value(zero) == 0 ? cast(codes, dtype) : cast(codes, dtype) - cast(zero, dtype);
}

Tensor to_codes(Tensor scaled, Tensor zero) {
  if (zero.dtype() == DType::I8) return with_byte_type(to_codes(scaled, with_byte_type(zero, DType::U8)), DType::I8);
  const bool adds_nothing = zero.rank() == 0 && constant_value(zero) == 0;
  return cast(adds_nothing ? rounded(scaled) : rounded(scaled) + cast(zero, scaled.dtype()), zero.dtype());
}

Tensor Quantized::values() const { return minus_zero_point(codes, zero, DType::F32) * cast(scale, DType::F32); }

Quantized quantize_dynamically(Tensor x) {
  const auto extreme = [&](OpKind op) {
    return make(op, {reshape(reduce(x, op, count_up(0, x.rank())), {}), like(x, 0)});
  };
  const Tensor low = extreme(OpKind::Min), range = extreme(OpKind::Max) - low;
  const Tensor scale = select(equals(range, 0), like(x, 1), range / 255), zero = cast(rounded(-low / scale), DType::U8);
  return {to_codes(x / scale, zero), scale, zero};
}

std::optional<Quantized> find_quantized(Tensor x) { return find_codes(x, 0); }

}  // namespace rlxc
