#pragma once

#include "compiler/driver/backend.h"
#include "runtime/session/model.h"

namespace rlxc {

enum class Entries : uint8_t {
  Init = 1,
  Main = 2,  // Alone, it takes the results of `init` as weights.
  Both = 3,
};

enum class KernelForm : uint8_t { Code, Source, Descriptor };

// A graph taken through the passes, which do not depend on the architecture.
class Compilation {
 public:
  Compilation(const Graph& source, const Backend& backend);

  const Graph& graph() const { return graph_; }
  Arrays weights() const;

  // Only Code can run; the other forms put text in its place.
  Executable generate(const Target& target, Entries entries = Entries::Both, KernelForm form = KernelForm::Code) const;

  // A package for `targets` that holds the results of `init`, run on `host`, in place of their sources.
  Package package(const std::vector<Target>& targets, const Device& host) const;

 private:
  const Backend& backend_;
  Graph graph_;
  std::map<NodeId, Dim> index_limits_;
  std::vector<Group> groups_;
};

}  // namespace rlxc
