#include "compiler/check/self_test.h"

#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/quantized.h"

namespace rlxc {
namespace {

using enum OpKind;

Tensor floats(Graph& g, const Shape& shape, DType dtype = DType::F32) {
  return g.input(fmt::format("x{}", g.size()), {dtype, shape});
}

// Spread over [least, least + count), with no pattern that a tile could share.
Tensor scrambled(Graph& g, const Shape& shape, int least, int count) {
  const Tensor position = cast(reshape(iota(g, {shape.elements()}, 0), shape), DType::I32);
  return make(Rem, {(position * position + position * 37) >> 2, like(position, count)}) + least;
}

WindowAttrs three_by_three(const Shape& image) {
  return {.shape = image.slice(1, 3), .starts = {-1, -1}, .steps = {1, 1}, .window = {3, 3}, .dilations = {1, 1}};
}

Tensor math(Graph& g) {
  const Tensor x = floats(g, {5, 333}) * 3, size = make(Abs, {x}) + 0.1;
  std::vector<Tensor> results = {make(Log, {size}), sqrt(size), make(Pow, {size, x * 0.1}), exp(x * 0.1)};
  for (const OpKind op : {Tanh, Erf, Sin, Cos, Sigmoid, Silu, Gelu, GeluTanh}) results.push_back(make(op, {x}));
  return concat(results, 0);
}

Tensor integers(Graph& g) {
  const Tensor a = cast(floats(g, {999}) * 1000, DType::I64), b = cast(scrambled(g, {999}, -9, 19), DType::I64);
  return concat({a / b, make(Rem, {a, b}), a >> 3, scan(minimum(a, b), Add, 0)}, 0);
}

Tensor movement(Graph& g) {
  const Tensor rows = gather(floats(g, {50, 36}), scrambled(g, {3, 41}, -50, 100), 0);
  return pad(transpose(rows, {2, 0, 1}), like(rows, 7), {.shape = {38, 3, 44}, .starts = {-1, 0, -2}});
}

Tensor reductions(Graph& g) {
  const Tensor x = floats(g, {37, 300});
  return make(Softmax, {x}) * 50 + normalize(LayerNorm, x, 1e-5) + mean(x, {0}) + reduce(x, Max, {1});
}

Tensor product(Graph& g, int64_t rows, DType dtype) {
  return matmul(floats(g, {rows, 136}, dtype), floats(g, {136, 72}, dtype));
}

Tensor quantized_product(Graph& g) {
  const QuantizedFormat& format = *find_quantized_format("q4_0");
  const Array bytes = Array::zeros(DType::U8, {24, 4 * format.block_bytes});
  std::vector<float> values(format.block_elements);
  for (int64_t block = 0; block < bytes.size() / format.block_bytes; ++block) {
    for (int64_t i = block * format.block_elements; float& value : values)
      value = std::sin(static_cast<float>(i * i)), ++i;
    format.encode(values, bytes.data.data() + block * format.block_bytes);
  }
  return matmul(floats(g, {1, 128}), transpose(dequantize(format, g.weight("w", {bytes}), {24, 128}), {1, 0}));
}

Tensor convolution(Graph& g) {
  const Tensor x = floats(g, {2, 9, 11, 16});
  const Tensor y = conv(x, floats(g, {1, 144, 24}), three_by_three(x.shape()));
  return pool(depthwise_conv(y, floats(g, {9, 24}), three_by_three(y.shape())), three_by_three(y.shape()), Max);
}

Tensor masked_attention(Graph& g, int64_t queries) {
  const Tensor q = floats(g, {2, queries, 32}), k = floats(g, {2, 150, 32}), v = floats(g, {2, 150, 32});
  return attention({q, k, v, floats(g, {queries, 150})}, {.scale = 0.2});
}

}  // namespace

std::vector<std::pair<std::string, Graph>> self_test_graphs() {
  std::vector<std::pair<std::string, Graph>> graphs;
  const auto add = [&](const std::string& name, auto build, auto... arguments) {
    Graph& graph = graphs.emplace_back(name, Graph()).second;
    graph.source = name;
    graph.output(name, build(graph, arguments...));
  };
  add("math", math);
  add("integers", integers);
  add("movement", movement);
  add("reductions", reductions);
  add("gemv", product, 1, DType::F32);
  add("matmul", product, 70, DType::F32);
  add("matmul_f16", product, 70, DType::F16);
  add("quantized_gemv", quantized_product);
  add("convolution", convolution);
  add("attention", masked_attention, 45);
  add("decode_attention", masked_attention, 1);
  return graphs;
}

}  // namespace rlxc
