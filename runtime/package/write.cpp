#include "runtime/package/write.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "runtime/package/bincode.h"
#include "runtime/package/directory.h"
#include "runtime/package/metadata.h"
#include "runtime/package/zip_archive.h"

namespace rlxc {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kPageSize = 4096, kEntryAlignment = 256;

// Entries laid end to end, each aligned.
class Shard {
 public:
  template <class Row>
  Row place(Row row, const std::string& member = "") {
    pieces_.push_back(zeros_.slice(0, -size_ % kEntryAlignment));
    row.member = member;
    row.offset = size_ + pieces_.back().size();
    row.length = row.stored.size();
    pieces_.push_back(row.stored);
    size_ = row.offset + row.length;
    return row;
  }

  const std::vector<Blob>& pieces() const { return pieces_; }

 private:
  Blob zeros_ = Blob::allocate(kEntryAlignment);
  std::vector<Blob> pieces_;
  uint64_t size_ = 0;
};

bool is_hybrid(const Package& package, Container container) {
  const auto is_compressed = [](const Entry& entry) { return entry.codec != Codec::None; };
  return package.tensors_in(Tier::Hot).size() < package.tensors.size() ||
         (container == Container::Flat && std::ranges::any_of(package.sidecars, is_compressed));
}

// The package's own features, then those that describe how it is now stored.
std::vector<std::string> features_of(const Package& package, Container container) {
  const auto has_scheme = [&](std::string_view prefix) {
    return std::ranges::any_of(package.tensors, [&](const auto& tensor) { return tensor.scheme.starts_with(prefix); });
  };
  const bool has_mlx = has_scheme("mlx_affine") || has_scheme("mlx_mxfp");
  const bool has_cold = !package.tensors_in(Tier::Cold).empty() ||
                        std::ranges::any_of(package.sidecars, [](const Entry& e) { return e.codec != Codec::None; });
  std::map<std::string, bool> derived = {
      {"dequant_matmul", has_mlx || has_scheme("gguf_")},
      {"mlx_packed", has_mlx},
      {"dist_placement", package.placement.has_value()},
      {"strip_graph_weights", true},
      {"weight_only", !package.has_graph()},
      {"hybrid_storage", is_hybrid(package, container)},
      {"zstd_blocks_warm", !package.tensors_in(Tier::Warm).empty()},
      {"zstd_cold", has_cold},
      {"toc_string_table", false},
      {"toc_bincode", container == Container::Flat && package.toc == TocEncoding::Bincode}};
  for (const SidecarEntry& sidecar : package.sidecars) derived["sidecar_" + sidecar.name] = true;

  std::vector<std::string> features = package.manifest.features;
  std::erase_if(features, [&](const std::string& feature) { return derived.contains(feature); });
  for (const auto& [feature, holds] : derived) {
    if (holds) features.push_back(feature);
  }
  return features;
}

StoredManifest manifest_of(const Package& package, Container container) {
  StoredManifest manifest{package.manifest};
  manifest.features = features_of(package, container);
  manifest.sidecars = package.sidecars.rows();
  return manifest;
}

// The members that no field of the package stands for, such as rank folders.
Blobs other_members(const Package& package) {
  const std::set<std::string> parsed(package.parsed_members.begin(), package.parsed_members.end());
  Blobs others;
  for (const std::string& path : package.members.paths()) {
    if (parsed.contains(path)) continue;
    const Blob bytes = package.members.at(path);
    if (path != kGraphIoPath || bytes.view() != kEmptyGraphIo) others[path] = bytes;
  }
  return others;
}

// What could not be read back is not written.
std::string within_limit(std::string metadata) {
  if (metadata.size() <= kMaxMetadataSize) return metadata;
  throw Error("the package's index would pass {} bytes", kMaxMetadataSize).fix("store fewer, larger tensors");
}

Toc lay_out_flat(const Package& package, Shard& data) {
  Toc toc{.manifest = manifest_of(package, Container::Flat), .warm_block_size = package.warm_block_size};
  toc.manifest.graph_path = "__flat__/graph";
  for (SidecarEntry& listed : toc.manifest.sidecars) listed.member = "__flat__/sidecar/" + listed.name;
  toc.graph = data.place(Entry{.stored = package.graph});
  for (const SidecarEntry& sidecar : package.sidecars) toc.sidecars.push_back(data.place(sidecar));
  for (const TensorEntry& tensor : package.tensors) toc.tensors.push_back({data.place(tensor)});
  if (package.placement) {
    toc.manifest.placement_path = "__flat__/placement";
    toc.placement = data.place(Entry{.stored = package.placement->json});
  }
  for (const auto& [path, bytes] : other_members(package)) {
    toc.manifest.carried_members.push_back(data.place(Entry{.name = path, .stored = bytes}));
  }
  return toc;
}

void write_flat(const Package& package, const std::string& path) {
  Shard data;
  const Toc toc = lay_out_flat(package, data);
  const bool is_bincode = package.toc == TocEncoding::Bincode;
  const auto encode = is_bincode ? bincode_toc : json_toc;
  BincodeWriter header;
  header.append(kFlatMagic);
  header.u32(kFlatVersion);
  header.u32((is_hybrid(package, Container::Flat) ? kHybridFlag : 0) | (is_bincode ? kBincodeFlag : 0));
  // Padding starts the data on a page, so that it can be used where it is mapped.
  header.string(within_limit(encode(toc, -(kFlatHeaderSize + encode(toc, 0).size()) % kPageSize)));

  std::vector<Blob> pieces = data.pieces();
  pieces.insert(pieces.begin(), Blob::copy(header.bytes()));
  write_pieces(pieces, path);
}

void check_paths(const std::vector<NewMember>& members) {
  std::set<std::string> seen;
  for (const NewMember& member : members) {
    if (!is_safe_member_path(member.path) || fs::path(member.path).lexically_normal().native() != member.path ||
        !seen.insert(member.path).second) {
      throw Error("'{}' cannot be the path of a member, or would be that of two", member.path)
          .fix("write a flat package, which needs no paths");
    }
  }
}

std::vector<NewMember> lay_out_members(const Package& package, Container container) {
  std::vector<NewMember> members = {{kManifestPath}};
  const auto add = [&](const std::string& path, std::vector<Blob> pieces) {
    members.push_back({path, std::move(pieces)});
    return path;
  };
  StoredManifest manifest = manifest_of(package, container);
  manifest.graph_path = manifest.graph_encoding == "rlxmodel_v1" ? "graph/model.rlxmodel" : "graph/mir.bin";
  if (package.has_graph()) add(manifest.graph_path, {package.graph});
  Blobs others = other_members(package);
  others.emplace(kGraphIoPath, Blob::copy(kEmptyGraphIo));
  if (package.tensors.size() > 0) {
    const std::string shard_path = "weights/shards/000.pack.bin";
    Shard shard;
    std::vector<StoredTensor> rows;
    for (const TensorEntry& tensor : package.tensors) rows.push_back({shard.place(tensor, shard_path)});
    manifest.index_path = add("weights/index.json", {Blob::copy(within_limit(index_json(rows)))});
    add(shard_path, shard.pieces());
  }
  for (SidecarEntry& sidecar : manifest.sidecars) {
    const bool is_json = sidecar.media_type && sidecar.media_type->find("json") != std::string::npos;
    sidecar.member = add("sidecars/" + sidecar.name + (is_json ? ".json" : ""), {sidecar.stored});
  }
  if (package.placement) manifest.placement_path = add("dist/placement.json", {package.placement->json});
  for (const auto& [path, bytes] : others) add(path, {bytes});
  members[0].pieces = {Blob::copy(within_limit(manifest_json(manifest, container)))};
  check_paths(members);
  return members;
}

}  // namespace

Container container_for(const std::string& path) {
  std::error_code absent;
  const fs::file_status status = fs::status(path, absent);
  if (fs::exists(status) ? fs::is_directory(status) : !fs::path(path).has_extension()) return Container::Directory;
  return path.ends_with(".zip") ? Container::Zip : Container::Flat;
}

void write_package(const Package& package, const std::string& path, Container container) {
  const auto check = [](const Entry& entry) {
    if (!entry.is_trusted) entry.decode();
  };
  std::ranges::for_each(package.tensors, check);
  std::ranges::for_each(package.sidecars, check);
  if (container == Container::Flat) return write_flat(package, path);
  if (container == Container::Directory) return write_directory(lay_out_members(package, container), path);
  std::error_code absent;
  if (fs::exists(path, absent) && !fs::is_regular_file(path, absent)) {
    throw Error("cannot write '{}': it is not a file", path).fix("give -o another name");
  }
  write_zip(lay_out_members(package, container), kEntryAlignment, path);
}

}  // namespace rlxc
