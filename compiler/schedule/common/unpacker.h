#pragma once

#include "compiler/graph/quantized.h"
#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// Reads the fields of an `unpack` node, which compiler/graph/quantized.h describes. An index is [K, N].
class Unpacker {
 public:
  Unpacker(GroupWriter& w, const Node& node) : w_(w), node_(node) {}

  int bits(Field plane) const { return shape(plane).rank() == 0 ? 0 : static_cast<int>(kBlockSize / span(plane)); }
  int64_t codes_per_scale() const;

  // The four codes around `index`, a byte each: one plane's bits, or all.
  Value quad(Field plane, const Index& index) const;
  Value quad(const Index& index) const;

  // Of whole codes, however their planes divide them: how many bits they have, and the 4 from bit `first` of a quad.
  int code_bits() const { return bits(Field::Low) + bits(Field::High); }
  Value nibbles(int first, const Index& index) const;

  // A weight is scale * code + offset.
  Value scale(const Index& index) const { return real(Field::Scale, index) * real(Field::SubScale, index); }
  Value offset(const Index& index) const {
    return fma(scale(index), -node_.attrs<UnpackAttrs>().zero_point, minimum(index));
  }

  Value weight(const Index& index) const;

 private:
  NodeId input(Field field) const { return node_.inputs[static_cast<size_t>(field)]; }
  const Shape& shape(Field field) const { return w_.graph()[input(field)].type.shape; }
  int64_t span(Field field) const;  // How many weights of a column share one of its elements.
  Value real(Field field, const Index& index) const;
  Value minimum(const Index& index) const { return real(Field::Min, index) * real(Field::SubMin, index); }
  Value shift_down(Value word, const Dim& count) const { return word >> cast(w_.value(count), DType::I32); }

  GroupWriter& w_;
  const Node& node_;
};

}  // namespace rlxc
