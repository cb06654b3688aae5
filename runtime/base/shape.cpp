#include "runtime/base/shape.h"

#include <algorithm>

namespace rlxc {

Shape Shape::parse(Scanner& text, std::span<const Symbol> symbols) {
  Shape shape;
  text.list([&] { shape.push_back(Dim::parse(text, symbols)); });
  return shape;
}

Shape Shape::append(const Shape& more) const {
  Shape result = *this;
  result.dims_.insert(result.dims_.end(), more.begin(), more.end());
  return result;
}

Shape Shape::with(int64_t axis, const Dim& dim) const {
  Shape result = *this;
  result[axis] = dim;
  return result;
}

Shape Shape::pick(const Ints& axes) const {
  Shape result;
  for (const int64_t axis : axes) result.push_back((*this)[axis]);
  return result;
}

Dim Shape::elements() const {
  Dim product = 1;
  for (const Dim& dim : dims_) product = product * dim;
  return product;
}

bool Shape::is_static() const { return std::ranges::all_of(dims_, &Dim::is_constant); }

Ints Shape::evaluate(const Bindings& bindings) const {
  Ints extents;
  for (const Dim& dim : dims_) extents.push_back(dim.evaluate(bindings));
  return extents;
}

Dim Shape::flatten(const Shape& index) const {
  Dim position;
  for (int axis = 0; axis < rank(); ++axis) position = position * dims_[axis] + index[axis];
  return recombine(position);
}

Shape Shape::unflatten(const Dim& position) const {
  const auto outermost = std::ranges::find_if(dims_, [](const Dim& dim) { return dim != 1; }) - begin();
  Shape index = filled(rank(), 0);
  Dim rest = position;
  for (int axis = rank() - 1; axis > outermost; --axis) {
    index[axis] = rest % dims_[axis];
    rest = rest / dims_[axis];
  }
  if (outermost < rank()) index[outermost] = rest;
  return index;
}

TensorType TensorType::parse(Scanner& text, std::span<const Symbol> symbols) {
  return {parse_dtype(text.name()), Shape::parse(text, symbols)};
}

std::string to_string(const Shape& shape) { return "[" + join(shape) + "]"; }

std::string to_string(const TensorType& type) { return to_string(type.dtype) + to_string(type.shape); }

}  // namespace rlxc
