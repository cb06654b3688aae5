#pragma once

// Dims in a form that is quick to evaluate. They share one table of operations, which holds each subexpression once, so
// all of a model's layers need only a few dozen.

#include <unordered_map>

#include "runtime/base/shape.h"

namespace rlxc {

enum class Formula : int32_t {};  // NOLINT(performance-enum-size): a row of the table.

class Formulas {
 public:
  explicit Formulas(std::span<const Symbol> symbols);

  Formula add(const Dim& dim);
  std::vector<Formula> add(const Shape& dims);
  Formula add_bytes(const TensorType& type);

  // Symbols are numbered by their position among those given.
  int number_of(const std::string& symbol) const;
  std::vector<int> symbols_in(std::vector<Formula> formulas) const;

 private:
  friend class Calculator;

  enum class Op : uint8_t { Symbol, Constant, Add, Multiply, Div, Mod, Min, Max };
  struct Row {
    Op op;
    int64_t a = 0, b = 0;  // The operands' rows, or a constant's value.
    bool operator==(const Row&) const = default;
  };
  struct Hash {
    size_t operator()(const Row& row) const;
  };

  Formula add(const Row& row);
  Formula add(const Dim::Atom& atom);
  Formula combine(Op op, Formula a, Formula b);

  std::vector<Row> rows_;  // The symbols come first.
  std::unordered_map<Row, Formula, Hash> known_;
  std::unordered_map<std::string, int> numbers_;
};

// Works a formula out when it is first asked for, and again only after a symbol has changed. It allocates nothing.
class Calculator {
 public:
  explicit Calculator(const Formulas& formulas);  // They must be complete, and outlive it.

  int64_t symbol(size_t number) const { return cells_[number].value; }
  void set(size_t symbol, int64_t value) {
    now_ += cells_[symbol].value != value;
    cells_[symbol].value = value;
  }

  // Throws if an integer would overflow.
  int64_t operator()(Formula formula) {
    const Cell& cell = cells_[static_cast<size_t>(formula)];
    return cell.valid_until >= now_ ? cell.value : compute(static_cast<size_t>(formula));
  }
  void operator()(const std::vector<Formula>& formulas, Ints& values);

 private:
  struct Cell {
    int64_t value = 0;
    uint64_t valid_until = 0;
  };

  int64_t compute(size_t row);

  std::span<const Formulas::Row> rows_;
  std::vector<Cell> cells_;
  uint64_t now_ = 1;
};

}  // namespace rlxc
