#pragma once

#include <string>

#include "runtime/base/blob.h"

namespace rlxc {

// The most that the format can make of one stored byte: a block of 4 bytes may repeat a byte 128 Ki times.
constexpr uint64_t kMaxZstdExpansion = 32768;

std::string compress_frame(std::string_view bytes);

// Throws unless the frame fills `into` exactly.
void decompress_frame(std::string_view frame, const Blob& into);

// Frames need not state their size, so this decodes one and keeps nothing. Throws beyond `limit`.
uint64_t measure_frame(std::string_view frame, uint64_t limit);

}  // namespace rlxc
