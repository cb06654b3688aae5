#include "compiler/frontend/onnx/presumer.h"

#include <algorithm>

#include "compiler/ops/expressions.h"

namespace rlxc::onnx {
namespace {

Dim distance_between(const Dim& a, const Dim& b) { return max(a - b, b - a); }

Dim step_along(const Dim& size) { return min(distance_between(size, 1), 1); }  // 0 for an extent of 1, and else 1.

bool may_be_one(const Dim& size) { return size.range().min <= 1 && size.range().max >= 1; }

// Whether `size` may be 1 while `other` is not. For one symbol, the small values are tried and ranges bound the rest.
bool may_stretch(const Dim& size, const Dim& other) {
  constexpr int64_t kValuesTried = 64;
  if (!may_be_one(size)) return false;
  std::map<std::string, Range> symbols;
  size.substitute([&](const Dim::Atom& symbol) { return symbols[symbol.name] = symbol.range, std::optional<Dim>(); });
  if (symbols.size() != 1) return true;
  const Range range = symbols.begin()->second;
  const auto at = [&](const Dim& dim, const Dim& value) {
    return dim.substitute(
        [&](const Dim::Atom& symbol) { return symbols.contains(symbol.name) ? value : std::optional<Dim>(); });
  };
  for (int64_t value = range.min; value <= std::min(range.max, kValuesTried); ++value) {
    if (at(size, value) == 1 && at(other, value) != 1) return true;
  }
  const Symbol rest{symbols.begin()->first + "'", {std::max(range.min, kValuesTried + 1), range.max}};
  return range.max > kValuesTried && may_be_one(at(size, Dim(rest)));
}

}  // namespace

bool Presumer::presumes(Requirement usual, const std::string& name) {
  if (dropped_.contains(name)) {
    return usual.is_equality ? usual.left == usual.right : proves_at_most(usual.left, usual.right);
  }
  usual.presumption = name;
  return graph_.require(std::move(usual));
}

std::optional<bool> Presumer::known_equal(const Dim& a, const Dim& b) const {
  if (a == b || proves_below(a, b) || proves_below(b, a)) return a == b;
  const Dim gap = distance_between(a, b);
  for (const Requirement& fact : graph_.requirements) {
    if (graph_.has_ended(fact.stage)) continue;
    if (fact.is_equality ? fact.left == a && fact.right == b : fact.left == 1 && fact.right == gap) {
      return fact.is_equality;
    }
  }
  return {};
}

bool Presumer::decides_equal(const Dim& a, const Dim& b, const std::string& name, const std::string& reason) {
  if (const std::optional<bool> known = known_equal(a, b)) return *known;
  if (presumes({1, distance_between(a, b), false, reason}, name)) return false;
  return graph_.require({a, b, true, reason});
}

void Presumer::restart_deciding_rank(const std::string& branch) {
  rank_branches_.insert(branch);
  throw Restart();
}

// The largest of all the extents that went into the two, or 0 if any is. That way it does not grow from layer to layer.
Dim Presumer::either(const Dim& a, const Dim& b) {
  std::map<std::string, Dim> parts;
  for (const Dim& size : {a, b}) {
    const auto known = parts_.find(to_string(size));
    if (known == parts_.end()) parts.emplace(to_string(size), size);
    if (known != parts_.end()) parts.insert(known->second.begin(), known->second.end());
  }
  Dim most = parts.begin()->second, least = 1;
  for (const auto& [text, size] : parts) {
    most = max(most, size);
    least = min(least, size);
  }
  parts_.emplace(to_string(most * least), parts);
  return most * least;
}

std::optional<Dim> Presumer::joint_extent(const Shape& extents, std::string_view op) {
  Dim joint = 1;
  bool stretches = false;
  for (const Dim& size : extents) {
    if (joint == 1) joint = size;
    if (size == 1 || size == joint) continue;
    const bool first = may_stretch(joint, size), second = may_stretch(size, joint);
    if (!first && !second) continue;
    if (presumes({joint, size, true, fmt::format("{} '{}': broadcast extents", op, graph_.source)})) continue;
    stretches = true;
    if (first) joint = second ? either(joint, size) : size;
  }
  return stretches ? joint : std::optional<Dim>();
}

void Presumer::require_stretches(const Dim& size, const Dim& extent) {
  const std::string reason = fmt::format("node '{}': broadcast extents must be equal or 1", graph_.source);
  if (graph_.require({step_along(size) * size, step_along(size) * extent, true, reason})) return;
  throw Error("{}, but are {} and {}", reason, size, extent).fix("make them equal, or make one of them 1");
}

Tensor Presumer::stretch(Tensor x, int64_t axis, const Dim& extent) {
  const Dim size = x.shape()[axis];
  if (size == 1 || size == extent) return x;
  require_stretches(size, extent);
  return gather(x, iota(graph_, {extent}, 0) * step_along(size), axis);
}

void Presumer::stretch_together(std::span<Tensor> operands, int trailing_axes, std::string_view op) {
  for (int axis = -1 - trailing_axes;; --axis) {
    const auto has_axis = [&](Tensor x) { return x.rank() + axis >= 0; };
    Shape extents;
    for (const Tensor x : operands) {
      if (has_axis(x)) extents.push_back(x.shape()[axis]);
    }
    if (extents.rank() < 2) return;
    const std::optional<Dim> joint = joint_extent(extents, op);
    for (Tensor& x : operands) {
      if (joint && has_axis(x)) x = stretch(x, x.rank() + axis, *joint);
    }
  }
}

void Presumer::stretch_to(Tensor& x, const Shape& shape, std::string_view op) {
  for (int axis = -std::min(x.rank(), shape.rank()); axis < 0; ++axis) {
    const Dim size = x.shape()[axis];
    if (size == 1 || size == shape[axis] || !may_stretch(size, shape[axis])) continue;
    if (presumes({size, shape[axis], true, fmt::format("{} '{}': broadcast extents", op, graph_.source)})) continue;
    x = stretch(x, x.rank() + axis, shape[axis]);
  }
}

void Presumer::adapt_operands(OpKind op, std::vector<Tensor>& operands, const Attributes& attributes) {
  const std::string_view name = info(op).name;
  if (info(op).role == Role::Elementwise) stretch_together(operands, 0, name);
  if (op == OpKind::MatMul) stretch_together(operands, 2, name);
  if (op == OpKind::Broadcast) stretch_to(operands.at(0), attributes.as<ShapeAttrs>().shape, name);
  if (op == OpKind::Rope) {
    for (Tensor& table : std::span(operands).subspan(1)) stretch_to(table, operands[0].shape(), name);
  }
  if (op == OpKind::Attention && attributes.as<AttentionAttrs>().has_mask) {
    stretch_to(operands.at(kMask), operands[kQueries].shape().with(-1, operands[kKeys].shape()[-2]), name);
  }
}

}  // namespace rlxc::onnx
