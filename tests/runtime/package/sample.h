#pragma once

#include "runtime/package/tiers.h"
#include "runtime/package/write.h"
#include "tests/support.h"

namespace rlxc::test {

// The values 0, 1, 2 and so on.
inline Array counting(int64_t size) {
  const Array array = Array::zeros(DType::F32, {size});
  for (int64_t i = 0; i < size; ++i) array.set(i, {.real = static_cast<double>(i)});
  return array;
}

// A graph, a sidecar, and a tensor named after each tier. The warm one has two whole blocks and a short one.
inline Package sample_package(const TemporaryFolder& folder) {
  Package package{.manifest = {.name = "sample", .graph_encoding = "bincode_graph_v1"}, .graph = Blob::copy("graph")};
  for (const std::string_view tier : kTierNames) package.tensors.add(TensorEntry::of(std::string(tier), counting(40)));
  package.sidecars.add({Entry::of("notes", Blob::copy("some notes")), "text/plain"});
  package.placement = Placement{.json = Blob::copy(R"({"tensors": {"warm": {"dim": 0, "ranks": [1]}}})")};
  return with_tiers(package, {.cold = {"cold"}, .warm = {"warm"}, .block_size = 64}, folder.path + "/sample");
}

inline Package written(const Package& package, const std::string& path) {
  write_package(package, path);
  return open_package(path);
}

}  // namespace rlxc::test
