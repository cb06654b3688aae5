// A CPU's sort and top-k, with a task for each line. Keys that may still be among the best k collect in a list, which
// is sorted and cut back to k whenever it has doubled. Each cut tightens the limit, so that soon a few vector
// comparisons pass over most blocks of the line. With a large k the list is sorted only once.

#include "compiler/schedule/common/sort.h"

#include "compiler/schedule/common/line_workers.h"
#include "compiler/schedule/common/templates.h"

namespace rlxc {
namespace {

constexpr int kVectorsPerBlock = 4;
constexpr int kMostRankedVectors = 8;  // A longer list is sorted sooner by its digits.
constexpr int kRadixBits = 8, kRadix = 1 << kRadixBits;
constexpr int kWorkPerKey = 4;

// An unsigned number that sorts as `x` does. Zeros of both signs are equal, and NaN is largest.
Value sortable(Value x, DType key_type) {
  const bool is_wide = key_type == DType::U64;
  const Value sign = x.builder->literal({key_type}, uint64_t{1} << (is_wide ? 63 : 31));
  if (!is_float(x.type.dtype)) {
    if (!is_signed(x.type.dtype)) return cast(x, key_type);
    return bitcast(cast(x, is_wide ? DType::I64 : DType::I32), key_type) ^ sign;
  }
  const Value infinity = x.builder->literal({key_type}, is_wide ? uint64_t{0x7ff} << 52 : 0xff << 23);
  const Value bits = bitcast(x, key_type), size = bits & ~sign, below = sign - size, above = sign + size;
  const Value number = select(bits < sign, above, below), is_nan = infinity < size;
  return select(is_nan, sign | ~sign, number);
}

struct SortLists {
  Workspace keys, positions;  // [worker, side, entry]. Sorting moves the entries from side to side.
};

class LineSort {
 public:
  LineSort(GroupWriter& w, const SortLists& lists, const Dim& worker, const Index& line)
      : w_(w),
        lists_(lists),
        worker_(worker),
        line_(line),
        length_(w.input_shape(0)[-1]),
        kept_(w.shape()[-1]),
        lanes_(w.target.lanes),
        block_(kVectorsPerBlock * lanes_),
        places_(w.k.shared("places", lists.positions.type.dtype, kRadix)),
        count_(w.k.var(w.value(0))),
        side_(w.k.var(w.value(0))),
        limit_(w.k.var(highest_key())) {}

  void run() {
    w_.for_range(ceil_div(length_, block_), [&](const Dim& turn) {
      const Dim first = turn * block_;
      const Value is_last = w_.below(length_, first + block_ + 1);
      const Var is_promising = w_.k.var(is_last);
      w_.k.when(~is_last, [&] { is_promising.set(least_of_block(first) <= limit_); });
      w_.k.when(is_promising.get(), [&] {
        collect(first, min(length_ - first, block_));
        w_.k.when(is_last | (w_.value(kept_ * 2) <= count_), [&] { cut_back(); });
      });
    });
    const Dim side = current_side();
    w_.for_lanes(kept_, lanes_, [&](const Dim& rank) {
      w_.store_root(w_.shape().flatten(line_.append({rank})), w_.read(lists_.positions, {worker_, side, rank}));
    });
  }

 private:
  Value highest_key() { return ~w_.k.constant(lists_.keys.type.dtype, 0); }
  Value as_position(const Dim& x) { return cast(w_.value(x), places_.dtype); }
  Dim as_entry(Value x) { return w_.bind(cast(x, w_.target.index_type), lists_.keys.type.shape[-1]); }
  Dim current_side() { return w_.bind(side_.get(), 2); }
  Value key_at(const Dim& side, const Dim& entry) { return w_.read(lists_.keys, {worker_, side, entry}); }
  Value key_in_line(const Dim& position) { return sort_key(w_, line_, w_.bounded(position, length_)); }

  Value least_of_block(const Dim& first) {
    Value least;
    w_.with_lanes(lanes_, [&](const Dim& lane) {
      const auto vector = [&](int i) { return key_in_line(first + lane + i * lanes_); };
      least = combine_pairwise(0, kVectorsPerBlock, vector, smaller);
    });
    return reduce_lanes(least, smaller);
  }

  // Appends all the keys, and then closes the gaps without a branch.
  void collect(const Dim& first, const Dim& size) {
    const Dim side = current_side(), end = as_entry(count_.get());
    w_.for_lanes(size, lanes_,
                 [&](const Dim& i) { w_.write(lists_.keys, {worker_, side, end + i}, key_in_line(first + i)); });
    w_.for_range(size, [&](const Dim& i) {
      const Value key = key_at(side, end + i);
      const Index place = {worker_, side, as_entry(count_.get())};
      w_.write(lists_.keys, place, key);
      w_.write(lists_.positions, place, as_position(first + i));
      count_.set(count_ + cast(key <= limit_, w_.target.index_type));
    });
  }

  // A later key that only ties with the last of those kept would lose to it.
  void cut_back() {
    const Dim count = as_entry(count_.get());
    const int most_ranked = kMostRankedVectors * lanes_;
    if (proves_at_most(length_, most_ranked)) {
      sort_by_ranks(count);
    } else {
      w_.k.when(count_ <= most_ranked, [&] { sort_by_ranks(count); }, [&] { sort_by_digits(count); });
    }
    count_.set(w_.value(kept_));
    limit_.set(larger(key_at(current_side(), kept_ - 1), 1) - 1);
  }

  // Moves each entry to the other side.
  void permute(const Dim& count, const std::function<Value(const Dim& entry, Value key)>& place_of) {
    const Dim side = current_side();
    w_.for_range(count, [&](const Dim& entry) {
      const Value key = key_at(side, entry), position = w_.read(lists_.positions, {worker_, side, entry});
      const Index place = {worker_, 1 - side, as_entry(place_of(entry, key))};
      w_.write(lists_.keys, place, key);
      w_.write(lists_.positions, place, position);
    });
    side_.set(1 - side_);
  }

  // Counts the entries that go before each.
  void sort_by_ranks(const Dim& count) {
    const Dim side = current_side();
    w_.for_range(ceil_div(count, lanes_), [&](const Dim& vector) {
      w_.with_lanes(lanes_, [&](const Dim& lane) {
        const Dim entry = vector * lanes_ + lane;
        const Value key = key_at(side, entry), own = as_position(entry);
        const Var rank = w_.k.var(as_position(0), lanes_);
        w_.for_range(count, [&](const Dim& other) {
          const Value rival = key_at(side, other), is_less = rival < key, is_tied = equal(rival, key);
          const Value is_earlier = as_position(other) < own;
          rank.set(rank + cast(is_less | (is_tied & is_earlier), places_.dtype));
        });
        w_.store(places_, entry, rank.get());
      });
    });
    permute(count, [&](const Dim& entry, Value /*key*/) { return w_.load(places_, entry); });
  }

  // A radix sort of the keys' distances from the least, which skips the digits that are 0 in all of those.
  void sort_by_digits(const Dim& count) {
    const auto fold = [&](Value identity, const auto& combine, const auto& term) {
      const Dim side = current_side();
      const Var total = w_.k.var(identity, lanes_);
      w_.for_lanes(count, lanes_, [&](const Dim& entry) {
        const Value x = w_.or_where_masked(term(key_at(side, entry)), identity);
        total.set(combine(total.get(), x));
      });
      return reduce_lanes(total.get(), combine);
    };
    const DType key_type = lists_.keys.type.dtype;
    const Value least = fold(highest_key(), smaller, std::identity());
    const Value used = fold(w_.k.constant(key_type, 0), std::bit_or<>(), [&](Value key) { return key - least; });
    w_.for_range(8 * size_of(key_type) / kRadixBits, [&](const Dim& pass) {
      const Value shift = cast(w_.value(pass * kRadixBits), key_type);
      const auto digit = [&](Value bits) { return cast((bits >> shift) & (kRadix - 1), w_.target.index_type); };
      w_.k.when(0 < digit(used), [&] { distribute(count, [&](Value key) { return digit(key - least); }); });
    });
  }

  void distribute(const Dim& count, const std::function<Value(Value key)>& digit_of) {
    const auto take_place = [&](const Dim& /*entry*/, Value key) {
      const Value digit = digit_of(key), place = places_.load(digit);
      places_.store(digit, place + 1);
      return place;
    };
    const Dim side = current_side();
    w_.for_lanes(kRadix, lanes_, [&](const Dim& digit) { w_.store(places_, digit, as_position(0)); });
    w_.for_range(count, [&](const Dim& entry) { take_place(entry, key_at(side, entry)); });
    const Var start = w_.k.var(as_position(0));
    w_.for_range(kRadix, [&](const Dim& digit) {
      const Value size = w_.load(places_, digit);
      w_.store(places_, digit, start.get());
      start.set(start + size);
    });
    permute(count, take_place);
  }

  GroupWriter& w_;
  const SortLists& lists_;
  Dim worker_;
  Index line_;
  Dim length_, kept_;
  int lanes_, block_;
  Buffer places_;
  Var count_, side_;
  Var limit_;  // The highest key that is still of interest.
};

}  // namespace

Value sort_key(GroupWriter& w, const Index& line, const Dim& position) {
  const Value ascending = sortable(w.input(0, line.append({position})), sort_key_type(w.input_node(0).type.dtype));
  return w.anchor().attrs<SortAttrs>().is_ascending ? ascending : ~ascending;
}

Variant schedule_sort(const Graph& graph, const Group& group, const Target& target) {
  const Node& node = graph[*group.anchor];
  if (node.type.shape.elements() == 0) return GroupWriter(graph, group, target).finish("sort");
  const auto& [dtype, shape] = graph[node.inputs[0]].type;
  const Dim kept = node.type.shape[-1];
  const LineWorkers workers(shape.drop_back(1), shape[-1] * kWorkPerKey, target);
  const Shape lists = {workers.count, 2, min(shape[-1], kept * 2 + kVectorsPerBlock * target.lanes) + target.lanes};
  Variant variant;
  const SortLists spaces = {
      variant.add_workspace({sort_key_type(dtype), lists}),
      variant.add_workspace({proves_at_most(shape[-1], UINT32_MAX) ? DType::U32 : DType::I64, lists})};
  GroupWriter w(graph, group, target, {group.root(), spaces.keys, spaces.positions});
  workers.for_lines(w, [&](const Dim& worker, const Index& line) {
    w.k.when(w.below(0, kept), [&] { LineSort(w, spaces, worker, line).run(); });
  });
  variant.add_launch(w.finish("sort"));
  return variant;
}

}  // namespace rlxc
