// Matrix products, and determinants.

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

Tensor scaled_product(Call& c) {
  const auto operand = [&](size_t input, const char* flag) {
    return c.integer(flag, 0) && c[input].rank() >= 2 ? swap_last(c[input]) : c[input];
  };
  return product(c, operand(0, "transA"), operand(1, "transB")) * c.real("alpha", 1);
}

Results gemm(Call& c) {
  c.need(c[1].rank() == 2 && (c[0].rank() == 2 || c.opset >= 29), "two matrices");
  const Tensor y = scaled_product(c);
  const double beta = c.real("beta", 1);
  return c.has(2) && beta != 0 ? y + broadcast(c[2] * beta, y.shape()) : y;
}

Results fused_matmul(Call& c) {
  c.need(c.integer("transBatchA", 0) == 0 && c.integer("transBatchB", 0) == 0, "no transposed batch");
  return scaled_product(c);
}

// Gaussian elimination with partial pivoting, unrolled.
Results determinant(Call& c) {
  c.need(c[0].rank() >= 2 && c[0].shape()[-1] == c[0].shape()[-2], "square matrices");
  const Shape batch = c[0].shape().drop_back(2);
  Tensor rest = reshape(widen(c[0]), Shape{batch.elements()}.append(c[0].shape().take_back(2)));
  Tensor result = broadcast(like(rest, 1), {batch.elements(), 1, 1});
  c.need(rest.shape()[-1].is_constant() && rest.shape()[-1].offset() <= 1024, "matrices of a fixed size, at most 1024");
  for (int64_t size = rest.shape()[-1].offset(); size > 0; --size) {
    const Tensor best = argsort(swap_last(magnitude(slice(rest, 2, 0, 1))), {.k = 1});
    const Tensor is_best = equal(iota(c.graph, rest.shape(), 1), best);
    const Tensor row = reduce(or_zero(is_best, rest), OpKind::Add, {1}), pivot = slice(row, 2, 0, 1);
    const Tensor others = slice(select(is_best, slice(rest, 1, 0, 1), rest), 1, 1, size - 1);
    const Tensor factors = or_zero(~equals(pivot, 0), slice(others, 2, 0, 1) / pivot);
    result = result * select(best > 0, -pivot, pivot);
    rest = slice(others - factors * row, 2, 1, size - 1);
  }
  return cast(reshape(result, batch), c[0].dtype());
}

}  // namespace

// A vector counts as one row on the left and as one column on the right, and that axis is then dropped.
Tensor product(Call& c, Tensor a, Tensor b) {
  c.need(a.rank() >= 1 && b.rank() >= 1, "inputs that are not scalars");
  const Tensor y = matmul(with_rank(a, 2), b.rank() == 1 ? reshape(b, {b.shape()[0], 1}) : b);
  Shape shape = y.shape().drop_back(2);
  if (a.rank() > 1) shape.push_back(y.shape()[-2]);
  if (b.rank() > 1) shape.push_back(y.shape()[-1]);
  return reshape(y, shape);
}

Operators matrix_operators() {
  return {
      {"Det", determinant},
      {"Einsum", einsum},
      {"Gemm", gemm},
      {"MatMul", [](Call& c) -> Results { return product(c, c[0], c[1]); }},
      {"com.microsoft.FusedMatMul", fused_matmul},
  };
}

}  // namespace rlxc::onnx
