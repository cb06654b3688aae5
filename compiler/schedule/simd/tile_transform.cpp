// Both Winograd transforms: a small matrix applied along the rows of a tile, then along its columns. Lanes are
// channels.

#include <cmath>

#include "compiler/graph/winograd.h"
#include "compiler/schedule/simd/simd.h"

namespace rlxc {
namespace {

std::vector<Value> multiply(const Winograd::Matrix& matrix, const std::function<Value(int64_t)>& element) {
  std::vector<Value> sums(matrix.size());
  for (int64_t column = 0; column < std::ssize(matrix[0]); ++column) {
    const Value x = element(column);
    for (size_t row = 0; row < matrix.size(); ++row) {
      const double factor = matrix[row][column];
      if (factor != 0) sums[row] = sums[row] ? fma(x, factor, sums[row]) : factor == 1 ? x : x * factor;
    }
  }
  return sums;
}

// Where `is_needed`, replaces the results in one column of a tile with their plain sums.
void convolve_directly(GroupWriter& w, Value is_needed, const Index& top, std::vector<Value>& results) {
  const Shape &image = w.input_shape(1), &starts = w.anchor().attrs<TileAttrs>().starts;
  std::vector<Var> sums;
  sums.reserve(results.size());
  for (const Value x : results) sums.push_back(w.k.var(x, w.lanes()));
  w.k.when(is_needed, [&] {
    for (const Var& sum : sums) sum.set(w.number(0));
    w.for_each({image[-1], 3, 3}, [&](const Index& at) {
      const Value weight = w.input(2, {top[3], at[0], at[1] * 3 + at[2]});
      for (int64_t row = 0; const Var& sum : sums) {
        const Dim y = top[1] + row++ + at[1] + starts[0], x = top[2] + at[2] + starts[1];
        w.k.when(w.within(y, image[1]) & w.within(x, image[2]), [&] {
          sum.set(fma(w.input(1, {top[0], w.bounded(y, image[1]), w.bounded(x, image[2]), at[0]}), weight, sum));
        });
      }
    });
  });
  for (size_t row = 0; row < sums.size(); ++row) results[row] = sums[row].get();
}

}  // namespace

Scheduled schedule_tile_transform(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group, target);
  const auto& attributes = w.anchor().attrs<TileAttrs>();
  const bool to_tiles = w.anchor().op == OpKind::ToTiles;
  const int64_t size = attributes.size, side = size + 2, lanes = target.lanes;
  const Winograd::Matrix matrix = to_tiles ? Winograd(size).input : Winograd(size).output;
  const Shape &tiles = to_tiles ? w.shape() : w.input_shape(0), &image = to_tiles ? w.input_shape(0) : w.shape();
  const Shape starts = to_tiles ? attributes.starts : Shape{0, 0};
  const bool can_mend = w.anchor().inputs.size() > 1;
  const Buffer staged = w.k.shared("rows", w.dtype(), side * side * lanes);

  w.for_rows(tiles.slice(0, 3), tiles.take_back(3).elements(), [&](const Index& tile) {
    w.for_lanes(tiles[-1], target.lanes, [&](const Dim& channel) {
      // Whether a position of this tile lies in the image, and where.
      const auto locate = [&](const Dim& row, const Dim& column) {
        const Dim y = tile[1] * size + row + starts[0], x = tile[2] * size + column + starts[1];
        return std::pair(w.within(y, image[1]) & w.within(x, image[2]),
                         Index{tile[0], w.bounded(y, image[1]), w.bounded(x, image[2]), channel});
      };
      const auto read = [&](const Dim& row, const Dim& column) {
        if (!to_tiles) return w.input(0, tile.append({row, column, channel}));
        const auto pixel = locate(row, column);
        return w.guarded(pixel.first, [&] { return w.input(0, pixel.second); }, w.number(0));
      };
      const auto write = [&](const Dim& row, const Dim& column, Value x) {
        if (to_tiles) return w.output(tile.append({row, column, channel}), x);
        const auto pixel = locate(row, column);
        w.k.when(pixel.first, [&] { w.output(pixel.second, x); });
      };
      const auto place = [&](const Dim& row, const Dim& column) { return w.value((row * side + column) * lanes); };

      // The first and last sums of a row take in all its elements. Their squares overflow well before a result can.
      const Var squares = w.k.var(w.number(0), w.lanes());
      w.for_range(side, [&](const Dim& row) {
        const std::vector<Value> sums = multiply(matrix, [&](int64_t column) { return read(row, column); });
        for (int64_t column = 0; const Value x : sums) staged.store(place(row, column++), x, w.lanes());
        if (can_mend) squares.set(squares + fma(sums.front(), sums.front(), sums.back() * sums.back()));
      });
      const Value is_spoilt = can_mend ? ~(reduce_lanes(squares.get(), std::plus<>()) < HUGE_VAL) : Value();
      w.for_range(std::ssize(matrix), [&](const Dim& column) {
        std::vector<Value> sums =
            multiply(matrix, [&](int64_t row) { return staged.load(place(row, column), w.lanes()); });
        if (can_mend)
          convolve_directly(w, is_spoilt, {tile[0], tile[1] * size, tile[2] * size + column, channel}, sums);
        for (int64_t row = 0; const Value x : sums) write(row++, column, x);
      });
    });
  });
  return w.finish(to_string(w.anchor().op));
}

}  // namespace rlxc
