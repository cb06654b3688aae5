#include "compiler/frontend/onnx/shape_folder.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/evaluate.h"
#include "compiler/graph/indexing.h"

namespace rlxc::onnx {
namespace {

using enum OpKind;

constexpr int64_t kMaxElements = 2 * int64_t{kMaxRank};  // Enough for Pad's two amounts per axis.

bool is_small(const Shape& shape) { return shape.is_static() && shape.elements().offset() <= kMaxElements; }

std::optional<Dim> whole_number(DType dtype, Scalar value) {
  if (!is_float(dtype)) return dtype == DType::U64 && value.integer < 0 ? std::optional<Dim>() : value.integer;
  return value.real == std::floor(value.real) && std::abs(value.real) < 0x1p24 ? static_cast<int64_t>(value.real)
                                                                               : std::optional<Dim>();
}

std::optional<Dim> decide(bool holds, bool fails) { return holds || fails ? Dim(holds) : std::optional<Dim>(); }

// `b` is ignored by operators of one input. Floats take part for as long as they are whole.
std::optional<Dim> compute(OpKind op, DType dtype, const std::optional<Dim>& left, const std::optional<Dim>& right) {
  if (!left || !right) return {};
  const Dim &a = *left, &b = *right;
  if (const auto element = info(op).element; element && a.is_constant() && b.is_constant()) {
    const Scalar result = element(dtype, Scalar::of(dtype, a.offset()), Scalar::of(dtype, b.offset()));
    if (op >= Equal) return result.integer;
    return whole_number(dtype, is_float(dtype) ? Scalar::of(dtype, result.real) : result);
  }
  const bool divides = proves_at_most(0, a) && proves_at_most(0, b) && (is_integer(dtype) || a % b == 0);
  // clang-format off
  switch (op) {
    case Neg: return 0 - a;
    case Abs: return max(a, 0 - a);
    case Floor: case Round: return a;
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return divides ? a / b : std::optional<Dim>();
    case Rem: return divides ? a % b : std::optional<Dim>();
    case Min: return min(a, b);
    case Max: return max(a, b);
    case Equal: return decide(a == b, proves_below(a, b) || proves_below(b, a));
    case Less: return decide(proves_below(a, b), proves_at_most(b, a));
    case LessEqual: return decide(proves_at_most(a, b), proves_below(b, a));
    default: return {};
  }
  // clang-format on
}

}  // namespace

std::optional<ShapeFolder::Partial> ShapeFolder::known_part(Tensor x) {
  if (!is_small(x.shape())) return {};
  while (std::ssize(known_) <= x.id) known_.push_back(fold(graph_[static_cast<NodeId>(known_.size())]));
  return known_[x.id].empty() ? Partial(x.shape().elements().offset()) : known_[x.id];
}

std::optional<ShapeFolder::Elements> ShapeFolder::elements(Tensor x) {
  const std::optional<Partial> known = known_part(x);
  if (!known) return {};
  Elements all;
  for (const std::optional<Dim>& element : *known) {
    if (!element) return {};
    all.push_back(*element);
  }
  return all;
}

void ShapeFolder::forget_from(NodeId first) { known_.resize(std::min<size_t>(known_.size(), first)); }

std::optional<std::vector<double>> ShapeFolder::reals(Tensor x) const {
  std::map<NodeId, Tensor> copies;
  for (std::vector<NodeId> pending = {x.id}; !pending.empty();) {
    const NodeId id = pending.back();
    const Node& node = graph_[id];
    pending.pop_back();
    if (!is_small(node.type.shape) || !node.is_constant) return {};
    if (copies.emplace(id, Tensor()).second) pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  Graph part;
  for (auto& [id, copy] : copies) {
    const Node& node = graph_[id];
    std::vector<Tensor> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), [&](NodeId input) { return copies.at(input); });
    copy = node.op == OpKind::Weight ? part.weight(node.name(), graph_.weights.at(node.name()))
                                     : part.apply(node.op, inputs, node.attributes);
  }
  part.output("values", copies.at(x.id));
  const Array array = evaluate(part, {}).at(0);
  std::vector<double> values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.get(i).as_real(array.dtype);
  return values;
}

ShapeFolder::Partial ShapeFolder::fold(const Node& node) const try {
  const Shape& shape = node.type.shape;
  const auto has_small = [&](NodeId input) { return is_small(graph_[input].type.shape); };
  if (!is_small(shape) || !std::ranges::all_of(node.inputs, has_small)) return {};
  const auto is_unknown = [&](NodeId input) {
    return known_[input].empty() && graph_[input].type.shape.elements() != 0;
  };
  if (!node.inputs.empty() && std::ranges::all_of(node.inputs, is_unknown)) return {};
  Partial elements;
  for (int64_t position = 0; position < shape.elements().offset(); ++position) {
    elements.push_back(element(node, shape.unflatten(position)));
  }
  if (std::ranges::none_of(elements, &std::optional<Dim>::has_value)) return {};
  return elements;
} catch (const Error&) {
  return {};  // It overflowed, so it was no shape. The kernels will wrap it.
}

std::optional<Dim> ShapeFolder::input(const Node& node, size_t position, const Index& index) const {
  const Shape& shape = graph_[node.inputs[position]].type.shape;
  const Partial& known = known_[node.inputs[position]];
  return known.empty() ? std::nullopt : known.at(shape.flatten(broadcast_index(shape, index)).offset());
}

std::optional<Dim> ShapeFolder::element(const Node& node, const Index& index) const {
  const DType dtype = node.type.dtype;
  const auto shape = [&](size_t position) -> const Shape& { return graph_[node.inputs[position]].type.shape; };
  if (info(node.op).role == Role::View) {
    return node.attributes.other_dims().is_static() ? input(node, 0, source_index(graph_, node, index))
                                                    : std::optional<Dim>();
  }
  switch (node.op) {
    case OpKind::Weight:
      return whole_number(dtype, graph_.weights.at(node.name()).array.get(node.type.shape.flatten(index).offset()));
    case Constant:
      return whole_number(dtype, node.attrs<ConstantAttrs>().value);
    case Extent:
      return node.attrs<ExtentAttrs>().value;
    case Iota:
      return index[0];
    case Cast: {
      const std::optional<Dim> x = input(node, 0, index);
      if (x && x->is_constant()) return whole_number(dtype, Scalar::of(dtype, x->offset()));
      return size_of(dtype) >= 4 && (is_signed(dtype) || is_float(dtype)) ? x : std::optional<Dim>();
    }
    case Select: {
      const std::optional<Dim> condition = input(node, 0, index);
      return condition && condition->is_constant() ? input(node, condition == 0 ? 2 : 1, index) : std::optional<Dim>();
    }
    case Concat: {
      const int64_t axis = node.attrs<AxisAttrs>().axis;
      Dim position = index[axis];
      size_t part = 0;
      while (proves_at_most(shape(part)[axis], position)) {
        position = position - shape(part++)[axis];
      }
      return input(node, part, index.with(axis, position));
    }
    case Gather: {
      const int64_t axis = node.attrs<AxisAttrs>().axis, end = axis + shape(1).rank(), size = shape(0)[axis].offset();
      const Dim chosen = input(node, 1, index.slice(axis, end)).value_or(size);
      if (!chosen.is_constant() || chosen.offset() < -size || chosen.offset() >= size) return {};
      return input(node, 0, index.slice(0, axis).append({chosen % size}).append(index.drop_front(end)));
    }
    case Reduce: {
      std::optional<Dim> total = node.type.shape.elements() == 1
                                     ? whole_number(dtype, identity_of(node.attributes.combine(), dtype))
                                     : std::nullopt;
      for (int64_t i = 0; total && i < shape(0).elements().offset(); ++i) {
        total = compute(node.attributes.combine(), dtype, total, input(node, 0, shape(0).unflatten(i)));
      }
      return total;
    }
    default:
      if (info(node.op).role != Role::Elementwise) return {};
      return compute(node.op, graph_[node.inputs[0]].type.dtype, input(node, 0, index),
                     input(node, node.inputs.size() - 1, index));
  }
}

}  // namespace rlxc::onnx
