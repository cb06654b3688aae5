#include "compiler/frontend/onnx/parameters.h"

#include <algorithm>
#include <regex>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

constexpr size_t kLongestNameRead = 200;  // Matching takes stack for each character.
constexpr int kMostConversions = 8;

// The inputs of an operator from `first` on are not learned.
struct FixedInputs {
  std::string_view op;
  size_t first;
  bool only_scalars;
};

constexpr FixedInputs kFixedInputs[] = {
    {"BatchNormalization", 3, false},
    {"RotaryEmbedding", 1, false},
    {"QuantizeLinear", 1, false},
    {"DequantizeLinear", 1, false},
    {"Resize", 1, false},
    {"Upsample", 1, false},
    {"Clip", 1, true},
    {"Dropout", 1, true},
    {"Max", 0, true},
    {"Min", 0, true},
    {"Pad", 1, true},
    {"Pow", 1, true},
    {"Range", 0, true},
    {"Where", 1, true},
};

// It looks through casts and views.
Tensor unlearned(Tensor x, int depth = 0) {
  if (x.is(OpKind::Weight)) {
    const std::string& name = x.node().name();
    const auto& weight = x.graph->weights.at(name);
    return weight.is_table ? x : import_tensor(*x.graph, name, {name, weight, weight.array.shape, nullptr});
  }
  if (!x.node().is_constant || x.node().inputs.size() != 1 || depth == kMostConversions) return x;
  return with_inputs(x, {unlearned(x.input(0), depth + 1)});
}

}  // namespace

bool may_be_parameter(const StoredTensor& initializer) {
  // What PyTorch's two exporters, tf2onnx and the simplifiers call a number in a formula.
  static const std::regex made_up(
      R"(^(val_)?\d+$|^onnx::|^scalar_tensor|_output_\d+$|/[xy]:0$|(^|[^a-z])(const(ant)?|eps(ilon)?)([^a-z]|$))",
      std::regex::icase);
  const std::string& name = initializer.name;
  return is_float(initializer.weight.array.dtype) &&
         (!initializer.shape.empty() ||
          !std::regex_search(name.substr(name.size() - std::min(name.size(), kLongestNameRead)), made_up));
}

Tensor as_operand(const NodeProto& node, size_t position, Tensor x) {
  const auto* row = std::ranges::find(kFixedInputs, node.op, &FixedInputs::op);
  const bool is_structural =
      x && row != std::end(kFixedInputs) && position >= row->first && (x.rank() == 0 || !row->only_scalars);
  return is_structural ? unlearned(x) : x;
}

}  // namespace rlxc::onnx
