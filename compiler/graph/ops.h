#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "compiler/graph/layout.h"
#include "runtime/base/shape.h"

namespace rlxc {

// In the order of the table in ops.cpp, which says what each one means.
// clang-format off
enum class OpKind : uint8_t {
  Input, Weight, State, Setting, Variable, Constant, Extent, Iota,
  Measure, Assign, Loop, Repeat, CheckIndices,
  Neg, Abs, Floor, Round, Sqrt, Exp, Log, Tanh, Erf, Sin, Cos, Cast, Bitcast,
  Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, Shl, Shr, Equal, Less, LessEqual, Select,
  Reshape, Transpose, Broadcast, Slice, Pad, Concat, Gather, Update, Paged,
  AllReduce, AllGather, ReduceScatter, BroadcastFrom,
  Pack, FromBytes, Unpack, Quantize,
  Reduce, Scan, Scatter, Sort, Suppress, Fourier, MatMul, Conv, DepthwiseConv, Pool, ToTiles, FromTiles,
  CausalConv, DeltaRule,
  Sigmoid, Silu, Gelu, GeluTanh, Dequantize, Rope, Softmax, LayerNorm, RmsNorm, Attention, AttentionBackward,
  Result, Custom,
};
// clang-format on

// How a value comes about, which decides what it can fuse with.
enum class Role : uint8_t {
  Stored,       // It is in memory already.
  Generated,    // From its index alone.
  Elementwise,  // From the operands at the same index, which broadcast as in NumPy.
  View,         // It is one element of its operand.
  Effect,       // It is its operand, if it has one, and only the host reads it. See control.h.
  Indexed,      // From a few elements at computed indices.
  Streamed,     // By a loop that reads each operand element once, so producers can fuse into its loads.
  Tiled,        // By a loop that rereads its operands, which must therefore be in memory.
};

enum class DTypes : uint8_t { Any, Number, Float, Bits, Integer };

class Attributes;
struct Tensor;
struct OpView;
struct Evaluation;

struct OpInfo {
  std::string_view name;
  int min_inputs, max_inputs;
  Role role;
  DTypes dtypes;
  Attributes (*default_attributes)();
  TensorType (*infer)(const OpView&);
  // One of the following gives the meaning of an operator whose result a graph can see.
  Scalar (*element)(DType operand_type, Scalar a, Scalar b) = nullptr;
  Scalar (*reference)(const Evaluation&, const Ints& index) = nullptr;
  Tensor (*decompose)(std::span<const Tensor> inputs, const Attributes&) = nullptr;
  // From the gradient of the result `y`, that of one float input. See derivatives.h.
  Tensor (*derivative)(Tensor y, Tensor gradient, size_t input) = nullptr;

  Layout (*layout)(const Attributes&) = nullptr;  // Of its result, if that is not row-major.
  // The state or variable that it overwrites. It may read the old value. A state has no other reader.
  std::optional<int> in_place_input = {};
  // The state that it starts from, and then replaces for the next run. The input after that is a position: if it is 0,
  // the state counts as zeros.
  std::optional<int> carried_input = {};
  bool takes_epilogue = true;  // Its kernel can apply elementwise consumers to each result before storing it.
};

const OpInfo& info(OpKind op);
OpKind parse_op(std::string_view name);
std::string to_string(OpKind op);

// The value with which a reduction by `combine` starts.
Scalar identity_of(OpKind combine, DType dtype);

}  // namespace rlxc
