#include "compiler/schedule/simt/merge_sort.h"

#include <algorithm>
#include <array>
#include <bit>

#include "compiler/schedule/common/sort.h"
#include "compiler/schedule/simt/memory_bound.h"

namespace rlxc {
namespace {

constexpr int kSortThreads = 256;
constexpr int kSortTileBytes = 16 << 10;  // What every GPU has.
constexpr int kSearchesPerThread = 4;
// A merge costs each entry a search for each run, so only short runs are merged many at a time.
constexpr int kWayBits = 3, kShortRunWayBits = 6, kShortRun = 128;
constexpr int kLongestLineBits = 40;

Dim exceeds(const Dim& extent, int64_t limit) { return min(max(extent - limit, 0), 1); }

// Between launches, a line is a list of sorted runs. Each is what is kept of `span` neighbouring elements.
struct Runs {
  Dim span, span_bits;
  Dim side;  // Which half of the workspaces holds them.
};

class MergeSort {
 public:
  MergeSort(const Graph& graph, const Group& group, const Target& target, const SortProblem& problem)
      : graph_(graph),
        group_(group),
        target_(target),
        problem_(problem),
        length_(problem.length),
        tile_bits_(std::bit_width<unsigned>(kSortTileBytes / (size_of(problem.key_type) + 4)) - 1),
        tile_(1 << tile_bits_),
        way_bits_(proves_at_most(problem.kept, kShortRun) ? kShortRunWayBits : kWayBits) {}

  void add_to(Variant& variant) {
    if (proves_at_most(length_, tile_)) return variant.add_launch(sort_tiles());
    const int most_bits = target_.index_type == DType::I32 ? 31 : kLongestLineBits;
    const auto may_exceed = [&](int bits) { return bits < most_bits && !proves_at_most(length_, int64_t{1} << bits); };
    const Shape shape = {may_exceed(tile_bits_ + way_bits_) ? 2 : 1, problem_.lines.elements(), entries(tile_)};
    keys_ = variant.add_workspace({problem_.key_type, shape});
    positions_ = variant.add_workspace({target_.index_type, shape});
    variant.add_launch(sort_tiles());

    Runs last = {tile_, tile_bits_, 0};
    Dim merges;
    for (int bits = tile_bits_; may_exceed(bits + way_bits_); bits += way_bits_) {
      const int64_t span = int64_t{1} << bits, next = span << way_bits_;
      const Dim is_needed = exceeds(length_, next);
      variant.add_launch(merge({min(length_, span), bits * is_needed, merges % 2}, is_needed, false));
      merges = merges + is_needed;
      last = {last.span + (next - span) * is_needed, tile_bits_ + merges * way_bits_, merges % 2};
    }
    variant.add_launch(merge(last, exceeds(length_, tile_), true));
  }

 private:
  Dim run_length(const Dim& span) const { return min(problem_.kept, span); }  // The last may be shorter.
  Dim entries(const Dim& span) const { return length_ / span * run_length(span) + min(problem_.kept, length_ % span); }

  void put(GroupWriter& w, const Index& at, Value key, Value position) const {
    w.write(*keys_, at, key);
    w.write(*positions_, at, position);
  }

  // A tile has a slot for each of several short lines, or is one slot, for a piece of a long line.
  Scheduled sort_tiles() {
    std::vector<BufferId> results = problem_.results;
    if (keys_) results.insert(results.end(), {*keys_, *positions_});
    GroupWriter w(graph_, group_, target_, results);
    const Dim thread = w.use_threads(std::min(kSortThreads, target_.max_invocations));
    const Buffer keys = w.k.shared("keys", problem_.key_type, tile_),
                 offsets = w.k.shared("offsets", DType::U32, tile_);

    Dim slot = 1;
    for (int bit = 0; bit < tile_bits_; ++bit) slot = slot + (1 << bit) * exceeds(length_, 1 << bit);
    const Shape slots = {problem_.lines.elements(), ceil_div(length_, tile_)};
    const Dim per_tile = tile_ / slot, first = w.group(0, ceil_div(slots.elements(), per_tile)) * per_tile;
    const Dim used = w.bind(w.value(min(slots.elements() - first, per_tile) * slot), tile_ + 1);
    const auto for_entries = [&](const auto& body) {
      w.for_range(ceil_div(used - thread, w.threads()), [&](const Dim& turn) {
        const Dim entry = w.bounded(turn * w.threads() + thread, tile_);
        const Index place = slots.unflatten(w.bounded(first + entry / slot, slots.elements()));
        body(w.value(entry), place[0], place[1], entry % slot);
      });
    };

    // What lies past a line's end sorts last.
    for_entries([&](Value entry, const Dim& line, const Dim& piece, const Dim& offset) {
      const Dim position = piece * tile_ + offset;
      const auto read = [&] { return problem_.key(w, problem_.lines.unflatten(line), w.bounded(position, length_)); };
      const Value exists = w.below(position, length_);
      keys.store(entry, w.guarded(exists, read, ~w.k.constant(problem_.key_type, 0)));
      offsets.store(entry, cast(w.value(offset), DType::U32));
    });
    w.k.barrier();
    run_network(w, keys, offsets, used);
    for_entries([&](Value entry, const Dim& line, const Dim& piece, const Dim& rank) {
      w.k.when(w.below(rank, min(problem_.kept, length_ - piece * tile_)), [&] {
        const Value key = keys.load(entry), offset = cast(offsets.load(entry), target_.index_type);
        const auto finish = [&] { problem_.store(w, problem_.lines.unflatten(line), rank, key, offset); };
        if (!keys_) return finish();
        w.k.when(w.below(length_, tile_ + 1), finish,
                 [&] { put(w, {0, line, piece * run_length(tile_) + rank}, key, w.value(piece * tile_) + offset); });
      });
    });
    return w.finish("sort_tiles");
  }

  // Each level merges pairs of runs that start 2^level apart. It compares one with the other reversed, which leaves the
  // better half in the first, and then sorts what is kept by comparisons at halving distances.
  void run_network(GroupWriter& w, const Buffer& keys, const Buffer& offsets, const Dim& used) const {
    const auto word = [&](const Dim& dim) { return cast(w.value(dim), DType::U32); };
    const auto low_bits = [](Value x, Value count) { return x & ((1 << count) - 1); };
    const Value thread = word(w.thread()), entries = word(used);
    const Value kept_bits = word(bits_to_count(problem_.kept, tile_bits_));
    w.k.loop(0, word(bits_to_count(length_, tile_bits_)), [&](Value level) {
      // Orders 2^bits pairs of entries in each merge. `pair` says where one lies, from the merge's start.
      const auto compare = [&](Value bits, const std::function<std::array<Value, 2>(Value)>& pair) {
        const Value pairs = entries >> (level + 1) << bits;
        w.k.loop(0, (pairs + (w.threads() - 1) - thread) / w.threads(), [&](Value turn) {
          const Value number = turn * w.threads() + thread, start = number >> bits << (level + 1);
          const auto [low, high] = pair(low_bits(number, bits));
          order(keys, offsets, start + low, start + high);
        });
        w.k.barrier();
      };
      const Value run_bits = smaller(level, kept_bits), last = (1 << level) + (1 << run_bits) - 1;
      compare(run_bits, [&](Value i) { return std::array{i, last - i}; });
      w.k.loop(0, run_bits, [&](Value step) {
        const Value bit = run_bits - 1 - step;
        compare(smaller(level + 1, kept_bits) - 1, [&](Value i) {
          const Value low = i + i - low_bits(i, bit);
          return std::array{low, low + (1 << bit)};
        });
      });
    });
  }

  static void order(const Buffer& keys, const Buffer& offsets, Value low, Value high) {
    const Value a = keys.load(low), b = keys.load(high), a_offset = offsets.load(low), b_offset = offsets.load(high);
    const Value is_less = b < a, is_tied = equal(a, b);
    keys.builder->when(is_less | (is_tied & (b_offset < a_offset)), [&] {
      keys.store(low, b);
      keys.store(high, a);
      offsets.store(low, b_offset);
      offsets.store(high, a_offset);
    });
  }

  // A team takes an entry, and counts the entries that go before it.
  Scheduled merge(const Runs& from, const Dim& is_needed, bool is_last) {
    GroupWriter w(graph_, group_, target_, is_last ? problem_.results : std::vector<BufferId>{*keys_, *positions_});
    const int64_t most_ways = int64_t{1} << way_bits_;
    const int64_t ways = is_last ? min(ceil_div(length_, from.span), most_ways).range().max : most_ways;
    const int64_t searches = std::min<int64_t>(ways, kSearchesPerThread);
    w.use_teams((ways + searches - 1) / searches, kSearchesPerThread);
    const auto kept_bits = static_cast<int64_t>(std::bit_width<uint64_t>(problem_.kept.range().max));
    w.for_rows({problem_.lines.elements() * is_needed, entries(from.span)}, 0, [&](const Index& task) {
      // Out of the algebra's sight, so that launches which differ only in these share a kernel.
      const auto held = [&](const Dim& x) { return x.is_constant() ? x : w.bind(w.value(x), x + 1); };
      const Dim count = held(entries(from.span)), stride = held(run_length(from.span)), side = held(from.side);
      const Dim bits = held(min(from.span_bits + 1, kept_bits));
      const Index source = {side, task[0], task[1]};
      const Value key = w.read(*keys_, source);
      const Dim run = w.bind(w.value(task[1] / stride), length_), merged = is_last ? 0 : run / ways;
      std::vector<Dim> others, lengths;
      for (int64_t i = 0; i < searches; ++i) {
        others.push_back(min(merged * ways + w.member() * searches + i, ceil_div(count, stride)));
        lengths.push_back(min(count - others.back() * stride, stride));
      }
      const std::vector<Value> found = bisect(w, bits, lengths, [&](size_t i, const Dim& position, Value exists) {
        const Dim offset = keys_->type.shape.flatten(source.with(-1, others[i] * stride + position));
        const Value other = w.load_or_zero(w.buffer(*keys_), offset, exists);
        const Value is_less = other < key, is_tied = equal(other, key);
        return is_less | (is_tied & w.below(others[i] * stride + position, task[1]));
      });
      const auto own = [&](int i) { return found[i]; };
      const Value rank = w.reduce_team(combine_pairwise(0, searches, own, std::plus<>()), std::plus<>());
      w.once_per_team([&] {
        w.k.when(rank < w.value(problem_.kept), [&] {
          const Dim place = w.bind(rank, problem_.kept);
          const Value position = w.read(*positions_, source);
          if (is_last) return problem_.store(w, problem_.lines.unflatten(task[0]), place, key, position);
          put(w, {1 - side, task[0], merged * held(run_length(from.span * ways)) + place}, key, position);
        });
      });
    });
    return w.finish("merge_runs");
  }

  const Graph& graph_;
  const Group& group_;
  const Target& target_;
  const SortProblem& problem_;
  Dim length_;
  int tile_bits_, tile_, way_bits_;
  std::optional<Workspace> keys_, positions_;  // [side, line, entry]
};

}  // namespace

Dim bits_to_count(const Dim& extent, int most) {
  Dim bits;
  for (int bit = 0; bit < most; ++bit) bits = bits + exceeds(extent, int64_t{1} << bit);
  return bits;
}

std::vector<Value> bisect(Indexer& w, const Dim& bits, const std::vector<Dim>& lengths,
                          const std::function<Value(size_t, const Dim&, Value)>& passes) {
  std::vector<Var> counts;
  while (counts.size() < lengths.size()) counts.push_back(w.k.var(w.k.constant(w.target.index_type, 0)));
  w.for_range(bits, [&](const Dim& turn) {
    const Value step = 1 << w.value(bits - 1 - turn);
    for (size_t i = 0; i < counts.size(); ++i) {
      const Value count = counts[i].get(), last = count + (step - 1), exists = last < w.value(lengths[i]);
      const Value is_passed = exists & passes(i, w.bind(last, int64_t{1} << kLongestLineBits), exists);
      counts[i].set(select(is_passed, last + 1, count));
    }
  });
  std::vector<Value> found(counts.size());
  std::ranges::transform(counts, found.begin(), &Var::get);
  return found;
}

void add_merge_sort(Variant& variant, const Graph& graph, const Group& group, const Target& target,
                    const SortProblem& problem) {
  MergeSort(graph, group, target, problem).add_to(variant);
}

Variant schedule_merge_sort(const Graph& graph, const Group& group, const Target& target) {
  const Node& node = graph[*group.anchor];
  const TensorType& rows = graph[node.inputs[0]].type;
  const auto store = [](GroupWriter& w, const Index& line, const Dim& rank, Value /*key*/, Value position) {
    w.store_root(w.shape().flatten(line.append({rank})), position);
  };
  Variant variant;
  add_merge_sort(variant, graph, group, target,
                 {rows.shape.drop_back(1),
                  rows.shape[-1],
                  node.type.shape[-1],
                  sort_key_type(rows.dtype),
                  sort_key,
                  store,
                  {group.root()}});
  return variant;
}

}  // namespace rlxc
