// The operators that rearrange, pick, join or surround elements.

#include <algorithm>

#include "compiler/frontend/rlx/operator.h"
#include "compiler/graph/index_checks.h"

namespace rlxc::rlx {
namespace {

// The node's own shape, since the op's field cannot name a symbol. Where both give a size, they must agree.
Shape stored_shape(const Call& c, std::string_view field, const Dim& undecided) {
  const Ints& sizes = c.integers(field);
  c.need(sizes.size() == c.stored_extents.size(), fmt::format("a {} of its result's rank", field));
  Shape shape;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Extent& stored = c.node.extents[axis];
    c.need(stored.is_symbol || sizes[axis] < 0 || sizes[axis] == stored.value,
           fmt::format("a {} that matches its result", field));
    shape.push_back(c.stored_extents[axis].value_or(undecided));
  }
  return shape;
}

Tensor reshape_to(const Call& c) {
  c.need(std::ranges::count(c.stored_extents, false, &std::optional<Dim>::has_value) <= 1,
         "at most one dynamic extent that no input has");
  const Dim rest = c[0].shape().elements() / stored_shape(c, "new_shape", 1).elements();
  return reshape(c[0], stored_shape(c, "new_shape", rest));
}

Tensor expand(const Call& c) {
  c.need(std::ranges::all_of(c.stored_extents, &std::optional<Dim>::has_value), "dynamic extents that are known");
  return broadcast(c[0], stored_shape(c, "target_shape", 1));
}

Tensor slice_axis(const Call& c) {
  const int64_t step = c.has("step") ? c.integer("step") : 1;
  c.need(step != 0, "a step other than 0");
  return slice(c[0], c.axis(), c.integer("start"), c.integer("len"), step);
}

Tensor join_parts(const Call& c) {
  std::vector<Tensor> parts(c.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = c[i];
  return concat(parts, c.axis());
}

// RLX writes in place, so later nodes see the new row in the cache. A weight would keep it for the next run too.
Tensor append_row(const Call& c) {
  const int64_t axis = c.axis(), position = c.integer("pos");
  const Tensor cache = c[0];
  c.need(cache.is(OpKind::Input), "a cache that is an input, as nothing is kept between runs");
  const Tensor row = reshape(c[1], cache.shape().with(axis, 1));
  c[0] = select(equal(iota(c.graph, cache.shape(), axis), extent(c.graph, position)), row, cache);
  return slice(c[0], axis, 0, position + 1);
}

Tensor reverse(const Call& c) {
  Tensor x = c[0];
  const Ints& axes = c.integers("axes");
  for (const int64_t axis : axes) {
    c.need(axis < x.rank() && std::ranges::count(axes, axis) == 1, "distinct axes within its operand's rank");
    x = slice(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1);
  }
  return x;
}

Tensor pad_with_copies(std::string_view mode, Tensor x, int64_t axis, int64_t before, const Dim& size) {
  Graph& graph = *x.graph;
  const Tensor position = iota(graph, {size}, 0) - extent(graph, before);
  if (mode == "Replicate") return gather(x, maximum(position, like(position, 0)), axis);  // Gather clamps the end.
  if (mode == "Circular") return gather(x, make(OpKind::Rem, {position, extent(graph, x.shape()[axis])}), axis);
  const Tensor period = extent(graph, x.shape()[axis] * 2 - 2);
  const Tensor phase = make(OpKind::Rem, {make(OpKind::Abs, {position}), period});
  return gather(x, minimum(phase, period - phase), axis);
}

Tensor pad(const Call& c) {
  Tensor x = c[0];
  const Ints& pads = c.integers("pads");
  c.need(std::ssize(pads) == 2 * x.rank(), "a pair of pads for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = pads[2 * axis];
    const Dim size = x.shape()[axis] + before + pads[2 * axis + 1];
    if (size == x.shape()[axis]) continue;
    x = c.text("mode") == "Constant" ? pad_axis(x, axis, 0 - before, size, c.real("Constant"))
                                     : pad_with_copies(c.text("mode"), x, axis, before, size);
  }
  return x;
}

Tensor repeat(Tensor x, const Ints& tiles, const Ints& copies_of_each) {
  Shape spaced, repeated, result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.shape()[axis];
    spaced = spaced.append({1, size, 1});
    repeated = repeated.append({tiles[axis], size, copies_of_each[axis]});
    result.push_back(size * tiles[axis] * copies_of_each[axis]);
  }
  return reshape(broadcast(reshape(x, spaced), repeated), result);
}

Tensor tile(const Call& c) {
  c.need(std::ssize(c.integers("reps")) == c[0].rank(), "a repeat count for each axis");
  return repeat(c[0], c.integers("reps"), Ints(c[0].rank(), 1));
}

Tensor resize(const Call& c) {
  c.need(c[0].rank() == 4, "an NCHW image");
  return repeat(c[0], {1, 1, 1, 1}, {1, 1, 2, 2});
}

Tensor triangle(const Call& c) {
  c.need(c[0].rank() >= 2, "a matrix");
  const Tensor diagonal = iota(c.graph, c[0].shape(), -2) + extent(c.graph, c.integer("diagonal"));
  const Tensor columns = iota(c.graph, c[0].shape(), -1);
  return select(c.integer("upper") ? columns < diagonal : diagonal < columns, like(c[0], 0), c[0]);
}

Tensor gather_elements(const Call& c) {
  const Shape &table = c[0].shape(), &shape = c[1].shape();
  c.need(shape.rank() == table.rank(), "indices of its table's rank");
  const int64_t chosen = c.axis();
  for (int axis = 0; axis < table.rank(); ++axis) {
    if (axis != chosen) require_indices(iota(c.graph, shape, axis), {table[axis]});
    c.need(axis == chosen || !proves_below(table[axis], shape[axis]), "indices no larger than its table");
  }
  return gather_along(c[0], as_indices(c[1], table[chosen]), chosen);
}

Tensor permute(const Call& c) { return transpose(c[0], c.integers("perm")); }
Tensor take(const Call& c) { return gather(c[0], as_indices(c[1], c[0].shape()[c.axis()]), c.axis()); }

}  // namespace

Operators shape_operators() {
  const Variants modes = {{"Constant", {{"Constant", Wire::F32}}}, {"Reflect"}, {"Replicate"}, {"Circular"}};
  return {
      {{34, 34}, "ResizeNearest2x", {}, 1, resize},
      {{41, 41}, "Reshape", {{"new_shape", Wire::I64s}}, 1, reshape_to},
      {{42, 42}, "Transpose", {{"perm", Wire::U64s}}, 1, permute},
      {{43, 43}, "Narrow", {{"axis"}, {"start"}, {"len"}}, 1, slice_axis},
      {{44, 44}, "Slice", {{"axis"}, {"start"}, {"len"}, {"step", Wire::I64}}, 1, slice_axis},
      {{45, 46}, "Concat", {{"axis"}}, {1, SIZE_MAX}, join_parts},
      {{Numbers::kAbsent, 47}, "KvAppend", {{"axis"}, {"pos"}}, 2, append_row},
      {{46, 48}, "Expand", {{"target_shape", Wire::I64s}}, 1, expand},
      {{47, 49}, "Gather", {{"axis"}}, 2, take},
      {{48, 50}, "Reverse", {{"axes", Wire::U64s}}, 1, reverse},
      {{49, 51}, "Pad", {{"pads", Wire::Pairs}, enum_field("mode", modes)}, 1, pad},
      {{51, 53}, "Tile", {{"reps", Wire::U64s}}, 1, tile},
      {{52, 54}, "Trilu", {{"upper", Wire::Bool}, {"diagonal", Wire::I64}}, 1, triangle},
      {{87, 98}, "GatherElements", {{"axis", Wire::I32}}, 2, gather_elements},
  };
}

}  // namespace rlxc::rlx
