#include "compiler/passes/backward.h"

#include "compiler/graph/gradients.h"
#include "compiler/passes/recognize.h"

namespace rlxc {

// Recognition comes first, since the rule of a composite keeps far less than those of its parts.
std::shared_ptr<const Graph> backward_of(const Graph& model) {
  Graph graph = recognize_composites(model);
  std::vector<Seed> seeds;
  for (const auto& [name, node] : std::exchange(graph.outputs, {})) {
    const Tensor y{&graph, node};
    if (!is_float(y.dtype())) continue;
    seeds.push_back(seed_from_input(name, y));
    if (y.rank() == 0) graph.output(name, y);
  }
  output_gradients(graph, seeds);
  return std::make_shared<const Graph>(std::move(graph));
}

}  // namespace rlxc
