#pragma once

#include "runtime/package/entry.h"
#include "runtime/package/members.h"

namespace rlxc {

enum class Container : uint8_t { Flat, Zip, Directory };
enum class TocEncoding : uint8_t { Json, Bincode };  // Of a flat package's table of contents.

std::string to_string(Container container);

struct Manifest {
  std::string name;
  std::optional<std::string> producer;
  std::vector<std::string> features;
  std::string graph_encoding = "none";  // Or "bincode_graph_v1" or "rlxmodel_v1".
  std::optional<uint64_t> created_unix;
  std::string extensions = "{}";  // A JSON object.
};

// How a model is spread over processes, which are called ranks. It only describes: no tensor is stored in slices.
struct Placement {
  struct Split {
    uint64_t dim = 0;
    std::vector<uint32_t> ranks;
  };
  struct Expert {
    uint32_t rank = 0;
    std::vector<uint32_t> replicas;
  };

  std::vector<std::string> parallelism;
  std::optional<uint32_t> world_size;
  std::optional<std::string> topology;
  std::map<std::string, Split> tensors;
  std::map<std::string, Expert> experts;
  Blob json;  // All of the above as it was read, which is what gets written.
};

// The contents of a package, in any container. See docs/formats.md.
struct Package {
  Container container = Container::Flat;
  TocEncoding toc = TocEncoding::Json;
  Manifest manifest;
  Blob graph;
  EntryTable<TensorEntry> tensors{"tensor"};
  EntryTable<SidecarEntry> sidecars{"sidecar"};
  std::optional<Placement> placement;
  std::optional<uint32_t> warm_block_size;
  // A flat package has only those that it carries for the day that it is converted back.
  Members members;
  std::vector<std::string> parsed_members;  // Those whose content is in the fields above.

  bool has_graph() const { return manifest.graph_encoding != "none"; }
  Blob graph_bytes() const;  // An error if there are none.

  Arrays arrays() const;  // Every tensor's `array()`.
  std::vector<const TensorEntry*> tensors_in(Tier tier) const;
  void prefetch() const;  // Every mappable tensor.

  Blob member(const std::string& path) const;  // As stored. An error in a flat package.

  // The tensors whose row names this rank, or none.
  std::vector<const TensorEntry*> tensors_of_rank(uint32_t rank) const;
  std::optional<std::string> rank_folder(uint32_t rank) const;
  // What this rank loads: with a rank folder, the rows that name it; else what the placement does not give to others.
  std::vector<const TensorEntry*> tensors_placed_on(uint32_t rank) const;
};

// Each one's `array()`, with the checksums compared in parallel.
std::vector<Array> decode_tensors(const std::vector<const TensorEntry*>& tensors);

// Whether it is a folder with a manifest, or a file that starts as a package does.
bool is_package(const std::string& path);

// Maps the package and checks its index against it. No tensor's bytes are touched. Unless `verifies` is false, each
// entry's checksum is compared when it is decoded.
Package open_package(const std::string& path, bool verifies = true);
// The same for a flat or ZIP package in memory. The result points into `file`.
Package read_package(const Blob& file);

}  // namespace rlxc
