#pragma once

#include "compiler/graph/graph.h"

namespace rlxc::exported {

// Turns a decoder's step into the graph that decoder_interface.h describes.
//
// The step's input is its tokens, and its first output their logits. A past is a state whose length is the
// capacity less the tokens. The step reads it, and extends it into another output, its present. Each such pair
// becomes a state that is updated in place, and whatever else depends on the past's length is padded.
Graph past_to_state(const Graph& step);

// Whether the step's mask hides from each of its tokens those that follow. It is false if there is no telling.
bool hides_later_tokens(const Graph& step);

}  // namespace rlxc::exported
