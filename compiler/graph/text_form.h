#pragma once

// The graph as text, which docs/formats.md describes.

#include "compiler/graph/graph.h"

namespace rlxc {

enum class WeightText : uint8_t {
  Located,  // Each weight's file and offset, or else its bytes, so that the text is a whole model.
  Omitted,
};

std::string to_text(const Graph& graph, WeightText weights = WeightText::Located);

bool is_graph_text(std::string_view text);
// The paths of weight files count from `folder`.
Graph parse_graph(std::string_view text, const std::string& folder = ".");

// "matmul %1 %2", with the attributes that differ from their defaults. Equal text means equal values.
std::string operation_text(OpKind op, const std::vector<NodeId>& inputs, const Attributes& attributes);

// The same as version 1 spelled it, and then whatever version 1 could not say. Stored hashes are of this text.
std::string version1_operation_text(OpKind op, const std::vector<NodeId>& inputs, const Attributes& attributes);

// The table of operators and their keys in docs/formats.md.
std::string operator_table();

}  // namespace rlxc
