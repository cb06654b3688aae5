#pragma once

// An RLX op is one row, which both decoders and the importer read.

#include <array>

#include "compiler/frontend/rlx/description.h"
#include "compiler/ops/expressions.h"

namespace rlxc::rlx {

// The Rust type of a field. Pairs is a list of two u64s each, which is read as one flat list.
enum class Wire : uint8_t { Bool, U8, U32, U64, I32, I64, F32, Text, Bytes, U64s, I32s, I64s, F32s, Pairs, Enum };

enum class Presence : uint8_t { Always, Optional, OptionalSinceB };

struct Variant;
using Variants = std::vector<Variant>;  // In the order in which they are numbered.

// A variant's one unnamed value goes by the variant's name.
struct Field {
  std::string_view name;
  Wire wire = Wire::U64;
  Presence presence = Presence::Always;
  Variants variants;
};

struct Variant {
  std::string_view name;
  std::vector<Field> fields;
};

Field enum_field(std::string_view name, const Variants& variants, Presence presence = Presence::Always);

// The variants of an enum whose table has a row for each.
Variants variants_of(const auto& table) {
  Variants variants;
  for (const auto& row : table) variants.push_back({row.name});
  return variants;
}

// The row of a variant that a decoder has accepted.
const auto& row_named(const auto& table, std::string_view name) {
  auto row = std::begin(table);
  while (row->name != name) ++row;
  return *row;
}

// What a node's op is given to build its result from.
class Call {
 public:
  Graph& graph;
  const Description::Node& node;
  std::vector<Tensor>& values;                            // Of the nodes so far.
  const std::vector<std::optional<Dim>>& stored_extents;  // Empty for a symbol that nothing has decided yet.
  const std::function<void(const std::string&)>& warn;
  bool is_trained;

  size_t size() const { return node.inputs.size(); }
  Tensor& operator[](size_t operand) const { return values[node.inputs.at(operand)]; }

  Tensor without_gradient(size_t operand) const {
    return is_trained ? stop_gradient((*this)[operand]) : (*this)[operand];
  }

  bool has(std::string_view field) const { return node.fields.contains(field); }
  int64_t integer(std::string_view field) const { return std::get<int64_t>(node.fields.at(field)); }
  double real(std::string_view field) const { return std::get<Real>(node.fields.at(field)).value; }
  const std::string& text(std::string_view field) const { return std::get<std::string>(node.fields.at(field)); }
  const Ints& integers(std::string_view field) const { return std::get<Ints>(node.fields.at(field)); }
  int64_t axis() const;  // The field of that name, counted from the front of the first operand.

  void need(bool holds, std::string_view what) const;
  void need_operands(size_t count) const;
};

// As the binary form stores them.
struct Numbers {
  static constexpr int64_t kAbsent = -1;
  int64_t a, b;
};

struct Arity {
  Arity(size_t count) : least(count), most(count) {}
  Arity(size_t least, size_t most) : least(least), most(most) {}
  size_t least, most;
};

struct Operator {
  Numbers numbers;
  std::string_view name;
  std::vector<Field> fields;
  Arity operands;
  Tensor (*build)(const Call&);  // Null for inputs and weights, which the importer binds.
};

using Operators = std::vector<Operator>;
const Operators& operators();
Operators elementwise_operators(), shape_operators(), reduction_operators(), matrix_operators(), window_operators(),
    quantized_operators();

// What several operators share.

Variants dtype_variants();
DType element_type(std::string_view variant);

Variants activation_variants();
Tensor activate(const Call& c, std::string_view field, Tensor x);  // x itself if the field is unset.

Variants reduction_variants();
OpKind combiner_of(std::string_view reduction);

std::vector<Field> convolution_fields(const std::vector<Field>& more = {});
WindowAttrs convolution_window(const Call& c);  // Checks the image and the filters too.

// RLX often keeps them in f32. A run fails unless they fit an axis of that size.
Tensor as_indices(Tensor x, const Dim& size);

// The vector `values`, shaped to broadcast along one axis of `x`.
Tensor along_axis(const Call& c, Tensor values, Tensor x, int64_t axis);

}  // namespace rlxc::rlx
