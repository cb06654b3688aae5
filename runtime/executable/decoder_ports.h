#pragma once

#include "runtime/executable/decoder_interface.h"
#include "runtime/executable/executable.h"

namespace rlxc {

struct DecoderPorts {
  int tokens;     // The value: [batch, tokens] of i64.
  size_t logits;  // The position among the outputs: [batch, positions, vocabulary] of f32.
  int64_t vocabulary, context;
};

// Each port is found by its name, or else is the only one. There are none unless it is a decoder.
std::optional<DecoderPorts> find_decoder_ports(const Executable& executable);

}  // namespace rlxc
