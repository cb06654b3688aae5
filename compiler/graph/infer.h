#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// A node that is about to join a graph.
struct OpView {
  Graph& graph;
  const Node& node;

  const Attributes& attributes() const { return node.attributes; }
  template <class T>
  const T& attrs() const {
    return attributes().as<T>();
  }
  DType dtype(size_t input) const { return graph[node.inputs[input]].type.dtype; }
  const Shape& shape(size_t input) const { return graph[node.inputs[input]].type.shape; }

  template <class... Args>
  Error error(fmt::format_string<Args...> text, Args&&... args) const {
    return Error(text, std::forward<Args>(args)...).within("{}", label());
  }
  std::string label() const { return fmt::format("{} '{}'", node.op, node.source); }
};

// The node's type, after checking it against its operator's row.
TensorType infer(const OpView& op);
std::vector<TensorType> infer_results(const OpView& op);  // None, unless it has several.

// One shape that all of `shapes` broadcast to. `label` names whoever asks, in errors and requirements.
Shape broadcast_shapes(Graph& graph, const std::vector<Shape>& shapes, const std::string& label);

using Infer = TensorType(const OpView&);
Infer infer_declared, infer_measure, infer_constant, infer_extent, infer_custom, infer_iota, infer_elementwise,
    infer_comparison, infer_cast, infer_select, infer_reshape, infer_transpose, infer_broadcast, infer_slice, infer_pad,
    infer_concat, infer_gather, infer_pack, infer_reduce, infer_scan, infer_matmul, infer_conv, infer_depthwise,
    infer_pool, infer_to_tiles, infer_from_tiles, infer_rope, infer_rows, infer_attention, infer_result, infer_state,
    infer_setting, infer_update, infer_from_bytes, infer_unpack, infer_quantize, infer_dequantize, infer_bitcast,
    infer_scatter, infer_sort, infer_suppress, infer_fourier, infer_check_indices;

}  // namespace rlxc
