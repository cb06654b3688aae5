#include "compiler/graph/build.h"
#include "compiler/graph/composites.h"
#include "compiler/graph/quantized.h"
#include "compiler/schedule/simt/simt.h"

namespace rlxc {
namespace {

using enum OpKind;

constexpr int64_t kAlignedColumns = 8, kPanelColumns = 64;
constexpr int kMostWeightSteps = 10;  // It bounds the search, which would otherwise follow every path through a graph.

bool comes_from_weights(Tensor x, int steps = 0) {
  while (x.node().inputs.size() == 1 && x.shape().is_static()) x = x.input(0);
  if (x.node().inputs.size() == 2 && info(x.node().op).role == Role::Elementwise && steps < kMostWeightSteps) {
    return comes_from_weights(x.input(0), steps + 1) && comes_from_weights(x.input(1), steps + 1);
  }
  return x.is(Weight) || x.is(Constant);
}

// Init narrows the weights once, and starts each of their rows on a whole vector.
Tensor prepared(Tensor weights, Precision precision) {
  if (weights.is(Pack) || !comes_from_weights(weights)) return weights;
  if (weights.dtype() == DType::F32 && precision >= Precision::F16) {
    weights = cast(weights, precision == Precision::F16 ? DType::F16 : DType::BF16);
  }
  const Dim& columns = weights.shape()[-1];
  const bool is_ragged = columns % kAlignedColumns != 0 && proves_below(kPanelColumns, columns);
  return is_ragged ? pack(weights, {kPanelColumns}) : weights;
}

Graph prepare_for_simt(const Graph& graph, Precision precision) {
  return rewrite(graph, [&](Tensor y) -> Tensor {
    if (y.is(Dequantize)) return decompose(y);
    if (!y.is(MatMul) && !y.is(Conv)) return {};
    if (y.attributes().is_paired()) {
      throw Error("'{}' multiplies pairs of integers, which only a CPU does", y.node().source)
          .fix("compile from the original model, not from the graph text of another target");
    }
    return with_inputs(y, {y.input(0), prepared(y.input(1), precision)});
  });
}

}  // namespace

std::vector<Pass> simt_passes(Precision precision) {
  return {{"prepare", [=](const Graph& graph) { return prepare_for_simt(graph, precision); }}};
}

}  // namespace rlxc
