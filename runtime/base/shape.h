#pragma once

#include <vector>

#include "runtime/base/dim.h"
#include "runtime/base/dtype.h"

namespace rlxc {

using Ints = std::vector<int64_t>;

constexpr int kMaxRank = 32;

// A list of Dims: the extents of a tensor, or an index into one. Negative positions count from the back.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<Dim> dims) : dims_(dims) {}
  explicit Shape(std::vector<Dim> dims) : dims_(std::move(dims)) {}
  static Shape of(const Ints& extents) { return Shape(std::vector<Dim>(extents.begin(), extents.end())); }
  static Shape filled(int64_t rank, const Dim& value) { return Shape(std::vector<Dim>(rank, value)); }
  static Shape parse(Scanner& text, std::span<const Symbol> symbols);

  int rank() const { return static_cast<int>(dims_.size()); }
  const Dim& operator[](int64_t axis) const { return dims_.at(axis < 0 ? axis + rank() : axis); }
  Dim& operator[](int64_t axis) { return dims_.at(axis < 0 ? axis + rank() : axis); }
  auto begin() const { return dims_.begin(); }
  auto end() const { return dims_.end(); }
  void push_back(const Dim& dim) { dims_.push_back(dim); }

  Shape slice(int64_t from, int64_t to) const { return Shape(std::vector<Dim>(begin() + from, begin() + to)); }
  Shape drop_front(int64_t count) const { return slice(count, rank()); }
  Shape drop_back(int64_t count) const { return slice(0, rank() - count); }
  Shape take_back(int64_t count) const { return drop_front(rank() - count); }
  Shape append(const Shape& more) const;
  Shape with(int64_t axis, const Dim& dim) const;
  Shape pick(const Ints& axes) const;

  Dim elements() const;
  bool is_static() const;
  Ints evaluate(const Bindings& bindings) const;

  // Between an index into this shape and its row-major position.
  Dim flatten(const Shape& index) const;
  Shape unflatten(const Dim& position) const;

  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::vector<Dim> dims_;
};

using Index = Shape;

struct TensorType {
  DType dtype = DType::F32;
  Shape shape = {};

  static TensorType parse(Scanner& text, std::span<const Symbol> symbols);
  Dim bytes() const { return shape.elements() * size_of(dtype); }
  friend bool operator==(const TensorType&, const TensorType&) = default;
};

std::string to_string(const Shape& shape);
std::string to_string(const TensorType& type);

}  // namespace rlxc
