#pragma once

#include "compiler/schedule/common/contraction.h"
#include "compiler/schedule/simd/simd.h"

namespace rlxc {

// Accumulators of outer products, in registers. Each step loads a row of vectors and broadcasts a column of scalars.
class Tile {
 public:
  using Initial = std::function<Value(int row, int vector)>;

  Tile(Indexer& indexer, TileShape shape, const Initial& initial) : shape_(shape) {
    for_accumulators(
        [&](int row, int vector) { accumulators_.push_back(indexer.k.var(initial(row, vector), indexer.lanes())); });
  }

  // With `in_words`, the operands are words that hold elements of that type.
  void add_product(const std::function<Value(int row)>& scalar_at, const std::function<Value(int vector)>& vector_at,
                   std::optional<DType> in_words = {}) const {
    std::vector<Value> vectors(shape_.vectors);
    for (int vector = 0; vector < shape_.vectors; ++vector) vectors[vector] = vector_at(vector);
    Value scalar;
    for_accumulators([&](int row, int vector) {
      if (vector == 0) scalar = scalar_at(row);
      const Value a = scalar, b = vectors[vector], before = accumulator(row, vector).get();
      accumulator(row, vector).set(multiply_add(a, b, before, in_words));
    });
  }

  void for_accumulators(const std::function<void(int row, int vector)>& body) const {
    for (int number = 0; number < shape_.rows * shape_.vectors; ++number)
      body(number / shape_.vectors, number % shape_.vectors);
  }

  const Var& accumulator(int row, int vector) const { return accumulators_[row * shape_.vectors + vector]; }

 private:
  TileShape shape_;
  std::vector<Var> accumulators_;
};

}  // namespace rlxc
