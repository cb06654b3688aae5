#include "compiler/frontend/exported/padding.h"

#include <algorithm>
#include <cmath>

#include "compiler/frontend/exported/rows.h"
#include "compiler/ops/expressions.h"
#include "runtime/executable/decoder_interface.h"

namespace rlxc::exported {
namespace {

bool mentions(const Dim& formula, std::string_view name) {
  bool is_found = false;
  formula.substitute([&](const Dim::Atom& symbol) {
    is_found = is_found || symbol.name == name;
    return std::optional<Dim>();
  });
  return is_found;
}

bool is_growing(const Dim& extent) { return mentions(extent, kCapacitySetting); }

// For each axis that grows: how many rows lie ahead of it, and its extent. A reshape that keeps these moves no padding.
Shape growing_axes(const Shape& shape) {
  Shape found;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (grows(shape[axis])) found = found.append({shape.slice(0, axis).elements(), shape[axis]});
  }
  return found;
}

bool touches_padding(const Node& node, const std::vector<Tensor>& inputs) {
  return grows(node.type.shape) || grows(node.attributes.other_dims()) ||
         std::ranges::any_of(inputs, [](Tensor x) { return grows(x.shape()); });
}

Error has_no_padded_form(const Node& node) {
  return Error("node '{}' needs a {} over the past tokens, which rlxc cannot compute on a cache", node.source, node.op)
      .fix("run the file through rlxc.InferenceSession, and feed it each past");
}

}  // namespace

bool grows(const Dim& extent) { return is_growing(extent); }

bool grows(const Shape& shape) { return std::ranges::any_of(shape, is_growing); }

Tensor Padding::value_of(const Dim& extent) const {
  return spell(extent.substitute([&](const Dim::Atom& symbol) {
    return symbol.name == kCapacitySetting ? Dim(Symbol{kPositionSetting}) + tokens_ : std::optional<Dim>();
  }));
}

Tensor Padding::spell(const Dim& formula) const {
  if (!mentions(formula, kPositionSetting)) return extent(graph_, formula);
  Tensor sum = extent(graph_, formula.offset());
  for (const auto& [coefficient, factors] : formula.terms()) {
    Tensor product = extent(graph_, coefficient);
    for (const Dim::Factor& factor : factors) product = product * spell(factor);
    sum = sum + product;
  }
  return sum;
}

Tensor Padding::spell(const Dim::Factor& atom) const {
  using enum Dim::Atom::Kind;
  if (!mentions(Dim(atom), kPositionSetting)) return extent(graph_, Dim(atom));
  if (atom->kind == Symbol) return position_;
  const Tensor a = spell(atom->a), b = spell(atom->b);
  if (atom->kind == Min || atom->kind == Max) return make(atom->kind == Min ? OpKind::Min : OpKind::Max, {a, b});
  const Tensor rest = make(OpKind::Rem, {make(OpKind::Rem, {a, b}) + b, b});  // A Dim's division floors.
  return atom->kind == Mod ? rest : (a - rest) / b;
}

Tensor Padding::masked(Tensor x, int64_t axis, Tensor fill) const {
  if (!grows(x.shape()[axis])) return x;
  const Tensor end = value_of(x.shape()[axis]);
  return select(iota(graph_, x.shape(), axis) < end, x, fill);
}

// An axis of `count`, which has `x` from `offset` on, and `around` elsewhere.
Tensor Padding::placed(Tensor x, int64_t axis, const Dim& offset, const Dim& count, Tensor around) const {
  const Dim size = x.shape()[axis];
  const Tensor start = value_of(offset), end = value_of(size), rows = iota(graph_, {count}, 0) - start;
  const Tensor moved = grows(offset) ? gather(pad_axis(x, axis, 0, max(size, 1)), rows, axis)  // It needs a row.
                                     : pad_axis(x, axis, 0 - offset, count);
  const Tensor has_started = rows > -1;
  return select(along(has_started & (rows < end), axis, x.rank()), moved, around);
}

Tensor Padding::sliced(Tensor x, const SliceAttrs& part) const {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim &start = part.starts[axis], &count = part.shape[axis];
    if (grows(start)) {
      const Tensor first = value_of(start), places = iota(graph_, {count}, 0) * Dim(part.steps[axis]) + first;
      // Some exports compute a bias for every pair of tokens, and keep its last rows.
      const Rows rows{count, [&](Tensor table, int along) { return gather(table, places, along); },
                      [](Tensor table) { return std::ranges::count_if(table.shape(), is_growing) > 1; }};
      x = rows.of(x, axis);
    } else {
      x = slice(x, axis, start, count, part.steps[axis]);
    }
  }
  return x;
}

// Each element is found by its place in row-major order, which counts no padding.
Tensor Padding::reshaped(Tensor x, const Shape& shape) const {
  const Shape& from = x.shape();
  if (growing_axes(from) == growing_axes(shape)) return reshape(x, shape);
  Tensor place = extent(graph_, 0), stored = place;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    place = place * value_of(shape[axis]);
    place = place + iota(graph_, shape, axis);
  }
  for (int axis = from.rank(); axis-- > 0;) {
    const Tensor size = value_of(from[axis]);
    stored = stored + make(OpKind::Rem, {place, size}) * from.drop_front(axis + 1).elements();
    place = place / size;
  }
  return gather(reshape(x, {from.elements()}), broadcast(stored, shape), 0);
}

Tensor Padding::joined(const std::vector<Tensor>& parts, int64_t axis, const Dim& count) const {
  Tensor all = like(parts[0], 0);
  for (Dim offset; const Tensor part : parts) {
    all = placed(part, axis, offset, count, all);
    offset = offset + part.shape()[axis];
  }
  return all;
}

Tensor Padding::attended(const std::vector<Tensor>& inputs, const AttentionAttrs& attrs) const {
  AttentionInputs operands = AttentionInputs::of(inputs, attrs);
  const Tensor keys = value_of(operands.k.shape()[-2]);
  operands.kv_length = operands.kv_length ? minimum(operands.kv_length, keys) : keys;
  return attention(operands, attrs);
}

Tensor Padding::apply(const Node& node, std::vector<Tensor> inputs) const {
  using enum OpKind;
  const auto unchanged = [&] { return graph_.apply(node.op, inputs, node.attributes); };
  if (!touches_padding(node, inputs) || info(node.op).role == Role::Elementwise) return unchanged();
  const Shape& shape = node.type.shape;
  switch (node.op) {
    case Iota:
    case Broadcast:
    case Transpose:
    case Scan:
      return unchanged();
    case CheckIndices:  // Its limit stays the padded one.
      if (grows(inputs[0].shape())) break;
      return unchanged();
    case Rope:
    case LayerNorm:
    case RmsNorm:
      if (grows(shape[-1])) break;
      return unchanged();
    case Extent:
      return cast(value_of(node.attrs<ExtentAttrs>().value), node.type.dtype);
    case Slice:
      return sliced(inputs[0], node.attrs<SliceAttrs>());
    case Reshape:
      return reshaped(inputs[0], shape);
    case Attention:
      return attended(inputs, node.attrs<AttentionAttrs>());
    case Concat: {
      const int64_t axis = node.attrs<AxisAttrs>().axis;
      const bool moves = std::ranges::any_of(inputs, [&](Tensor part) { return grows(part.shape()[axis]); });
      return moves ? joined(inputs, axis, shape[axis]) : unchanged();
    }
    case Pad:
      for (int axis = 0; axis < shape.rank(); ++axis) {
        const Dim offset = 0 - node.attrs<PadAttrs>().starts[axis];
        if (offset == 0 && shape[axis] == inputs[0].shape()[axis]) continue;
        inputs[0] = placed(inputs[0], axis, offset, shape[axis], inputs[1]);
      }
      return inputs[0];
    case Gather:
      if (const Dim size = inputs[0].shape()[node.attrs<AxisAttrs>().axis];
          grows(size) && is_signed(inputs[1].dtype())) {
        const Tensor rows = cast(inputs[1], DType::I64), from_end = rows + value_of(size);
        inputs[1] = select(rows < 0, from_end, rows);
      }
      return unchanged();
    case Scatter:
      inputs[1] = broadcast(inputs[1], with_rank(inputs[1], 3).shape().with(1, inputs[2].shape()[1]));
      inputs[1] = masked(inputs[1], 1, like(inputs[1], -1));
      return unchanged();
    case Reduce: {
      const Tensor identity =
          constant(graph_, node.type.dtype, identity_of(node.attributes.combine(), node.type.dtype));
      for (const int64_t axis : node.attrs<ReduceAttrs>().axes) inputs[0] = masked(inputs[0], axis, identity);
      return unchanged();
    }
    case Softmax:
      inputs[0] = masked(inputs[0], shape.rank() - 1, like(inputs[0], -HUGE_VAL));
      return unchanged();
    case MatMul:  // Both, since the padding may hold NaN.
      inputs[0] = masked(inputs[0], inputs[0].rank() - 1, like(inputs[0], 0));
      inputs[1] = masked(inputs[1], inputs[1].rank() - 2, like(inputs[1], 0));
      return unchanged();
    default:
      break;
  }
  throw has_no_padded_form(node);
}

}  // namespace rlxc::exported
