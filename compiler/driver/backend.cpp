#include "compiler/driver/backend.h"

#include <algorithm>

#include "backends/cpu/emit/cpu_emitter.h"
#include "compiler/schedule/simd/simd.h"

namespace rlxc {

const Target& Backend::target(std::string_view arch) const {
  const auto found = std::ranges::find(targets, arch, &Target::arch);
  if (found != targets.end()) return *found;
  throw Error("'{}' is not a {} architecture", arch, name)
      .fix("use --arch with native, {}", join(targets, ", ", [](auto& known) { return known.arch; }));
}

const Backend& find_backend(std::string_view name) {
  static const std::vector<Backend> backends = {
#ifdef RLXC_CPU
      {"cpu", ".s", cpu_targets(), prepare_for_simd, schedule_simd, emit_cpu_code, emit_cpu_assembly},
#endif
  };
  const auto found = std::ranges::find(backends, name, &Backend::name);
  if (found != backends.end()) return *found;
  throw Error("this build of rlxc cannot compile for {}", name)
      .fix("{}", name == "cpu" ? "install LLVM 19 and build again" : "use --target=cpu");
}

}  // namespace rlxc
