// Spells what a target lacks, or leaves undefined, in what it has. Afterwards no divisor is 0, no signed one is -1, no
// remainder is signed, no shift count is out of range, and shuffles move one u32. Emitters rely on all of that.

#include <cmath>

#include "compiler/kernel/math.h"
#include "compiler/kernel/stages.h"
#include "compiler/kernel/transform.h"

namespace rlxc {
namespace {

using enum DType;

Value divide(Opcode code, Value a, Value b) {
  const Value by_zero = equal(b, 0), negates = is_signed(b.type.dtype) ? equal(b, -1) : Value();
  const Value divisor = select(negates ? by_zero | negates : by_zero, 1, b);
  if (code == Opcode::Rem) return negates ? a - a / divisor * divisor : a % divisor;
  return select(by_zero, -1, (negates ? select(negates, -a, a) : a) / divisor);
}

Value saturate(Value x, DType to) {
  const auto bound = [&](double infinity) { return x.builder->constant(to, Scalar::of(to, infinity)); };
  const double end = std::ldexp(1, 8 * size_of(to) - is_signed(to)), start = is_signed(to) ? -end : 0;
  const Value inside = cast(select((x > start) & (x < end), x, 0.0), to);
  return select(x >= end, bound(HUGE_VAL), select(x <= start, bound(-HUGE_VAL), inside));
}

Value dot_bytes(Value a, Value b, Value sum) {
  for (int above = 0; above < 32; above += 8) sum = sum + (a << above >> 24) * (b << above >> 24);
  return sum;
}

// Applies `move`, which takes a u32 to another invocation, to every word of `x`.
Value move_words(Value x, const std::function<Value(Value)>& move) {
  const DType dtype = x.type.dtype;
  if (x.type.lanes > 1) {
    std::vector<Value> lanes(x.type.lanes);
    for (int lane = 0; lane < x.type.lanes; ++lane) lanes[lane] = move_words(lane_of(x, lane), move);
    return vector_of(lanes);
  }
  if (dtype == Bool) return cast(move(cast(x, U32)), Bool);
  const Value bits = bitcast(x, unsigned_like(dtype)), low = cast(move(cast(bits, U32)), bits.type.dtype);
  return bitcast(size_of(dtype) < 8 ? low : low | (cast(move(cast(bits >> 32, U32)), U64) << 32), dtype);
}

class Expand : public Transform {
 public:
  Expand(const Kernel& source, Builder& builder, const Target& target) : Transform(source, builder), target_(target) {}

 private:
  Value visit(const Body& body, const Op& op) override {
    const DType dtype = op.type.dtype;
    if (op.code == Opcode::Fma && !target_.has_fma) return operand(op, 0) * operand(op, 1) + operand(op, 2);
    if (op.code == Opcode::DotBytes && !target_.has_byte_dot && (target_.is_simt() || op.operands.size() < 4))
      return dot_bytes(operand(op, 0), operand(op, 1), operand(op, 2));
    if (op.code == Opcode::Cast) return convert(operand(op, 0), dtype);
    if (op.code == Opcode::Shl || op.code == Opcode::Shr) {
      const int highest = 8 * size_of(dtype) - 1;
      const std::optional<int64_t> count = integer(operand(op, 1));
      if (count && *count >= 0 && *count <= highest) return keep(body, op);
      return binary(op.code, operand(op, 0), operand(op, 1) & highest);
    }
    if ((op.code == Opcode::Div || op.code == Opcode::Rem) && !is_float(dtype)) {
      const bool is_plain = integer(operand(op, 1)).value_or(0) > 0 && (op.code == Opcode::Div || !is_signed(dtype));
      return is_plain ? keep(body, op) : divide(op.code, operand(op, 0), operand(op, 1));
    }
    if (op.code < Opcode::SubgroupLane || op.code > Opcode::SubgroupSum) return keep(body, op);
    if (op.code == Opcode::SubgroupSize) return k.constant(dtype, target_.subgroup_size);
    if (target_.subgroup_size == 1)
      return op.code == Opcode::SubgroupLane ? k.constant(dtype, 0) : cast(operand(op, 0), dtype);
    return op.code < Opcode::SubgroupShuffle ? keep(body, op) : shuffle(op);
  }

  Value shuffle(const Op& op) {
    const auto move = [&](Value x, Opcode code, uint32_t partner) {
      return move_words(x, [&](Value word) { return k.emit(code, {U32}, {word.id, partner}); });
    };
    Value x = operand(op, 0);
    if (op.code == Opcode::SubgroupSwap) return move(x, op.code, op.operands[1]);
    if (op.code == Opcode::SubgroupShuffle)
      return move(x, op.code, (cast(operand(op, 1), U32) & (target_.subgroup_size - 1)).id);
    for (int distance = 1; distance < target_.subgroup_size; distance *= 2)
      x = x + move(x, Opcode::SubgroupSwap, distance);
    return x;
  }

  // The 16-bit floats only convert to and from f32.
  Value convert(Value x, DType to) {
    if (is_half(x.type.dtype)) x = is_native(x.type.dtype) ? cast(x, F32) : widen_half(x);
    if (is_half(to)) return is_native(to) ? cast(cast(x, F32), to) : narrow_to_half(cast(x, F32), to);
    return is_float(x.type.dtype) && is_integer(to) ? saturate(x, to) : cast(x, to);
  }

  bool is_native(DType half) const { return half == F16 ? target_.has_f16_casts : target_.has_bf16_casts; }

  const Target& target_;
};

}  // namespace

Kernel expand_for(const Kernel& kernel, const Target& target) { return run_pass<Expand>(kernel, target); }

}  // namespace rlxc
