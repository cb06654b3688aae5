#include "compiler/frontend/rlx/operator.h"

#include "compiler/graph/index_checks.h"

namespace rlxc::rlx {
namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

constexpr ElementType kElementTypes[] = {
    {"F32", DType::F32},   {"F16", DType::F16}, {"BF16", DType::BF16}, {"F64", DType::F64}, {"I8", DType::I8},
    {"I16", DType::I16},   {"I32", DType::I32}, {"I64", DType::I64},   {"U8", DType::U8},   {"U32", DType::U32},
    {"Bool", DType::Bool}, {"C64", {}},         {"C128", {}}};

}  // namespace

const Operators& operators() {
  static const Operators all = [] {
    Operators table = {{{0, 0}, "Input", {{"name", Wire::Text}}, 0, nullptr},
                       {{1, 1}, "Param", {{"name", Wire::Text}}, 0, nullptr},
                       {{2, 2}, "Constant", {{"data", Wire::Bytes}}, 0, nullptr}};
    for (const auto part : {elementwise_operators, shape_operators, reduction_operators, matrix_operators,
                            window_operators, quantized_operators}) {
      for (Operator& row : part()) table.push_back(std::move(row));
    }
    return table;
  }();
  return all;
}

Field enum_field(std::string_view name, const Variants& variants, Presence presence) {
  return {name, Wire::Enum, presence, variants};
}

int64_t Call::axis() const {
  const int64_t given = integer("axis"), rank = (*this)[0].rank();
  need(given >= -rank && given < rank, fmt::format("an axis within its operand's rank, not {}", given));
  return given < 0 ? given + rank : given;
}

void Call::need(bool holds, std::string_view what) const {
  if (holds) return;
  const auto type = [&](int64_t input) { return values[input].node().type; };
  throw Error("it needs {}; its operands are {}", what, join(node.inputs, " and ", type))
      .fix("correct the node, or export the graph again");
}

void Call::need_operands(size_t count) const { need(size() == count, fmt::format("{} operands", count)); }

Variants dtype_variants() { return variants_of(kElementTypes); }

DType element_type(std::string_view variant) {
  if (const std::optional<DType> dtype = row_named(kElementTypes, variant).dtype) return *dtype;
  throw Error("the type {} is not supported", variant).fix("keep real and imaginary parts in separate tensors");
}

Tensor as_indices(Tensor x, const Dim& size) {
  const Tensor indices = cast(x, DType::I64);
  require_indices(indices, {.limit = size, .counts_from_end = true});
  return indices;
}

Tensor along_axis(const Call& c, Tensor values, Tensor x, int64_t axis) {
  c.need(values.shape().elements() == x.shape()[axis], fmt::format("a parameter for each index of axis {}", axis));
  return reshape(values, Shape::filled(x.rank() - axis, 1).with(0, x.shape()[axis]));
}

}  // namespace rlxc::rlx
