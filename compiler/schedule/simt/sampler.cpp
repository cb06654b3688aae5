// A workgroup takes a chunk of the vocabulary, for one row of the batch. What a launch needs to know of all chunks,
// each of its workgroups works out for itself from what the launch before left.
//
//   maxima   finds each chunk's likeliest token. For greedy decoding, `argmax` then takes the best of those.
//   digits   for top-k, counts one byte of the keys: four of these are a radix selection of the k-th logit.
//   weigh    gives each token its weight, and each chunk their sum.
//   draw     draws a token. For top-p it then sums the weights ahead of that, and the next round keeps it or draws
//            again among those. The first rounds are spread over the device; the last launch does all that remain.
//
// Logits are read as bits, so no device's view of NaN or denormals matters.

#include "compiler/schedule/simt/sampler.h"

#include <bit>

#include "compiler/kernel/soft_double.h"

namespace rlxc {
namespace {

using Part = SamplerSchedule::Part;

constexpr int kChunkTokens = 1024, kMostSamplerThreads = 256;
constexpr int kDigitBits = 8, kBins = 1 << kDigitBits, kDigits = 32 / kDigitBits;
constexpr int kSpreadRounds = 3;  // They are too few for 3% of tokens at most, if top-p is 0.5 or more.
// Each round shrinks the weight that is left by a uniform factor, so more than these have a chance below 1e-60.
constexpr int kMostRounds = 128;

constexpr uint32_t kZeroKey = 1U << 31, kInfinityBits = 0x7f800000;
constexpr uint32_t kInfinityKey = kZeroKey + kInfinityBits, kMinusInfinityKey = kZeroKey - kInfinityBits;

// A tally is what a round leaves for the next: the rank of the token drawn last, which is the pivot; the weight of the
// nucleus, as a double; the number of draws; and for each chunk, the weight that is ahead of the pivot.
constexpr int kPivot = 0, kNucleus = 1, kDraws = 2, kFirstSum = 3;

constexpr int word_at(size_t offset) { return static_cast<int>(offset / sizeof(uint64_t)); }

// Keys are ordered as the logits are. The two zeros have one key, and NaN has the highest.
Value key_of(Value logit) {
  const Value size = logit & INT32_MAX;
  return select(size > kInfinityBits, UINT32_MAX, select(equal(logit, size), kZeroKey + size, kZeroKey - size));
}

// One token is ahead of another if its rank is higher: it has a larger logit, or an equal one and a lower id.
Value rank_of(Value logit, Value token) { return cast(key_of(logit), DType::U64) << 32 | cast(~token, DType::U64); }
Value key_in(Value rank) { return cast(rank >> 32, DType::U32); }
Value token_in(Value rank) { return ~cast(rank, DType::U32); }

// One row's part of a buffer.
struct RowBuffer {
  Buffer whole;
  Value start, stride;

  Value load(const Operand& index) const { return whole.load(start + stride * index); }
  void store(const Operand& index, const Operand& x) const { whole.store(start + stride * index, x); }
  void add(const Operand& index, const Operand& x) const { whole.atomic(Opcode::Add, start + stride * index, x); }
};

class SamplerWriter {
 public:
  SamplerWriter(int64_t vocabulary, const Target& target)
      : vocabulary_(vocabulary),
        chunks_((vocabulary + kChunkTokens - 1) / kChunkTokens),
        threads_(std::min(kMostSamplerThreads, target.max_invocations)),
        k({static_cast<uint32_t>(threads_), 1, 1}),
        thread_(k.local_id(0)),
        group_(k.group_id(0)),
        row_(k.group_id(1)),
        rows_(argument()),
        logits_(read(Part::Logits)),
        scratch_(k.shared("scratch", DType::U64, threads_)) {}

  int64_t chunks() const { return chunks_; }

  std::map<Part, TensorType> workspaces() const {
    return {{Part::Maxima, {DType::U64, {chunks_}}},
            {Part::Histograms, {DType::U32, {kDigits, kBins}}},
            {Part::Weights, {DType::U64, {chunks_, kChunkTokens}}},
            {Part::Tallies, {DType::U64, {2, tally_words()}}}};
  }

  SamplerSchedule::Kernel maxima() {
    const RowBuffer maxima = write(Part::Maxima), histograms = write(Part::Histograms);
    Value best = word(0);
    for (const Value token : tokens_of(group_)) best = larger(best, rank_at(token));
    best = scan(best, Opcode::Max).total;
    once([&] { maxima.store(group_, best); });
    k.when(equal(group_, 0), [&] { share_out(kDigits * kBins, [&](Value bin) { histograms.store(bin, 0); }); });
    return finish("sample_maxima");
  }

  SamplerSchedule::Kernel argmax() {
    const Value best = likeliest(read(Part::Maxima));
    const RowBuffer choice = write(Part::Choice);
    once([&] { choose(choice, best); });
    return finish("sample_argmax");
  }

  SamplerSchedule::Kernel digits() {
    const RowBuffer settings = read(Part::Settings), histograms = write(Part::Histograms);
    const Buffer counts = k.shared("counts", DType::U32, kBins);
    const Value digit = argument(), shift = 32 - kDigitBits - kDigitBits * digit;
    share_out(kBins, [&](Value bin) { counts.store(bin, 0); });
    const Value known = kth_key(settings, histograms, digit);
    k.barrier();
    for (const Value token : tokens_of(group_)) {
      const Value bin = (key_of(logit_at(token)) ^ known) >> shift;
      k.when((token < vocabulary_) & (bin < kBins), [&] { counts.atomic(Opcode::Add, kBins - 1 - bin, 1); });
    }
    k.barrier();
    share_out(kBins, [&](Value bin) {
      const Value count = counts.load(bin);
      k.when(count > 0, [&] { histograms.add(digit * kBins + bin, count); });
    });
    return finish("sample_digits");
  }

  SamplerSchedule::Kernel weigh() {
    const RowBuffer settings = read(Part::Settings), maxima = read(Part::Maxima), histograms = read(Part::Histograms);
    const RowBuffer weights = write(Part::Weights), tallies = write(Part::Tallies);
    const Value least = larger(kth_key(settings, histograms, argument()), kMinusInfinityKey + 1);
    const Value best = likeliest(maxima), largest = logit_at(token_in(best));
    const Value is_finite = (largest & INT32_MAX) < kInfinityBits;
    const Var sum = k.var(word(0));
    share_out(kChunkTokens, [&](Value position) {
      const Value token = group_ * kChunkTokens + position, logit = logit_at(token);
      const Value is_candidate = (token < vocabulary_) & (key_of(logit) >= least);
      const Value weight = select(is_finite, select(is_candidate, weight_of(settings, largest, logit), 0),
                                  cast(equal(token, token_in(best)), DType::U64));
      weights.store(token, weight);
      sum.set(sum + weight);
    });
    const Value total = scan(sum.get(), Opcode::Add).total;
    once([&] { tallies.store(group_ + kFirstSum, total); });
    k.when(equal(group_, 0) & (thread_ < kFirstSum), [&] { tallies.store(thread_, 0); });
    return finish("sample_weigh");
  }

  // A round reads one of two tallies and writes the other. Once a token is accepted, further rounds change nothing.
  SamplerSchedule::Kernel draw() {
    const RowBuffer settings = read(Part::Settings), weights = read(Part::Weights);
    const RowBuffer tallies = write(Part::Tallies), choice = write(Part::Choice);
    const Value first_round = argument(), is_last_launch = argument() > 0;
    const Value top_p = settings.load(word_at(offsetof(SamplerSettings, top_p)));
    const int state_word = word_at(offsetof(SamplerChoice, random_state));

    k.loop(first_round, select(is_last_launch, kMostRounds, first_round + 1), [&](Value round) {
      const Value from = (round & 1) * tally_words(), to = tally_words() - from;
      const Var pivot = k.var(tallies.load(from + kPivot)), draws = k.var(tallies.load(from + kDraws));
      const auto weight_ahead = [&](Value token) { return select(rank_at(token) > pivot, weights.load(token), 0); };
      const Sums chunks = add_up(chunks_, [&](Value chunk) { return tallies.load(from + kFirstSum + chunk); });
      const Value total = soft_double::of_integer(chunks.total);
      const Value nucleus = select(equal(draws, 0), soft_double::multiply(top_p, total), tallies.load(from + kNucleus));
      const Value draws_again = nucleus <= total;

      k.when(draws_again, [&] {
        draws.set(draws + 1);
        const Value random = mix_random_state(choice.load(state_word) + draws * kRandomStep);
        const Found chunk = find(chunks, multiply_high(random, chunks.total));
        const Value start = chunk.index * kChunkTokens;
        const Sums tokens = add_up(kChunkTokens, [&](Value position) { return weight_ahead(start + position); });
        pivot.set(rank_at(start + find(tokens, chunk.rest).index));
      });
      const Value is_accepted = ~draws_again | equal(top_p, std::bit_cast<uint64_t>(1.0));
      k.when(is_last_launch & (is_accepted | equal(round, kMostRounds - 1)), [&] {
        once([&] {
          choose(choice, pivot.get());
          // The host takes an infinite logit without a draw.
          const Value used = select(key_in(pivot.get()) < kInfinityKey, draws, 0);
          choice.store(state_word, choice.load(state_word) + used * kRandomStep);
        });
        k.return_();
      });

      k.loop(group_, select(is_last_launch, chunks_, group_ + 1), [&](Value chunk) {
        const Var sum = k.var(tallies.load(from + kFirstSum + chunk));
        k.when(draws_again & (sum > 0), [&] {
          Value own = word(0);
          for (const Value token : tokens_of(chunk)) own = own + weight_ahead(token);
          sum.set(scan(own, Opcode::Add).total);
        });
        once([&] { tallies.store(to + kFirstSum + chunk, sum); });
      });
      k.when(equal(group_ | thread_, 0), [&] {
        tallies.store(to + kPivot, pivot);
        tallies.store(to + kNucleus, nucleus);
        tallies.store(to + kDraws, draws);
      });
      k.barrier(Ordering::Device);
    });
    return finish("sample_draw");
  }

 private:
  using Term = std::function<Value(Value index)>;

  struct Scan {
    Value through, total;  // Of the threads up to and with this one, and of all.
  };

  // A list of numbers, of which each thread has added up a run.
  struct Sums {
    Term term;
    int64_t run;
    Value before, own, total;
  };

  struct Found {
    Value index, rest;
  };

  RowBuffer declare(Part part, Access access) {
    constexpr const char* kNames[] = {"logits", "settings", "choice", "maxima", "histograms", "weights", "tallies"};
    kernel_.buffers.push_back(part);
    if (access != Access::Read) kernel_.writes.push_back(part);
    const DType dtype = part == Part::Logits || part == Part::Histograms ? DType::U32 : DType::U64;
    const Buffer whole = k.declare({.name = kNames[static_cast<int>(part)], .dtype = dtype, .access = access});
    if (part == Part::Choice) return {whole, row_, rows_};  // As `choice_word` has it.
    const int64_t size = part == Part::Logits     ? vocabulary_
                         : part == Part::Settings ? word_at(sizeof(SamplerSettings))
                                                  : workspaces().at(part).shape.elements().offset();
    return {whole, row_ * size, index(1)};
  }
  RowBuffer read(Part part) { return declare(part, Access::Read); }
  RowBuffer write(Part part) { return declare(part, Access::ReadWrite); }

  SamplerSchedule::Kernel finish(const std::string& name) {
    kernel_.name = name;
    kernel_.program = k.finish();
    kernel_.program.checks_bounds = false;
    return std::move(kernel_);
  }

  int64_t tally_words() const { return kFirstSum + chunks_; }
  Value word(uint64_t number) { return k.constant(DType::U64, number); }
  Value index(int64_t number) { return k.constant(DType::U32, number); }
  Value argument() { return cast(k.argument(), DType::U32); }
  void once(const Builder::Block& body) { k.when(equal(thread_, 0), body); }

  // Past the vocabulary's end, the last logit repeats.
  Value logit_at(Value token) const { return logits_.load(smaller(token, vocabulary_ - 1)); }
  Value rank_at(Value token) const { return rank_of(logit_at(token), token); }

  // This thread's share of a chunk, for work that is worth unrolling.
  std::vector<Value> tokens_of(Value chunk) const {
    std::vector<Value> tokens;
    for (int start = 0; start < kChunkTokens; start += threads_)
      tokens.push_back(chunk * kChunkTokens + thread_ + start);
    return tokens;
  }

  void share_out(int64_t count, const std::function<void(Value)>& body) {
    k.loop(0, index((count + threads_ - 1) / threads_), [&](Value turn) {
      const Value item = turn * threads_ + thread_;
      count % threads_ == 0 ? body(item) : k.when(item < count, [&] { body(item); });
    });
  }

  // Of u64s, with an operation for which 0 is the identity.
  Scan scan(Value x, Opcode combine) {
    const Var through = k.var(x);
    scratch_.store(thread_, x);
    k.barrier();
    k.loop(0, index(std::countr_zero<unsigned>(threads_)), [&](Value level) {
      const Value distance = 1 << level;
      through.set(binary(combine, through, scratch_.load(thread_ - distance, 1, distance <= thread_)));
      k.barrier();
      scratch_.store(thread_, through);
      k.barrier();
    });
    const Value total = scratch_.load(threads_ - 1);
    k.barrier();
    return {through.get(), total};
  }

  Sums add_up(int64_t count, const Term& term) {
    const int64_t run = (count + threads_ - 1) / threads_;
    const Term padded = [=](Value i) { return select(i < count, term(smaller(i, count - 1)), 0); };
    const Var own = k.var(word(0));
    k.loop(0, index(run), [&](Value turn) { own.set(own + padded(thread_ * run + turn)); });
    const auto [through, total] = scan(own.get(), Opcode::Add);
    return {padded, run, through - own, own.get(), total};
  }

  // With the numbers laid end to end: the one that covers `point`, which is below their total, and how far in it lies.
  Found find(const Sums& sums, Value point) {
    const Var rest = k.var(point - sums.before);  // Where it would be negative, it wraps to more than any total.
    k.when(rest < sums.own, [&] {
      k.loop(0, index(sums.run), [&](Value turn) {
        const Value i = thread_ * sums.run + turn, term = sums.term(i);
        k.when(rest < term, [&] {
          scratch_.store(0, cast(i, DType::U64));
          scratch_.store(1, rest);
        });
        rest.set(rest - term);
      });
    });
    k.barrier();
    const Found found{cast(scratch_.load(0), DType::U32), scratch_.load(1)};
    k.barrier();
    return found;
  }

  Value likeliest(const RowBuffer& maxima) {
    const Var best = k.var(word(0));
    share_out(chunks_, [&](Value chunk) { best.set(larger(best, maxima.load(chunk))); });
    return scan(best.get(), Opcode::Max).total;
  }

  // The first `digits` of the k-th largest key, and zeros after them. A histogram begins with its highest digit.
  Value kth_key(const RowBuffer& settings, const RowBuffer& histograms, Value digits) {
    const Var key = k.var(index(0)), ahead = k.var(settings.load(word_at(offsetof(SamplerSettings, top_k))) - 1);
    k.loop(0, digits, [&](Value digit) {
      const auto count = [&](Value bin) { return cast(histograms.load(digit * kBins + bin), DType::U64); };
      const Found bin = find(add_up(kBins, count), ahead.get());
      key.set(key | (kBins - 1 - bin.index) << (32 - kDigitBits - kDigitBits * digit));
      ahead.set(bin.rest);
    });
    return key.get();
  }

  static Value weight_of(const RowBuffer& settings, Value largest, Value logit) {
    const Value scale = settings.load(word_at(offsetof(SamplerSettings, depth_scale)));
    const Value real = soft_double::multiply(soft_double::distance(largest, logit), scale);
    const Value depth = soft_double::to_integer(real);
    const auto factor = [&](size_t table, Value byte) {
      return settings.load((cast(byte, DType::U32) & 255) + word_at(table));
    };
    const Value whole =
        factor(offsetof(SamplerSettings, coarse), depth >> 8) * factor(offsetof(SamplerSettings, fine), depth);
    return select(real < std::bit_cast<uint64_t>(kWeightBits * kDepthUnit), whole >> (depth >> kDepthFractionBits), 0);
  }

  void choose(const RowBuffer& choice, Value rank) const {
    choice.store(word_at(offsetof(SamplerChoice, token)), cast(token_in(rank), DType::U64));
    choice.store(word_at(offsetof(SamplerChoice, logit_bits)), cast(logit_at(token_in(rank)), DType::U64));
  }

  int64_t vocabulary_, chunks_;
  int threads_;
  SamplerSchedule::Kernel kernel_;
  Builder k;
  Value thread_, group_, row_, rows_;
  RowBuffer logits_;
  Buffer scratch_;
};

}  // namespace

SamplerSchedule schedule_sampler(int64_t vocabulary, const Target& target) {
  using enum SamplingMethod;
  const auto writer = [&] { return SamplerWriter(vocabulary, target); };
  enum KernelNumber : uint8_t { kMaxima, kArgmax, kCountDigit, kWeigh, kDraw };
  SamplerSchedule schedule{writer().workspaces(),
                           {writer().maxima(), writer().argmax(), writer().digits(), writer().weigh(), writer().draw()},
                           {}};

  const int64_t chunks = writer().chunks();
  schedule.methods.push_back({{kMaxima, chunks}, {kArgmax, 1}});
  for (const SamplingMethod method : {Temperature, TopK, TopP, TopKThenTopP}) {
    const int digits = method == TopK || method == TopKThenTopP ? kDigits : 0;
    const int rounds = method == TopP || method == TopKThenTopP ? kSpreadRounds : 0;
    std::vector<SamplerSchedule::Launch>& launches = schedule.methods.emplace_back();
    launches.push_back({kMaxima, chunks});
    for (int digit = 0; digit < digits; ++digit) launches.push_back({kCountDigit, chunks, {digit}});
    launches.push_back({kWeigh, chunks, {digits}});
    for (int round = 0; round < rounds; ++round) launches.push_back({kDraw, chunks, {round, 0}});
    launches.push_back({kDraw, 1, {rounds, 1}});
  }
  return schedule;
}

}  // namespace rlxc
