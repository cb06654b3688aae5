#pragma once

// ONNX's 4- and 2-bit integers, and its floats of 8 bits or fewer. The graph has no such types, so it carries their
// values in i8, u8 or f32, and the importer remembers what they stand for.

#include "compiler/graph/graph.h"

namespace rlxc::onnx {

struct NarrowType {
  int64_t code;  // In onnx.proto.
  int bits;
  DType carrier;
  double lowest, highest;
  int mantissa_bits = 0, bias = 0;
  int nan = -1, infinity = -1;  // Their bits, where it has them.
};

const NarrowType* find_narrow_type(int64_t code);

// Between values and the bytes that a model's inputs and outputs hold: an integer as it is, and a float's bits.
Tensor decode(const NarrowType& type, Tensor bytes);
Tensor encode(const NarrowType& type, Tensor values);

// The fields of `bits` in each row of u8, lowest first.
Tensor split_bytes(Tensor bytes, int bits);

// What Cast makes of `x`. `rounding` is for the type that has only an exponent.
Tensor narrow(const NarrowType& type, Tensor x, bool saturates, std::string_view rounding = "up");

}  // namespace rlxc::onnx
