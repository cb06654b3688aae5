// Matrix products, and attention's operators.

#include <cmath>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

Tensor swap_last(Tensor x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

// A vector counts as one row on the left and as one column on the right, and that axis is then dropped.
Tensor product(Call& c, Tensor a, Tensor b) {
  c.need(a.rank() >= 1 && b.rank() >= 1, "inputs that are not scalars");
  const Tensor y = matmul(with_rank(a, 2), b.rank() == 1 ? reshape(b, {b.shape()[0], 1}) : b);
  Shape shape = y.shape().drop_back(2);
  if (a.rank() > 1) shape.push_back(y.shape()[-2]);
  if (b.rank() > 1) shape.push_back(y.shape()[-1]);
  return reshape(y, shape);
}

Results gemm(Call& c) {
  c.need(c[1].rank() == 2 && (c[0].rank() == 2 || c.opset >= 29), "two matrices");
  const auto operand = [&](size_t input, const char* flag) {
    return c.integer(flag, 0) && c[input].rank() >= 2 ? swap_last(c[input]) : c[input];
  };
  const Tensor y = product(c, operand(0, "transA"), operand(1, "transB")) * c.real("alpha", 1);
  const double beta = c.real("beta", 1);
  return c.has(2) && beta != 0 ? y + broadcast(c[2] * beta, y.shape()) : y;
}

// [batch, sequence, heads * size] as [batch, heads, sequence, size], unless it is that already.
Tensor split_heads(Call& c, Tensor x, int64_t heads) {
  c.need(x.rank() == 4 || (x.rank() == 3 && heads > 0), "4 axes, or 3 and a number of heads");
  if (x.rank() == 4) return x;
  return transpose(reshape(x, x.shape().drop_back(1).append({heads, x.shape()[2] / heads})), {0, 2, 1, 3});
}

Tensor merge_heads_like(Tensor y, Tensor model) {
  if (model.rank() == 4) return y;
  return reshape(transpose(y, {0, 2, 1, 3}), {y.shape()[0], y.shape()[2], y.shape()[1] * y.shape()[3]});
}

Tensor repeat_heads(Tensor x, const Dim& heads) {
  const Shape spaced = x.shape().slice(0, 2).append({1}).append(x.shape().drop_front(2));
  return reshape(broadcast(reshape(x, spaced), spaced.with(2, heads / x.shape()[1])), x.shape().with(1, heads));
}

Results attention(Call& c) {
  c.need(!c.has(6) && !c.wants(3) && c.real("softcap", 0) == 0 && c.integer("left_window_size", -1) < 0 &&
             c.integer("right_window_size", -1) < 0,
         "no softcap, window, nonpad_kv_seqlen or score output");
  const Tensor queries = split_heads(c, c[0], c.integer("q_num_heads", 0));
  Tensor keys = split_heads(c, c[1], c.integer("kv_num_heads", 0)),
         values = split_heads(c, c[2], c.integer("kv_num_heads", 0));
  if (c.has(4)) {
    keys = concat({c[4], keys}, 2);
    values = concat({c[5], values}, 2);
  }
  const Shape scores = {queries.shape()[2], keys.shape()[2]};
  const Tensor hidden = like(queries, -HUGE_VAL), zero = like(queries, 0);

  Tensor mask = !c.has(3)                     ? zero
                : c[3].dtype() == DType::Bool ? select(c[3], zero, hidden)
                                              : cast(c[3], queries.dtype());
  if (c.integer("is_causal", 0)) {
    mask = select(iota(c.graph, scores, 0) + extent(c.graph, c.has(4) ? c[4].shape()[2] : 0) < iota(c.graph, scores, 1),
                  hidden, mask);
  }
  std::vector<Tensor> inputs = {queries, repeat_heads(keys, queries.shape()[1]),
                                repeat_heads(values, queries.shape()[1])};
  if (mask != zero) inputs.push_back(mask);
  const double scale = c.real("scale", 1 / std::sqrt(static_cast<double>(queries.shape()[3].offset())));
  return {merge_heads_like(make(OpKind::Attention, inputs, {.real = scale, .zero_empty_rows = true}), c[0]), keys,
          values};
}

Results rotary_embedding(Call& c) {
  const Tensor x = split_heads(c, c[0], c.integer("num_heads", 0));
  const int64_t given = c.integer("rotary_embedding_dim", 0);
  const Dim size = given ? given : x.shape()[3];
  // The pairs are the two halves or, when interleaved, neighbours: the halves of an axis of 2.
  const bool interleaved = c.integer("interleaved", 0) != 0;
  const Shape pairs = interleaved ? Shape{size / 2, 2} : Shape{size};
  const auto table = [&](size_t input) {
    const Tensor rows = c.has(3) ? gather(c[input], c[3], 0) : c[input];
    c.need(rows.rank() == 3, "tables of [batch, sequence, size / 2], or position ids");
    const Shape front = {rows.shape()[0], 1, rows.shape()[1]};
    const Tensor half = reshape(rows, front.append(interleaved ? Shape{size / 2, 1} : Shape{size / 2}));
    return interleaved ? half : concat({half, half}, 3);
  };
  const Tensor part = slice(x, 3, 0, size);
  const Tensor turned = make(OpKind::Rope, {reshape(part, x.shape().drop_back(1).append(pairs)), table(1), table(2)});
  return merge_heads_like(concat({reshape(turned, part.shape()), slice(x, 3, size, x.shape()[3] - size)}, 3), c[0]);
}

}  // namespace

Operators matrix_operators() {
  return {
      {"Attention", attention},
      {"Gemm", gemm},
      {"MatMul", [](Call& c) -> Results { return product(c, c[0], c[1]); }},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace rlxc::onnx
