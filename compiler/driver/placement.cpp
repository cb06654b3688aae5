#include "compiler/driver/placement.h"

#include <algorithm>

#include "compiler/graph/build.h"
#include "runtime/package/metadata.h"
#include "runtime/session/model.h"

namespace rlxc {

void add_tensors(Package& package, const std::vector<Arrays>& by_rank) {
  for (const auto& [name, tensor] : by_rank[0]) {
    const auto is_alike = [&](const Arrays& other) { return other.at(name).data.view() == tensor.data.view(); };
    if (std::all_of(by_rank.begin() + 1, by_rank.end(), is_alike)) package.tensors.add(TensorEntry::of(name, tensor));
  }
  // A rank's own lie together, so that reading ahead in the file fetches none of another's.
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    for (const auto& [name, tensor] : by_rank[rank]) {
      if (package.tensors.find(name)) continue;
      TensorEntry entry = TensorEntry::of(Model::name_on_rank(name, rank), tensor);
      entry.rank = rank;
      package.tensors.add(std::move(entry));
    }
  }
}

// The names are a decoder's, which need no escapes.
Placement tensor_parallel_placement(const Graph& graph, int ranks) {
  std::vector<std::string> splits;
  for (const auto& [name, weight] : graph.weights) {
    if (!weight.split_axis) continue;
    splits.push_back(
        fmt::format(R"("{}":{{"dim":{},"ranks":[{}]}})", name, *weight.split_axis, join(count_up(0, ranks), ",")));
  }
  return parse_placement(Blob::copy(
      fmt::format(R"({{"parallelism":["tp"],"world_size":{},"tensors":{{{}}}}})", ranks, join(splits, ","))));
}

}  // namespace rlxc
