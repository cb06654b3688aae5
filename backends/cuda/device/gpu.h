#pragma once

#include <atomic>
#include <functional>

#include "backends/cuda/device/driver.h"
#include "runtime/session/device.h"

namespace rlxc::cuda {

using Owned = std::unique_ptr<void, std::function<void(Handle)>>;

// A device's primary context. The host program may share it, so it is never reset, and is current only during a call.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  Gpu(std::shared_ptr<const Driver> driver, int device);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // Makes the context current on this thread until the result is dropped. After a sticky error it throws that again.
  [[nodiscard]] Owned enter() const;
  void check(int result, std::string_view action) const;

  // The handle keeps the context alive.
  Owned own(Handle handle, std::function<int(Handle)> destroy) const;
  std::shared_ptr<Allocation> allocate(int64_t bytes, Place place) const;
  int attribute(int which) const;

  const std::shared_ptr<const Driver> driver;
  const Driver& cu;

 private:
  bool is_inherited() const;

  int device_, process_;
  Handle context_ = nullptr;
  mutable std::atomic<int> first_fault_ = 0;
};

}  // namespace rlxc::cuda
