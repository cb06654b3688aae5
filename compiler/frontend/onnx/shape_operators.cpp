// The operators that make tensors from shapes, or change nothing but a shape.

#include <algorithm>
#include <cmath>

#include "compiler/frontend/onnx/operator.h"
#include "compiler/graph/control.h"
#include "compiler/graph/infer.h"

namespace rlxc::onnx {
namespace {

Tensor tensor_attribute(Call& c, const Attribute& attribute) {
  const StoredTensor stored = c.tensors.read(attribute.tensor);
  c.narrow_result = stored.narrow_type;
  return import_tensor(c.graph, c.node.name, stored);
}

Results constant_operator(Call& c) {
  if (const Attribute* value = c.attribute("value")) return tensor_attribute(c, *value);
  if (c.attribute("value_int")) return extent(c.graph, c.integer("value_int"));
  if (c.attribute("value_float")) return constant(c.graph, DType::F32, {.real = c.real("value_float", 0)});
  const Attribute* reals = c.attribute("value_floats");
  c.need(reals || c.attribute("value_ints"), "a dense numeric value");
  const Ints integers = c.integers("value_ints");
  const Array array =
      Array::zeros(reals ? DType::F32 : DType::I64, {reals ? std::ssize(reals->reals) : std::ssize(integers)});
  for (int64_t i = 0; i < array.size(); ++i) {
    array.set(i, reals ? Scalar{.real = reals->reals[i]} : Scalar{.integer = integers[i]});
  }
  return import_tensor(c.graph, c.node.name, {"", {array}, array.shape, nullptr});
}

Results constant_of_shape(Call& c) {
  const Attribute* value = c.attribute("value");
  return broadcast(value ? reshape(tensor_attribute(c, *value), {}) : constant(c.graph, DType::F32, {}), c.dims(0));
}

Dim range_length(Call& c) {
  const std::optional<double> start = constant_value(c[0]), limit = constant_value(c[1]), step = constant_value(c[2]);
  if (start && limit && step && is_float(c[0].dtype())) {
    return Scalar::of(DType::I64, std::ceil((*limit - *start) / *step)).integer;
  }
  if (step && std::ranges::all_of(c.inputs, [&](Tensor x) { return c.folder.elements(x).has_value(); })) {
    const int64_t stride = c.constants(2)[0];
    return ceil_div((c.dim(1) - c.dim(0)) * (stride < 0 ? -1 : 1), max(stride, 0 - Dim(stride)));
  }
  const auto input = [&](size_t i) { return is_float(c[0].dtype()) ? widen(c[i]) : cast(c[i], DType::I64); };
  const Tensor span = input(1) - input(0), stride = input(2);
  const Tensor steps = is_float(span.dtype())
                           ? -rounded_down(-(span / stride))
                           : (span + stride + select(stride < 0, like(span, 1), like(span, -1))) / stride;
  return measure(maximum(steps, like(steps, 0)))[0];
}

Results range(Call& c) {
  c.ignore({"stash_type"});
  c.need(constant_value(c[2]) != 0 &&
             std::ranges::all_of(c.inputs, [](Tensor x) { return x && x.shape().elements() == 1; }),
         "scalars, and a step other than 0");
  const Dim count = range_length(c);
  const Tensor first = widen(reshape(c[0], {}));
  return cast(cast(iota(c.graph, {max(count, 0)}, 0), first.dtype()) * widen(reshape(c[2], {})) + first, c[0].dtype());
}

Tensor as_vector(Graph& graph, const Shape& shape) {
  std::vector<Tensor> extents = {broadcast(extent(graph, 0), {0})};
  for (const Dim& size : shape) extents.push_back(broadcast(extent(graph, size), {1}));
  return concat(extents, 0);
}

Results shape_of(Call& c) {
  const int rank = c[0].rank();
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  return as_vector(c.graph, c[0].shape().pick(count_up(bound(c.integer("start", 0)), bound(c.integer("end", rank)))));
}

// Whether a symbolic size for a Reshape stands for itself, and is no 0 that copies or -1 that is inferred. One that
// divides the number of elements is 0 only when the tensor is empty, and is then taken as meant.
bool is_literal(Call& c, const Dim& size, bool zero_copies) {
  const bool may_copy = zero_copies && c[0].shape().elements() % size != 0;
  return c.presumer.presumes({may_copy ? 1 : 0, size, false, fmt::format("reshape '{}': an extent", c.node.name)});
}

Results reshape_operator(Call& c) {
  const bool zero_copies = c.integer("allowzero", 0) == 0;
  const auto settle = [&](Tensor sizes) {
    const Tensor own = pad_axis(as_vector(c.graph, c[0].shape()), 0, 0, sizes.shape()[0]);
    if (zero_copies) sizes = select(equals(sizes, 0), own, sizes);
    const Tensor rest = number(sizes, c[0].shape().elements()) / reduce(magnitude(sizes), OpKind::Mul, {0});
    return select(equals(sizes, -1), rest, sizes);
  };
  Shape shape = c.dims(1, settle);
  const ShapeFolder::Partial known = c.folder.known_part(c[1]).value_or(ShapeFolder::Partial());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (known[axis] && !shape[axis].is_constant() && !is_literal(c, shape[axis], zero_copies)) {
      shape[axis] = measure(slice(settle(reshape(cast(c[1], DType::I64), {shape.rank()})), 0, axis, 1))[0];
    }
    if (shape[axis] == 0 && zero_copies) shape[axis] = c[0].shape()[c.axis(axis, c[0].rank())];
  }
  c.need(std::ranges::count(shape, Dim(-1)) <= 1, "at most one extent of -1");
  const int64_t inferred = std::ranges::find(shape, Dim(-1)) - shape.begin();
  if (inferred < shape.rank()) shape[inferred] = c[0].shape().elements() / shape.with(inferred, 1).elements();
  return reshape(c[0], shape);
}

Results flatten(Call& c) {
  const Shape& shape = c[0].shape();
  const int64_t given = c.integer("axis", 1), axis = given == shape.rank() ? given : c.axis(given, shape.rank());
  return reshape(c[0], {shape.slice(0, axis).elements(), shape.drop_front(axis).elements()});
}

Results squeeze(Call& c) {
  const Ints axes = c.axes(1, c[0].rank()).value_or(Ints());
  Shape shape;
  const std::string reason = fmt::format("squeeze '{}': whether an axis stays", c.node.name);
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    const Dim size = c[0].shape()[axis];
    const bool is_dropped = axes.empty()
                                ? c.presumer.decides_equal(size, 1, fmt::format("{}#{}", c.place, axis), reason)
                                : std::ranges::count(axes, axis) > 0;
    if (!is_dropped) shape.push_back(size);
  }
  return reshape(c[0], shape);
}

Results unsqueeze(Call& c) {
  const int rank = c[0].rank() + static_cast<int>((c.has(1) ? c.constants(1) : c.integers("axes")).size());
  const Ints axes = c.axes(1, rank).value_or(Ints());
  Shape shape;
  for (int axis = 0, next = 0; axis < rank; ++axis) {
    shape.push_back(std::ranges::count(axes, axis) > 0 ? 1 : c[0].shape()[next++]);
  }
  return reshape(c[0], shape);
}

Results transpose_operator(Call& c) {
  Ints backwards = count_up(0, c[0].rank());
  std::ranges::reverse(backwards);
  return transpose(c[0], c.integers("perm", backwards));
}

Results expand(Call& c) {
  Shape wanted = c.dims(1, [&](Tensor sizes) {
    const Dim count = sizes.shape()[0];
    return select(equals(sizes, 1), pad_axis(as_vector(c.graph, c[0].shape()), 0, c[0].rank() - count, count, 1),
                  sizes);
  });
  Tensor x = c[0];
  for (int axis = -std::min(x.rank(), wanted.rank()); axis < 0; ++axis) {
    const std::optional<Dim> joint = c.presumer.joint_extent({x.shape()[axis], wanted[axis]}, "expand");
    if (!joint) continue;
    c.presumer.require_stretches(std::exchange(wanted[axis], *joint), *joint);
    x = c.presumer.stretch(x, x.rank() + axis, *joint);
  }
  return broadcast(x, broadcast_shapes(c.graph, {x.shape(), wanted}, fmt::format("expand '{}'", c.node.name)));
}

Results tile(Call& c) {
  const Shape repeats = c.dims(1);
  c.need(repeats.rank() == c[0].rank(), "a repeat count for each axis");
  Shape spaced, copies, result;
  for (int axis = 0; axis < repeats.rank(); ++axis) {
    const Dim& size = c[0].shape()[axis];
    spaced = spaced.append({1, size});
    copies = copies.append({repeats[axis], size});
    result.push_back(repeats[axis] * size);
  }
  return reshape(broadcast(reshape(c[0], spaced), copies), result);
}

int64_t read_block(Call& c) {
  c.need(c[0].rank() == 4 && c.integer("blocksize") > 0, "a batch of images, and a positive blocksize");
  return c.integer("blocksize");
}

// From the channels split into depth and a block, to [batch, depth, rows, block's rows, columns, block's columns].
Ints block_order(Call& c) {
  return c.choice("mode", {"DCR", "CRD"}) == "DCR" ? Ints{0, 3, 4, 1, 5, 2} : Ints{0, 1, 4, 2, 5, 3};
}

Results depth_to_space(Call& c) {
  const Dim block = read_block(c);
  const Shape& from = c[0].shape();
  const Shape spread = {from[0], from[1] / (block * block), from[2], block, from[3], block};
  const Tensor y = transpose(reshape(c[0], spread.pick(inverse(block_order(c)))), block_order(c));
  return reshape(y, {from[0], spread[1], from[2] * block, from[3] * block});
}

Results space_to_depth(Call& c) {
  const Dim block = read_block(c);
  const Shape& from = c[0].shape();
  const Shape spread = {from[0], from[1], from[2] / block, block, from[3] / block, block};
  return reshape(transpose(reshape(c[0], spread), inverse(block_order(c))),
                 {from[0], from[1] * block * block, spread[2], spread[4]});
}

}  // namespace

Operators shape_operators() {
  return {
      {"Constant", constant_operator},
      {"ConstantOfShape", constant_of_shape},
      {"DepthToSpace", depth_to_space},
      {"Expand", expand},
      {"Flatten", flatten},
      {"Range", range},
      {"Reshape", reshape_operator},
      {"Shape", shape_of},
      {"Size", [](Call& c) -> Results { return extent(c.graph, c[0].shape().elements()); }},
      {"SpaceToDepth", space_to_depth},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", transpose_operator},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace rlxc::onnx
