#pragma once

#include "compiler/schedule/simd/simd.h"

namespace rlxc {

// Sums of outer products, in registers. Each step loads a row of vectors and broadcasts a column of scalars.
class Tile {
 public:
  using Cell = std::function<Value(int row, int vector)>;

  Tile(Indexer& indexer, TileShape shape, const Cell& initial) : shape_(shape) {
    for_cells([&](int row, int vector) { sums_.push_back(indexer.k.var(initial(row, vector), indexer.lanes())); });
  }

  void add_product(const std::function<Value(int row)>& scalar_at, const std::function<Value(int vector)>& vector_at,
                   Opcode multiply_add = Opcode::Fma) const {
    std::vector<Value> vectors(shape_.vectors);
    for (int vector = 0; vector < shape_.vectors; ++vector) vectors[vector] = vector_at(vector);
    Value scalar;
    for_cells([&](int row, int vector) {
      if (vector == 0) scalar = scalar_at(row);
      const Value a = scalar, b = vectors[vector], total = sum(row, vector).get();
      sum(row, vector).set(multiply_add == Opcode::Fma ? fma(a, b, total) : dot_pairs(a, b, total));
    });
  }

  void for_cells(const std::function<void(int row, int vector)>& body) const {
    for (int cell = 0; cell < shape_.rows * shape_.vectors; ++cell) body(cell / shape_.vectors, cell % shape_.vectors);
  }

  const Var& sum(int row, int vector) const { return sums_[row * shape_.vectors + vector]; }

 private:
  TileShape shape_;
  std::vector<Var> sums_;
};

}  // namespace rlxc
