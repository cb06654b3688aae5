#pragma once

#include "compiler/frontend/ck/memory.h"

namespace rlxc::ck {

// A lowered backward file, with the standard forward nodes in place of its own. They fill the buffers that it reads.
File forward_twin(File file);

// Follows a backward file's nodes after its twin's, and gives the graph of the `backward` entry point.
Graph follow_backward(const File& file, Memory& memory, decoder::Writer& writer, Tensor embedded);

}  // namespace rlxc::ck
