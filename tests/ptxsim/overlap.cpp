#include "overlap.h"

#include "error.h"
#include "warp.h"

namespace ptxsim {

void Overlap::check_read(const Addresses& addresses, Mask lanes, Mask early, int size, bool is_noncoherent) {
  if (!unfinished_) return;
  for_lanes(is_noncoherent ? lanes : lanes & early, [&](int lane) {
    if (clear_.holds(addresses[lane], size)) return;
    clear_ = unfinished_->gap_at(addresses[lane]);
    if (clear_.holds(addresses[lane], size)) return;
    fault(kLaunchFailed, lane, "overlap: {} of {:#x}, which an earlier launch may still be writing",
          is_noncoherent ? "a read through .nc" : "a read before griddepcontrol.wait", addresses[lane]);
  });
}

void Overlap::note_write(const Addresses& addresses, Mask lanes, Mask early, int size) {
  if (unfinished_ && (lanes & early)) {
    fault(kLaunchFailed, std::countr_zero(lanes & early), "overlap: a global store before griddepcontrol.wait");
  }
  for_lanes(lanes, [&](int lane) { written_.add(addresses[lane], size); });
}

void Overlap::end_block(bool has_waited, bool has_signalled_early) {
  has_waited_ |= has_waited;
  waits_before_signal_ |= has_waited && !has_signalled_early;
}

void Overlap::add(const Overlap& other) {
  written_.add(other.written_);
  has_waited_ |= other.has_waited_;
  waits_before_signal_ |= other.waits_before_signal_;
}

ByteSet Overlap::hand_over(const Kernel& kernel) const {
  if (unfinished_ && !has_waited_) {
    fail(kLaunchFailed, "kernel {}: overlap: it never waits, so it may end before the previous launch", kernel.name);
  }
  ByteSet bytes = written_;
  if (unfinished_ && !waits_before_signal_) bytes.add(*unfinished_);
  return bytes;
}

}  // namespace ptxsim
