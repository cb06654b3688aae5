#pragma once

#include "compiler/graph/quantized.h"
#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// Reads the fields of an `unpack` node, which compiler/graph/quantized.h describes. An index is [K, N].
class Unpacker {
 public:
  using Read = std::function<Value(Field, const Index&)>;  // An element of a plane, by its own index.
  Unpacker(GroupWriter& w, const Node& node, Read read = {}) : w_(w), node_(node), read_(std::move(read)) {}

  int bits(Field plane) const { return shape(plane).rank() == 0 ? 0 : static_cast<int>(kBlockSize / span(plane)); }
  int64_t codes_per_scale() const;

  Value word(Field plane, const Index& index) const;  // The one that holds that plane's bits of the code.
  // The four codes around `index`, a byte each: one plane's bits, or all.
  Value quad(Field plane, const Index& index) const;
  Value quad(const Index& index) const;

  // Of whole codes, however their planes divide them: how many bits they have, and the 4 from bit `first` of a quad.
  int code_bits() const { return bits(Field::Low) + bits(Field::High); }
  Value nibbles(int first, const Index& index) const;

  // A weight is scale * code + offset.
  Value scale(const Index& index) const { return product(Field::Scale, Field::SubScale, index); }
  Value offset(const Index& index) const { return fma(scale(index), -zero_point(), minimum(index)); }

  // It is also scale * (code - zero_point) + minimum.
  int64_t zero_point() const { return node_.attrs<UnpackAttrs>().zero_point; }
  Value minimum(const Index& index) const { return product(Field::Min, Field::SubMin, index); }
  bool has_minimum() const { return !is_always(Field::Min, 0); }

  Value weight(const Index& index) const;

 private:
  NodeId input(Field field) const { return node_.inputs[static_cast<size_t>(field)]; }
  const Shape& shape(Field field) const { return w_.graph()[input(field)].type.shape; }
  int64_t span(Field field) const;  // How many weights of a column share one of its elements.
  Value real(Field field, const Index& index) const;
  Value product(Field field, Field factor, const Index& index) const;
  bool is_always(Field field, double value) const;
  Value read(Field field, const Index& index) const;
  Value shift_down(Value word, const Dim& count) const { return word >> cast(w_.value(count), DType::I32); }

  GroupWriter& w_;
  const Node& node_;
  Read read_;
};

}  // namespace rlxc
