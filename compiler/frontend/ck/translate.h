#pragma once

#include "compiler/frontend/ck/file.h"
#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/writer.h"

namespace rlxc::ck {

// Throws for a file that no weights would let run.
void check_runnable(const File& file);

// The graph that does what the file's nodes say. `model` gives only the tensors, the tokenizer and the stop tokens.
Graph translate(const File& file, decoder::Description model, decoder::Options options);

}  // namespace rlxc::ck
