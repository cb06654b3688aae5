#pragma once

#include <functional>

#include "compiler/graph/quantized.h"
#include "compiler/kernel/builder.h"
#include "compiler/schedule/common/condition.h"

namespace rlxc {

// The type of the integers in each word of a product's A, if its operands are such words.
inline std::optional<DType> integers_in_words(const Node& product) {
  if (product.attributes.has_quads()) return DType::U8;
  return product.attributes.is_paired() ? std::optional(DType::I16) : std::nullopt;
}

// Adds to `sum` the product of two elements or, with `in_words`, those of two words whose first holds that type.
inline Value multiply_add(Value a, Value b, Value sum, std::optional<DType> in_words) {
  if (!in_words) return fma(a, b, sum);
  return size_of(*in_words) == 2 ? dot_pairs(a, b, sum) : dot_bytes(a, b, sum, is_signed(*in_words) ? 0 : kByteBits);
}

// A matmul or a convolution as one thing: for each batch, A[M, K] x B[K, N], where K is taps * channels.
// A convolution's batches are its groups and M counts its pixels, read in place: an implicit GEMM.
class Contraction {
 public:
  Contraction(const Graph& graph, const Node& node) : node_(node) {
    const Shape &result = node.type.shape, &weights = graph[node.inputs[1]].type.shape;
    const bool shares_weights = weights.drop_back(2).elements() == 1;
    batch = is_conv() ? Shape{weights[0]} : shares_weights ? Shape() : result.drop_back(2);
    m_axes = is_conv() || shares_weights ? result.drop_back(1) : Shape{result[-2]};
    if (is_conv()) taps = Shape::of(node.attributes.window().window);
    channels = weights[-2] / taps.elements();
    if (is_routed(node)) experts = node.attrs<MatMulAttrs>().experts;
    n = experts > 0 ? result[-1] : weights[-1];
    if (const Panels* panels = std::get_if<Panels>(&graph[node.inputs[1]].layout)) depth = panels->depth;
    has_constant_weights = graph[node.inputs[1]].is_constant;
    weight_padding_ = Shape::filled(std::max(weights.rank() - 2 - batch.rank(), 0), 0);
  }

  Index a_index(const Index& at_batch, const Index& row, const Index& tap, const Dim& channel) const {
    if (!is_conv()) return at_batch.append(row).append({channel});
    Index pixel = row;
    for (int axis = 0; axis < tap.rank(); ++axis) {
      const WindowAttrs& window = node_.attributes.window();
      pixel[axis + 1] = window.starts[axis] + row[axis + 1] * window.steps[axis] + tap[axis] * window.dilations[axis];
    }
    return pixel.append({at_batch[0] * channels + channel});
  }

  Index b_index(const Index& at_batch, const Dim& k, const Dim& column) const {
    return weight_padding_.append(at_batch).append({k, first_column() + column});
  }
  Dim first_column() const { return block ? block->expert * n : 0; }  // Of the weights.
  Index row_index(const Dim& row) const { return block ? block->row_index(row) : m_axes.unflatten(row); }

  Index result_index(const Index& at_batch, const Index& row, const Dim& column) const {
    return is_conv() ? row.append({at_batch[0] * n + column}) : at_batch.append(row).append({column});
  }

  // A difference of symbols, as a decoder's head has, may come to 0 there, and may then be 1 as well.
  int64_t fewest_rows() const { return std::max<int64_t>(smallest_nonempty(m()), !m().is_constant()); }

  Dim m() const { return block ? block->rows : m_axes.elements(); }
  Dim k() const { return taps.elements() * channels; }

  Shape batch, m_axes, taps;
  Dim channels, n;
  int64_t experts = 0;
  int64_t depth = 1;  // Of the weights' panels.
  bool has_constant_weights;

  // With experts, the rows that one workgroup takes, which then stand for M. See routed_rows.h.
  struct Block {
    Dim rows, expert;
    std::function<Index(const Dim& row)> row_index;
  };
  std::optional<Block> block;

 private:
  bool is_conv() const { return node_.op == OpKind::Conv; }

  const Node& node_;
  Shape weight_padding_;
};

}  // namespace rlxc
