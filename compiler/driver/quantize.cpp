#include "compiler/driver/quantize.h"

#include <algorithm>

#include "compiler/frontend/decoder/checkpoint.h"
#include "compiler/graph/alternatives.h"
#include "compiler/graph/build.h"

namespace rlxc {
namespace {

class WeightQuantizer {
 public:
  explicit WeightQuantizer(const QuantizedFormat& format) : format_(format) {}

  Graph run(const Graph& graph) {
    Graph result = rewrite(graph, [&](Tensor y) { return y.is(OpKind::MatMul) ? multiply(y) : Tensor(); });
    result.sidecars = graph.sidecars;
    if (graph.encoder) result.encoder = std::make_shared<const Graph>(WeightQuantizer(format_).run(*graph.encoder));
    if (!graph.alternatives) return result;
    const auto alternatives = std::make_shared<Alternatives>(*graph.alternatives);
    alternatives->import = [import = alternatives->import, &format = format_](const Dropped& dropped) {
      return WeightQuantizer(format).run(import(dropped));
    };
    result.alternatives = alternatives;
    return result;
  }

  bool has_rounded() const { return !made_.empty(); }

 private:
  Tensor multiply(Tensor y) {
    const Shape& shape = y.input(1).shape();
    if (!is_float(y.dtype()) || y.dtype() == DType::F64 || is_routed(y.node()) || shape.rank() != 2) return {};
    if (shape.elements() == 0 || shape[0] % format_.block_elements != 0) return {};
    Tensor source = y.input(1);
    bool has_rows = false;  // Whether the file has a row for each result, as the blocks do.
    for (; source.is(OpKind::Transpose) || source.is(OpKind::Cast); source = source.input(0)) {
      if (!is_float(source.input(0).dtype())) return {};
      has_rows ^= source.is(OpKind::Transpose);
    }
    if (!source.is(OpKind::Weight) || source.dtype() == DType::F64) return {};
    const Tensor bytes = blocks_of(*y.graph, source.attributes().name(), has_rows);
    const Tensor matrix = transpose(dequantize(format_, bytes, {shape[1], shape[0]}), {1, 0});
    return cast(matmul(cast(y.input(0), DType::F32), matrix), y.dtype());
  }

  Tensor blocks_of(Graph& graph, const std::string& name, bool has_rows) try {
    Tensor& blocks = made_[{name, has_rows}];
    if (blocks) return blocks;
    return blocks = graph.weight(fmt::format("{}.{}", name, format_.name),
                                 decoder::quantize_matrix(graph.weights.at(name).array, !has_rows, format_).weight);
  } catch (const Error& error) {
    throw error.within("cannot quantize {}", quote(name));
  }

  const QuantizedFormat& format_;
  std::map<std::pair<std::string, bool>, Tensor> made_;
};

}  // namespace

Graph with_quantized_weights(const Graph& graph, const std::string& format) {
  WeightQuantizer quantizer(decoder::format_to_encode(format));
  Graph result = quantizer.run(graph);
  if (quantizer.has_rounded()) return result;
  throw Error("it multiplies by no matrix of floats whose rows are a multiple of 32 long").fix("leave out --quantize");
}

}  // namespace rlxc
