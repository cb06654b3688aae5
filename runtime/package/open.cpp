#include <filesystem>

#include "runtime/base/file_checks.h"
#include "runtime/base/mapped_file.h"
#include "runtime/package/bincode.h"
#include "runtime/package/metadata.h"
#include "runtime/package/zip_archive.h"

namespace rlxc {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kDataAlignment = 64;

bool is_flat(const Blob& file) { return file.view().starts_with(kFlatMagic); }
bool is_zip(const Blob& file) { return file.size() >= 4 && file.view().starts_with("PK"); }

// Gives the entry its bytes, from the region in which its offset counts.
void locate(Entry& entry, const Blob& region) {
  entry.stored = region.slice(entry.offset, entry.length);
  if (entry.codec != Codec::None) return;
  if (entry.raw_length.value_or(entry.length) != entry.length) {
    throw damaged_package("it is not compressed, but has lengths of {} and {}", entry.length, *entry.raw_length);
  }
  entry.raw_length = entry.length;
}

Entry located(Entry entry, const Blob& region, std::string_view what) try {
  locate(entry, region);
  return entry;
} catch (const Error& error) {
  throw error.within("{}", what);
}

void add_tensor(Package& package, TensorEntry tensor, const Blob& region) {
  try {
    locate(tensor, region);
    const std::optional<uint64_t> expected = tensor.expected_length();
    if (!tensor.raw_length) tensor.raw_length = expected;
    if (expected && expected != tensor.raw_length) {
      throw damaged_package("{}[{}] takes {} bytes, but it has {}", tensor.scheme, join(tensor.shape), *expected,
                            *tensor.raw_length);
    }
  } catch (const Error& error) {
    throw error.within("tensor '{}'", tensor.name);
  }
  package.tensors.add(std::move(tensor));
}

void add_sidecar(Package& package, const SidecarEntry& sidecar, const Blob& region) {
  package.sidecars.add({located(sidecar, region, fmt::format("sidecar '{}'", sidecar.name)), sidecar.media_type});
}

Members carried_members(const StoredManifest& manifest, const Blob& data) {
  Blobs members;
  for (const Entry& member : manifest.carried_members) {
    const Blob bytes = located(member, data, fmt::format("member '{}'", member.name)).stored;
    if (!members.emplace(member.name, bytes).second) throw damaged_package("member '{}' is listed twice", member.name);
  }
  return Members(std::move(members));
}

Package read_toc_contents(Toc toc, const Blob& data) {
  Package package{.manifest = toc.manifest, .warm_block_size = toc.warm_block_size};
  if (package.has_graph()) package.graph = located(toc.graph, data, "the graph").stored;
  for (StoredTensor& tensor : toc.tensors) {
    if (tensor.name.empty() && tensor.name_index) {
      if (*tensor.name_index >= toc.strings.size()) {
        throw damaged_package("a tensor's name is string {} of {}", *tensor.name_index, toc.strings.size());
      }
      tensor.name = toc.strings[*tensor.name_index];
    }
    tensor.member = "__flat__";
    add_tensor(package, std::move(tensor), data);
  }
  for (SidecarEntry& sidecar : toc.sidecars) {
    sidecar.member = "__flat__";
    add_sidecar(package, sidecar, data);
  }
  for (const SidecarEntry& listed : toc.manifest.sidecars) {
    if (!package.sidecars.find(listed.name)) throw damaged_package("sidecar '{}' is missing", listed.name);
  }
  if (toc.placement) {
    toc.placement->name = "placement";
    package.placement = parse_placement(located(*toc.placement, data, "the placement").decode());
  }
  package.members = carried_members(toc.manifest, data);
  return package;
}

Package read_flat(const Blob& file) {
  BincodeReader header(file.view());
  header.take(kFlatMagic.size());
  const uint32_t version = header.u32(), flags = header.u32();
  if (version > kFlatVersion) {
    throw Error("the container has version {}, and this rlxc reads up to {}", version, kFlatVersion)
        .fix("upgrade rlxc");
  }
  const std::string_view toc = header.bytes();
  if (toc.size() > kMaxMetadataSize) {
    throw damaged_package("the table of contents is longer than {} bytes", kMaxMetadataSize);
  }
  header.take(-header.position() % kDataAlignment);
  const bool is_bincode = (flags & kBincodeFlag) != 0;
  Package package = read_toc_contents(is_bincode ? parse_bincode_toc(toc) : parse_json_toc(toc),
                                      file.slice(header.position(), header.remaining()));
  package.toc = is_bincode ? TocEncoding::Bincode : TocEncoding::Json;
  return package;
}

// The files of a folder are fetched one by one, so any of them may have gone wrong.
void check_shard(const std::string& path, const Blob& bytes) try {
  refuse_failed_download(bytes.view());
} catch (const Error& error) {
  throw error.within("{}", path);
}

Package read_members(Container container, Members members) {
  if (!members.find(kManifestPath)) {
    throw Error("it is not a package: it has no {}", kManifestPath)
        .fix("give a package, such as `rlxc MODEL -o` writes");
  }
  Package package{.container = container, .members = std::move(members)};
  Blobs mapped;  // So that a shard is mapped once, however many tensors it holds.
  const auto member = [&](const std::string& path) -> const Blob& {
    if (!mapped.contains(path)) mapped[path] = package.members.at(path);
    return mapped[path];
  };
  StoredManifest manifest = parse_manifest(member(kManifestPath).view());
  package.manifest = manifest;
  if (package.has_graph()) package.graph = member(manifest.graph_path);
  if (manifest.index_path) {
    for (const StoredTensor& tensor : parse_index(member(*manifest.index_path).view())) {
      if (container == Container::Directory && tensor.length > 0) check_shard(tensor.member, member(tensor.member));
      add_tensor(package, tensor, member(tensor.member));
    }
  }
  for (SidecarEntry& sidecar : manifest.sidecars) {
    sidecar.length = member(sidecar.member).size();
    add_sidecar(package, sidecar, member(sidecar.member));
  }
  if (manifest.placement_path && package.members.find(*manifest.placement_path)) {
    package.placement = parse_placement(member(*manifest.placement_path));
  }
  for (const auto& [path, bytes] : mapped) package.parsed_members.push_back(fs::path(path).lexically_normal());
  return package;
}

}  // namespace

bool is_package(const std::string& path) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return fs::exists(fs::path(path) / kManifestPath, absent);
  const Blob file = Blob::map_file(path);
  return is_flat(file) || is_zip(file);
}

Package read_package(const Blob& file) {
  if (is_flat(file)) return read_flat(file);
  if (is_zip(file)) return read_members(Container::Zip, Members(read_zip(file)));
  refuse_spoiled_file(file.view());
  throw Error("it is not a package").fix("give a package, such as `rlxc MODEL -o` writes");
}

Package open_package(const std::string& path, bool verifies) {
  const InputFiles files;
  std::error_code absent;
  const bool is_directory = fs::is_directory(path, absent);
  const Blob file = is_directory ? Blob() : Blob::map_file(path);
  Package package;
  try {
    files.during([&] {
      package = is_directory ? read_members(Container::Directory, Members::of_directory(path)) : read_package(file);
    });
  } catch (const Error& error) {
    throw error.within("{}", path);
  }
  if (!verifies) package.tensors.trust(), package.sidecars.trust();
  return package;
}

}  // namespace rlxc
