#pragma once

// The part of NVIDIA's driver API that rlxc calls, declared here so that building needs no toolkit.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace rlxc::cuda {

using Handle = void*;

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;  // A union in cuda.h.
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNodeParameters {
  Handle function;
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void** parameters;
  void** extra;
};

struct alignas(128) EncodedTensorMap {
  std::array<uint64_t, 16> opaque;
};

// The exact symbols. Those without their suffix still exist, and are the old 32-bit functions.
// clang-format off
#define RLXC_CUDA_FUNCTIONS(X) \
  X(cuInit, unsigned) \
  X(cuDriverGetVersion, int*) \
  X(cuGetErrorName, int, const char**) \
  X(cuDeviceGetCount, int*) \
  X(cuDeviceGet, int*, int) \
  X(cuDeviceGetName, char*, int, int) \
  X(cuDeviceGetAttribute, int*, int, int) \
  X(cuDevicePrimaryCtxRetain, Handle*, int) \
  X(cuDevicePrimaryCtxRelease_v2, int) \
  X(cuCtxPushCurrent_v2, Handle) \
  X(cuCtxPopCurrent_v2, Handle*) \
  X(cuMemAlloc_v2, uint64_t*, size_t) \
  X(cuMemFree_v2, uint64_t) \
  X(cuMemAllocHost_v2, void**, size_t) \
  X(cuMemFreeHost, void*) \
  X(cuMemcpyHtoDAsync_v2, uint64_t, const void*, size_t, Handle) \
  X(cuMemcpyDtoHAsync_v2, void*, uint64_t, size_t, Handle) \
  X(cuMemcpyDtoDAsync_v2, uint64_t, uint64_t, size_t, Handle) \
  X(cuStreamCreate, Handle*, unsigned) \
  X(cuStreamDestroy_v2, Handle) \
  X(cuStreamSynchronize, Handle) \
  X(cuStreamQuery, Handle) \
  X(cuStreamWaitEvent, Handle, Handle, unsigned) \
  X(cuEventQuery, Handle) \
  X(cuStreamBeginCapture_v2, Handle, int) \
  X(cuStreamEndCapture, Handle, Handle*) \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, uint64_t) \
  X(cuGraphLaunch, Handle, Handle) \
  X(cuGraphDestroy, Handle) \
  X(cuGraphExecDestroy, Handle) \
  X(cuEventCreate, Handle*, unsigned) \
  X(cuEventDestroy_v2, Handle) \
  X(cuEventRecord, Handle, Handle) \
  X(cuEventSynchronize, Handle) \
  X(cuEventElapsedTime, float*, Handle, Handle) \
  X(cuLinkCreate_v2, unsigned, int*, void**, Handle*) \
  X(cuLinkAddData_v2, Handle, int, void*, size_t, const char*, unsigned, int*, void**) \
  X(cuLinkComplete, Handle, void**, size_t*) \
  X(cuLinkDestroy, Handle) \
  X(cuModuleLoadDataEx, Handle*, const void*, unsigned, int*, void**) \
  X(cuModuleUnload, Handle) \
  X(cuModuleGetFunction, Handle*, Handle, const char*) \
  X(cuFuncSetAttribute, Handle, int, int) \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**)

// Older drivers lack these, and they are then null.
#define RLXC_CUDA_OPTIONAL_FUNCTIONS(X) \
  X(cuStreamGetCaptureInfo_v2, Handle, int*, uint64_t*, Handle*, const Handle**, size_t*) \
  X(cuGraphExecKernelNodeSetParams, Handle, Handle, const KernelNodeParameters*) \
  X(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**) \
  X(cuTensorMapEncodeTiled, EncodedTensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, const uint32_t*, int, int, int, int)

#define RLXC_CUDA_CONSTANTS(X) \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2) X(CUDA_ERROR_STUB_LIBRARY, 34) X(CUDA_ERROR_NO_DEVICE, 100) \
  X(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, 221) X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222) \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700) X(CUDA_ERROR_LAUNCH_TIMEOUT, 702) X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714) \
  X(CUDA_ERROR_LAUNCH_FAILED, 719) X(CUDA_ERROR_CONTAINED, 226) X(CUDA_ERROR_NOT_READY, 600) \
  X(CUDA_ERROR_ASSERT, 710) X(CUDA_ERROR_TENSOR_MEMORY_LEAK, 721) X(CUDA_ERROR_MPS_CLIENT_TERMINATED, 810) \
  X(CUDA_ERROR_EXTERNAL_DEVICE, 911) \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9) X(CU_SHAREDMEM_CARVEOUT_MAX_SHARED, 100) \
  X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0) \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1) X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2) X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0) \
  X(CU_TENSOR_MAP_SWIZZLE_NONE, 0) X(CU_TENSOR_MAP_SWIZZLE_32B, 1) X(CU_TENSOR_MAP_SWIZZLE_64B, 2) \
  X(CU_TENSOR_MAP_SWIZZLE_128B, 3) X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2) X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0) \
  X(CU_STREAM_NON_BLOCKING, 1) X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1) X(CU_EVENT_DISABLE_TIMING, 2) \
  X(CU_JIT_ERROR_LOG_BUFFER, 5) X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6) X(CU_JIT_INPUT_PTX, 1)
// clang-format on

#define RLXC_DEFINE(name, value) constexpr int name = value;  // NOLINT(bugprone-macro-parentheses)
RLXC_CUDA_CONSTANTS(RLXC_DEFINE)
#undef RLXC_DEFINE

// The library that RLXC_CUDA_DRIVER names, or else libcuda.so.1, initialised.
struct Driver {
  Driver();  // Throws a DeviceError that says what is missing.

  // Throws a DeviceError unless `result` is 0. `action` completes "CUDA failed to ...".
  void check(int result, std::string_view action) const;

  int version = 0;
#define RLXC_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  RLXC_CUDA_FUNCTIONS(RLXC_DECLARE)
  RLXC_CUDA_OPTIONAL_FUNCTIONS(RLXC_DECLARE)
#undef RLXC_DECLARE
};

// After one of these, the driver fails every call in the context until the process ends.
constexpr bool is_sticky(int result) {
  return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
         result == CUDA_ERROR_CONTAINED || result == CUDA_ERROR_ASSERT || result == CUDA_ERROR_TENSOR_MEMORY_LEAK ||
         result == CUDA_ERROR_MPS_CLIENT_TERMINATED || result == CUDA_ERROR_EXTERNAL_DEVICE ||
         (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

}  // namespace rlxc::cuda
