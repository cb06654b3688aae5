#pragma once

#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/writer.h"

namespace rlxc::decoder {

// The smaller decoder that one of `options.ranks` ranks holds: a share of the heads, of the intermediate features
// and of the vocabulary. All ranks' parts have the same sizes, so one executable serves them all.
Description part_for_rank(Description whole, const Options& options);

}  // namespace rlxc::decoder
