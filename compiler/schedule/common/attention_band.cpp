#include "compiler/schedule/common/attention_band.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/indexing.h"
#include "compiler/schedule/common/attention.h"

namespace rlxc {
namespace {

class MaskReader {
 public:
  using Element = MaskBounds::Element;

  MaskReader(const Graph& graph, const Group& group, const Index& scores, MaskBounds& found)
      : graph_(graph), group_(group), query_(scores[-2]), key_(scores[-1]), found_(found) {}

  // Each of these two returns whether the bounds that it adds say everything.
  bool read_mask(Element mask) {
    mask = behind_views(mask);
    const Node& node = graph_[mask.node];
    if (!group_.contains(mask.node) || --steps_left_ < 0) return false;
    if (node.op == OpKind::Cast && is_float(graph_[node.inputs[0]].type.dtype)) return read_mask(input(mask, 0));
    if (node.op != OpKind::Select) return is_constant(mask, 0);
    return read_choice(mask, -HUGE_VAL, [&](const Element& otherwise) { return read_mask(otherwise); });
  }

  // A key is hidden unless `condition` has the value `shows`.
  bool read_condition(Element condition, bool shows) {
    using enum OpKind;
    condition = behind_views(condition);
    const Node& node = graph_[condition.node];
    if (!group_.contains(condition.node) || --steps_left_ < 0) return false;
    if (node.op == (shows ? And : Or)) {
      const bool first_is_exact = read_condition(input(condition, 0), shows);
      return read_condition(input(condition, 1), shows) && first_is_exact;
    }
    if (node.op == Xor && is_constant(input(condition, 1), 1)) return read_condition(input(condition, 0), !shows);
    if (node.op == Select) {
      return read_choice(condition, !shows, [&](const Element& otherwise) { return read_condition(otherwise, shows); });
    }
    if (node.op != Less && node.op != LessEqual) return is_constant(condition, shows);
    return add_bound(input(condition, shows ? 0 : 1), input(condition, shows ? 1 : 0), (node.op == Less) == shows);
  }

 private:
  struct Slopes {
    int64_t per_query = 0, per_key = 0;
  };

  Element input(const Element& x, size_t position) const {
    const NodeId id = graph_[x.node].inputs[position];
    return {id, broadcast_index(graph_[id].type.shape, x.index)};
  }

  Element behind_views(Element x) {
    while (info(graph_[x.node].op).role == Role::View && group_.contains(x.node) && --steps_left_ >= 0) x = viewed(x);
    return x;
  }
  Element viewed(const Element& view) const {
    return {graph_[view.node].inputs[0], source_index(graph_, graph_[view.node], view.index)};
  }

  bool is_constant(const Element& x, double value) {
    const Node& node = graph_[behind_views(x).node];
    return node.op == OpKind::Constant && node.attrs<ConstantAttrs>().value.as_real(node.type.dtype) == value;
  }

  // A select, one of whose choices is the value that hides.
  bool read_choice(const Element& select, double hides, const std::function<bool(const Element&)>& read_other) {
    const bool shows = is_constant(input(select, 2), hides);
    if (!shows && !is_constant(input(select, 1), hides)) return false;
    const bool condition_is_exact = read_condition(input(select, 0), shows);
    return read_other(input(select, shows ? 1 : 2)) && condition_is_exact;
  }

  bool add_bound(const Element& low, const Element& high, bool is_strict) {
    const std::optional<Slopes> rise = slopes_of_sum(high, low, -1);
    if (!rise || std::abs(rise->per_key) != 1 || (rise->per_query != 0 && rise->per_query != -rise->per_key)) {
      return false;
    }
    found_.bounds.push_back({low, high, is_strict, rise->per_query, rise->per_key});
    return true;
  }

  std::optional<Slopes> slopes_of_sum(const Element& a, const Element& b, int64_t sign) {
    const std::optional<Slopes> first = slopes_of(a), second = slopes_of(b);
    if (!first || !second) return {};
    return Slopes{first->per_query + sign * second->per_query, first->per_key + sign * second->per_key};
  }

  // Only i64 is sure not to wrap. The nodes need not be the group's, since only their meaning is asked for.
  std::optional<Slopes> slopes_of(const Element& x) {
    const Node& node = graph_[x.node];
    if (node.type.dtype != DType::I64 || --steps_left_ < 0) return {};
    const auto is_fixed = [&](const Dim& at) { return slope(at, query_) == 0 && slope(at, key_) == 0; };
    if (std::ranges::all_of(x.index, is_fixed)) return Slopes();
    if (info(node.op).role == Role::View) return slopes_of(viewed(x));
    if (node.op == OpKind::Add || node.op == OpKind::Sub) {
      return slopes_of_sum(input(x, 0), input(x, 1), node.op == OpKind::Add ? 1 : -1);
    }
    if (node.op != OpKind::Iota) return {};
    const std::optional<int64_t> per_query = slope(x.index[0], query_), per_key = slope(x.index[0], key_);
    return per_query && per_key ? std::optional(Slopes{*per_query, *per_key}) : std::nullopt;
  }

  static std::optional<int64_t> slope(const Dim& at, const Dim& position) {
    const std::optional<Dim> stride = position == 0 ? Dim(0) : recombine(at).stride_of(position);
    return stride && stride->is_constant() ? std::optional(stride->offset()) : std::nullopt;
  }

  const Graph& graph_;
  const Group& group_;
  Dim query_, key_;
  MaskBounds& found_;
  int steps_left_ = 200;  // Or the search could follow every path through a graph.
};

}  // namespace

MaskBounds::MaskBounds(const Graph& graph, const Group& group) {
  const Node& node = graph[*group.anchor];
  if (!node.attrs<AttentionAttrs>().has_mask) return;
  const Index scores = symbolic_index(node.type.shape.with(-1, graph[node.inputs[kKeys]].type.shape[-2]));
  const NodeId mask = node.inputs[kMask];
  is_exact = MaskReader(graph, group, scores, *this).read_mask({mask, broadcast_index(graph[mask].type.shape, scores)});
}

bool MaskBounds::is_causal() const {
  return std::ranges::any_of(bounds, [](const Bound& bound) { return bound.per_query > 0; });
}

bool MaskBounds::varies_along(int axis) const {
  const auto varies = [&](const Dim& at) {
    return at != at.substitute([&](const Dim::Atom& symbol) {
      return symbol.last_index == axis + 1 ? std::optional<Dim>(0) : std::nullopt;
    });
  };
  return std::ranges::any_of(bounds, [&](const Bound& bound) {
    return std::ranges::any_of(bound.low.index.append(bound.high.index), varies);
  });
}

Band::Band(GroupWriter& w, const Index& head, Held held, const Dim& first_held, const Dim& last_held, int64_t step)
    : w_(w),
      held_(held),
      step_(step),
      keys_(kv_length(w, head)),
      passing_(held == Held::Queries ? keys_ : w.shape()[-2]),
      steps_(ceil_div(passing_, step)) {
  const MaskBounds mask(w.graph(), w.fused());
  is_exact_ = mask.is_exact;
  has_edges_ = !mask.bounds.empty();
  end_key_ = w.value(keys_);
  read_bounds(mask, head);
  const Span earliest = seen_by(first_held), latest = seen_by(last_held);
  clear_ = {latest.first, earliest.end};
  if (!has_edges_ && held == Held::Queries) return;

  const Dim limit = ceil_div(w.input_shape(held == Held::Queries ? kKeys : kQueries)[-2], step) + 1;
  const Value first = earliest.first ? earliest.first / step : w.value(0);
  const Value is_wanted = held == Held::Queries ? first * step < latest.end : w.value(first_held) < end_key_;
  if (earliest.first) first_step_ = w.bind(select(is_wanted, first, 0), limit);
  steps_ = w.bind(select(is_wanted, larger((latest.end + (step - 1)) / step - first, 0), 0), limit);
}

// Each constant is the value of its formula for the first query and the first key.
void Band::read_bounds(const MaskBounds& mask, const Index& head) {
  constexpr int64_t kFar = int64_t{1} << 61;
  const Dim &queries = w_.shape()[-2], &keys = w_.input_shape(kKeys)[-2];
  const Index origin = head.append({0, 0});
  const auto at_origin = [&](const MaskBounds::Element& x) {
    Index index = x.index;
    for (int axis = 0; axis < index.rank(); ++axis) {
      index[axis] = index[axis].substitute([&](const Dim::Atom& symbol) {
        return symbol.last_index > 0 ? std::optional(origin[symbol.last_index - 1]) : std::nullopt;
      });
    }
    const Value value = w_.guarded(
        w_.below(0, min(queries, keys)), [&] { return w_.element(x.node, index); }, w_.k.constant(DType::I64, 0));
    return larger(smaller(value, kFar), -kFar);
  };
  const auto tighten = [](Value& bound, Value to, const auto& pick) { bound = bound ? pick(bound, to) : to; };
  for (const auto& [low, high, is_strict, per_query, per_key] : mask.bounds) {
    const Value above = at_origin(high), room = above - at_origin(low) - (is_strict ? 1 : 0);
    const Value most = w_.argument(max(queries, keys));
    const Value constant = cast(larger(smaller(room, most), -most), w_.target.index_type);
    if (per_query != 0) {
      tighten(per_key < 0 ? ahead_ : behind_, constant, smaller);
    } else if (per_key < 0) {
      tighten(end_key_, constant + 1, smaller);
    } else {
      tighten(first_key_, -constant, larger);
    }
  }
}

Band::Span Band::seen_by(const Dim& held) const {
  const bool holds_queries = held_ == Held::Queries;
  const Value at = w_.value(held), before = holds_queries ? behind_ : ahead_, after = holds_queries ? ahead_ : behind_;
  Span span = holds_queries ? Span{first_key_, end_key_} : Span{{}, w_.value(passing_)};
  if (before) span.first = span.first ? larger(span.first, at - before) : at - before;
  if (span.first) span.first = larger(span.first, 0);
  if (after) span.end = smaller(span.end, at + after + 1);
  return span;
}

Dim Band::start_of(const Dim& step) const {
  return w_.bounded(first_step_ + step,
                    ceil_div(w_.input_shape(held_ == Held::Queries ? kKeys : kQueries)[-2], step_)) *
         step_;
}

Value Band::cuts(const Dim& start) const {
  if (!has_edges_ && passing_ % step_ == 0) return w_.k.constant(DType::Bool, 0);
  const Value first = w_.value(start), at_end = clear_.end < first + step_;
  return clear_.first ? at_end | (first < clear_.first) : at_end;
}

Value Band::sees(const Dim& held, const Dim& start, const Dim& offset) const {
  const auto [first, end] = seen_by(held);
  const Value origin = w_.value(start), at = w_.value(offset), is_before_end = at < end - origin;
  return first ? is_before_end & (first - origin <= at) : is_before_end;
}

Value Band::is_open(const Dim& key) const {
  const Value at = w_.value(key);
  return first_key_ ? (at < end_key_) & (first_key_ <= at) : at < end_key_;
}

}  // namespace rlxc
