#pragma once

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// What ties a back end's emitter to a family of schedules.
struct Backend {
  std::string name;
  std::string source_extension;
  std::vector<Target> targets;  // Together, the portable set.
  Graph (*prepare)(const Graph&);
  std::vector<Scheduled> (*schedule)(const Graph&, const Group&, const Target&);
  std::string (*emit_code)(const KernelDescriptor&, const Target&);
  std::string (*emit_source)(const KernelDescriptor&, const Target&);

  const Target& target(std::string_view arch) const;
};

const Backend& find_backend(std::string_view name);

}  // namespace rlxc
