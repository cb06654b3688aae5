// The operators that change a tensor's type.

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

Tensor convert_to(Call& c, DType dtype, const NarrowType* type) {
  const bool saturates = c.integer("saturate", 1) != 0;
  const std::string_view rounding = c.choice("round_mode", {"up", "down", "nearest"});
  c.narrow_result = type;
  return type ? narrow(*type, c[0], saturates, rounding) : cast(c[0], dtype);
}

Results cast_operator(Call& c) {
  const NarrowType* type = find_narrow_type(c.integer("to"));
  return convert_to(c, type ? type->carrier : element_type(c.integer("to")), type);
}

Results bit_cast(Call& c) {
  const DType dtype = element_type(c.integer("to"));
  c.need(!c.narrow_type(0), "an input of whole bytes");
  const Tensor x = c[0].dtype() == DType::Bool ? cast(c[0], DType::U8) : c[0];
  return cast(bitcast(x, dtype == DType::Bool ? DType::U8 : dtype), dtype);
}

}  // namespace

Operators cast_operators() {
  return {
      {"BitCast", bit_cast},
      {"Cast", cast_operator},
      {"CastLike", [](Call& c) -> Results { return convert_to(c, c[1].dtype(), c.narrow_type(1)); }},
  };
}

}  // namespace rlxc::onnx
