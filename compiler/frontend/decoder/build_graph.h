#pragma once

#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/writer.h"

namespace rlxc::decoder {

Graph build_graph(const Description& model, const Options& options);

}  // namespace rlxc::decoder
