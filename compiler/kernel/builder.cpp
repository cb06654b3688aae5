#include "compiler/kernel/builder.h"

#include <algorithm>
#include <bit>

namespace rlxc {
namespace {

// The operands as values of one element type, which the first that is not a number decides.
template <class... Operands>
std::array<Value, sizeof...(Operands)> resolve(const Operands&... operands) {
  const std::array candidates = {operands.value...};
  const Value model = *std::ranges::find_if(candidates, [](Value value) { return value.id != 0; });
  return {operands.as(*model.builder, model.type.dtype)...};
}

Value lanewise(Opcode code, DType result, std::initializer_list<Value> operands, std::optional<uint32_t> number = {}) {
  Type type{result};
  std::vector<uint32_t> ids;
  for (const Value operand : operands) {
    type.lanes = std::max(type.lanes, operand.type.lanes);
    ids.push_back(operand.id);
  }
  if (number) ids.push_back(*number);
  return operands.begin()->builder->emit(code, type, std::move(ids));
}

// Anything but a word is left for the verifier to find.
Value word_as(Value x, DType dtype) {
  return x.type.dtype == DType::I32 || x.type.dtype == DType::U32 ? bitcast(x, dtype) : x;
}

}  // namespace

Value Var::get() const {
  return builder->emit(Opcode::VariableRead, builder->declarations().variables[variable].type, {variable});
}

void Var::set(Value value) const {
  builder->emit(Opcode::VariableWrite, builder->declarations().variables[variable].type, {variable, value.id});
}

Value Operand::as(Builder& builder, DType dtype) const {
  if (value) return value;
  return builder.constant(dtype, is_real ? Scalar::of(dtype, number.real) : Scalar::of(dtype, number.integer));
}

Value Buffer::load(const Operand& index, int lanes, Value mask) const {
  std::vector<uint32_t> operands = {slot, index.as(*builder, DType::I64).id};
  if (mask) operands.push_back(mask.id);
  return builder->emit(Opcode::Load, {dtype, lanes}, std::move(operands));
}

void Buffer::store(const Operand& index, const Operand& value, int lanes, Value mask) const {
  std::vector<uint32_t> operands = {slot, index.as(*builder, DType::I64).id, value.as(*builder, dtype).id};
  if (mask) operands.push_back(mask.id);
  builder->emit(Opcode::Store, {dtype, lanes}, std::move(operands));
}

Value Buffer::atomic(Opcode combine, const Operand& index, const Operand& value) const {
  return builder->emit(
      Opcode::Atomic, {dtype},
      {slot, index.as(*builder, DType::I64).id, value.as(*builder, dtype).id, static_cast<uint32_t>(combine)});
}

void Buffer::prefetch(Value index, bool is_near) const {
  builder->emit(Opcode::Prefetch, {dtype}, {slot, index.id, is_near});
}

Value Buffer::length() const { return builder->emit(Opcode::Length, {DType::U32}, {slot}); }

void Buffer::copy_async(const Operand& to_index, const Buffer& from, const Operand& from_index, int lanes,
                        Value mask) const {
  std::vector<uint32_t> operands = {from.slot, from_index.as(*builder, DType::I64).id, slot,
                                    to_index.as(*builder, DType::I64).id};
  if (mask) operands.push_back(mask.id);
  builder->emit(Opcode::AsyncCopy, {from.dtype, lanes}, std::move(operands));
}

Value Buffer::load_matrices(Value index, bool transposed) const {
  return builder->emit(Opcode::LoadMatrices, {DType::U32, 4}, {slot, index.id, transposed});
}

Value Buffer::load_fragment(Fragment use, Value index, int stride, bool transposed) const {
  return builder->emit(Opcode::FragmentLoad, {dtype, 1, use},
                       {slot, index.id, static_cast<uint32_t>(stride), transposed});
}

void Buffer::store_fragment(Value index, Value sums, int stride, bool transposed) const {
  builder->emit(Opcode::FragmentStore, sums.type, {slot, index.id, sums.id, static_cast<uint32_t>(stride), transposed});
}

Builder::Builder(std::array<uint32_t, 3> workgroup) { program_.workgroup = workgroup; }

Builder::Builder(const Kernel& declarations)
    : program_{{declarations.bindings,
                declarations.arguments,
                declarations.workgroup,
                declarations.variables,
                declarations.names,
                {},
                declarations.tensor_maps,
                declarations.resident}} {}

Program Builder::finish() {
  program_.body = std::move(open_.front());
  return std::move(program_);
}

Buffer Builder::declare(Binding binding) {
  binding.slot = binding.is_local() ? kFirstLocalSlot : 0;
  for (const Binding& other : program_.bindings) {
    if (other.is_local() == binding.is_local()) binding.slot = std::max(binding.slot, other.slot + 1);
  }
  program_.bindings.push_back(binding);
  return {this, binding.slot, binding.dtype};
}

Buffer Builder::input(const std::string& name, DType dtype, std::optional<int64_t> count) {
  return declare({.name = name, .dtype = dtype, .count = count});
}

Buffer Builder::output(const std::string& name, DType dtype, std::optional<int64_t> count) {
  return declare({.name = name, .dtype = dtype, .count = count, .access = Access::ReadWrite});
}

Buffer Builder::shared(const std::string& name, DType dtype, int64_t count) {
  return declare({.name = name, .dtype = dtype, .count = count, .memory = Memory::Shared, .access = Access::ReadWrite});
}

Value Builder::argument() { return emit(Opcode::Argument, {DType::I64}, {program_.arguments++}, 0); }

Value Builder::literal(Type type, uint64_t bits) { return literal_at(depth(), type, bits); }

Value Builder::literal_at(int depth, Type type, uint64_t bits) {
  std::vector<uint64_t>& pool = open_[depth].literals;
  const auto position = static_cast<uint32_t>(std::ranges::find(pool, bits) - pool.begin());
  if (position == pool.size()) pool.push_back(bits);
  const Value value = emit(Opcode::Literal, type, {position}, depth);
  definitions_.back().bits = bits;
  return value;
}

Value Builder::constant(DType dtype, Scalar value) {
  uint64_t bits = 0;
  value.store(dtype, reinterpret_cast<std::byte*>(&bits));
  return literal({dtype}, bits);
}

Var Builder::var(Value initial, int lanes, const std::string& name) {
  const auto variable = static_cast<uint32_t>(program_.variables.size());
  program_.variables.push_back(
      {name, {initial.type.dtype, std::max(lanes, initial.type.lanes), initial.type.fragment}});
  emit(Opcode::VariableInit, program_.variables.back().type, {variable, initial.id});
  return {this, variable};
}

uint32_t Builder::intern(const std::string& name) {
  const auto position = static_cast<uint32_t>(std::ranges::find(program_.names, name) - program_.names.begin());
  if (position == program_.names.size()) program_.names.push_back(name);
  return position;
}

Value Builder::call(const std::string& callee, DType result, const std::vector<Value>& arguments) {
  Type type{result};
  std::vector<uint32_t> operands = {intern(callee)};
  for (const Value argument : arguments) {
    type.lanes = std::max(type.lanes, argument.type.lanes);
    operands.push_back(argument.id);
  }
  return emit(Opcode::Call, type, std::move(operands));
}

void Builder::when(Value condition, const Block& then, const Block& otherwise) {
  std::vector<uint32_t> operands = {condition.id, child(then)};
  if (otherwise) operands.push_back(child(otherwise));
  emit(otherwise ? Opcode::IfElse : Opcode::If, {}, std::move(operands));
}

void Builder::loop(const Operand& from, const Operand& to, const std::function<void(Value)>& body) {
  const Value first = from.as(*this, to.value ? to.value.type.dtype : DType::I64), end = to.as(*this, first.type.dtype);
  const auto index = static_cast<Id>(definitions_.size());
  definitions_.push_back({Opcode::For, first.type, first.id, end.id, 0, depth() + 1});
  const uint32_t inside = child([&] { body(value(index)); });
  open_.back().ops.push_back({Opcode::For, first.type, index, {first.id, end.id, inside}});
}

void Builder::region(const std::string& name, const Block& body) {
  emit(Opcode::Block, {}, {child(body), intern(name)});
}

void Builder::all_reduce(Buffer buffer, Opcode combine, uint32_t group) {
  emit(Opcode::AllReduce, {}, {buffer.slot, static_cast<uint32_t>(combine), group});
}

void Builder::reduce_scatter(Buffer from, Buffer to, Opcode combine, uint32_t group) {
  emit(Opcode::ReduceScatter, {}, {from.slot, to.slot, static_cast<uint32_t>(combine), group});
}

Value Builder::emit(Opcode code, Type type, std::vector<uint32_t> operands, int depth) {
  if (depth < 0) depth = this->depth();
  Id result = 0;
  if (has_trait(code, kHasResult)) {
    result = static_cast<Id>(definitions_.size());
    definitions_.push_back(
        {code, type, operands.empty() ? 0 : operands[0], operands.size() < 2 ? 0 : operands[1], 0, depth});
  }
  open_[depth].ops.push_back({code, type, result, std::move(operands), is_settled_ && has_trait(code, kLoads)});
  return {this, result, type};
}

uint32_t Builder::child(const Block& body) {
  open_.emplace_back();
  body();
  Body& parent = open_[depth() - 1];
  parent.children.push_back(std::move(open_.back()));
  open_.pop_back();
  return static_cast<uint32_t>(parent.children.size() - 1);
}

Value unary(Opcode code, const Operand& x) { return lanewise(code, x.value.type.dtype, {x.value}); }

Value binary(Opcode code, const Operand& a, const Operand& b) {
  const auto [x, y] = resolve(a, b);
  return lanewise(code, has_trait(code, kComparison) ? DType::Bool : x.type.dtype, {x, y});
}

Value smaller(const Operand& a, const Operand& b) {
  const auto [x, y] = resolve(a, b);
  return is_float(x.type.dtype) ? select(y < x, y, x) : binary(Opcode::Min, x, y);
}

Value larger(const Operand& a, const Operand& b) {
  const auto [x, y] = resolve(a, b);
  return is_float(x.type.dtype) ? select(x < y, y, x) : binary(Opcode::Max, x, y);
}

Value fma(const Operand& a, const Operand& b, const Operand& c) {
  const auto [x, y, z] = resolve(a, b, c);
  return is_float(x.type.dtype) ? lanewise(Opcode::Fma, x.type.dtype, {x, y, z}) : x * y + z;
}

Value select(Value condition, const Operand& a, const Operand& b) {
  const auto [x, y] = resolve(a, b);
  return lanewise(Opcode::Select, x.type.dtype, {condition, x, y});
}

Value cast(const Operand& x, DType dtype) {
  return x.value.type.dtype == dtype ? x.value : lanewise(Opcode::Cast, dtype, {x.value});
}

Value bitcast(Value x, DType dtype) { return x.type.dtype == dtype ? x : lanewise(Opcode::Bitcast, dtype, {x}); }

Value regroup_bits(Value x, Type type) { return x.builder->emit(Opcode::Bitcast, type, {x.id}); }

DType unsigned_like(DType dtype) {
  using enum DType;
  const int size = size_of(dtype);
  return size == 1 ? U8 : size == 2 ? U16 : size == 4 ? U32 : U64;
}

Value lane_of(Value x, int lane) {
  return x.type.lanes == 1 ? x : x.builder->emit(Opcode::Lane, {x.type.dtype}, {x.id, static_cast<uint32_t>(lane)});
}

Value vector_of(const std::vector<Value>& lanes) {
  if (lanes.size() == 1) return lanes[0];
  std::vector<uint32_t> ids(lanes.size());
  std::ranges::transform(lanes, ids.begin(), &Value::id);
  return lanes[0].builder->emit(Opcode::Vector, {lanes[0].type.dtype, static_cast<int>(lanes.size())}, std::move(ids));
}

Value swap_lanes(Value x, int distance) {
  return x.builder->emit(Opcode::SwapLanes, x.type, {x.id, static_cast<uint32_t>(distance)});
}

Value shuffle(Value a, Value b, Value picks) {
  return lanewise(Opcode::Shuffle, a.type.dtype, {a, b, cast(picks, DType::I32)});
}

Value subgroup_swap(Value x, int distance) {
  return x.builder->emit(Opcode::SubgroupSwap, x.type, {x.id, static_cast<uint32_t>(distance)});
}

Value pack_halves(Value pair, DType half) {
  return pair.builder->emit(Opcode::PackHalves, {DType::U32}, {pair.id, static_cast<uint32_t>(half)});
}

Value unpack_halves(Value word, DType half) {
  return word.builder->emit(Opcode::UnpackHalves, {DType::F32, 2},
                            {word_as(word, DType::U32).id, static_cast<uint32_t>(half)});
}

Value fma_halves(Value a, Value b, Value c) {
  return a.builder->emit(Opcode::FmaHalves, {DType::U32}, {a.id, b.id, c.id});
}

Value pick_bytes(Value low, Value high, uint32_t picks) {
  return low.builder->emit(Opcode::PickBytes, {DType::U32},
                           {word_as(low, DType::U32).id, word_as(high, DType::U32).id, picks});
}

Value round_to_tf32(Value x) { return lanewise(Opcode::RoundToTf32, DType::U32, {x}); }

Value dot_bytes(Value a, Value b, Value sum, int unsigned_bits) {
  return lanewise(Opcode::DotBytes, DType::I32, {word_as(a, DType::I32), word_as(b, DType::I32), sum}, unsigned_bits);
}

Value look_up(Value word, int first_bit, const ByteTable& table) {
  const auto [a, b, c, d] = std::bit_cast<std::array<uint32_t, 4>>(table);
  return word.builder->emit(Opcode::LookUp, word.type, {word.id, static_cast<uint32_t>(first_bit), a, b, c, d});
}

Value dot_pairs(Value a, Value b, Value sum) { return lanewise(Opcode::DotPairs, sum.type.dtype, {a, b, sum}); }

Value bf16_in(Value words, int half) { return bitcast(half == 0 ? words << 16 : words & -0x10000, DType::F32); }

Value multiply_matrices(Value a, Value b, Value sums, DType operands) {
  return a.builder->emit(
      Opcode::MultiplyMatrices, sums.type,
      {word_as(a, DType::U32).id, word_as(b, DType::U32).id, sums.id, static_cast<uint32_t>(operands)});
}

Value multiply_fragments(Value a, Value b, Value sums) {
  return a.builder->emit(Opcode::FragmentMultiply, sums.type, {a.id, b.id, sums.id});
}

Value scale_fragment(Value sums, Value factors) {
  return sums.builder->emit(Opcode::FragmentScale, sums.type, {sums.id, factors.id});
}

Value reduce_lanes(Value x, const std::function<Value(Value, Value)>& combine) {
  if (x.type.lanes == 1) return x;
  for (int distance = x.type.lanes / 2; distance > 0; distance /= 2) x = combine(x, swap_lanes(x, distance));
  return lane_of(x, 0);
}

}  // namespace rlxc
