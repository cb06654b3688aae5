#include "backends/cuda/device/cuda_device.h"

#include <bit>

#include "backends/cuda/device/functions.h"
#include "runtime/executable/cuda_archs.h"

namespace rlxc {
namespace {

using namespace cuda;

class CudaDevice : public Device {
 public:
  CudaDevice(std::shared_ptr<const Gpu> gpu, int ordinal, std::string name, DiskCache cache)
      : gpu_(std::move(gpu)),
        ordinal_(ordinal),
        name_(std::move(name)),
        sm_(10 * gpu_->attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
            gpu_->attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
        cache_(std::move(cache)) {
    for (const CudaArch& arch : kCudaArchs) {
      if (arch.runs_on(sm_) && arch.driver_version <= gpu_->cu.version) archs_.push_back(arch.name());
    }
    if (!archs_.empty()) return;
    throw DeviceError(Error("{} is sm_{}, and rlxc needs sm_75 or later", name_, sm_).fix("use --target=vulkan"));
  }

  std::string target() const override { return "cuda"; }
  std::string description() const override {
    return fmt::format("{}, sm_{}, CUDA {}.{}", name_, sm_, gpu_->cu.version / 1000, gpu_->cu.version % 1000 / 10);
  }
  std::vector<std::string> archs() const override { return archs_; }

  std::unique_ptr<Module> load(std::string_view /*arch*/, std::span<const Executable::Kernel> kernels) const override {
    return std::make_unique<Functions>(gpu_, kernels, cache_, description());
  }

  std::shared_ptr<Allocation> allocate(int64_t bytes, Place place) const override {
    return gpu_->allocate(bytes, place);
  }

  Region wrap(uint64_t address, int64_t size) const override {
    Region region{std::make_shared<Allocation>(), 0, size};
    region.memory->address = address;
    return region;
  }

  int ordinal() const { return ordinal_; }
  const Gpu& gpu() const { return *gpu_; }

 private:
  std::shared_ptr<const Gpu> gpu_;
  int ordinal_;
  std::string name_;
  int sm_;
  DiskCache cache_;
  std::vector<std::string> archs_;
};

}  // namespace

std::vector<DeviceEntry> list_cuda_devices() {
  const auto driver = std::make_shared<const Driver>();
  int count = 0;
  driver->check(driver->cuDeviceGetCount(&count), "count the GPUs");
  driver->check(count == 0 ? CUDA_ERROR_NO_DEVICE : 0, "find a GPU");
  std::vector<DeviceEntry> entries;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    std::array<char, 256> text = {};
    driver->check(driver->cuDeviceGet(&device, ordinal), "find a GPU");
    driver->check(driver->cuDeviceGetName(text.data(), text.size() - 1, device), "name a GPU");
    const std::string name = text.data();
    entries.push_back({name, false, [=](const DeviceOptions& options) {
                         return std::make_unique<CudaDevice>(std::make_shared<Gpu>(driver, device), ordinal, name,
                                                             options.cache);
                       }});
  }
  return entries;
}

int cuda_ordinal(const Device& device) { return dynamic_cast<const CudaDevice&>(device).ordinal(); }

void await_stream(const Device& device, uint64_t stream) {
  const Gpu& gpu = dynamic_cast<const CudaDevice&>(device).gpu();
  const Owned current = gpu.enter();
  gpu.check(gpu.cu.cuStreamSynchronize(std::bit_cast<Handle>(stream)), "wait for a stream");
}

}  // namespace rlxc
