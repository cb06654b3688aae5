#include "compiler/custom/operations.h"

#include <algorithm>

namespace rlxc::custom {
namespace {

using Values = std::vector<Value>;

struct Domain {
  std::string_view description;
  bool (*holds)(DType);
};

constexpr Domain kAny{"values", [](DType) { return true; }};
constexpr Domain kNumbers{"numbers", [](DType dtype) { return dtype != DType::Bool; }};
constexpr Domain kBits{"integers or bools", [](DType dtype) { return !is_float(dtype); }};
constexpr Domain kIntegers{"integers", is_integer};
constexpr Domain kFloats{"floats", is_float};
constexpr Domain kSingles{"f32", [](DType dtype) { return dtype == DType::F32; }};
constexpr Domain kDivisible{"integers or f32", [](DType dtype) { return is_integer(dtype) || dtype == DType::F32; }};

// One whose operands all have one type. Without `write`, it is the math library's function of that name.
struct Operation {
  std::string_view name;
  size_t count;
  Domain domain;
  Value (*write)(const Values&) = nullptr;
};

template <Opcode kCode>
Value plain(const Values& x) {
  return x.size() == 1 ? unary(kCode, x[0]) : binary(kCode, x[0], x[1]);
}

// NaN wins.
template <Value (*kPick)(const Operand&, const Operand&)>
Value extreme(const Values& x) {
  const Value picked = kPick(x[0], x[1]);
  return is_float(picked.type.dtype) ? select(equal(x[1], x[1]), picked, x[1]) : picked;
}

Value remainder_of(const Values& x) {
  return is_float(x[0].type.dtype) ? x[0].builder->call("rem", DType::F32, x) : x[0] % x[1];
}

constexpr Operation kOperations[] = {
    {"+", 2, kNumbers, plain<Opcode::Add>},
    {"-", 2, kNumbers, plain<Opcode::Sub>},
    {"*", 2, kNumbers, plain<Opcode::Mul>},
    {"/", 2, kNumbers, plain<Opcode::Div>},
    {"%", 2, kDivisible, remainder_of},
    {"&", 2, kBits, plain<Opcode::And>},
    {"|", 2, kBits, plain<Opcode::Or>},
    {"^", 2, kBits, plain<Opcode::Xor>},
    {"<<", 2, kIntegers, plain<Opcode::Shl>},
    {">>", 2, kIntegers, plain<Opcode::Shr>},
    {"==", 2, kAny, plain<Opcode::Equal>},
    {"!=", 2, kAny, [](const Values& x) { return ~equal(x[0], x[1]); }},
    {"<", 2, kNumbers, plain<Opcode::Less>},
    {"<=", 2, kNumbers, plain<Opcode::LessEqual>},
    {">", 2, kNumbers, [](const Values& x) { return x[0] > x[1]; }},
    {">=", 2, kNumbers, [](const Values& x) { return x[0] >= x[1]; }},
    {"unary -", 1, kNumbers, plain<Opcode::Neg>},
    {"unary ~", 1, kBits, plain<Opcode::Not>},
    {"abs", 1, kNumbers, plain<Opcode::Abs>},
    {"min", 2, kNumbers, extreme<smaller>},
    {"max", 2, kNumbers, extreme<larger>},
    {"floor", 1, kFloats, plain<Opcode::Floor>},
    {"round", 1, kFloats, plain<Opcode::Round>},
    {"sqrt", 1, kFloats, plain<Opcode::Sqrt>},
    {"fma", 3, kFloats, [](const Values& x) { return fma(x[0], x[1], x[2]); }},
    {"exp", 1, kSingles},
    {"log", 1, kSingles},
    {"tanh", 1, kSingles},
    {"erf", 1, kSingles},
    {"sin", 1, kSingles},
    {"cos", 1, kSingles},
    {"pow", 2, kSingles},
    {"subgroup_sum", 1, kNumbers, plain<Opcode::SubgroupSum>},
};

template <size_t kCount>
std::optional<Opcode> code_named(std::string_view name, const std::pair<std::string_view, Opcode> (&table)[kCount]) {
  const auto* found = std::ranges::find(table, name, &std::pair<std::string_view, Opcode>::first);
  return found == std::end(table) ? std::optional<Opcode>() : found->second;
}

constexpr std::pair<std::string_view, Opcode> kAtomics[] = {
    {"atomic_add", Opcode::Add},      {"atomic_min", Opcode::Min}, {"atomic_max", Opcode::Max},
    {"atomic_and", Opcode::And},      {"atomic_or", Opcode::Or},   {"atomic_xor", Opcode::Xor},
    {"atomic_exchange", Opcode::Copy}};
constexpr std::pair<std::string_view, Opcode> kIds[] = {
    {"global_id", Opcode::GlobalId}, {"local_id", Opcode::LocalId}, {"group_id", Opcode::GroupId}};

}  // namespace

Term Operations::call(const std::string& name, const std::vector<Term>& arguments) {
  if (const auto* row = std::ranges::find(kOperations, name, &Operation::name); row != std::end(kOperations)) {
    check_count(name, arguments, row->count);
    const bool are_bare = std::ranges::none_of(arguments, [](const Term& term) { return term.value || term.array; });
    std::vector<Term> operands = arguments;
    if (are_bare && !row->domain.holds(DType::I32)) operands[0] = {value(operands[0], DType::F32, name)};
    const Values x = alike(name, operands);
    if (!row->domain.holds(x[0].type.dtype)) {
      throw at_.error("'{}' takes {}, not {}", name, row->domain.description, x[0].type.dtype)
          .fix("convert the operands, as in f32(x) or i32(x)");
    }
    return {row->write ? row->write(x) : k.call(name, DType::F32, x)};
  }
  if (const auto combine = code_named(name, kAtomics)) return {atomic(name, *combine, arguments)};
  if (const auto result = cooperate(name, arguments)) return {*result};
  if (name == "select") {
    check_count(name, arguments, 3);
    const Values x = alike(name, {arguments[1], arguments[2]});
    return {select(value(arguments[0], DType::Bool, "a condition"), x[0], x[1])};
  }
  const bool keeps_bits = name.starts_with("as_");
  const std::optional<DType> dtype = find_dtype(keeps_bits ? name.substr(3) : name);
  if (name != "length" && (!dtype || is_half(*dtype))) {
    throw at_.error("there is no function '{}'", name)
        .fix("define it before its first call, or use one that docs/custom-kernels.md lists");
  }
  check_count(name, arguments, 1);
  if (!dtype) return {array(arguments[0]).length};
  return {keeps_bits ? reinterpret(arguments[0], *dtype) : convert(arguments[0], *dtype)};
}

// The functions that concern an invocation's place among the others.
std::optional<Value> Operations::cooperate(const std::string& name, const std::vector<Term>& arguments) {
  if (const auto id = code_named(name, kIds)) {
    check_count(name, arguments, 1);
    const std::string& axis = arguments[0].number.text;
    if (axis != "0" && axis != "1" && axis != "2") throw at_.error("'{}' needs an axis", name).fix("write 0, 1 or 2");
    return k.emit(*id, {DType::I32}, {static_cast<uint32_t>(axis[0] - '0')});
  }
  if (name == "barrier" || name == "output_barrier") {
    check_count(name, arguments, 0);
    k.barrier(name == "barrier" ? Ordering::Workgroup : Ordering::Device);
    return Value();
  }
  if (name == "subgroup_lane" || name == "subgroup_size") {
    check_count(name, arguments, 0);
    return k.emit(name == "subgroup_lane" ? Opcode::SubgroupLane : Opcode::SubgroupSize, {DType::I32}, {});
  }
  if (name == "subgroup_ballot") {
    check_count(name, arguments, 1);
    return k.emit(Opcode::SubgroupBallot, {DType::U64}, {value(arguments[0], DType::Bool, "a vote").id});
  }
  if (name != "subgroup_shuffle") return {};
  check_count(name, arguments, 2);
  const Value x = value(arguments[0]);
  return k.emit(Opcode::SubgroupShuffle, x.type, {x.id, value(arguments[1], DType::I32, "a lane").id});
}

Value Operations::atomic(const std::string& name, Opcode combine, const std::vector<Term>& arguments) {
  check_count(name, arguments, 3);
  const NamedBuffer& target = array(arguments[0]);
  check_writable(target);
  const DType dtype = target.buffer.dtype;
  if (is_integer(dtype) ? size_of(dtype) < 4 : dtype != DType::F32 || combine != Opcode::Add) {
    throw at_.error("there is no {} of {}", name, dtype).fix("use a buffer of 32-bit or 64-bit integers");
  }
  const Value at = position(arguments[1]);
  return target.buffer.atomic(combine, at, value(arguments[2], dtype, "an element"));
}

Value Operations::convert(const Term& term, DType dtype) {
  const bool is_literal = !term.number.text.empty() && dtype != DType::Bool;
  if (is_literal && (is_float(dtype) || !term.number.is_real())) return value(term, dtype, "a number");
  return cast(value(term), dtype);
}

Value Operations::reinterpret(const Term& term, DType dtype) {
  const Value x = value(term);
  if (size_of(x.type.dtype) == size_of(dtype) && std::min(x.type.dtype, dtype) != DType::Bool) return bitcast(x, dtype);
  throw at_.error("the bits of {} do not make {}", x.type.dtype, dtype).fix("use two number types of one size");
}

Value Operations::value(const Term& term) {
  if (term.value) return term.value;
  if (term.array && term.array->is_scalar) return load(*term.array, {.number = {"0"}});
  if (term.array) throw at_.error("a buffer is not a value").fix("take an element, as in x[i]");
  if (term.number.text.empty()) throw at_.error("the call gives no value").fix("make it a statement of its own");
  return value(term, term.number.is_real() ? DType::F32 : DType::I32, "a number");
}

Value Operations::value(const Term& term, DType dtype, std::string_view role) {
  const Value x = term.number.text.empty() ? value(term) : k.constant(dtype, term.number.as(dtype, at_));
  if (x.type.dtype == dtype) return x;
  throw at_.error("{} must be {}, not {}", role, dtype, x.type.dtype).fix("convert it, as in {}(x)", dtype);
}

Values Operations::alike(std::string_view name, const std::vector<Term>& terms) {
  auto model = std::ranges::find_if(terms, [](const Term& term) { return term.number.text.empty(); });
  if (model == terms.end())
    model = std::ranges::max_element(terms, {}, [](auto& term) { return term.number.is_real(); });
  const DType dtype = value(*model).type.dtype;
  Values values(terms.size());
  std::ranges::transform(terms, values.begin(), [&](const Term& term) {
    return value(term, dtype, fmt::format("each operand of '{}'", name));
  });
  return values;
}

// Lowering checks it against the ends of the array.
Value Operations::position(const Term& index) {
  const Value i = value(index);
  if (!is_integer(i.type.dtype)) {
    throw at_.error("an index must be an integer, not {}", i.type.dtype).fix("convert it, as in i32(x)");
  }
  return size_of(i.type.dtype) < 4 ? cast(i, DType::I32) : i;
}

Value Operations::load(const NamedBuffer& array, const Term& index) {
  return cast(array.buffer.load(position(index)), array.value_type());
}

void Operations::store(const NamedBuffer& array, const Term& index, const Term& x) {
  check_writable(array);
  const Value at = position(index);
  array.buffer.store(at, cast(value(x, array.value_type(), "an element"), array.buffer.dtype));
}

const NamedBuffer& Operations::array(const Term& term) const {
  if (!term.array) throw at_.error("the first argument is not a buffer").fix("name an input, output or shared array");
  return *term.array;
}

void Operations::check_writable(const NamedBuffer& array) const {
  if (!array.is_writable) throw at_.error("an input cannot be written").fix("write to an output or a shared array");
}

void Operations::check_count(std::string_view name, const std::vector<Term>& arguments, size_t count) const {
  if (arguments.size() == count) return;
  throw at_.error("'{}' takes {} arguments, not {}", name, count, arguments.size()).fix("pass {}", count);
}

}  // namespace rlxc::custom
