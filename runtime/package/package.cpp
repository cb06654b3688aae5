#include "runtime/package/package.h"

#include <algorithm>

#include "runtime/base/thread_pool.h"

namespace rlxc {
namespace {

template <class Predicate>
std::vector<const TensorEntry*> tensors_where(const Package& package, Predicate wanted) {
  std::vector<const TensorEntry*> chosen;
  for (const TensorEntry& tensor : package.tensors) {
    if (wanted(tensor)) chosen.push_back(&tensor);
  }
  return chosen;
}

}  // namespace

std::string to_string(Container container) { return std::array{"flat", "zip", "dir"}[static_cast<int>(container)]; }

Blob Package::graph_bytes() const {
  if (has_graph() && graph.size() > 0) return graph;
  throw Error("the package holds no graph").fix("give the model that its weights belong to");
}

std::vector<Array> decode_tensors(const std::vector<const TensorEntry*>& tensors) {
  constexpr uint64_t kWorthAThread = 1 << 18;
  std::vector<Array> arrays(tensors.size());
  std::vector<size_t> large;
  for (size_t i = 0; i < tensors.size(); ++i) {
    // Blocks are shared out by their own decoder.
    if (tensors[i]->length >= kWorthAThread && tensors[i]->codec != Codec::ZstdBlocks && !tensors[i]->is_trusted) {
      large.push_back(i);
    } else {
      arrays[i] = tensors[i]->array();
    }
  }
  if (!large.empty()) in_parallel(large.size(), [&](size_t i) { arrays[large[i]] = tensors[large[i]]->array(); });
  return arrays;
}

Arrays Package::arrays() const {
  Arrays all;
  for (const TensorEntry& tensor : tensors) all[tensor.name] = tensor.array();
  return all;
}

std::vector<const TensorEntry*> Package::tensors_in(Tier tier) const {
  return tensors_where(*this, [&](const TensorEntry& tensor) { return tensor.tier == tier; });
}

void Package::prefetch() const {
  for (const TensorEntry& tensor : tensors) {
    if (tensor.is_mappable()) tensor.prefetch();
  }
}

Blob Package::member(const std::string& path) const {
  if (container == Container::Flat) throw Error("a flat package has no members").fix("ask for a tensor or a sidecar");
  if (const std::optional<Blob> bytes = members.find(path)) return *bytes;
  throw Error("the package has no member '{}'", path).fix("give its path from the package's root");
}

std::vector<const TensorEntry*> Package::tensors_of_rank(uint32_t rank) const {
  return tensors_where(*this, [&](const TensorEntry& tensor) { return tensor.rank.value_or(rank) == rank; });
}

std::optional<std::string> Package::rank_folder(uint32_t rank) const {
  const std::string path = fmt::format("dist/rank-{}", rank);
  return container != Container::Flat && members.has_folder(path) ? std::optional(path) : std::nullopt;
}

std::vector<const TensorEntry*> Package::tensors_placed_on(uint32_t rank) const {
  if (rank_folder(rank)) return tensors_where(*this, [&](const TensorEntry& tensor) { return tensor.rank == rank; });
  return tensors_where(*this, [&](const TensorEntry& tensor) {
    return !placement || !placement->tensors.contains(tensor.name) ||
           std::ranges::count(placement->tensors.at(tensor.name).ranks, rank) > 0;
  });
}

}  // namespace rlxc
