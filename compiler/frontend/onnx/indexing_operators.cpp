// The operators that pick, join or surround elements.

#include <algorithm>

#include "compiler/frontend/onnx/operator.h"
#include "compiler/graph/control.h"

namespace rlxc::onnx {
namespace {

constexpr int64_t kBeyondAnyExtent = int64_t{1} << 60;

// A position that may count from the end. Presuming the sign of a symbolic one keeps the extents plain.
Dim from_front(Call& c, const Dim& position, const Dim& size) {
  const bool is_negative = position != 0 && position.range().max <= 0;
  const std::string reason = fmt::format("{} '{}': the sign of a position", c.node.op, c.node.name);
  const Requirement sign =
      is_negative ? Requirement{position, -1, false, reason} : Requirement{0, position, false, reason};
  if (c.presumer.presumes(sign)) return is_negative ? position + size : position;
  return position + size * min(max(0 - position, 0), 1);
}

bool is_clamped(const Dim& size) {
  const auto clamps = [](const Dim::Factor& factor) {
    return factor->kind == Dim::Atom::Kind::Min || factor->kind == Dim::Atom::Kind::Max || is_clamped(factor->a);
  };
  return std::ranges::any_of(size.terms(),
                             [&](const Dim::Term& term) { return std::ranges::any_of(term.factors, clamps); });
}

Tensor slice_axis(Call& c, Tensor x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  const Dim size = x.shape()[axis];
  // Taking the first or last element presumes that there is one, which keeps the extent a plain 1.
  const bool takes_one = step == 1 && ((start == 0 && end == 1) || (start == -1 && proves_at_most(INT32_MAX, end)));
  if (takes_one && c.presumer.presumes({1, size, false, fmt::format("slice '{}' takes an element", c.node.name)})) {
    return slice(x, axis, start == 0 ? 0 : size - 1, 1);
  }
  const Dim high = step > 0 ? size : size - 1;
  const auto placed = [&](const Dim& position, const Dim& low) {
    return proves_at_most(kBeyondAnyExtent, position)    ? high
           : proves_at_most(position, -kBeyondAnyExtent) ? low
                                                         : from_front(c, position, size);
  };
  const Dim low = step > 0 ? 0 : -1, from = placed(start, 0), to = placed(end, low);
  const auto take = [&](const Dim& first, const Dim& span) {
    return slice(x, axis, first, max(ceil_div(span, std::abs(step)), 0), step);
  };
  // With both ends clamped, the slices on either side of a position add up to the axis. But that repeats the size, so
  // a slice of a slice leaves out the clamps that only an empty one needs.
  if (step > 0 && is_clamped(size)) {
    const Dim stop = min(to, high);
    return take(max(from, 0), min(stop, stop - from));
  }
  const Dim first = min(max(from, 0), high), stop = min(max(to, low), high);
  return take(first, step > 0 ? stop - first : first - stop);
}

// Only the count reaches the host, so a window that slides needs no new recording.
Tensor slice_at_run_time(Tensor x, int64_t axis, Tensor start, Tensor end, int64_t step) {
  const Dim size = x.shape()[axis];
  const auto clamped = [&](Tensor position, double low) {
    const Tensor from_start = wrapped(position, size);
    return minimum(maximum(from_start, like(from_start, low)), number(from_start, step > 0 ? size : size - 1));
  };
  const Tensor first = clamped(start, 0), span = clamped(end, step > 0 ? 0 : -1) - first;
  const Tensor steps = (span + Dim(step > 0 ? step - 1 : step + 1)) / Dim(step);
  const Dim count = measure(maximum(steps, like(steps, 0)), {0, size.range().max})[0];
  return gather(x, iota(*x.graph, {count}, 0) * Dim(step) + first, axis);
}

// Of what older opsets give as an attribute and newer ones as an input.
ShapeFolder::Partial known_part(Call& c, std::string_view attribute, size_t input) {
  if (c.has(input)) return c.folder.known_part(c[input]).value_or(ShapeFolder::Partial());
  const Ints given = c.integers(attribute);
  return {given.begin(), given.end()};
}

Results slice_operator(Call& c) {
  const ShapeFolder::Partial starts = known_part(c, "starts", 1), ends = known_part(c, "ends", 2);
  const Ints axes = c.axes(3, c[0].rank()).value_or(count_up(0, std::ssize(starts))),
             steps = c.has(4) ? c.constants(4) : Ints(axes.size(), 1);
  c.need(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size() &&
             std::ranges::count(steps, 0) == 0 && (!c.has(1) || c[1].shape().elements() == std::ssize(axes)),
         "a start, an end and a step other than 0 for each axis");
  Tensor x = c[0];
  for (int i = 0; i < std::ssize(axes); ++i) {
    const int64_t axis = c.axis(axes[i], x.rank()), step = std::clamp<int64_t>(steps[i], -INT32_MAX, INT32_MAX);
    const auto given = [&](size_t input) { return entry(along(c[input], 0, 1), 0, i); };
    const std::optional<Dim>&start = starts[i], &end = ends[i];
    x = start && end ? slice_axis(c, x, axis, *start, *end, step)
                     : slice_at_run_time(x, axis, given(1), given(2), step);
  }
  return x;
}

Results split(Call& c) {
  const int64_t axis = c.axis(c.integer("axis", 0), c[0].rank()), count = std::ssize(c.node.outputs);
  const Dim total = c[0].shape()[axis], share = ceil_div(total, count);
  c.need(count > 0 && c.integer("num_outputs", count) == count, "as many outputs as num_outputs");
  const Shape sizes = c.dims("split", 1).value_or(Shape::filled(count, share).with(-1, total - share * (count - 1)));
  return split_into(c, c[0], axis, sizes);
}

Results concat_operator(Call& c) { return concat(c.inputs_from(0), c.axis(c.integer("axis"), c[0].rank())); }

// Pads one axis by amounts that are tensors, and gives `count` elements from `start`. A negative amount crops first.
Tensor pad_by_gather(std::string_view mode, Tensor x, int64_t axis, const Dim& start, const Dim& count, Tensor before,
                     Tensor after, Tensor fill) {
  const Tensor zero = like(before, 0), first = -minimum(before, zero);
  const Tensor size = minimum(after, zero) - first + x.shape()[axis];
  const Tensor position = iota(*x.graph, {count}, 0) + start - maximum(before, zero);
  const auto rest = [](Tensor a, Tensor b) { return make(OpKind::Rem, {a, b}); };
  const auto pick = [&](Tensor kept) { return gather(x, first + kept, axis); };
  if (mode == "wrap") return pick(rest(rest(position, size) + size, size));
  if (mode == "reflect") {
    const Tensor period = size * 2 - 2, phase = rest(magnitude(position), period);
    return pick(minimum(phase, period - phase));
  }
  const Tensor nearest = minimum(maximum(position, zero), size - 1);
  return mode == "edge" ? pick(nearest) : select(along(equal(nearest, position), axis, x.rank()), pick(nearest), fill);
}

Results pad(Call& c) {
  const Tensor x = c[0];
  const ShapeFolder::Partial amounts = known_part(c, "pads", 1);
  const Ints axes = c.axes(3, x.rank()).value_or(count_up(0, x.rank()));
  const std::string_view mode = c.choice("mode", {"constant", "edge", "reflect", "wrap"});
  const Tensor fill = c.has(2) && c[2].shape().elements() != 0 ? reshape(c[2], {}) : like(x, c.real("value", 0));
  c.need(amounts.size() == 2 * axes.size(), "two pads for each axis");
  const auto amount = [&](size_t i) {
    return amounts[i] ? extent(c.graph, amounts[i].value_or(0)) : cast(entry(along(c[1], 0, 1), 0, i), DType::I64);
  };
  PadAttrs padded{.shape = x.shape(), .starts = Shape::filled(x.rank(), 0)};
  // Along the last axis only the borders are gathered, and the middle is copied. So that axis comes first, and the
  // others are gathered from its three parts.
  Ints order = count_up(0, std::ssize(axes));
  std::ranges::sort(order, std::greater(), [&](int64_t i) { return axes[i]; });
  std::vector<Tensor> parts = {x};
  int64_t joined = 0;
  bool is_first = true;
  for (const size_t i : order) {
    const std::optional<Dim>&before = amounts[i], &after = amounts[i + axes.size()];
    const Dim size = x.shape()[axes[i]];
    const Tensor front = amount(i), back = amount(i + axes.size());
    const Dim& count = padded.shape[axes[i]] =
        before && after ? size + *before + *after : measure(front + back + size)[0];
    if (before && after && (mode == "constant" || (*before == 0 && *after == 0))) {
      padded.starts[axes[i]] = 0 - *before;
      continue;
    }
    const auto take = [&](Tensor from, const Dim& start, const Dim& length) {
      return pad_by_gather(mode, from, axes[i], start, length, front, back, fill);
    };
    if (std::exchange(is_first, false) && before && after && proves_at_most(0, min(*before, *after))) {
      parts = {take(x, 0, *before), x, take(x, *before + size, *after)};
      joined = axes[i];
    } else {
      for (Tensor& part : parts) part = take(part, 0, count);
    }
  }
  return pad(parts.size() == 1 ? parts[0] : concat(parts, joined), fill, padded);
}

Results gather_operator(Call& c) {
  const int64_t axis = c.axis(c.integer("axis", 0), c[0].rank());
  const Dim size = c[0].shape()[axis];
  const auto& known = c.folder.elements(c[1]);
  const auto may_fit = [&](const Dim& index) { return !proves_at_most(size, index) && !proves_below(index + size, 0); };
  const bool may_all_fit = !known || std::ranges::all_of(*known, may_fit);
  c.need(may_all_fit || c.graph.stage() > 0, "indices within its table");  // A later stage may never run.
  if (!known || known->size() != 1 || !may_all_fit) return gather(c[0], c.checked_indices(c[1], size), axis);
  return reshape(slice(c[0], axis, from_front(c, known->front(), size), 1), gather(c[0], c[1], axis).shape());
}

Results gather_elements(Call& c) {
  const int64_t chosen = c.axis(c.integer("axis", 0), c[0].rank());
  c.need(c[1].rank() == c[0].rank() && is_integer(c[1].dtype()), "integer indices of its table's rank");
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    if (axis != chosen) c.checked_positions(iota(c.graph, c[1].shape(), axis), c[0].shape()[axis]);
  }
  return gather_along(c[0], c.checked_indices(c[1], c[0].shape()[chosen]), chosen);
}

Results gather_nd(Call& c) {
  const int64_t batch = c.integer("batch_dims", 0);
  c.need(batch >= 0 && batch < c[1].rank() && is_integer(c[1].dtype()),
         "integer indices with more axes than batch_dims");
  const Shape shape = c[1].shape().drop_back(1);
  const Dim depth = c[1].shape()[-1];
  c.need(depth.is_constant() && depth != 0 && depth.offset() + batch <= c[0].rank(),
         "index tuples that fit its table's rank");
  std::vector<Tensor> indices;
  for (const int64_t axis : count_up(-batch, depth.offset())) {
    const Tensor index = axis < 0 ? iota(c.graph, shape, axis + batch) : entry(c[1], shape.rank(), axis);
    indices.push_back(c.checked_indices(index, c[0].shape()[axis + batch]));
  }
  return gather_at(c[0], indices);
}

Results triangle(Call& c) {
  c.need(c[0].rank() >= 2, "a matrix");
  const Tensor rows = iota(c.graph, c[0].shape(), -2), columns = iota(c.graph, c[0].shape(), -1);
  const Tensor diagonal = c.has(1) ? rows + reshape(c[1], {}) : rows;
  return select(c.integer("upper", 1) ? columns < diagonal : diagonal < columns, like(c[0], 0), c[0]);
}

Results one_hot(Call& c) {
  const int64_t axis = c.axis(c.integer("axis", -1), c[0].rank() + 1);
  const Tensor values = reshape(c[2], {2}), chosen = insert_axis(wrapped(c[0], c.dim(1)), axis);
  const Tensor classes = iota(c.graph, chosen.shape().with(axis, c.dim(1)), axis);
  return select(equal(chosen, classes), entry(values, 0, 1), entry(values, 0, 0));
}

Results eye_like(Call& c) {
  c.need(c[0].rank() == 2, "a matrix");
  const Tensor diagonal = iota(c.graph, c[0].shape(), 0) + Dim(c.integer("k", 0));
  return cast(equal(diagonal, iota(c.graph, c[0].shape(), 1)), c.dtype("dtype", c[0].dtype()));
}

Results center_crop_pad(Call& c) {
  Tensor x = c[0];
  const Shape sizes = c.dims(1);
  const Ints axes = c.axes(SIZE_MAX, x.rank()).value_or(count_up(0, x.rank()));
  c.need(sizes.rank() == std::ssize(axes), "a size for each axis");
  for (int i = 0; i < sizes.rank(); ++i) {
    const Dim excess = x.shape()[axes[i]] - sizes[i];
    x = pad_axis(x, axes[i], max(excess, 0) / 2 - max(0 - excess, 0) / 2, sizes[i]);
  }
  return x;
}

Results reverse_sequence(Call& c) {
  const int64_t time = c.integer("time_axis", 0), batch = c.integer("batch_axis", 1);
  c.need(c[0].rank() >= 2 && (time == 0 || time == 1) && batch == 1 - time, "time and batch as its first two axes");
  const Shape front = c[0].shape().slice(0, 2);
  const Tensor step = iota(c.graph, front, time), length = along(c.checked_positions(c[1], front[time] + 1), batch, 2);
  std::vector<Tensor> indices(2, iota(c.graph, front, batch));
  indices[time] = select(step < length, length - 1 - step, step);
  return gather_at(c[0], indices);
}

}  // namespace

Results split_into(Call& c, Tensor x, int64_t axis, const Shape& sizes) {
  Results parts;
  Dim start;
  for (const Dim& size : sizes) parts.push_back(slice(x, axis, std::exchange(start, start + size), size));
  c.need(c.graph.require({start, x.shape()[axis], true, fmt::format("split '{}': the parts", c.node.name)}),
         "parts that add up to the axis");
  return parts;
}

Operators indexing_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concat_operator},
      {"EyeLike", eye_like},
      {"Gather", gather_operator},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"OneHot", one_hot},
      {"Pad", pad},
      {"ReverseSequence", reverse_sequence},
      {"Slice", slice_operator},
      {"Split", split},
      {"Trilu", triangle},
  };
}

}  // namespace rlxc::onnx
