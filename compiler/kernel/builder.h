#pragma once

// Writes a Program as ordinary C++:
//
//   Builder k({64, 1, 1});
//   const Buffer x = k.input("x", DType::F32), y = k.output("y", DType::F32);
//   const Value i = k.global_id(0);
//   k.when(i < x.length(), [&] { y.store(i, x.load(i) * 2); });
//   const Program program = k.finish();
//
// It checks nothing; `lower_for_emit` does.

#include <concepts>
#include <deque>
#include <type_traits>
#include <utility>

#include "compiler/kernel/ir.h"

namespace rlxc {

class Builder;

struct Value {
  Builder* builder = nullptr;
  Id id = 0;
  Type type;

  explicit operator bool() const { return id != 0; }
};

// A mutable variable, visible to the end of the block that declares it. Copies name the same variable.
struct Var {
  Builder* builder;
  uint32_t variable;

  Value get() const;
  void set(Value value) const;
};

// A Value, a variable's current value, or a number that takes the type of the operand beside it.
struct Operand {
  Operand(Value value) : value(value) {}
  Operand(const Var& variable) : value(variable.get()) {}
  Operand(std::floating_point auto number) : number{.real = number}, is_real(true) {}
  Operand(std::integral auto number) : number{.integer = static_cast<int64_t>(number)} {}

  Value as(Builder& builder, DType dtype) const;

  Value value;
  Scalar number;
  bool is_real = false;
};

struct Buffer {
  Builder* builder;
  Slot slot;
  DType dtype;

  // A scalar index addresses consecutive elements, a vector index one for each lane. Masked-off lanes load 0.
  Value load(const Operand& index, int lanes = 1, Value mask = {}) const;
  void store(const Operand& index, const Operand& value, int lanes = 1, Value mask = {}) const;
  Value atomic(Opcode combine, const Operand& index, const Operand& value) const;  // Gives the old value.
  void prefetch(Value index, bool is_near = false) const;  // A CPU fills its nearest cache only if `is_near`.
  Value length() const;

  // The rest are for shared buffers.

  // Starts to copy `lanes` elements of `from`, a global buffer of any dtype. They must be 4, 8 or 16 bytes, and aligned
  // to that. Masked off, it reads nothing and writes zeros.
  void copy_async(const Operand& to_index, const Buffer& from, const Operand& from_index, int lanes,
                  Value mask = {}) const;
  // Four matrices of 8 rows of 16 bytes, whose rows the 32 invocations address in turn. Invocation t gets, as u32x4,
  // word t % 4 of row t / 4 of each. Transposing treats them as 8 x 8 elements of 16 bits.
  Value load_matrices(Value index, bool transposed = false) const;
  Value load_fragment(Fragment use, Value index, int stride, bool transposed = false) const;
  void store_fragment(Value index, Value sums, int stride, bool transposed = false) const;
};

class Builder {
 public:
  using Block = std::function<void()>;

  explicit Builder(std::array<uint32_t, 3> workgroup = {1, 1, 1});
  explicit Builder(const Kernel& declarations);  // Starts from all of a kernel but its body.
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  Program finish();

  Buffer declare(Binding binding);  // Gives it the next free slot of its kind.
  Buffer input(const std::string& name, DType dtype, std::optional<int64_t> count = {});
  Buffer output(const std::string& name, DType dtype, std::optional<int64_t> count = {});
  Buffer shared(const std::string& name, DType dtype, int64_t count);
  Value argument();  // Declares the next i64 scalar.

  Value literal(Type type, uint64_t bits);
  Value constant(DType dtype, Scalar value);
  Value constant(DType dtype, const Operand& number) { return number.as(*this, dtype); }
  Value group_id(uint32_t axis, DType dtype = DType::U32) { return emit(Opcode::GroupId, {dtype}, {axis}); }
  Value local_id(uint32_t axis, DType dtype = DType::U32) { return emit(Opcode::LocalId, {dtype}, {axis}); }
  Value global_id(uint32_t axis, DType dtype = DType::U32) { return emit(Opcode::GlobalId, {dtype}, {axis}); }
  Value subgroup_lane(DType dtype = DType::U32) { return emit(Opcode::SubgroupLane, {dtype}, {}); }
  Value ramp(Type type) { return emit(Opcode::Ramp, type, {}); }  // Each lane holds its number.

  Var var(Value initial, int lanes = 1, const std::string& name = {});
  Value let(const Operand& value) { return emit(Opcode::Copy, value.value.type, {value.value.id}); }
  Value call(const std::string& callee, DType result, const std::vector<Value>& arguments);

  void when(Value condition, const Block& then, const Block& otherwise = {});
  void loop(const Operand& from, const Operand& to, const std::function<void(Value)>& body);
  void region(const std::string& name, const Block& body);
  void barrier(Ordering ordering = Ordering::Workgroup) {
    emit(Opcode::Barrier, {}, {static_cast<uint32_t>(ordering)});
  }
  void return_() { emit(Opcode::Return, {}, {}); }

  // Closes a group of this invocation's asynchronous copies, and waits until at most so many groups are under way.
  void commit_copies() { emit(Opcode::AsyncCommit, {}, {}); }
  void await_copies(int groups_left) { emit(Opcode::AsyncWait, {}, {static_cast<uint32_t>(groups_left)}); }

  // With dependent launch, a kernel may start once all workgroups of the one before have called `launch_dependents` or
  // ended. Every invocation must then call `await_previous`. Before that it stores to no global memory, and loads only
  // what is constant or settled. A kernel that never waits gets both calls at its top. On other targets they do
  // nothing.
  void launch_dependents() { emit(Opcode::LaunchDependents, {}, {}); }
  void await_previous() { emit(Opcode::AwaitPrevious, {}, {}); }
  // Returns `write()`, and vouches that its loads and copies read only bytes that no launch of this run writes.
  template <class Write>
  std::invoke_result_t<Write> settled(const Write& write, bool is_settled = true) {
    const Restorer restorer{is_settled_, std::exchange(is_settled_, is_settled)};
    return write();
  }

  // Group 0 is all ranks.
  void all_reduce(Buffer buffer, Opcode combine, uint32_t group = 0);
  void all_gather(Buffer from, Buffer to, uint32_t group = 0) {
    emit(Opcode::AllGather, {}, {from.slot, to.slot, group});
  }
  void reduce_scatter(Buffer from, Buffer to, Opcode combine, uint32_t group = 0);
  void broadcast(Buffer buffer, uint32_t root, uint32_t group = 0) {
    emit(Opcode::Broadcast, {}, {buffer.slot, root, group});
  }

  // The level below: any op, and bodies built by hand. An op goes into the innermost open body, or the one at `depth`.
  Value emit(Opcode code, Type type, std::vector<uint32_t> operands, int depth = -1);
  Value literal_at(int depth, Type type, uint64_t bits);
  uint32_t child(const Block& body);
  int depth() const { return static_cast<int>(open_.size()) - 1; }
  Kernel& declarations() { return program_; }

  // How a value was made, for rewrites that look at their operands.
  struct Definition {
    Opcode code;
    Type type;
    Id a, b;
    uint64_t bits;
    int depth;
  };
  const Definition& definition(Id id) const { return definitions_[id]; }
  Value value(Id id) { return {this, id, definitions_[id].type}; }

 private:
  struct Restorer {
    bool& flag;
    bool before;
    ~Restorer() { flag = before; }
  };

  uint32_t intern(const std::string& name);

  Program program_;
  std::deque<Body> open_{1};
  std::vector<Definition> definitions_{1};
  bool is_settled_ = false;
};

Value unary(Opcode code, const Operand& x);
Value binary(Opcode code, const Operand& a, const Operand& b);

inline Value operator-(const Operand& x) { return unary(Opcode::Neg, x); }
inline Value operator~(const Operand& x) { return unary(Opcode::Not, x); }
inline Value operator+(const Operand& a, const Operand& b) { return binary(Opcode::Add, a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return binary(Opcode::Sub, a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return binary(Opcode::Mul, a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return binary(Opcode::Div, a, b); }
inline Value operator%(const Operand& a, const Operand& b) { return binary(Opcode::Rem, a, b); }
inline Value operator&(const Operand& a, const Operand& b) { return binary(Opcode::And, a, b); }
inline Value operator|(const Operand& a, const Operand& b) { return binary(Opcode::Or, a, b); }
inline Value operator^(const Operand& a, const Operand& b) { return binary(Opcode::Xor, a, b); }
inline Value operator<<(const Operand& a, const Operand& b) { return binary(Opcode::Shl, a, b); }
inline Value operator>>(const Operand& a, const Operand& b) { return binary(Opcode::Shr, a, b); }
inline Value operator<(const Operand& a, const Operand& b) { return binary(Opcode::Less, a, b); }
inline Value operator<=(const Operand& a, const Operand& b) { return binary(Opcode::LessEqual, a, b); }
inline Value operator>(const Operand& a, const Operand& b) { return b < a; }
inline Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
inline Value equal(const Operand& a, const Operand& b) { return binary(Opcode::Equal, a, b); }

// For floats these give `a` when either is NaN, which is one instruction on most targets.
Value smaller(const Operand& a, const Operand& b);
Value larger(const Operand& a, const Operand& b);

Value fma(const Operand& a, const Operand& b, const Operand& c);  // For integers too.
Value select(Value condition, const Operand& a, const Operand& b);
Value cast(const Operand& x, DType dtype);
Value bitcast(Value x, DType dtype);
Value regroup_bits(Value x, Type type);  // To other lanes of the same total size. Only CPUs have it.
DType unsigned_like(DType dtype);        // Of the same size.

Value lane_of(Value x, int lane);  // A scalar stands for every lane.
Value vector_of(const std::vector<Value>& lanes);
Value swap_lanes(Value x, int distance);     // Lane i takes lane i ^ distance.
Value subgroup_swap(Value x, int distance);  // The same among the invocations of a subgroup, which must all reach it.
// Each lane takes the one that it picks from a's lanes and then b's, modulo their number. Only CPUs have it, and it is
// quick where the picks follow from a ramp and constants alone.
Value shuffle(Value a, Value b, Value picks);

// A word is an I32 or a U32. Its low half comes first.
Value pack_halves(Value pair, DType half);    // From f32x2 to a U32 of two rounded f16 or bf16.
Value unpack_halves(Value word, DType half);  // Back to f32x2, exactly.
Value fma_halves(Value a, Value b, Value c);  // On each of the two f16 in U32s.
// A U32 of four of the eight bytes of `low` and `high`, which the nibbles of `picks` number.
Value pick_bytes(Value low, Value high, uint32_t picks);
Value round_to_tf32(Value x);  // The U32 bits. Ties go away from zero.

// Multiplies the four bytes of two words in pairs, and adds them to an I32. The bytes are signed, unless
// `unsigned_bits`, from 1 to 8, says that a's are unsigned and have that many bits.
Value dot_bytes(Value a, Value b, Value sum, int unsigned_bits = 0);
// The same for halves, which are i16s beside an I32 sum, and bf16s beside an F32 one. Only CPUs have it.
Value dot_pairs(Value a, Value b, Value sum);
Value bf16_in(Value words, int half);  // As F32.

// Replaces each byte of an I32 by the entry of the table that its 4 bits from `first_bit`, 0 or 4, pick.
using ByteTable = std::array<uint8_t, 16>;
Value look_up(Value word, int first_bit, const ByteTable& table);

// Adds to 16 x 8 sums, 4 to an invocation, the product of 16 and 8 rows of 32 bytes: 4 words in a, and 2 in b, by PTX's
// lane map. `operands` is F16, BF16 or F32 (for tf32), with f32 sums; or U8 or I8 for a, with I8 for b and i32 sums.
Value multiply_matrices(Value a, Value b, Value sums, DType operands);
Value multiply_fragments(Value a, Value b, Value sums);
Value scale_fragment(Value sums, Value factors);  // Element by element.

// Combines the lanes of `x` into a scalar.
Value reduce_lanes(Value x, const std::function<Value(Value, Value)>& combine);

}  // namespace rlxc
