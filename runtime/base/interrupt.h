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

}  // namespace rlxc
