#include "runtime/base/interrupt.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <utility>

#include "runtime/base/error.h"

namespace rlxc {
namespace {

thread_local const InterruptHook* innermost_hook = nullptr;

std::mutex deferral_mutex;
int deferrals = 0;
std::atomic<pid_t> deferring_process = 0;
std::atomic<int> deferred_signal = 0;

void defer_signal(int number) {
  deferred_signal = number;
  if (getpid() == deferring_process) return;
  std::signal(number, SIG_DFL);  // A forked child has no writer to wait for.
  std::raise(number);
}

void swap_handlers(void (*from)(int), void (*to)(int)) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == from) std::signal(number, to);
  }
}

}  // namespace

InterruptHook::InterruptHook(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_hook, this)) {}

InterruptHook::~InterruptHook() { innermost_hook = outer_; }

void InterruptHook::poll() {
  if (deferred_signal != 0) throw Error("a signal is ending the process").fix("start it again");
  if (innermost_hook) innermost_hook->check_();
}

DeferredSignals::DeferredSignals() {
  const std::scoped_lock lock(deferral_mutex);
  if (deferring_process.exchange(getpid()) != getpid()) deferrals = 0;
  if (deferrals++ == 0) swap_handlers(SIG_DFL, defer_signal);
}

DeferredSignals::~DeferredSignals() {
  const std::scoped_lock lock(deferral_mutex);
  if (--deferrals > 0) return;
  swap_handlers(defer_signal, SIG_DFL);
  if (const int number = deferred_signal.exchange(0)) kill(getpid(), number);
}

}  // namespace rlxc
