#include "compiler/frontend/onnx/window.h"

namespace rlxc::onnx {
namespace {

Window pool_window(Call& c) { return read_window(c, spatial_extents(c, c[0]), c.integers("kernel_shape")); }
Ints spatial_axes(Call& c) { return count_up(2, c[0].rank()); }

// Where in the flattened input each maximum first occurs.
Tensor pooled_indices(Call& c, const WindowAttrs& window, Tensor maxima) {
  const Shape image = spatial_extents(c, c[0]);
  const Dim planes = c[0].shape()[0] * c[0].shape()[1];
  const Tensor positions = flat_tap_positions(c.graph, window, image);
  const Tensor taps = gather(reshape(c[0], {planes, image.elements()}), positions, 1);
  const Tensor is_maximum = equal(taps, reshape(maxima, taps.shape().with(1, 1))) | is_nan(taps);
  Tensor found =
      reduce(select(is_maximum & (positions > -1), positions, number(positions, image.elements())), OpKind::Min, {1});
  if (c.integer("storage_order", 0) != 0) {
    Tensor rest = std::exchange(found, like(found, 0));
    for (int axis = image.rank(); axis-- > 0; rest = rest / image[axis])
      found = found * image[axis] + rest % image[axis];
  }
  return reshape(found + iota(c.graph, found.shape(), 0) * image.elements(), maxima.shape());
}

Results max_pool(Call& c) {
  c.ignore({"storage_order"});
  const WindowAttrs window = pool_window(c).attributes;
  const Tensor y = channels_first(pool(channels_last(c[0]), window, OpKind::Max));
  return {y, c.wants(1) ? pooled_indices(c, window, y) : Tensor()};
}

Results max_unpool(Call& c) {
  const auto [window, padded] = pool_window(c);
  Shape shape = c[0].shape();
  for (int axis = 0; axis < padded.rank(); ++axis) {
    Dim& size = shape[axis + 2];
    size = (size - 1) * window.steps[axis] + window.window[axis] - (padded[axis] - size);
  }
  if (c.has(2)) shape = c.dims(2);
  const Tensor zeros = broadcast(like(c[0], 0), {1, shape.elements(), 1});
  const Tensor rows = along(c.checked_positions(c[1], shape.elements()), 1, 3);
  return reshape(scatter(zeros, rows, along(c[0], 1, 3), OpKind::Update), shape);
}

// The divisor is the same pool over an image of ones, which covers the padding if that counts.
Results average_pool(Call& c) {
  const auto [window, padded] = pool_window(c);
  const Tensor sums = pool(channels_last(widen(c[0])), window);
  const bool counts_padding = c.integer("count_include_pad", 0) != 0;
  const Shape image = counts_padding ? padded : c[0].shape().drop_front(2);
  Tensor counts = extent(c.graph, Shape::of(window.window).elements(), sums.dtype());
  if (image != padded || c.integer("ceil_mode", 0)) {
    WindowAttrs over_ones = window;
    if (counts_padding) over_ones.starts = Shape::filled(padded.rank(), 0);
    counts = pool(broadcast(like(sums, 1), Shape{1}.append(image).append({1})), over_ones);
  }
  return channels_first(cast(sums / counts, c[0].dtype()));
}

Tensor lp_pool(Call& c, const std::function<Tensor(Tensor)>& sum) {
  const auto order = static_cast<double>(c.integer("p", 2));
  return cast(raised(sum(raised(magnitude(widen(c[0])), order)), 1 / order), c[0].dtype());
}

Results windowed_lp_pool(Call& c) {
  const WindowAttrs window = pool_window(c).attributes;
  return lp_pool(c, [&](Tensor x) { return channels_first(pool(channels_last(x), window)); });
}

Results global_lp_pool(Call& c) {
  return lp_pool(c, [&](Tensor x) { return reduce(x, OpKind::Add, spatial_axes(c)); });
}

}  // namespace

Operators pooling_operators() {
  return {
      {"AveragePool", average_pool},
      {"GlobalAveragePool", [](Call& c) -> Results { return mean(c[0], spatial_axes(c)); }},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", [](Call& c) -> Results { return reduce(c[0], OpKind::Max, spatial_axes(c)); }},
      {"LpPool", windowed_lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace rlxc::onnx
