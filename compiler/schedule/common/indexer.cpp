#include "compiler/schedule/common/indexer.h"

#include <algorithm>
#include <bit>

namespace rlxc {
namespace {

using Kind = Dim::Atom::Kind;

constexpr size_t kMostGenericArguments = 128;  // A GPU has room for only so many, and later constants stay in the code.
constexpr int kMostShuffledVectors = 8;
constexpr int kScatterCycles = 24, kDivisionCycles = 6;

}  // namespace

Value Indexer::value(const Dim& dim) { return emit(expand(dim)); }

Dim Indexer::expand(const Dim& dim) const {
  return recombine(dim.substitute([&](const Dim::Atom& symbol) { return variables_[symbol.last_index].expansion; }));
}

Value Indexer::host_value(const Dim& dim) {
  if (dim.is_constant() && !is_generic) return k.constant(target.index_type, dim.offset());
  if (!target.is_simt()) return argument(dim);
  int alignment = kWidestAccess;  // Spelled out as a factor, so that lowering can see it.
  while (dim % alignment != 0) alignment /= 2;
  return cast(argument(dim / alignment), target.index_type) * alignment;
}

Value Indexer::argument(const Dim& dim) {
  if (dim.is_constant() && !is_generic) return k.constant(DType::I64, dim.offset());
  const uint32_t number = argument_number(dim);
  return arguments_[number];
}

uint32_t Indexer::argument_number(const Dim& dim) {
  const size_t position = is_generic ? arguments_.size() : std::ranges::find(scalars, dim) - scalars.begin();
  if (position == arguments_.size()) {
    scalars.push_back(dim);
    arguments_.push_back(k.argument());
    is_generic = is_generic && arguments_.size() < kMostGenericArguments;
  }
  return static_cast<uint32_t>(position);
}

// Adds the terms of outer loops first, so that the optimiser can hoist every partial sum. The constant comes last,
// where it folds into an address.
Value Indexer::emit(const Dim& expanded) {
  // Terms that have the same index variables share one product, by a sum that the host works out.
  struct Product {
    std::multimap<int, const Dim::Atom*> factors;
    std::vector<Dim::Term> scale;
  };
  std::vector<Product> products;
  std::vector<Dim::Term> fixed;
  for (const Dim::Term& term : expanded.terms()) {
    Product own{{}, {{term.coefficient, {}}}};
    for (const Dim::Factor& factor : term.factors) {
      factor->last_index == 0 ? own.scale[0].factors.push_back(factor)
                              : void(own.factors.emplace(factor->last_index, factor.get()));
    }
    const auto same = std::ranges::find_if(products, [&](const Product& other) {
      const auto text = [](const auto& factor) -> const std::string& { return factor.second->text; };
      return std::ranges::equal(other.factors, own.factors, {}, text, text);
    });
    if (own.factors.empty()) {
      fixed.push_back(term);
    } else if (same == products.end()) {
      products.push_back(std::move(own));
    } else {
      same->scale.push_back(own.scale[0]);
    }
  }
  std::multimap<int, Value> addends;
  for (auto& [factors, terms] : products) {
    const Dim scale(0, std::move(terms));
    Value product = scale == 1 ? Value() : host_value(scale);
    for (const auto& [order, factor] : factors) product = product ? product * emit(*factor) : emit(*factor);
    addends.emplace(product.type.lanes > 1 ? INT32_MAX : factors.rbegin()->first, product);
  }
  if (addends.empty()) return host_value(expanded);
  Value sum = fixed.empty() ? Value() : host_value(Dim(0, fixed));
  for (const auto& [order, addend] : addends) sum = sum ? sum + addend : addend;
  return expanded.offset() == 0 ? sum : sum + host_value(expanded.offset());
}

Value Indexer::emit(const Dim::Atom& atom) {
  if (atom.kind == Kind::Symbol) return variables_[atom.last_index].value;
  const Value a = emit(atom.a), b = emit(atom.b);
  if (atom.kind == Kind::Min || atom.kind == Kind::Max) return atom.kind == Kind::Min ? smaller(a, b) : larger(a, b);
  const bool is_shift = atom.b.is_constant() && std::has_single_bit(static_cast<uint64_t>(atom.b.offset()));
  if (!is_shift) overhead += a.type.lanes > 1 ? kScatterCycles : kDivisionCycles;
  if (atom.a.range().min >= 0) {
    const DType bits = target.index_type == DType::I64 ? DType::U64 : DType::U32;
    return bitcast(binary(atom.kind == Kind::Div ? Opcode::Div : Opcode::Rem, bitcast(a, bits), bitcast(b, bits)),
                   target.index_type);
  }
  const Value quotient = select(a < 0, a - b + 1, a) / b;
  return atom.kind == Kind::Div ? quotient : a - quotient * b;
}

Value Indexer::below(const Dim& a, const Dim& b) {
  if (proves_below(a, b) || proves_at_most(b, a)) return k.constant(DType::Bool, proves_below(a, b));
  const Dim difference = tests.emplace_back(expand(a - b));
  ++overhead;
  if (lanes_ > 1 && difference.stride_of(lane_) != 0) {
    const Dim in_vectors = difference / lanes_;  // It has the same sign, and no lane if the bound is between vectors.
    if (in_vectors.stride_of(lane_) == 0) return emit(in_vectors) < 0;
  }
  return value(a) < value(b);
}

Dim Indexer::bind(Value value, const Dim& limit) {
  variables_.push_back({value, {}});
  return Dim::index(static_cast<int>(variables_.size()) - 1, limit);
}

Dim Indexer::bounded(const Dim& expression, const Dim& limit) {
  if (limit == 1) return 0;
  if (expression.is_constant() || (proves_at_most(0, expression) && proves_below(expression, limit))) return expression;
  variables_.push_back({{}, expand(expression)});
  return Dim::index(static_cast<int>(variables_.size()) - 1, limit);
}

Dim Indexer::clamped(const Dim& index, const Dim& limit) {
  return proves_below(index, limit) ? index : bind(smaller(value(index), value(limit - 1)), limit);
}

Dim Indexer::wrapped(const Dim& index, const Dim& limit) {
  const Value plain = value(index), end = value(limit);
  return bind(select(plain < end, plain, plain - end), limit);
}

Index Indexer::shortened(Index index, const Shape& limits) {
  constexpr size_t kLongestText = 800;
  const auto is_compound = [](const Dim::Term& term) {
    return std::ranges::any_of(term.factors, [](const Dim::Factor& factor) { return factor->kind != Kind::Symbol; });
  };
  for (int axis = 0; axis < index.rank(); ++axis) {
    if (std::ranges::none_of(index[axis].terms(), is_compound)) continue;
    const Dim expanded = expand(index[axis]);
    if (to_string(expanded).size() > kLongestText) index[axis] = bind(emit(expanded), limits[axis]);
  }
  return index;
}

Dim Indexer::group(int axis, const Dim& extent) {
  grid[axis] = extent;
  return extent == 1 ? 0 : bind(k.group_id(axis, target.index_type), extent);
}

void Indexer::for_range(const Dim& extent, const Loop& body) {
  if (extent == 1) return body(0);
  if (extent != 0) k.loop(0, value(extent), [&](Value index) { body(bind(index, extent)); });
}

void Indexer::for_unrolled(const Dim& extent, int unroll, const Loop& body) {
  const Dim rounds = extent / unroll;
  for_range(rounds, [&](const Dim& round) {
    for (int i = 0; i < unroll; ++i) body(bounded(round * unroll + i, extent));
  });
  for_range(extent % unroll, [&](const Dim& i) { body(bounded(rounds * unroll + i, extent)); });
}

void Indexer::for_each(const Shape& shape, const std::function<void(const Index&)>& body) {
  if (shape.rank() == 0) return body({});
  for_each(shape.drop_back(1),
           [&](const Index& outer) { for_range(shape[-1], [&](const Dim& inner) { body(outer.append({inner})); }); });
}

void Indexer::with_lanes(int lanes, const Loop& body) {
  with_lane(new_lane(lanes), [&] { body(lane_); });
}

void Indexer::with_lane(const Dim& lane, const Builder::Block& body) {
  lanes_ = static_cast<int>(lane.range().max) + 1;
  lane_ = lane;
  body();
  lanes_ = 1;
}

void Indexer::with_vector(const Dim& first, const Dim& extent, int lanes, const Loop& body) {
  k.when(below(first, extent), [&] {
    with_lanes(lanes, [&](const Dim& lane) {
      if (extent % lanes != 0) mask_ = below(first + lane, extent);
      body(bounded(first + lane, extent));
      mask_ = {};
    });
  });
}

void Indexer::for_lanes(const Dim& extent, int lanes, const Loop& body, const std::optional<Dim>& work_per_index) {
  if (extent == 1) return body(0);
  const Dim share = work_per_index ? max(kWorkPerGroup / max(*work_per_index * lanes, 1), 1) : 0;
  if (!work_per_index || proves_at_most(ceil_div(extent, lanes), share)) {
    return for_vectors(extent, lanes, 0, extent / lanes + 1, body);
  }
  for_vectors(extent, lanes, group(0, ceil_div(ceil_div(extent, lanes), share)) * share, share, body);
}

void Indexer::for_vectors(const Dim& extent, int lanes, const Dim& first, const Dim& count, const Loop& body) {
  const Dim whole = extent / lanes, rest = extent % lanes;
  const auto run = [&](const Dim& vector) {
    with_lanes(lanes, [&](const Dim& lane) { body(bounded(vector * lanes + lane, extent)); });
  };
  for_range(min(count, whole - first), [&](const Dim& vector) { run(first + vector); });
  if (rest == 0) return;
  k.when(below(0, rest) & within(whole - first, count), [&] {
    mask_ = k.ramp({DType::I32, lanes}) < cast(value(rest), DType::I32);
    run(whole);
    mask_ = {};
  });
}

Value Indexer::guarded(Value condition, const std::function<Value()>& compute, Value otherwise) {
  if (condition.type.lanes == 1) {
    const Var result = k.var(otherwise, lanes_);
    k.when(condition, [&] { result.set(compute()); });
    return result.get();
  }
  const auto outside = std::pair(mask_, is_guarded_);
  mask_ = mask_ ? mask_ & condition : condition;
  is_guarded_ = true;
  const Value inside = compute();
  std::tie(mask_, is_guarded_) = outside;
  return select(condition, inside, otherwise);
}

Indexer::Address Indexer::address(const Dim& offset, bool may_be_uniform) {
  const Dim expanded = expand(offset);
  if (lanes_ == 1) return {emit(expanded), 1};
  const std::optional<Dim> stride = expanded.stride_of(lane_);
  if (stride == 1 || (stride == 0 && may_be_uniform)) {
    const Value first = emit(expanded - *stride * lane_);
    if (first.type.lanes == 1) return {first, stride == 0 ? 1 : lanes_};
  }
  ++scattered_accesses;
  overhead += kScatterCycles;
  const Value each = emit(expanded);
  return {each.type.lanes > 1 ? each : each + k.literal({target.index_type, lanes_}, 0), lanes_};
}

Dim Indexer::in_lane(const Dim& expanded, int lane) const {
  return expanded.substitute(
      [&](const Dim::Atom& symbol) { return &symbol == lane_.as_atom() ? std::optional<Dim>(lane) : std::nullopt; });
}

// If the lanes' elements lie at fixed distances within a few vectors. Nothing beyond the live ones is touched.
Value Indexer::load_by_shuffles(const Buffer& buffer, const Dim& expanded) {
  const Dim first = in_lane(expanded, 0), pattern = expanded - first;
  if (pattern == 0 || pattern == lane_) return {};
  int64_t low = 0, high = 0;
  for (int lane = 1; lane < lanes_; ++lane) {
    const Dim distance = in_lane(pattern, lane);
    if (!distance.is_constant()) return {};
    low = std::min(low, distance.offset());
    high = std::max(high, distance.offset());
  }
  const int64_t span = high - low + 1, stride = pattern.stride_of(lane_).value_or(0).offset();
  if (span > int64_t{kMostShuffledVectors} * lanes_ || (mask_ && stride == 0)) return {};
  const Value start = emit(first + low);
  if (start.type.lanes > 1) return {};

  const int before = overhead;
  const Value ramp = emit(lane_), picks = emit(pattern - low);
  overhead = before;
  Value result;
  for (int64_t next = 0; next < span; next += lanes_, ++overhead) {
    const bool is_masked = mask_ || span < lanes_;
    const int64_t from = is_masked ? next : std::min(next, span - lanes_);
    Value is_read = is_masked ? ramp + from < span : Value();
    if (mask_) {
      const Value position = ramp + (from + low), reader = position / stride;
      is_read = is_read & equal(reader * stride, position) & shuffle(mask_, mask_, reader);
    }
    const Value part = buffer.load(start + from, lanes_, is_read);
    result =
        result ? shuffle(result, part, select(picks < from, ramp, picks - from + lanes_)) : shuffle(part, part, picks);
  }
  return result;
}

Value Indexer::load(const Buffer& buffer, const Dim& offset) {
  if (lanes_ > 1 && !target.is_simt() && !is_generic) {
    if (const Value shuffled = load_by_shuffles(buffer, expand(offset))) return shuffled;
  }
  // One scalar load can serve all lanes, unless none may be live: then its address need not exist.
  const auto [index, lanes] = address(offset, !is_guarded_ || offset.last_index() == 0);
  return buffer.load(index, lanes, lanes > 1 ? mask_ : Value());
}

Value Indexer::load_or_zero(const Buffer& buffer, const Dim& offset, Value condition) {
  if (mask_) condition = condition & mask_;
  const auto [index, lanes] = address(offset, condition.type.lanes == 1);
  return buffer.load(index, lanes, condition);
}

int Indexer::count_gathers(const Shape& shape, int axis, const std::function<void(const Index&)>& read) {
  Index index;
  for (const Dim& extent : shape) index.push_back(any_index(extent));
  with_lanes(target.lanes,
             [&](const Dim& lane) { read(index.with(axis, bounded(index[axis] * target.lanes + lane, shape[axis]))); });
  return scattered_accesses;
}

bool Indexer::is_aligned_vector(const Dim& offset) const {
  const Dim expanded = expand(offset);
  return expanded.stride_of(lane_) == 1 && (expanded - lane_) % lanes_ == 0;
}

void Indexer::store(const Buffer& buffer, const Dim& offset, Value x) {
  const auto [index, lanes] = address(offset, false);
  buffer.store(index, x, lanes, mask_ && may_store_ ? mask_ & may_store_ : mask_ ? mask_ : may_store_);
}

Value Indexer::load_words(const Buffer& buffer, const Dim& offset) {
  const int depth = 4 / size_of(buffer.dtype);
  const Dim expanded = expand(offset);
  const std::optional<Dim> stride = lanes_ == 1 ? 0 : expanded.stride_of(lane_);
  if (mask_ || (stride != 0 && stride != depth)) return {};
  const int words = stride == 0 ? 1 : lanes_;
  return regroup_bits(buffer.load(emit(expanded - *stride * lane_), words * depth), {DType::I32, words});
}

void Indexer::store_words(const Buffer& buffer, const Dim& offset, Value words) {
  const int depth = 4 / size_of(buffer.dtype);
  if (words.type.lanes < lanes_) words = k.var(words, lanes_).get();
  buffer.store(emit(expand(offset) - lane_ * (lanes_ == 1 ? 0 : depth)),
               regroup_bits(words, {buffer.dtype, lanes_ * depth}), lanes_ * depth);
}

void Indexer::store_once(const Buffer& buffer, const Dim& offset, Value x, const Dim& position) {
  const Value is_first = below(in_lane(expand(position), 0), 1);
  buffer.store(value(in_lane(expand(offset), 0)), x, 1, may_store_ ? is_first & may_store_ : is_first);
}

void Indexer::storing_where(Value condition, const Builder::Block& body) {
  const Value outside = std::exchange(may_store_, may_store_ ? may_store_ & condition : condition);
  body();
  may_store_ = outside;
}

}  // namespace rlxc
