#pragma once

// What a package says about itself, as stored. Rows have places here, but no bytes yet.

#include "runtime/package/package.h"

namespace rlxc {

constexpr std::string_view kFlatMagic = "RLXPFLAT";
constexpr uint32_t kFlatVersion = 2, kHybridFlag = 1, kBincodeFlag = 2;
constexpr uint64_t kFlatHeaderSize = 24, kMaxMetadataSize = uint64_t{128} << 20;
constexpr const char* kManifestPath = "rlx.json";
constexpr const char* kGraphIoPath = "graph/io.json";
constexpr std::string_view kEmptyGraphIo = "{\n  \"inputs\": [],\n  \"outputs\": []\n}";

struct StoredManifest : Manifest {
  std::string graph_path;
  std::optional<std::string> index_path, placement_path;
  std::vector<SidecarEntry> sidecars;
  std::vector<Entry> carried_members;  // Only in a flat package.
};

struct StoredTensor : TensorEntry {
  std::optional<uint32_t> name_index;  // Into the table of strings, if the name is empty.
};

// A flat package's table of contents.
struct Toc {
  StoredManifest manifest;
  Entry graph;
  std::vector<StoredTensor> tensors;
  std::vector<SidecarEntry> sidecars;
  std::optional<Entry> placement;
  std::optional<uint32_t> warm_block_size;
  std::vector<std::string> strings;
};

StoredManifest parse_manifest(std::string_view json);
std::vector<StoredTensor> parse_index(std::string_view json);
Placement parse_placement(const Blob& json);
Toc parse_json_toc(std::string_view json);
Toc parse_bincode_toc(std::string_view bytes);

std::string manifest_json(const StoredManifest& manifest, Container container);
std::string index_json(const std::vector<StoredTensor>& tensors);
// Either is lengthened by `padding` spaces, in a place where readers ignore them.
std::string json_toc(const Toc& toc, size_t padding);
std::string bincode_toc(const Toc& toc, size_t padding);

}  // namespace rlxc
