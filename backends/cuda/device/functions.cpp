#include "backends/cuda/device/functions.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "backends/cuda/device/graph.h"
#include "runtime/base/thread_pool.h"

namespace rlxc::cuda {
namespace {

constexpr int kFirstWithProgrammaticEdges = 12030;  // Older drivers' graphs cannot describe a dependent launch.

bool allows_dependent_launch(const Driver& cu) {
  const char* given = std::getenv("RLXC_CUDA_DEPENDENT_LAUNCH");
  const std::string_view setting = given && *given ? given : "1";
  if (setting != "0" && setting != "1") {
    throw Error("RLXC_CUDA_DEPENDENT_LAUNCH is '{}'", setting).fix("set it to 0 or 1, or unset it");
  }
  return setting == "1" && cu.cuLaunchKernelEx && cu.version >= kFirstWithProgrammaticEdges;
}

struct CompilerLog {
  std::array<char, 4096> text = {};
  std::array<int, 2> options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values = {text.data(), std::bit_cast<void*>(text.size() - 1)};

  std::string action(const std::string& kernel) const {
    return fmt::format("compile kernel {} ({})", kernel, text.data());
  }
};

}  // namespace

Functions::Functions(std::shared_ptr<const Gpu> gpu, std::span<const Executable::Kernel> kernels, DiskCache cache,
                     std::string identity)
    : gpu_(std::move(gpu)), cache_(std::move(cache)), identity_(std::move(identity)) {
  const int most_shared = gpu_->attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  const bool may_overlap = allows_dependent_launch(gpu_->cu);
  for (const Executable::Kernel& kernel : kernels) {
    if (kernel.workgroup.size() != 3 || kernel.shared_bytes < 0) {
      throw Error("kernel {} is not PTX from rlxc", kernel.name).fix("compile the model again");
    }
    if (kernel.shared_bytes > most_shared) {
      throw DeviceError(Error("kernel {} needs {} bytes of shared memory, and the GPU has {}", kernel.name,
                              kernel.shared_bytes, most_shared)
                            .fix("compile with --arch=sm_75"));
    }
    Function& function = functions_.emplace_back(Function{kernel.name, kernel.code});
    std::ranges::copy(kernel.workgroup, function.threads.begin());
    function.shared_bytes = static_cast<int>(kernel.shared_bytes);
    function.tensor_maps = kernel.tensor_maps;
    if (kernel.is_persistent) function.processors = gpu_->attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    if (!kernel.tensor_maps.empty() && !gpu_->cu.cuTensorMapEncodeTiled) {
      throw DeviceError(Error("kernel {} needs tensor maps, which the driver lacks", kernel.name)
                            .fix("update the driver, or use --arch=sm_90"));
    }
    // Code for sm_90 in a package of version 1 does not wait.
    function.starts_early = may_overlap && kernel.code.find("griddepcontrol.wait") != std::string::npos;
  }
}

// Through the linker, which is the one way to get the machine code back from the driver.
std::string Functions::assemble(Function& function) const {
  const Driver& cu = gpu_->cu;
  CompilerLog log;
  Handle state = nullptr;
  gpu_->check(cu.cuLinkCreate_v2(log.options.size(), log.options.data(), log.values.data(), &state),
              "start its compiler");
  const Owned linker = gpu_->own(state, cu.cuLinkDestroy);
  void* code = nullptr;
  size_t size = 0;
  int result = cu.cuLinkAddData_v2(state, CU_JIT_INPUT_PTX, function.ptx.data(), function.ptx.size() + 1,
                                   function.name.c_str(), 0, nullptr, nullptr);
  if (result == 0) result = cu.cuLinkComplete(state, &code, &size);
  gpu_->check(result, log.action(function.name));
  return {static_cast<const char*>(code), size};
}

void Functions::load(Function& function) const {
  const Driver& cu = gpu_->cu;
  const Owned current = gpu_->enter();
  Handle module = nullptr, handle = nullptr;
  const auto try_code = [&](const std::string& code) {
    return cu.cuModuleLoadDataEx(&module, code.c_str(), 0, nullptr, nullptr);
  };
  const std::string key = DiskCache::name_for({function.ptx, identity_}), action = "load kernel " + function.name;
  if (function.ptx.find("setmaxnreg") != std::string::npos) {
    // Code that is compiled to be linked ignores that instruction. So only the driver's own cache keeps this kernel.
    CompilerLog log;
    const int result =
        cu.cuModuleLoadDataEx(&module, function.ptx.c_str(), log.options.size(), log.options.data(), log.values.data());
    gpu_->check(result, log.action(function.name));
  } else if (const auto cached = cache_.read(key); !cached || try_code(*cached) != 0) {
    const std::string code = assemble(function);
    gpu_->check(try_code(code), action);
    cache_.write(key, code);
  }
  function.module = gpu_->own(module, cu.cuModuleUnload);
  gpu_->check(cu.cuModuleGetFunction(&handle, module, "kernel"), action);
  gpu_->check(cu.cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function.shared_bytes),
              action);
  // Two kernels share a processor only if they divide its memory alike between shared memory and cache.
  if (function.starts_early) {
    gpu_->check(cu.cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                      CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
                action);
  }
  function.handle = handle;
}

bool Functions::open_transport() {
  nccl_ = std::make_unique<Nccl>(gpu_);
  return true;
}

void Functions::prepare(const Job& job) const {
  const std::scoped_lock lock(mutex_);
  // No sooner, since a rank may yet fail to load the model, and the others would wait for it.
  if (std::ranges::any_of(job.launches, [](const Launch& launch) { return launch.collective.has_value(); })) {
    nccl_->connect();
  }
  std::vector<int> missing = kernels_in(job);
  std::erase_if(missing, [&](int kernel) { return functions_[kernel].handle != nullptr; });
  if (!missing.empty()) in_parallel(missing.size(), [&](size_t i) { load(functions_[missing[i]]); });
}

std::unique_ptr<Recording> Functions::record(Job job) const { return record_graph(*this, std::move(job)); }

}  // namespace rlxc::cuda
