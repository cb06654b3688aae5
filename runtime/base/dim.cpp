#include "runtime/base/dim.h"

#include <algorithm>
#include <numeric>

namespace rlxc {
namespace {

using Atom = Dim::Atom;
using Kind = Atom::Kind;
using Term = Dim::Term;

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
constexpr size_t kMaxTerms = 4096, kMaxFactors = 128;
constexpr size_t kMaxAtomText = 16384;

Error too_large() { return Error("an extent is too large to represent").fix("check the model's shapes"); }

int64_t checked(__int128 value) {
  if (value < kLowest || value > kHighest) throw too_large();
  return static_cast<int64_t>(value);
}

int64_t saturate(__int128 value) { return static_cast<int64_t>(std::clamp<__int128>(value, kLowest, kHighest)); }

int64_t floor_div(int64_t a, int64_t b) { return b <= 0 ? 0 : a / b - (a % b < 0); }

Range operator*(Range a, Range b) {
  const auto [low, high] =
      std::minmax({__int128{a.min} * b.min, __int128{a.min} * b.max, __int128{a.max} * b.min, __int128{a.max} * b.max});
  return {saturate(low), saturate(high)};
}

bool factor_before(const Dim::Factor& a, const Dim::Factor& b) { return a != b && a->text < b->text; }

bool term_before(const Term& a, const Term& b) {
  return std::ranges::lexicographical_compare(a.factors, b.factors, factor_before);
}

bool same_factors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors, [](auto& x, auto& y) { return x == y || x->text == y->text; });
}

std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms(dim.terms().begin(), dim.terms().end());
  if (dim.offset() != 0) terms.push_back({dim.offset(), {}});
  return terms;
}

Dim of(Term term) { return {0, {std::move(term)}}; }

Dim without(Term term, size_t factor) {
  term.factors.erase(term.factors.begin() + static_cast<ptrdiff_t>(factor));
  return of(std::move(term));
}

Dim atom(Kind kind, const Dim& a, const Dim& b, Range range) {
  constexpr const char* kNames[] = {"", "div", "mod", "min", "max"};
  std::string text = fmt::format("{}({}, {})", kNames[static_cast<int>(kind)], a, b);
  if (text.size() > kMaxAtomText) throw too_large();
  const int last_index = std::max(a.last_index(), b.last_index());
  return Dim(std::make_shared<Atom>(Atom{kind, std::move(text), range, {}, a, b, 1, last_index}));
}

Dim apply(Kind kind, const Dim& a, const Dim& b) {
  return kind == Kind::Div ? a / b : kind == Kind::Mod ? a % b : kind == Kind::Min ? min(a, b) : max(a, b);
}

// value == quotient * divisor + rest, with as many whole terms in the quotient as the divisor's last term allows.
struct Split {
  Dim quotient, rest;

  Split(const Dim& value, const Dim& divisor) {
    const Term lead = divisor.is_constant() ? Term{divisor.offset(), {}} : divisor.terms().back();
    std::vector<Term> terms;
    for (const Term& term : value.terms()) {
      if (lead.coefficient <= 0 || term.coefficient % lead.coefficient != 0) continue;
      if (!std::ranges::includes(term.factors, lead.factors, factor_before)) continue;
      terms.push_back({term.coefficient / lead.coefficient, {}});
      std::ranges::set_difference(term.factors, lead.factors, std::back_inserter(terms.back().factors), factor_before);
    }
    quotient = Dim(divisor.is_constant() ? floor_div(value.offset(), divisor.offset()) : 0, std::move(terms));
    rest = value - quotient * divisor;
  }

  bool is_exact(const Dim& divisor) const {
    return rest == 0 || (proves_at_most(0, rest) && proves_below(rest, divisor));
  }
};

// A proper factor g of `divisor` with value == g * q + r and 0 <= r < g: 8 for (8 * i + lane) / 64.
std::optional<Dim> common_factor(const Dim& value, const Dim& divisor) {
  const std::vector<Term> whole = all_terms(divisor);
  if (whole.size() != 1 || whole[0].coefficient == kLowest) return {};  // Its size has no int64, which gcd needs.
  for (const Term& term : value.terms()) {
    if (term.coefficient == kLowest) continue;
    Term common{std::gcd(term.coefficient, whole[0].coefficient), {}};
    std::ranges::set_intersection(term.factors, whole[0].factors, std::back_inserter(common.factors), factor_before);
    Dim factor = of(common);
    if (factor != 1 && factor != divisor && Split(value, factor).is_exact(factor)) return factor;
  }
  return {};
}

// Tries to show value >= 0 by raising, one at a time, the subtracted atoms to their symbolic bounds.
bool proves_nonnegative(const Dim& value, int budget) {
  const Range range = value.range();
  if (range.min >= 0 || range.max < 0 || budget == 0) return range.min >= 0;
  for (const Term& term : value.terms()) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& factor = *term.factors[i];
      if (factor.kind == Kind::Symbol && factor.last_index == 0) continue;
      const Dim scale = without(term, i);
      if (factor.kind == Kind::Max ? scale.range().min < 0 : scale.range().max > 0) continue;
      if (factor.kind == Kind::Div) {
        const Split multiple(scale, factor.b);
        if (multiple.rest != 0 || factor.b.range().min < 1) continue;
        return proves_nonnegative(value - of(term) + multiple.quotient * factor.a, budget - 1);
      }
      const auto holds_at = [&](const Dim& bound) {
        return proves_nonnegative(value - of(term) + scale * bound, budget - 1);
      };
      if (factor.kind == Kind::Min || factor.kind == Kind::Max) return holds_at(factor.a) || holds_at(factor.b);
      return holds_at(factor.b - 1);
    }
  }
  return false;
}

// An operand of a minimum or maximum, without the part of it that `other` always beats. So max(max(n - 2, 0) - 2, 0) is
// max(n - 4, 0), however long the chain.
std::optional<Dim> unnested(Kind outer, const Dim& value, const Dim& other) {
  if (value.terms().size() != 1 || value.terms()[0].factors.size() != 1) return {};
  const Atom& inner = *value.terms()[0].factors[0];
  if (value.terms()[0].coefficient != 1 || inner.kind != outer) return {};
  const auto loses = [&](const Dim& x) {
    return outer == Kind::Max ? proves_at_most(x, other) : proves_at_most(other, x);
  };
  const Dim a = inner.a + value.offset(), b = inner.b + value.offset();
  return loses(b) ? a : loses(a) ? b : std::optional<Dim>();
}

Dim extreme_of(Kind kind, const Dim& a, const Dim& b, Range range) {
  if (const std::optional<Dim> rest = unnested(kind, a, b)) return apply(kind, *rest, b);
  if (const std::optional<Dim> rest = unnested(kind, b, a)) return apply(kind, a, *rest);
  return to_string(a) > to_string(b) ? atom(kind, a, b, range) : atom(kind, b, a, range);
}

Dim parse_sum(Scanner& text, std::span<const Symbol> symbols, int depth);

Dim parse_factor(Scanner& text, std::span<const Symbol> symbols, int depth) {
  const char next = text.peek();
  if (next == '-' || (next >= '0' && next <= '9')) return text.integer();
  const std::string name = text.name();
  const std::map<std::string, Kind> calls = {
      {"div", Kind::Div}, {"mod", Kind::Mod}, {"min", Kind::Min}, {"max", Kind::Max}};
  if (calls.contains(name) && text.accept("(")) {
    const Dim a = parse_sum(text, symbols, depth + 1);
    text.expect(",");
    const Dim b = parse_sum(text, symbols, depth + 1);
    text.expect(")");
    return apply(calls.at(name), a, b);
  }
  const auto symbol = std::ranges::find(symbols, name, &Symbol::name);
  if (symbol == symbols.end()) throw Error("symbol '{}' is not declared", name).fix("declare it before its first use");
  return Dim(*symbol);
}

Dim parse_sum(Scanner& text, std::span<const Symbol> symbols, int depth) {
  if (depth > 200) throw text.error("an extent nested at most 200 deep");
  Dim sum;
  for (int sign = 1; sign != 0; sign = text.accept("+") ? 1 : text.accept("-") ? -1 : 0) {
    Dim product = sign;
    do product = product * parse_factor(text, symbols, depth);
    while (text.accept("*"));
    sum = sum + product;
  }
  return sum;
}

}  // namespace

Dim::Dim(const Symbol& symbol) : offset_(symbol.range.min) {
  if (symbol.range.min == symbol.range.max) return;
  *this = Dim(std::make_shared<Atom>(
      Atom{Kind::Symbol, quote(symbol.name), symbol.range, symbol.name, {}, {}, symbol.divisor}));
}

Dim::Dim(int64_t offset, std::vector<Term> terms) : offset_(offset) {
  if (terms.size() > kMaxTerms) throw too_large();
  if (!std::ranges::is_sorted(terms, term_before)) std::ranges::sort(terms, term_before);
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset_ = checked(__int128{offset_} + term.coefficient);
    } else if (!merged.empty() && same_factors(merged.back(), term)) {
      merged.back().coefficient = checked(__int128{merged.back().coefficient} + term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<std::vector<Term>>(std::move(merged));
}

Dim Dim::index(int number, const Dim& limit) {
  const Range range{0, std::max<int64_t>(limit.range().max, 1) - 1};
  return Dim(std::make_shared<Atom>(Atom{Kind::Symbol, fmt::format("${}", number), range, {}, {}, limit, 1, number}));
}

Dim Dim::parse(Scanner& text, std::span<const Symbol> symbols) { return parse_sum(text, symbols, 0); }

const Atom* Dim::as_atom() const {
  const bool single = offset_ == 0 && terms().size() == 1 && terms()[0].coefficient == 1;
  return single && terms()[0].factors.size() == 1 ? terms()[0].factors[0].get() : nullptr;
}

Range Dim::range() const {
  __int128 low = offset_, high = offset_;
  for (const Term& term : terms()) {
    Range product{term.coefficient, term.coefficient};
    for (const Factor& factor : term.factors) product = product * factor->range;
    // A saturated bound stands for infinity, which no other term may cancel.
    low += product.min == kLowest ? -(__int128{1} << 100) : product.min;
    high += product.max == kHighest ? __int128{1} << 100 : product.max;
  }
  return {saturate(low), saturate(high)};
}

int Dim::last_index() const {
  int last = 0;
  for (const Term& term : terms()) {
    for (const Factor& factor : term.factors) last = std::max(last, factor->last_index);
  }
  return last;
}

int64_t Dim::evaluate(const Bindings& bindings) const {
  return substitute([&](const Atom& symbol) { return Dim(bindings.at(symbol.name)); }).offset();
}

Dim Dim::substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const {
  const auto replaced = [&](const Atom& atom) -> std::optional<Dim> {
    if (atom.kind == Kind::Symbol) return replacement(atom);
    const Dim a = atom.a.substitute(replacement), b = atom.b.substitute(replacement);
    return a != atom.a || b != atom.b ? std::optional(apply(atom.kind, a, b)) : std::nullopt;
  };
  std::optional<std::vector<Term>> sum;  // It starts at the first term that changes. Often none does.
  for (const Term& term : terms()) {
    std::optional<Dim> product;
    for (auto factor = term.factors.begin(); factor != term.factors.end(); ++factor) {
      const std::optional<Dim> value = replaced(**factor);
      if (value && !product) product = of({term.coefficient, {term.factors.begin(), factor}});
      if (product) product = *product * (value ? *value : Dim(*factor));
    }
    if (product && !sum) sum.emplace(terms().data(), &term);
    if (product) {
      std::ranges::move(all_terms(*product), std::back_inserter(*sum));
    } else if (sum) {
      sum->push_back(term);
    }
  }
  return sum ? Dim(offset_, std::move(*sum)) : *this;
}

std::optional<Dim> Dim::stride_of(const Dim& symbol) const {
  const auto at = [&](const Dim& value) {
    return substitute(
        [&](const Atom& atom) { return atom.text == symbol.as_atom()->text ? value : std::optional<Dim>(); });
  };
  const Dim start = at(0), stride = at(1) - start;
  return start + stride * symbol == *this ? stride : std::optional<Dim>();
}

bool operator==(const Dim& a, const Dim& b) {
  const auto same = [](const Term& x, const Term& y) { return x.coefficient == y.coefficient && same_factors(x, y); };
  return a.offset_ == b.offset_ && (a.terms_ == b.terms_ || std::ranges::equal(a.terms(), b.terms(), same));
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0 || b == 0) return a == 0 ? b : a;
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  std::ranges::merge(a.terms(), b.terms(), std::back_inserter(terms), term_before);
  return {checked(__int128{a.offset()} + b.offset()), std::move(terms)};
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked(__int128{a.offset()} * b.offset());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (a.is_constant()) return b * a;
  std::vector<Term> terms;
  if (b.is_constant()) {
    terms.assign(a.terms().begin(), a.terms().end());
    for (Term& term : terms) term.coefficient = checked(__int128{term.coefficient} * b.offset());
    return {checked(__int128{a.offset()} * b.offset()), std::move(terms)};
  }
  const std::vector<Term> left = all_terms(a), right = all_terms(b);
  if (left.size() * right.size() > kMaxTerms) throw too_large();
  for (const Term& x : left) {
    for (const Term& y : right) {
      if (x.factors.size() + y.factors.size() > kMaxFactors) throw too_large();
      terms.push_back({checked(__int128{x.coefficient} * y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(terms.back().factors), factor_before);
    }
  }
  return {0, std::move(terms)};
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b.is_constant() && (a.is_constant() || b.offset() <= 0)) return floor_div(a.offset(), b.offset());
  if (b == 1) return a;
  const Split split(a, b);
  if (split.is_exact(b)) return split.quotient;
  const Dim& rest = split.rest;
  if (const auto factor = common_factor(rest, b)) return split.quotient + (rest / *factor) / (b / *factor);
  const Dim variable = rest - rest.offset();
  if (const Atom* inner = variable.as_atom(); inner && inner->kind == Kind::Div) {
    return split.quotient + (inner->a + inner->b * rest.offset()) / (inner->b * b);
  }
  const Range top = rest.range();
  const int64_t least = std::max<int64_t>(b.range().min, 1), most = std::max<int64_t>(b.range().max, 1);
  const Range range{floor_div(top.min, top.min < 0 ? least : most), floor_div(top.max, top.max < 0 ? most : least)};
  return split.quotient + atom(Kind::Div, rest, b, range);
}

Dim operator%(const Dim& a, const Dim& b) {
  if (b.is_constant() && b.offset() <= 1) return 0;
  const Split split(a, b);
  const Dim& rest = split.rest;
  if (split.is_exact(b)) return rest;
  if (const auto factor = common_factor(rest, b)) return (rest / *factor) % (b / *factor) * *factor + rest % *factor;
  if (const Atom* inner = rest.as_atom()) {
    if (inner->kind == Kind::Mod && Split(inner->b, b).rest == 0) return inner->a % b;
    if (b.is_constant() && inner->divisor % b.offset() == 0) return 0;
  }
  return atom(Kind::Mod, rest, b, {0, std::max<int64_t>(b.range().max, 1) - 1});
}

Dim min(const Dim& a, const Dim& b) {
  if (proves_at_most(a, b)) return a;
  if (proves_at_most(b, a)) return b;
  const Range range{std::min(a.range().min, b.range().min), std::min(a.range().max, b.range().max)};
  return extreme_of(Kind::Min, a, b, range);
}

Dim max(const Dim& a, const Dim& b) {
  if (proves_at_most(a, b)) return b;
  if (proves_at_most(b, a)) return a;
  const Range range{std::max(a.range().min, b.range().min), std::max(a.range().max, b.range().max)};
  return extreme_of(Kind::Max, a, b, range);
}

Dim recombine(Dim value) {
  for (const Term& term : value.terms()) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& mod = *term.factors[i];
      if (mod.kind != Kind::Mod) continue;
      const Dim rest = value - of(term), scale = without(term, i);
      const Dim cancelled = rest - scale * mod.b * (mod.a / mod.b);
      if (cancelled.terms().size() < rest.terms().size()) return recombine(cancelled + scale * mod.a);
    }
  }
  return value;
}

bool proves_at_most(const Dim& a, const Dim& b) {
  if (a.range().max <= b.range().min) return true;
  return a.range().min <= b.range().max && proves_nonnegative(b - a, 8);
}

std::string to_string(const Dim& dim) {
  std::string text;
  for (const Term& term : all_terms(dim)) {
    const bool subtract = !text.empty() && term.coefficient < 0 && term.coefficient != kLowest;
    const int64_t coefficient = subtract ? -term.coefficient : term.coefficient;
    if (!text.empty()) text += subtract ? " - " : " + ";
    if (coefficient != 1 || term.factors.empty()) {
      text += std::to_string(coefficient) + (term.factors.empty() ? "" : "*");
    }
    text += join(term.factors, "*", [](const Dim::Factor& factor) { return factor->text; });
  }
  return text.empty() ? "0" : text;
}

}  // namespace rlxc
