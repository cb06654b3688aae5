#include "runtime/package/constants.h"

namespace rlxc {

ConstantBytes::ConstantBytes(const Package& package, Materialize mode) : package_(&package) {
  for (const TensorEntry& tensor : package.tensors) {
    if (mode == Materialize::All || (mode == Materialize::Mappable && tensor.is_mappable())) fill(tensor.name);
  }
}

const Blob& ConstantBytes::fill(std::string_view name) {
  const auto known = filled_.find(name);
  if (known != filled_.end()) return known->second;
  return filled_.emplace(name, package_->tensors.at(name).decode()).first->second;
}

void ConstantBytes::fill_rest() {
  for (const TensorEntry& tensor : package_->tensors) fill(tensor.name);
}

const Blob& ConstantBytes::require(std::string_view name, uint64_t size) const {
  const auto known = filled_.find(name);
  if (known == filled_.end()) {
    throw Error("constant '{}', which is {}, has not been filled", name, package_->tensors.at(name).tier)
        .fix("fill it before compiling, or materialize all tensors");
  }
  if (known->second.size() != size) {
    throw damaged_package("constant '{}' takes {} bytes, but its tensor has {}", name, size, known->second.size());
  }
  return known->second;
}

}  // namespace rlxc
