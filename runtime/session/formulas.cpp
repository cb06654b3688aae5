#include "runtime/session/formulas.h"

#include <algorithm>
#include <set>

#include "runtime/base/error.h"

namespace rlxc {

Formulas::Formulas(std::span<const Symbol> symbols) : rows_(symbols.size(), {Op::Symbol}) {
  for (int number = 0; const Symbol& symbol : symbols) numbers_.emplace(symbol.name, number++);
}

size_t Formulas::Hash::operator()(const Row& row) const {
  constexpr size_t kSpread = 0x9e3779b97f4a7c15;
  return (static_cast<size_t>(row.a) * kSpread + static_cast<size_t>(row.b)) * kSpread + static_cast<size_t>(row.op);
}

int Formulas::number_of(const std::string& symbol) const {
  if (const auto found = numbers_.find(symbol); found != numbers_.end()) return found->second;
  throw Error("symbol '{}' is not declared", symbol).fix("compile the model again");
}

Formula Formulas::add(const Row& row) {
  const auto [entry, is_new] = known_.try_emplace(row, static_cast<Formula>(rows_.size()));
  if (is_new) rows_.push_back(row);
  return entry->second;
}

Formula Formulas::combine(Op op, Formula a, Formula b) {
  const Row& first = rows_[static_cast<size_t>(a)];
  if (first == Row{Op::Constant, 0} && op == Op::Add) return b;
  if (first == Row{Op::Constant, 1} && op == Op::Multiply) return b;
  return add(Row{op, static_cast<int64_t>(a), static_cast<int64_t>(b)});
}

Formula Formulas::add(const Dim::Atom& atom) {
  using Kind = Dim::Atom::Kind;
  if (atom.kind == Kind::Symbol) return static_cast<Formula>(number_of(atom.name));
  const Formula a = add(atom.a), b = add(atom.b);
  if (atom.kind == Kind::Div || atom.kind == Kind::Mod)
    return combine(atom.kind == Kind::Div ? Op::Div : Op::Mod, a, b);
  return combine(atom.kind == Kind::Min ? Op::Min : Op::Max, a, b);
}

Formula Formulas::add(const Dim& dim) {
  Formula sum = add(Row{Op::Constant, dim.offset()});
  for (const auto& [coefficient, factors] : dim.terms()) {
    Formula product = add(Row{Op::Constant, coefficient});
    for (const Dim::Factor& factor : factors) product = combine(Op::Multiply, product, add(*factor));
    sum = combine(Op::Add, sum, product);
  }
  return sum;
}

std::vector<Formula> Formulas::add(const Shape& dims) {
  std::vector<Formula> formulas;
  for (const Dim& dim : dims) formulas.push_back(add(dim));
  return formulas;
}

Formula Formulas::add_bytes(const TensorType& type) {
  Formula product = add(Dim(size_of(type.dtype)));
  for (const Dim& extent : type.shape) product = combine(Op::Multiply, product, add(extent));
  return product;
}

std::vector<int> Formulas::symbols_in(std::vector<Formula> formulas) const {
  std::set<Formula> seen;
  std::vector<int> symbols;
  while (!formulas.empty()) {
    const Formula next = formulas.back();
    formulas.pop_back();
    const auto& [op, a, b] = rows_[static_cast<size_t>(next)];
    if (op == Op::Constant || !seen.insert(next).second) continue;
    if (op == Op::Symbol) {
      symbols.push_back(static_cast<int>(next));
    } else {
      formulas.insert(formulas.end(), {static_cast<Formula>(a), static_cast<Formula>(b)});
    }
  }
  return symbols;
}

Calculator::Calculator(const Formulas& formulas) : rows_(formulas.rows_) {
  for (const auto& [op, a, b] : rows_) cells_.push_back({a, op <= Formulas::Op::Constant ? UINT64_MAX : 0});
}

void Calculator::operator()(const std::vector<Formula>& formulas, Ints& values) {
  values.resize(formulas.size());
  std::ranges::transform(formulas, values.begin(), [&](Formula formula) { return (*this)(formula); });
}

// As dim.h says, division floors, and a divisor of 0 gives 0.
int64_t Calculator::compute(size_t row) {
  using enum Formulas::Op;
  const Formulas::Op op = rows_[row].op;
  const int64_t a = (*this)(static_cast<Formula>(rows_[row].a)), b = (*this)(static_cast<Formula>(rows_[row].b));
  int64_t value = 0;
  if ((op == Add && __builtin_add_overflow(a, b, &value)) || (op == Multiply && __builtin_mul_overflow(a, b, &value))) {
    throw Error("an extent is too large to represent").fix("check the model's shapes");
  }
  if (op == Div && b > 0) value = a / b - (a % b < 0);
  if (op == Mod && b > 0) value = a % b + (a % b < 0 ? b : 0);
  if (op == Min || op == Max) value = op == Min ? std::min(a, b) : std::max(a, b);
  cells_[row] = {value, now_};
  return value;
}

}  // namespace rlxc
