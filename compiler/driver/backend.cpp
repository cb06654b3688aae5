#include "compiler/driver/backend.h"

#include <algorithm>

#include "backends/cpu/emit/cpu_emitter.h"
#include "backends/cuda/emit/ptx.h"
#include "backends/vulkan/emit/spirv.h"
#include "compiler/kernel/shared_layout.h"
#include "compiler/schedule/simd/simd.h"
#include "compiler/schedule/simt/product_fusion.h"
#include "compiler/schedule/simt/simt.h"

namespace rlxc {

bool Backend::knows(const std::string& arch) const try {
  target(arch);
  return true;
} catch (const Error&) {
  return false;
}

std::string Backend::best_of(const std::vector<std::string>& archs) const {
  const auto found = std::ranges::find_if(archs, [&](const std::string& arch) { return knows(arch); });
  return found == archs.end() ? archs.at(0) : *found;
}

Executable::Kernel stored_kernel(std::string name, const KernelDescriptor& descriptor, std::string code) {
  const auto is_passed = [](const Binding& binding) { return !binding.is_local(); };
  return {.name = std::move(name),
          .code = std::move(code),
          .buffers = static_cast<int>(std::ranges::count_if(descriptor.bindings, is_passed)),
          .scalars = static_cast<int>(descriptor.arguments),
          .workgroup = {descriptor.workgroup.begin(), descriptor.workgroup.end()},
          .shared_bytes = SharedLayout(descriptor).bytes,
          .tensor_maps = descriptor.tensor_maps,
          .is_persistent = contains(descriptor.body, Opcode::GroupCount)};
}

const Backend& find_backend(std::string_view name) {
  static const std::vector<Backend> backends = {
#ifdef RLXC_CPU
      {"cpu", ".s", "", cpu_target, cpu_archs, simd_passes, fuse_for_simd, schedule_simd, emit_cpu_code,
       emit_cpu_assembly},
#endif
#ifdef RLXC_CUDA
      {"cuda", ".ptx", "", cuda_target, cuda_archs, simt_passes, fuse_for_simt, schedule_simt, emit_ptx, emit_ptx},
#endif
#ifdef RLXC_VULKAN
      {"vulkan", ".comp", ".spv", vulkan_target, vulkan_archs, simt_passes, fuse_for_simt, schedule_simt, emit_spirv,
       emit_glsl},
#endif
  };
  const auto found = std::ranges::find(backends, name, &Backend::name);
  if (found != backends.end()) return *found;
  throw Error("this build of rlxc cannot compile for {}", name)
      .fix("use another target, or run `scripts/setup build` and configure again with that back end on");
}

}  // namespace rlxc
