#include "compiler/graph/attributes.h"

namespace rlxc {
namespace {

// Calls `body` with each Dim among the attributes, and its key.
void for_each_dim(auto& attributes, const auto& body) {
  const auto visit = [&]<class T>(std::string_view key, T& member, auto... /*version1*/) {
    if constexpr (std::is_same_v<const T, const Dim>) body(key, member);
    if constexpr (std::is_same_v<const T, const Shape>) {
      for (int axis = 0; axis < member.rank(); ++axis) body(key, member[axis]);
    }
    if constexpr (std::is_same_v<const T, const std::vector<TensorType>>) {
      for (auto& type : member) {
        for (int axis = 0; axis < type.shape.rank(); ++axis) body(key, type.shape[axis]);
      }
    }
  };
  Attributes::fields(attributes, visit);
}

Shape collect_dims(const Attributes& attributes, bool of_shape) {
  Shape dims;
  for_each_dim(attributes, [&](std::string_view key, const Dim& dim) {
    if ((key == "shape") == of_shape) dims.push_back(dim);
  });
  return dims;
}

}  // namespace

Attributes::Attributes() = default;
Attributes::Attributes(const Attributes& other) = default;
Attributes::Attributes(Attributes&& other) noexcept = default;
Attributes& Attributes::operator=(const Attributes& other) = default;
Attributes& Attributes::operator=(Attributes&& other) noexcept = default;
Attributes::~Attributes() = default;

const std::string& Attributes::name() const {
  if (is<WeightAttrs>()) return as<WeightAttrs>().declaration.name;
  if (is<SettingAttrs>()) return as<SettingAttrs>().name;
  return is<NameAttrs>() ? as<NameAttrs>().name : as<DeclarationAttrs>().name;
}

const WindowAttrs& Attributes::window() const {
  if (is<ConvAttrs>()) return as<ConvAttrs>().window;
  return is<PoolAttrs>() ? as<PoolAttrs>().window : as<WindowAttrs>();
}

OpKind Attributes::combine() const {
  if (is<ReduceAttrs>()) return as<ReduceAttrs>().combine;
  if (is<ScanAttrs>()) return as<ScanAttrs>().combine;
  if (is<ScatterAttrs>()) return as<ScatterAttrs>().combine;
  if (is<CollectiveAttrs>()) return as<CollectiveAttrs>().combine;
  return is<PoolAttrs>() ? as<PoolAttrs>().combine : OpKind::Add;
}

bool Attributes::is_paired() const {
  return (is<MatMulAttrs>() && as<MatMulAttrs>().is_paired) || (is<ConvAttrs>() && as<ConvAttrs>().is_paired);
}

bool Attributes::has_quads() const {
  return (is<MatMulAttrs>() && as<MatMulAttrs>().has_quads) || (is<ConvAttrs>() && as<ConvAttrs>().has_quads);
}

bool Attributes::is_wide() const {
  return (is<MatMulAttrs>() && as<MatMulAttrs>().is_wide) || (is<ConvAttrs>() && as<ConvAttrs>().is_wide);
}

Shape Attributes::shape() const { return collect_dims(*this, true); }
Shape Attributes::other_dims() const { return collect_dims(*this, false); }

void Attributes::transform_dims(const std::function<Dim(const Dim&)>& function) {
  for_each_dim(*this, [&](std::string_view /*key*/, Dim& dim) { dim = function(dim); });
}

}  // namespace rlxc
