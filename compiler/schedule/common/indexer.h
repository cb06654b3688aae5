#pragma once

// Loops and addresses in terms of Dims. A template never computes an index itself: it gets one from a loop, lets views
// do algebra on it, and hands the result back as an offset. What the algebra leaves tells how to load. In
//
//   for_lanes(768, 8, [&](Dim column) { load(x, head_of(column) * stride + column % 64); });
//
// `column` stands for 8 * i + lane, the offset comes out as (...) + lane, and so the load is one vector. On a CPU,
// (...) + 3 * lane is three vectors and their shuffles. Anything else takes an address for each lane.

#include "compiler/kernel/builder.h"
#include "compiler/kernel/target.h"
#include "runtime/base/shape.h"

namespace rlxc {

class Indexer {
 public:
  using Loop = std::function<void(const Dim&)>;

  explicit Indexer(const Target& target) : target(target) {}

  const Target& target;
  Builder k;
  Shape grid = {1, 1, 1};
  Shape scalars;               // What the host passes for the kernel's arguments.
  int scattered_accesses = 0;  // Vector accesses that need an address for each lane.
  int overhead = 0;        // Rough cycles, on a CPU, for those and for the shuffles, divisions and tests of indices.
  std::vector<Dim> tests;  // For each test of indices that was not proved, what is negative where it holds.

  // Whether even constant extents and strides are arguments, so that kernels which differ only in those are one.
  bool is_generic = false;

  Value value(const Dim& dim);               // In the target's index type.
  Value argument(const Dim& dim);            // As i64. It must hold no index variable.
  uint32_t argument_number(const Dim& dim);  // Of the same, which the host passes even if it is constant.
  Dim expand(const Dim& dim) const;          // With expressions in place of the variables that stand for them.
  Value below(const Dim& a, const Dim& b);
  Value within(const Dim& index, const Dim& extent) { return below(-1, index) & below(index, extent); }

  // Index variables in [0, limit): one that holds a run-time value, and one that stands for an expression.
  Dim bind(Value value, const Dim& limit);
  Dim bounded(const Dim& expression, const Dim& limit);
  Dim any_index(const Dim& limit) { return limit == 1 ? 0 : bind(value(0), limit); }  // For asking where things lie.
  Dim clamped(const Dim& index, const Dim& limit);  // Beyond the limit, it repeats the last index.
  Dim wrapped(const Dim& index, const Dim& limit);  // It starts again from 0, once.
  // The same index, with its longest expressions computed here and held in variables. Each reshape that the algebra
  // cannot undo repeats an index in every axis, so a chain of them would grow exponentially.
  Index shortened(Index index, const Shape& limits);

  Dim group(int axis, const Dim& extent);  // Also sets the grid's extent on that axis.
  void for_range(const Dim& extent, const Loop& body);
  void for_unrolled(const Dim& extent, int unroll, const Loop& body);
  void for_each(const Shape& shape, const std::function<void(const Index&)>& body);

  // Runs `body` on a vector of indices at a time, masking the last. With a `work_per_index`, a long extent is shared
  // among the groups along grid axis 0.
  void for_lanes(const Dim& extent, int lanes, const Loop& body, const std::optional<Dim>& work_per_index = {});
  // The same for `count` of those vectors, from the one numbered `first`, as far as the extent has them.
  void for_vectors(const Dim& extent, int lanes, const Dim& first, const Dim& count, const Loop& body);
  // Runs `body` once, with all lanes live. It gets each lane's number.
  void with_lanes(int lanes, const Loop& body);
  // The same in several parts, whose indices can then be told to be equal.
  Dim new_lane(int lanes) { return lanes == 1 ? 0 : bind(k.ramp({target.index_type, lanes}), lanes); }
  void with_lane(const Dim& lane, const Builder::Block& body);
  // Runs `body` on the vector of indices from `first`, a multiple of `lanes`, as far as they lie below `extent`.
  void with_vector(const Dim& first, const Dim& extent, int lanes, const Loop& body);
  int lanes() const { return lanes_; }
  Value mask() const { return mask_; }  // The lanes that are live, unless all are.
  Value or_where_masked(Value x, Value fill) const { return mask_ ? select(mask_, x, fill) : x; }

  // `compute()` where the condition holds, else `otherwise`. Where it does not hold, nothing is loaded.
  Value guarded(Value condition, const std::function<Value()>& compute, Value otherwise);

  Value load(const Buffer& buffer, const Dim& offset);
  Value load_or_zero(const Buffer& buffer, const Dim& offset, Value condition);
  void store(const Buffer& buffer, const Dim& offset, Value x);
  // For a CPU, with all lanes live: each has the narrow elements from `offset` on, in an I32. The lanes' words must lie
  // in a row or, for a load, be the same one; if not, that gives no value.
  Value load_words(const Buffer& buffer, const Dim& offset);
  void store_words(const Buffer& buffer, const Dim& offset, Value words);
  // Stores a scalar that a team of threads shares, from the one whose first lane has `position` 0.
  void store_once(const Buffer& buffer, const Dim& offset, Value x, const Dim& position);
  // Runs `body` in every thread, as it must where they combine values, but only those where the condition holds store.
  void storing_where(Value condition, const Builder::Block& body);
  // How many of the accesses of `read` would need an address for each lane, if the lanes ran along that axis.
  int count_gathers(const Shape& shape, int axis, const std::function<void(const Index&)>& read);
  bool is_aligned_vector(const Dim& offset) const;

  static constexpr int64_t kWorkPerGroup = 8192;  // In elements: enough to hide the cost of starting a CPU's group.

 protected:
  Value may_store_;  // If set, an invocation stores only where it holds.

 private:
  Value emit(const Dim& expanded);
  Value emit(const Dim::Atom& atom);
  Value host_value(const Dim& dim);
  struct Address {
    Value index;
    int lanes;
  };
  Address address(const Dim& offset, bool may_be_uniform);
  Dim in_lane(const Dim& expanded, int lane) const;
  Value load_by_shuffles(const Buffer& buffer, const Dim& expanded);

  struct Variable {
    Value value;
    std::optional<Dim> expansion;
  };
  std::vector<Variable> variables_{1};
  std::vector<Value> arguments_;
  int lanes_ = 1;
  Dim lane_;
  Value mask_;
  bool is_guarded_ = false;  // Whether the mask may leave no lane live.
};

}  // namespace rlxc
