#pragma once

#include "runtime/generate/sequence.h"

namespace rlxc {

// How large a decoder's state is, and its runs may be.
struct Room {
  // For one request and no more.
  static Room for_request(const LanguageModel& model, const Sequence& first);
  // For so many sequences to share, within `bytes`. If the request would not fit, it is that of `for_request`.
  static Room to_share(const LanguageModel& model, const Sequence& first, int64_t sequences, int64_t bytes);

  Bindings bindings(const Executable& executable) const;  // Of those of its symbols that the executable has.

  bool is_shared = false;
  int64_t sequences = 1;
  int64_t capacity = 0, chunk = 0;  // In tokens: of a sequence, and of a run.
  int64_t source = 0;               // The length of an encoder's input.
  int64_t pages = 0, slots = 0;
  int64_t page_bytes = 0, slot_bytes = 0;
  int64_t bytes = 0;  // Of all the state, and of a chunk's activations.
};

// The values of state whose first extent is the symbol `kPagesSetting`, or `kSlotsSetting`.
std::vector<int> values_in_pool(const Executable& executable, std::string_view symbol);

}  // namespace rlxc
