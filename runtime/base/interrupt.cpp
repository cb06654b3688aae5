#include "runtime/base/interrupt.h"

#include <utility>

namespace rlxc {
namespace {

thread_local const InterruptHook* innermost_hook = nullptr;

}  // namespace

InterruptHook::InterruptHook(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_hook, this)) {}

InterruptHook::~InterruptHook() { innermost_hook = outer_; }

void InterruptHook::poll() {
  if (innermost_hook) innermost_hook->check_();
}

}  // namespace rlxc
