#include "compiler/passes/fast_convolution.h"

#include "compiler/graph/build.h"
#include "compiler/graph/winograd.h"

namespace rlxc {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kFewestChannels = 32;      // Below this, the transforms cost what they save.
constexpr int64_t kFewestTiles = 32;         // Below this, reading the larger weights does.
constexpr int64_t kFewestTilesPerRun = 128;  // Below this, transforming the filters in every run does.

Shape tiles_of(const Shape& image, int64_t size) { return {ceil_div(image[0], size), ceil_div(image[1], size)}; }

// The side of a tile of results, or 0 if the convolution is better done directly.
int64_t tile_size(Tensor y) {
  if (!y.is(OpKind::Conv) || y.dtype() != DType::F32) return 0;
  const WindowAttrs& window = y.attributes().window();
  if (window.window != Ints{3, 3}) return 0;
  if (window.steps != Ints{1, 1} || window.dilations != Ints{1, 1} || y.input(1).shape()[0] != 1) return 0;
  if (!proves_at_most(kFewestChannels, min(y.shape()[-1], y.input(0).shape()[-1]))) return 0;
  const Dim tiles = y.shape()[0] * tiles_of(window.shape, 4).elements();
  if (!y.input(1).node().is_constant && proves_below(tiles, kFewestTilesPerRun)) return 0;
  for (const int64_t size : {4, 2}) {
    if (!proves_below(tiles_of(window.shape, size).elements(), kFewestTiles)) return size;
  }
  return 0;
}

// [1, taps * inputs, outputs] to [tile positions, inputs, outputs]. As a plain sum, it fuses into the packing.
Tensor transform_filters(Tensor filters, int64_t size) {
  const Winograd::Matrix matrix = Winograd(size).filter;
  const int64_t side = size + 2, positions = side * side;
  const Array table = Array::zeros(DType::F32, {kTaps * positions, 1, 1});
  for (int64_t i = 0; i < table.size(); ++i) {
    const int64_t tap = i / positions, position = i % positions;
    table.set(i, {.real = matrix[position / side][tap / 3] * matrix[position % side][tap % 3]});
  }
  const Tensor factors = filters.graph->weight(fmt::format("winograd{}", size), {table});
  const Dim inputs = filters.shape()[1] / kTaps;
  Tensor sum;
  for (int64_t tap = 0; tap < kTaps; ++tap) {
    const Tensor term = slice(factors, 0, tap * positions, positions) * slice(filters, 1, inputs * tap, inputs);
    sum = sum ? sum + term : term;
  }
  return sum;
}

}  // namespace

Graph use_winograd(const Graph& graph, bool has_bf16) {
  return rewrite(graph, [=](Tensor y) -> Tensor {
    const int64_t size = tile_size(y);
    if (size == 0 || (has_bf16 && size == 2)) return {};
    const WindowAttrs& window = y.attributes().window();
    const Tensor tiles =
        to_tiles(y.input(0), {.shape = tiles_of(window.shape, size), .starts = window.starts, .size = size});
    const Tensor rows =
        reshape(tiles, {tiles.shape().slice(0, 3).elements(), (size + 2) * (size + 2), tiles.shape()[-1]});
    // The transforms would magnify any rounding of the operands.
    const Tensor transformed = transform_filters(y.input(1), size);
    const Tensor products = move_axis(matmul(move_axis(rows, 1, 0), transformed, {.is_exact = true}), 0, 1);
    // Models store their filters in this order, so the transposes cancel and no copy is made.
    const Dim inputs = y.input(1).shape()[1] / kTaps, outputs = y.input(1).shape()[2];
    const Tensor filters = transpose(reshape(y.input(1), {1, kTaps, inputs, outputs}), {0, 3, 2, 1});
    return from_tiles(reshape(products, tiles.shape().with(-1, outputs)), y.input(0),
                      reshape(filters, {outputs, inputs, kTaps}), {window.shape, window.starts, size});
  });
}

}  // namespace rlxc
