#pragma once

#include <algorithm>

#include "runtime/base/array.h"

namespace rlxc {

// Copies `count` positions along `axis`, between arrays whose other extents are equal.
inline void copy_slab(const Array& from, int64_t from_start, const Array& to, int64_t to_start, int64_t axis,
                      int64_t count) {
  const Shape shape = Shape::of(from.shape);
  const int64_t runs = shape.slice(0, axis).elements().offset();
  const int64_t step = shape.drop_front(axis + 1).elements().offset() * size_of(from.dtype);
  for (int64_t run = 0; run < runs && count * step > 0; ++run) {
    std::copy_n(from.data.data() + (run * from.shape[axis] + from_start) * step, count * step,
                to.data.data() + (run * to.shape[axis] + to_start) * step);
  }
}

// Zeros like `array`, but for the extent of one axis.
inline Array zeros_with(const Array& array, int64_t axis, int64_t extent) {
  return Array::zeros(array.dtype, Shape::of(array.shape).with(axis, extent).evaluate({}));
}

}  // namespace rlxc
