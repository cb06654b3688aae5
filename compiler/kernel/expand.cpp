// Spells what a target lacks, or leaves undefined, in what it has. Afterwards no divisor is 0, no signed one is -1, no
// remainder is signed, no shift count is out of range, and shuffles move one u32. Emitters rely on all of that.

#include <cmath>

#include "compiler/kernel/math.h"
#include "compiler/kernel/stages.h"
#include "compiler/kernel/transform.h"
#include "compiler/kernel/views.h"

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
  // Its range starts at what a NaN gives, so a maximum and a minimum are enough.
  if (to == U8 || to == U16) {
    const double most = std::ldexp(1, 8 * size_of(to)) - 1;
    const Value positive = select(x > 0.0, x, 0.0);
    return cast(cast(select(positive < most, positive, most), I32), to);
  }
  const auto bound = [&](double infinity) { return x.builder->constant(to, Scalar::of(to, infinity)); };
  const double end = std::ldexp(1, 8 * size_of(to) - is_signed(to)), start = is_signed(to) ? -end : 0;
  const Value inside = cast(select((x > start) & (x < end), x, 0.0), to);
  return select(x >= end, bound(HUGE_VAL), select(x <= start, bound(-HUGE_VAL), inside));
}

Value multiply_each_byte(Value a, Value b, Value sum, bool is_a_unsigned) {
  for (int above = 0; above < 32; above += 8) {
    const Value left = is_a_unsigned ? a >> (24 - above) & 0xff : a << above >> 24, right = b << above >> 24;
    sum = sum + left * right;
  }
  return sum;
}

// All four bytes go down a tree of choices together, each by a mask that is made from one of its bits.
Value choose_each_byte(Value word, const LookUpOp& table) {
  constexpr uint32_t kEachByte = 0x01010101;
  std::vector<Value> choices(16);
  for (int i = 0; i < 16; ++i) choices[i] = word.builder->literal({I32}, uint64_t{table.entry(i)} * kEachByte);
  for (int bit = table.first_bit(); choices.size() > 1; ++bit) {
    const Value mask = (word >> bit & kEachByte) * 255;
    for (size_t i = 0; i < choices.size(); i += 2) choices[i / 2] = ((choices[i] ^ choices[i + 1]) & mask) ^ choices[i];
    choices.resize(choices.size() / 2);
  }
  return choices[0];
}

Value round_off_to_tf32(Value x) {
  const Value rounded = (bitcast(x, U32) + 0x1000) & 0xffffe000;
  return select(equal(x, x), rounded, 0x7fffe000);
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
    const auto x = [&](size_t position) { return operand(op, position); };
    switch (op.code) {
      using enum Opcode;
      case Fma:
        return target_.has_fma ? keep(body, op) : x(0) * x(1) + x(2);
      case DotBytes:
        return is_native(DotBytesOp(op)) ? keep(body, op)
                                         : multiply_each_byte(x(0), x(1), x(2), DotBytesOp(op).is_mixed());
      case DotPairs:
        return dtype == I32 || (target_.has_bf16_dot && op.type.lanes == target_.lanes)
                   ? keep(body, op)
                   : multiply_each_bf16(x(0), x(1), x(2));
      case LookUp:
        return target_.has_byte_shuffle && (target_.is_simt() || is_whole_vector(op.type))
                   ? keep(body, op)
                   : choose_each_byte(x(0), LookUpOp(op));
      case Cast:
        return convert(x(0), dtype);
      case PackHalves:
        return target_.has_matrix_casts ? keep(body, op) : pack(x(0), static_cast<DType>(op.operands[1]));
      case UnpackHalves:
        return unpack(x(0), static_cast<DType>(op.operands[1]));
      case RoundToTf32:
        return target_.has_matrix_casts ? keep(body, op) : round_off_to_tf32(x(0));
      case Shl:
      case Shr: {
        const int64_t highest = 8 * size_of(dtype) - 1, count = integer(x(1)).value_or(-1);
        return count >= 0 && count <= highest ? keep(body, op) : binary(op.code, x(0), x(1) & highest);
      }
      case Div:
      case Rem: {
        const bool is_plain = integer(x(1)).value_or(0) > 0 && (op.code == Div || !is_signed(dtype));
        return is_plain || is_float(dtype) ? keep(body, op) : divide(op.code, x(0), x(1));
      }
      case SubgroupSize:
        return k.constant(dtype, target_.subgroup_size);
      case SubgroupLane:
        return target_.subgroup_size == 1 ? k.constant(dtype, 0) : keep(body, op);
      case SubgroupBallot:
        return target_.subgroup_size == 1 ? cast(x(0), dtype) : keep(body, op);
      case SubgroupShuffle:
      case SubgroupSwap:
      case SubgroupSum:
        return target_.subgroup_size == 1 ? x(0) : shuffle(op);
      case LaunchDependents:
      case AwaitPrevious:
        return target_.has_dependent_launch ? keep(body, op) : Value();
      default:
        return keep(body, op);
    }
  }

  // Most CPUs need one operand to be unsigned.
  bool is_native(const DotBytesOp& dot) const {
    if (target_.is_simt()) return target_.has_byte_dot;
    return dot.unsigned_bits() > 0 || (target_.has_byte_dot && is_whole_vector(dot.op.type));
  }
  bool is_whole_vector(Type words) const { return words.lanes >= 4 && words.lanes <= target_.lanes; }

  // A scalar is spread over the lanes before it is split, since a load can do that for nothing.
  Value multiply_each_bf16(Value a, Value b, Value sum) {
    for (const int half : {1, 0}) {
      const Value bits = k.literal({I32, sum.type.lanes}, half == 0 ? 16 : 0xffff0000);
      const Value left = bitcast(half == 0 ? a << bits : a & bits, F32), right = bf16_in(b, half);
      sum = target_.has_fma ? fma(left, right, sum) : left * right + sum;
    }
    return sum;
  }

  Value pack(Value pair, DType half) {
    const auto bits = [&](int lane) { return cast(bitcast(convert(lane_of(pair, lane), half), U16), U32); };
    const Value low = bits(0);
    return low | bits(1) << 16;
  }

  Value unpack(Value word, DType half) {
    if (half == BF16) return vector_of({bitcast(word << 16, F32), bitcast(word & 0xffff0000, F32)});
    if (target_.is_simt() && target_.has_f16_casts) return unpack_halves(word, half);
    const auto widen = [&](Value bits) { return convert(bitcast(cast(bits, U16), half), F32); };
    return vector_of({widen(word), widen(word >> 16)});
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
    const bool may_flush = to == BF16 && target_.has_bf16_dot && target_.precision == Precision::BF16;
    const bool is_quick = is_native(to) || (may_flush && x.type.lanes >= target_.lanes);
    if (is_half(to)) return is_quick ? cast(cast(x, F32), to) : narrow_to_half(cast(x, F32), to);
    return is_float(x.type.dtype) && is_integer(to) ? saturate(x, to) : cast(x, to);
  }

  bool is_native(DType half) const { return half == F16 ? target_.has_f16_casts : target_.has_bf16_casts; }

  const Target& target_;
};

}  // namespace

Kernel expand_for(const Kernel& kernel, const Target& target) { return run_pass<Expand>(kernel, target); }

}  // namespace rlxc
