#pragma once

#include "compiler/frontend/ck/file.h"
#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/writer.h"

namespace rlxc::ck {

bool is_backward(const File& file);

// Throws for a file that no weights would let run.
void check_runnable(const File& file);

// The graph that does what the file's nodes say. `model` must agree with its config.
// Of a backward file, it is the model that the file implies or, with no cache, the `backward` entry point.
Graph translate(const File& given, decoder::Description model, decoder::Options options);

}  // namespace rlxc::ck
