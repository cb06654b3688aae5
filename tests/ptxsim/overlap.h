// Programmatic dependent launch. Launches still run one after another here, so a fault would never show as a wrong
// value. Instead each launch hands the next the bytes that a GPU might still be writing when that one starts.
#pragma once

#include "byte_set.h"
#include "counters.h"

namespace ptxsim {

// What one worker thread sees of a launch that may overlap others.
class Overlap {
 public:
  // `unfinished` is null unless the launch may start before the previous one ends.
  explicit Overlap(const ByteSet* unfinished) : unfinished_(unfinished) {}

  // `early` are the lanes that have not yet waited.
  void check_read(const Addresses& addresses, Mask lanes, Mask early, int size, bool is_noncoherent);
  void note_write(const Addresses& addresses, Mask lanes, Mask early, int size);
  void end_block(bool has_waited, bool has_signalled_early);
  void add(const Overlap& other);

  // What may be unfinished when the next launch starts. Throws if this one has broken the chain.
  ByteSet hand_over(const Kernel& kernel) const;

 private:
  const ByteSet* unfinished_;
  ByteSet::Range clear_;  // The gap that the last read fell into, as the next one likely will.
  ByteSet written_;
  bool has_waited_ = false;
  bool waits_before_signal_ = false;  // Then the next launch starts only after the previous one has ended.
};

}  // namespace ptxsim
