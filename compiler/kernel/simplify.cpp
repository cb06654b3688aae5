// Integer algebra, one op at a time.

#include <bit>

#include "compiler/kernel/rewrites.h"
#include "compiler/kernel/transform.h"

namespace rlxc {
namespace {

using enum Opcode;

int width_of(DType dtype) { return 8 * size_of(dtype); }

// Operands and result are extended to 64 bits, as in Scalar.
int64_t compute(Opcode code, DType dtype, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a), y = static_cast<uint64_t>(b);
  const auto count = y % width_of(dtype);
  const bool less = is_signed(dtype) ? a < b : x < y;
  // clang-format off
  switch (code) {
    case Add: return static_cast<int64_t>(x + y);
    case Sub: return static_cast<int64_t>(x - y);
    case Mul: return static_cast<int64_t>(x * y);
    case Div:
      if (b == 0) return -1;
      return !is_signed(dtype) ? static_cast<int64_t>(x / y) : b == -1 ? compute(Sub, dtype, 0, a) : a / b;
    case Rem: return b == 0 ? 0 : compute(Sub, dtype, a, compute(Mul, dtype, compute(Div, dtype, a, b), b));
    case Shl: return static_cast<int64_t>(x << count);
    case Shr: return is_signed(dtype) ? a >> count : static_cast<int64_t>(x >> count);
    case Min: return less ? a : b;
    case Max: return less ? b : a;
    case And: return a & b;
    case Or: return a | b;
    case Xor: return a ^ b;
    case Equal: return a == b;
    case Less: return less;
    default: return less || a == b;
  }
  // clang-format on
}

class Simplify : public Transform {
 public:
  using Transform::Transform;

 private:
  Value visit(const Body& body, const Op& op) override {
    Value simpler;
    const size_t arity = has_trait(op.code, kArithmetic) ? op.operands.size() : 0;
    if (arity == 1) simpler = fold_unary(op.code, op.type, operand(op, 0));
    if (arity == 2) simpler = fold_binary(op.code, op.type, operand(op, 0), operand(op, 1));
    if (op.code == Select) simpler = fold_select(operand(op, 0), operand(op, 1), operand(op, 2));
    return simpler && simpler.type == op.type ? simpler : keep(body, op);
  }

  Value number(Type type, int64_t value) {
    const int64_t wrapped = Scalar::of(type.dtype, type.dtype == DType::Bool ? value & 1 : value).integer;
    return k.literal(type, static_cast<uint64_t>(wrapped) & (~uint64_t{0} >> (64 - width_of(type.dtype))));
  }

  Value fold_unary(Opcode code, Type type, Value x) {
    const Builder::Definition inner = k.definition(x.id);
    if ((code == Neg || code == Not) && inner.code == code) return k.value(inner.a);
    if ((code == Floor || code == Round) && (inner.code == Floor || inner.code == Round)) return x;
    if ((code == Abs && inner.code == Abs) || (has_trait(code, kConversion) && x.type == type)) return x;
    if (code == Bitcast && size_of(x.type.dtype) != size_of(type.dtype)) return {};
    if (code == Bitcast && inner.code == Bitcast && k.value(inner.a).type.lanes == type.lanes)
      return bitcast(k.value(inner.a), type.dtype);
    const bool undoes_widening =
        code == Cast && inner.code == Cast && x.type.dtype == DType::F32 && is_half(type.dtype);
    if (undoes_widening && k.value(inner.a).type == type) return k.value(inner.a);
    const std::optional<int64_t> known = integer(x);
    if (!known || is_float(type.dtype) || code == Abs) return {};
    if (has_trait(code, kConversion)) return number(type, type.dtype == DType::Bool ? *known != 0 : *known);
    return number(type, code == Not ? ~*known : compute(Sub, type.dtype, 0, *known));
  }

  Value fold_select(Value condition, Value a, Value b) {
    if (const auto known = integer(condition)) return *known ? a : b;
    if (a.type.dtype == DType::Bool && integer(a) == 1 && integer(b) == 0) return condition;
    return a.id == b.id ? a : Value();
  }

  Value fold_binary(Opcode code, Type type, Value a, Value b) {
    const DType dtype = a.type.dtype;
    if (is_float(dtype)) return {};
    if (integer(a) && integer(b)) return number(type, compute(code, dtype, *integer(a), *integer(b)));
    // Literals go last, and otherwise what is defined further out or earlier goes first.
    const auto rank = [&](Value x) { return std::tuple(integer(x).has_value(), k.definition(x.id).depth, x.id); };
    if (has_trait(code, kCommutative) && rank(b) < rank(a)) std::swap(a, b);

    const Builder::Definition inner = k.definition(a.id);
    if (a.id == b.id && has_trait(code, kIdempotent)) return a;
    if (a.id == b.id && (code == Xor || code == Sub || has_trait(code, kComparison))) {
      return number(type, code == Equal || code == LessEqual);
    }
    if (code == Sub && inner.code == Add && (inner.a == b.id || inner.b == b.id)) {
      return k.value(inner.a + inner.b - b.id);
    }
    const std::optional<int64_t> known = integer(b);
    return known && b.type.lanes == 1 ? with_constant(code, a, *known) : binary(code, a, b);
  }

  Value with_constant(Opcode code, Value x, int64_t c) {
    const DType dtype = x.type.dtype;
    const int64_t all_ones = Scalar::of(dtype, int64_t{-1}).integer;
    const auto bits = static_cast<uint64_t>(c);
    if (code == Shl || code == Shr) c = static_cast<int64_t>(bits % width_of(dtype));
    if (c == 0 && (code == Add || code == Sub || code == Or || code == Xor || code == Shl || code == Shr)) return x;
    if ((c == 1 && (code == Mul || code == Div)) || (c == all_ones && code == And)) return x;
    if ((c == 0 && (code == Mul || code == And)) || (c == 1 && code == Rem)) return number(x.type, 0);
    if (c == all_ones && code == Or) return number(x.type, c);
    if (code == Sub) return with_constant(Add, x, Scalar::of(dtype, compute(Sub, dtype, 0, c)).integer);
    if (c > 0 && std::has_single_bit(bits)) {
      if (code == Mul) return with_constant(Shl, x, std::countr_zero(bits));
      if (code == Div && !is_signed(dtype)) return with_constant(Shr, x, std::countr_zero(bits));
      if (code == Rem && !is_signed(dtype)) return with_constant(And, x, c - 1);
    }
    const Builder::Definition inner = k.definition(x.id);
    const std::optional<int64_t> first = inner.code == code ? integer(k.value(inner.b)) : std::nullopt;
    if (first && k.value(inner.a).type == x.type) {
      const Value origin = k.value(inner.a);
      const bool positive = *first > 0 && c > 0;
      if (has_trait(code, kAssociative)) {
        return with_constant(code, origin, Scalar::of(dtype, compute(code, dtype, *first, c)).integer);
      }
      if ((code == Shl || code == Shr) && *first + c < width_of(dtype)) return with_constant(code, origin, *first + c);
      if (code == Div && positive && *first <= Scalar::of(dtype, 0x1p62).integer / c) {
        return with_constant(Div, origin, *first * c);
      }
      if (code == Rem && positive && *first % c == 0) return with_constant(Rem, origin, c);
    }
    return binary(code, x, number({dtype}, c));
  }
};

}  // namespace

Kernel simplify(const Kernel& kernel) { return run_pass<Simplify>(kernel); }

}  // namespace rlxc
