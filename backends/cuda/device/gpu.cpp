#include "backends/cuda/device/gpu.h"

#include <unistd.h>

namespace rlxc::cuda {
namespace {

struct Block : Allocation {
  Owned memory;
};

}  // namespace

Gpu::Gpu(std::shared_ptr<const Driver> shared, int device)
    : driver(std::move(shared)), cu(*driver), device_(device), process_(getpid()) {
  check(cu.cuDevicePrimaryCtxRetain(&context_, device), "open the GPU");
}

Gpu::~Gpu() {
  if (!is_inherited()) cu.cuDevicePrimaryCtxRelease_v2(device_);
}

bool Gpu::is_inherited() const { return getpid() != process_; }

Owned Gpu::enter() const {
  if (is_inherited())
    throw DeviceError(Error("the CUDA device belongs to the parent process").fix("open devices after forking"));
  cu.check(first_fault_, "run an earlier job");
  check(cu.cuCtxPushCurrent_v2(context_), "make its context current");
  return {context_, [this](Handle popped) { cu.cuCtxPopCurrent_v2(&popped); }};
}

void Gpu::check(int result, std::string_view action) const {
  if (int none = 0; is_sticky(result)) first_fault_.compare_exchange_strong(none, result);
  cu.check(result, action);
}

// Failures are ignored: after a fault, or while the process exits, the driver has dropped everything already.
Owned Gpu::own(Handle handle, std::function<int(Handle)> destroy) const {
  return {handle, [gpu = shared_from_this(), destroy = std::move(destroy)](Handle owned) {
            if (gpu->is_inherited() || gpu->cu.cuCtxPushCurrent_v2(gpu->context_) != 0) return;
            destroy(owned);
            gpu->cu.cuCtxPopCurrent_v2(&owned);
          }};
}

std::shared_ptr<Allocation> Gpu::allocate(int64_t bytes, Place place) const {
  const Owned current = enter();
  auto block = std::make_shared<Block>();
  if (place == Place::Staging) {
    void* start = nullptr;
    check(cu.cuMemAllocHost_v2(&start, bytes), fmt::format("pin {} bytes of host memory", bytes));
    block->memory = own(start, cu.cuMemFreeHost);
    block->host = Blob::borrow(start, bytes);
  } else {
    check(cu.cuMemAlloc_v2(&block->address, bytes), fmt::format("allocate {} bytes", bytes));
    block->memory = own(block.get(), [this, address = block->address](Handle) { return cu.cuMemFree_v2(address); });
  }
  return block;
}

int Gpu::attribute(int which) const {
  int value = 0;
  check(cu.cuDeviceGetAttribute(&value, which, device_), "describe the GPU");
  return value;
}

}  // namespace rlxc::cuda
