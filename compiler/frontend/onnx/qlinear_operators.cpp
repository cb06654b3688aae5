// ONNX Runtime's operators that stand for a float operator between a DequantizeLinear and a QuantizeLinear.

#include "compiler/frontend/onnx/operator.h"
#include "compiler/ops/linear_quantization.h"

namespace rlxc::onnx {
namespace {

Tensor scalar_input(Call& c, size_t position) {
  c.need(c[position].shape().elements() == 1, "one scale and one zero point for each tensor");
  return reshape(c[position], {});
}

Tensor dequantized_input(Call& c, size_t codes, size_t scale, size_t zero) {
  c.need(is_byte(c[codes].dtype()), "8-bit integers");
  return Quantized{c[codes], scalar_input(c, scale), c.has(zero) ? scalar_input(c, zero) : Tensor()}.values();
}

// Its scale and zero point come next.
Tensor dequantized_input(Call& c, size_t codes) { return dequantized_input(c, codes, codes + 1, codes + 2); }

// What another operator makes of these inputs, with this node's attributes.
Results run_as(Call& c, std::string_view op, std::vector<Tensor> inputs) {
  std::swap(c.inputs, inputs);
  Results results = operators().at(op)(c);
  std::swap(c.inputs, inputs);
  return results;
}

// By the parameters from input `scale` on. Without a zero point, it has the type of input `model`.
Tensor quantized_result(Call& c, Tensor y, size_t scale, size_t model = 0) {
  return to_codes(y / widen(scalar_input(c, scale)), c.has(scale + 1) ? scalar_input(c, scale + 1) : like(c[model], 0));
}

Results on_one(Call& c, std::string_view op) {
  return quantized_result(c, run_as(c, op, {dequantized_input(c, 0)})[0], 3);
}

Results on_two(Call& c, std::string_view op) {
  return quantized_result(c, run_as(c, op, {dequantized_input(c, 0), dequantized_input(c, 3)})[0], 6);
}

// Runs an operator that wants its channels first.
Results on_image(Call& c, const std::function<Results()>& run, int64_t is_last_by_default = 0) {
  if (c.integer("channels_last", is_last_by_default) == 0) return run();
  c.need(c[0].rank() >= 3, "an image");
  c.inputs[0] = channels_first(c[0]);
  return channels_last(run()[0]);
}

Results quantized_pool(Call& c, std::string_view op) {
  return on_image(c, [&] { return on_one(c, op); });
}

Results quantized_softmax(Call& c) {
  c.opset = c.integer("opset");
  return on_one(c, "Softmax");
}

Results quantized_concat(Call& c) {
  std::vector<Tensor> parts = {dequantized_input(c, 2)};
  for (size_t codes = 5; codes < c.inputs.size(); codes += 3) parts.push_back(dequantized_input(c, codes));
  for (Tensor& part : parts) part = quantized_result(c, part, 0, 2);
  return run_as(c, "Concat", parts);
}

Results quantized_where(Call& c) {
  return quantized_result(c, run_as(c, "Where", {c[0], dequantized_input(c, 1), dequantized_input(c, 4)})[0], 7, 1);
}

// Inputs 2 to 6 are codes. Their five scales start at input 8, and then come their zero points.
Results quantized_embedding_norm(Call& c) {
  std::vector<Tensor> inputs = {c[0], c.optional(1)};
  for (size_t codes = 2; codes < 7; ++codes) {
    inputs.push_back(c.has(codes) ? dequantized_input(c, codes, codes + 6, codes + 11) : Tensor());
  }
  inputs.push_back(c.optional(7));
  return run_as(c, "com.microsoft.EmbedLayerNormalization", inputs);
}

}  // namespace

Operators qlinear_operators() {
  return {
      {"com.microsoft.NhwcMaxPool",
       [](Call& c) { return on_image(c, [&] { return run_as(c, "MaxPool", c.inputs); }, 1); }},
      {"com.microsoft.QEmbedLayerNormalization", quantized_embedding_norm},
      {"com.microsoft.QLinearAdd", [](Call& c) { return on_two(c, "Add"); }},
      {"com.microsoft.QLinearAveragePool", [](Call& c) { return quantized_pool(c, "AveragePool"); }},
      {"com.microsoft.QLinearConcat", quantized_concat},
      {"com.microsoft.QLinearConv",
       [](Call& c) { return on_image(c, [&] { return run_as(c, "QLinearConv", c.inputs); }); }},
      {"com.microsoft.QLinearGlobalAveragePool", [](Call& c) { return quantized_pool(c, "GlobalAveragePool"); }},
      {"com.microsoft.QLinearLeakyRelu", [](Call& c) { return on_one(c, "LeakyRelu"); }},
      {"com.microsoft.QLinearMul", [](Call& c) { return on_two(c, "Mul"); }},
      {"com.microsoft.QLinearSigmoid", [](Call& c) { return on_one(c, "Sigmoid"); }},
      {"com.microsoft.QLinearSoftmax", quantized_softmax},
      {"com.microsoft.QLinearWhere", quantized_where},
  };
}

}  // namespace rlxc::onnx
