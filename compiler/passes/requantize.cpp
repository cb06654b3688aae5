#include "compiler/passes/requantize.h"

#include "compiler/ops/expressions.h"
#include "compiler/ops/linear_quantization.h"

namespace rlxc {
namespace {

constexpr int kDeepestRequantization = 6;

bool is_centred_integer(Tensor x) {
  if (x.is(OpKind::DepthwiseConv)) x = x.input(0);
  if (x.is(OpKind::Sub) && x.input(1).node().is_constant) x = x.input(0);
  return x.is(OpKind::Cast) && is_integer(x.input(0).dtype());
}

// x / scale, with constants alone divided. It is empty if that cannot be done.
Tensor divide_constants(Tensor x, Tensor scale, int depth = 0) {
  using enum OpKind;
  if (x.node().is_constant) return x / scale;
  if (x.is(Mul) && is_centred_integer(x.input(0)) && x.input(1).node().is_constant) {
    return x.input(0) * (x.input(1) / scale);
  }
  const bool commutes = x.is(Add) || ((x.is(Min) || x.is(Max)) && constant_value(scale) > 0) ||
                        (info(x.node().op).role == Role::View && scale.rank() == 0);
  if (!commutes || depth == kDeepestRequantization) return {};
  std::vector<Tensor> inputs = x.inputs();
  for (Tensor& input : inputs) {
    input = divide_constants(input, scale, depth + 1);
    if (!input) return {};
  }
  return with_inputs(x, inputs);
}

// The codes of `x`, if it was made with this scale and zero point. Those keep their order, so a maximum may take them.
Tensor same_codes(Tensor x, double scale, double zero) {
  if (x.is(OpKind::Pool) && x.attributes().combine() == OpKind::Max && !x.input(0).is(OpKind::Pool)) {
    const Tensor codes = same_codes(x.input(0), scale, zero);
    return codes ? with_inputs(x, {codes}) : codes;
  }
  const std::optional<Quantized> found = find_quantized(x);
  const bool is_same = found && found->codes.dtype() == DType::U8 && constant_value(found->scale) == scale &&
                       constant_value(found->zero) == zero;
  return is_same ? found->codes : Tensor();
}

}  // namespace

// It matches what `to_codes` builds.
Tensor requantize(Tensor y) {
  if (!y.is(OpKind::Cast) || y.dtype() != DType::U8 || y.input(0).dtype() != DType::F32 || y.node().is_constant)
    return {};
  const Tensor shifted = y.input(0), whole = shifted.is(OpKind::Add) ? shifted.input(0) : shifted;
  if (!whole.is(OpKind::Round) || !whole.input(0).is(OpKind::Div)) return {};
  const Tensor x = whole.input(0).input(0), scale = whole.input(0).input(1);
  const Tensor zero = whole == shifted ? like(x, 0) : shifted.input(1);
  if (!scale.node().is_constant || x.shape() != y.shape()) return {};
  const std::optional<double> step = constant_value(scale), origin = constant_value(zero);
  if (const Tensor codes = step && *step > 0 && origin ? same_codes(x, *step, *origin) : Tensor()) return codes;
  const Tensor scaled = divide_constants(x, scale);
  if (!scaled) return {};
  return cast(whole == shifted ? rounded(scaled) : rounded(scaled) + zero, DType::U8);
}

}  // namespace rlxc
