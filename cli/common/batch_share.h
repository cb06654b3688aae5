#pragma once

#include "runtime/session/context.h"

namespace rlxc::cli {

// One rank's rows of a batch that the ranks of a job divide among them. It is all of them for a lone process, and for
// a model that is split itself.
class BatchShare {
 public:
  // Checks the whole batch against the context's model. Warns if the ranks cannot divide it.
  BatchShare(const Executable& executable, Context& context, const Arrays& batch,
             const std::function<void(const std::string&)>& warn);

  // On rank 0, an output for the whole batch. Every rank must call it for each output in turn.
  Array whole(size_t output, const Array& own) const;

  Arrays inputs;
  bool is_idle = false;  // Rank 0 runs the batch alone.

 private:
  int64_t first_row(int64_t rank) const;

  Ints output_axes_;  // Empty unless the batch is divided.
  int64_t rows_ = 0, share_ = 0;
};

}  // namespace rlxc::cli
