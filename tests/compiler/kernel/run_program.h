#pragma once

#include "compiler/kernel/lower.h"
#include "tests/support.h"

namespace rlxc::test {

// A device that runs wide workgroups as they are.
inline const Target kWideTarget{.max_invocations = 1024, .shared_bytes = 16384};

// Afterwards the arrays hold what the device's buffers do.
inline void run_program(const Program& program, const std::vector<Array>& buffers, Grid grid = {1, 1, 1},
                        const Target& target = targets().front(), const Library& library = math_library(),
                        const Device& on = device()) {
  const KernelDescriptor descriptor = lower_for_emit(program, target, library).descriptor;
  std::vector<Blob> contents;
  Launch launch{0, grid, {}, Ints(descriptor.arguments)};
  for (const Binding& binding : descriptor.bindings) {
    if (binding.is_local()) continue;
    contents.push_back(buffers.at(binding.slot).data);
    if (binding.count_argument) launch.scalars[*binding.count_argument] = buffers[binding.slot].size();
  }
  launch.buffers = on.upload(contents);
  const Executable::Kernel kernel =
      stored_kernel("test", descriptor, find_backend(target.backend).emit_code(descriptor, target));
  on.load(target.arch, {&kernel, 1})->record({.launches = {launch}})->run({});
  for (size_t i = 0; !on.is_host() && i < contents.size(); ++i) {
    std::copy_n(on.read(launch.buffers[i]).data(), contents[i].size(), contents[i].data());
  }
}

inline Array words(const std::vector<double>& values) { return array(DType::U32, {std::ssize(values)}, values); }

inline int count_ops(const Kernel& kernel, Opcode code) {
  int count = 0;
  walk(kernel.body, [&](const Op& op) { count += op.code == code; });
  return count;
}

}  // namespace rlxc::test
