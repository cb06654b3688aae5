#pragma once

// A user's kernel, in the text form that docs/custom-kernels.md describes.

#include <array>

#include "compiler/custom/tokens.h"
#include "runtime/base/shape.h"

namespace rlxc::custom {

// A number as it was written. It has no type until it meets a value that has one.
struct Number {
  std::string text;

  bool is_real() const;
  Scalar as(DType dtype, const Tokens& at) const;  // Throws unless it fits.
};

// What a kernel declares. Its extents are Dims over its parameters.
struct Definition {
  struct Port {
    std::string name;
    TensorType type;
  };
  // An extent of an input, or an attribute. A Dim holds an f32's value as its bits.
  struct Parameter {
    std::string name;
    DType dtype = DType::I32;
    bool is_attribute = false;
    std::optional<int64_t> fallback = {};
  };

  explicit Definition(std::string_view text);

  Tokens body;  // Just past the declarations.
  std::string name;
  std::vector<Port> inputs, outputs, shared;
  std::vector<Parameter> parameters;
  std::array<uint32_t, 3> workgroup = {1, 1, 1};
  Shape invocations;
};

bool is_kernel_text(std::string_view text);

std::optional<DType> find_dtype(std::string_view name);
DType read_dtype(Tokens& text);
int64_t bits_of(double value);  // As an f32 parameter holds it.

// A kernel whose parameters have values.
struct Instance {
  Instance(const Definition& definition, Shape values);

  Shape resolve(const Shape& extents) const;  // One that would be negative is 0.
  Shape grid() const;

  const Definition& definition;
  Shape values;  // By parameter.
  std::vector<TensorType> outputs;
};

}  // namespace rlxc::custom
