#pragma once

#include <functional>

namespace rlxc {

// Lets the program that hosts rlxc stop this thread's long work. While the hook lives, that work calls `check` between
// its steps, and unwinds if it throws.
class InterruptHook {
 public:
  explicit InterruptHook(std::function<void()> check);
  InterruptHook(const InterruptHook&) = delete;
  InterruptHook& operator=(const InterruptHook&) = delete;
  ~InterruptHook();

  static void poll();

 private:
  std::function<void()> check_;
  const InterruptHook* outer_;
};

// While one lives, a SIGINT, SIGTERM or SIGHUP that would end the process makes `InterruptHook::poll` throw, so that
// destructors remove temporary files. It ends the process when the last one goes. A host's own handlers are left alone.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();
};

}  // namespace rlxc
