#include "compiler/graph/fold.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/reference.h"

namespace rlxc {
namespace {

using enum OpKind;

constexpr ptrdiff_t kMostConcatParts = 64;
constexpr int kDeepestSignProof = 8;

Tensor unbroadcast(Tensor x) { return x.is(Broadcast) ? x.input(0) : x; }

Scalar scalar_of(Tensor x) { return x.attrs<ConstantAttrs>().value; }

Tensor fold_constants(Tensor x, const std::vector<Tensor>& inputs) {
  if (!std::ranges::all_of(inputs, [](Tensor input) { return input.is(Constant); })) return {};
  const DType from = inputs[0].dtype();
  if (x.is(Cast)) return constant(*x.graph, x.dtype(), convert(scalar_of(inputs[0]), from, x.dtype()));
  const auto element = info(x.node().op).element;
  return element ? constant(*x.graph, x.dtype(), element(from, scalar_of(inputs[0]), scalar_of(inputs.back())))
                 : Tensor();
}

// Whether `x op value` is x. Adding 0.0 is not: it turns -0.0 into 0.0.
bool is_neutral(OpKind op, Tensor operand) {
  const std::optional<double> value = constant_value(operand);
  if (op == Mul || op == Div || op == Pow) return value == 1;
  if (op == And) return value == 1 && operand.dtype() == DType::Bool;
  return (op == Add || op == Sub || op == Or) && value == 0 && !is_float(operand.dtype());
}

// Whether no element can be -0 or below, as in a variance.
bool has_no_sign(Tensor x, int depth = 0) {
  if (const std::optional<double> value = constant_value(x)) return !std::signbit(*value);
  if (x.is(Abs) || x.is(Exp) || (x.is(Mul) && x.input(0) == x.input(1))) return true;
  if (x.is(Extent)) return proves_at_most(0, x.attrs<ExtentAttrs>().value);
  const bool keeps_it = x.is(Add) || x.is(Mul) || x.is(Div) || x.is(Cast) || x.is(Reduce) || x.is(Broadcast);
  return keeps_it && is_float(x.dtype()) && depth < kDeepestSignProof &&
         std::ranges::all_of(x.inputs(), [&](Tensor input) { return has_no_sign(input, depth + 1); });
}

// A power of a half differs from a square root at -0 and at minus infinity.
Tensor half_power(Tensor x) {
  if (has_no_sign(x)) return sqrt(x);
  return select((x < like(x, 0)) & (like(x, -HUGE_VAL) < x), like(x, NAN), sqrt(make(Abs, {x})));
}

Tensor fold_elementwise(Tensor x) {
  const OpKind op = x.node().op;
  std::vector<Tensor> inputs = x.inputs();
  std::ranges::transform(inputs, inputs.begin(), unbroadcast);
  if (inputs != x.inputs()) return with_inputs(x, inputs);
  if (const Tensor folded = fold_constants(x, inputs)) return folded;
  if (op == Cast && inputs[0].dtype() == x.dtype()) return inputs[0];
  if (op == Select && inputs[0].is(Constant)) return inputs[scalar_of(inputs[0]).integer ? 1 : 2];
  if (inputs.size() != 2) return {};
  if (is_neutral(op, inputs[1])) return inputs[0];
  if ((op == Add || op == Mul || op == And || op == Or) && is_neutral(op, inputs[0])) return inputs[1];
  const std::optional<double> exponent = op == Pow ? constant_value(inputs[1]) : std::nullopt;
  if (exponent == 2) return inputs[0] * inputs[0];
  if (exponent == 3) return inputs[0] * inputs[0] * inputs[0];
  if (exponent == 0.5) return half_power(inputs[0]);
  if (exponent == -0.5) return like(x, 1) / half_power(inputs[0]);
  if (exponent == -1) return like(x, 1) / inputs[0];
  return {};
}

Tensor fold_view(Tensor x) {
  const Tensor input = x.input(0);

  if (x.is(Broadcast)) {
    return input.is(Broadcast) ? broadcast(input.input(0), x.shape()) : x.shape() == input.shape() ? input : Tensor();
  }
  if (const Tensor scalar = unbroadcast(input); scalar.rank() == 0) return broadcast(scalar, x.shape());
  if (x.is(Reshape)) {
    return input.is(Reshape) ? reshape(input.input(0), x.shape()) : x.shape() == input.shape() ? input : Tensor();
  }
  if (x.is(Slice)) {
    const bool whole = x.shape() == input.shape() && std::ranges::count(x.attrs<SliceAttrs>().steps, 1) == x.rank();
    return whole ? input : Tensor();
  }
  Ints axes = x.attrs<TransposeAttrs>().axes;
  if (input.is(Transpose)) {
    for (int64_t& axis : axes) axis = input.attrs<TransposeAttrs>().axes[axis];
    return transpose(input.input(0), axes);
  }
  std::erase_if(axes, [&](int64_t axis) { return input.shape()[axis] == 1; });
  return std::ranges::is_sorted(axes) ? reshape(input, x.shape()) : Tensor();
}

// Each part is an argument of one kernel, so a long list is joined in runs.
Tensor concat_runs(const std::vector<Tensor>& parts, int64_t axis) {
  std::vector<Tensor> runs;
  for (auto first = parts.begin(); first != parts.end();) {
    const auto last = first + std::min(kMostConcatParts, parts.end() - first);
    runs.push_back(concat({std::exchange(first, last), last}, axis));
  }
  return concat(runs, axis);
}

Tensor fold_concat(Tensor x) {
  const int64_t axis = x.attrs<AxisAttrs>().axis;
  std::vector<Tensor> parts = x.inputs();
  std::erase_if(parts, [&](Tensor part) { return part.shape()[axis] == 0; });
  if (parts.size() <= 1) return reshape(parts.empty() ? x.input(0) : parts[0], x.shape());
  if (std::ssize(parts) > kMostConcatParts) return concat_runs(parts, axis);
  return parts.size() < x.node().inputs.size() ? concat(parts, axis) : Tensor();
}

// A sum of ones, such as that of a mask which hides nothing.
Tensor fold_count(Tensor sum) {
  const Tensor each = unbroadcast(sum.input(0));
  if (sum.attributes().combine() != Add || constant_value(each) != 1) return {};
  const Dim count = sum.input(0).shape().pick(sum.attrs<ReduceAttrs>().axes).elements();
  return broadcast(extent(*sum.graph, count), sum.shape());
}

}  // namespace

Tensor fold(Tensor x) {
  const Role role = info(x.node().op).role;
  if (role == Role::View) return fold_view(x);
  if (role == Role::Elementwise) {
    const Tensor folded = fold_elementwise(x);
    return folded ? broadcast(folded, x.shape()) : folded;
  }
  if (x.is(Concat)) return fold_concat(x);
  if (x.is(Gather) && unbroadcast(x.input(0)).is(Constant)) return broadcast(unbroadcast(x.input(0)), x.shape());
  if (const Tensor count = x.is(Reduce) && x.dtype() == DType::I64 ? fold_count(x) : Tensor()) return count;
  const bool unchanged = x.is(Reduce) || (x.is(Pad) && x.attrs<PadAttrs>().starts == Shape::filled(x.rank(), 0));
  return unchanged && x.shape() == x.input(0).shape() ? x.input(0) : Tensor();
}

}  // namespace rlxc
