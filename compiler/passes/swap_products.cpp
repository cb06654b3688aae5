#include "compiler/passes/swap_products.h"

#include "compiler/ops/expressions.h"

namespace rlxc {
namespace {

constexpr int64_t kLikelyRows = 128, kLikelyColumns = 1024;  // Where their number is symbolic.

bool lies_in_input(Tensor x) {
  while (x.is(OpKind::Slice) || x.is(OpKind::Reshape)) x = x.input(0);
  return x.is(OpKind::Input);
}

bool is_quantized(Tensor x) {
  while (info(x.node().op).role == Role::View) x = x.input(0);
  return x.is(OpKind::Dequantize);
}

Tensor as_sum(Tensor y) {
  const Tensor x = y.input(0), right = y.input(1);
  if (x.shape()[-1] == 0 || is_quantized(right)) return {};
  Tensor sums;
  if (y.shape()[-1] == 1) {
    const Tensor terms = widen(x) * widen(swap_last(right));
    sums = reduce(terms, OpKind::Add, {terms.rank() - 1});
  } else if (!right.node().is_constant && y.shape().drop_back(1).elements() == right.shape().drop_back(2).elements() &&
             y.shape()[-2] == 1) {
    const Tensor terms = widen(swap_last(x)) * widen(right);
    sums = reduce(terms, OpKind::Add, {terms.rank() - 2});
  }
  return sums ? reshape(cast(sums, y.dtype()), y.shape()) : sums;
}

Tensor swap_product(Tensor y) {
  if (!y.is(OpKind::MatMul) || !is_float(y.dtype()) || is_routed(y.node())) return {};
  if (const Tensor sums = as_sum(y)) return sums;
  const Tensor x = y.input(0), right = y.input(1);
  if (!right.is(OpKind::Transpose) || right.rank() != 2 || right.dtype() != x.dtype()) return {};
  const Tensor matrix = right.input(0);
  const Dim rows = x.shape().drop_back(1).elements(), depth = matrix.shape()[1];
  const auto likely = [](const Dim& extent, int64_t guess) { return extent.is_constant() ? extent : guess; };
  const Dim columns = likely(matrix.shape()[0], kLikelyColumns), steps = likely(depth, kLikelyRows);
  if (!lies_in_input(matrix) || !proves_below((steps + columns) * likely(rows, kLikelyRows), steps * columns))
    return {};
  return reshape(transpose(matmul(matrix, transpose(reshape(x, {rows, depth}), {1, 0})), {1, 0}), y.shape());
}

}  // namespace

Graph swap_products(const Graph& graph) { return rewrite(graph, swap_product); }

}  // namespace rlxc
