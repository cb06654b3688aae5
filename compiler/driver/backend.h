#pragma once

#include "compiler/passes/pipeline.h"
#include "compiler/schedule/common/group_writer.h"
#include "compiler/schedule/common/knobs.h"
#include "runtime/executable/executable.h"

namespace rlxc {

// What ties a back end's emitter to a family of schedules.
struct Backend {
  std::string name;
  std::string source_extension, code_extension;             // The second is empty if no tool reads the code as it is.
  Target (*target)(const std::string& arch);                // Throws if it knows no such architecture.
  std::vector<std::string> (*portable_archs)(SpecialWork);  // Those of a package, best first.
  std::vector<Pass> (*preparation)(Precision);
  std::vector<Group> (*fuse)(const Graph&);
  std::vector<Variant> (*schedule)(const Graph&, const Group&, const Target&, Knobs&);
  std::string (*emit_code)(const KernelDescriptor&, const Target&);
  std::string (*emit_source)(const KernelDescriptor&, const Target&);

  bool knows(const std::string& arch) const;
  std::string best_of(const std::vector<std::string>& archs) const;  // The first that it knows.
};

// What a device needs to load and launch `code`, which spells the descriptor.
Executable::Kernel stored_kernel(std::string name, const KernelDescriptor& descriptor, std::string code);

const Backend& find_backend(std::string_view name);

}  // namespace rlxc
