#include <algorithm>

#include "runtime/base/json.h"
#include "runtime/package/metadata.h"

namespace rlxc {
namespace {

using Json = nlohmann::json;

constexpr uint32_t kManifestVersion = 1;

Json parse_member(std::string_view text) try { return parse_json(text); } catch (const Error& error) {
  throw damaged_package("{}", error.cause());
}

template <class Read>
auto parse(const char* what, std::string_view text, Read read) try {
  if (text.size() > kMaxMetadataSize) throw damaged_package("it is longer than {} bytes", kMaxMetadataSize);
  return read(parse_member(text));
} catch (const Json::exception& error) {
  throw damaged_package("{}: {:.200}", what, error.what());
} catch (const Error& error) {
  throw error.within("{}", what);
}

std::string dump(const Json& json, int indent = -1) try { return json.dump(indent); } catch (const Json::exception&) {
  throw Error("a name is not UTF-8, which a package cannot store").fix("rename it in the model");
}

// Reading. The library's own conversions would wrap a negative number and round a fraction.

template <class Number>
Number number(const Json& value) {
  if (!value.is_number_unsigned() ||
      value.get<uint64_t>() > static_cast<uint64_t>(std::numeric_limits<Number>::max())) {
    throw damaged_package("{:.40} is not a whole number in range", value.dump(-1, ' ', true));
  }
  return static_cast<Number>(value.get<uint64_t>());
}

constexpr auto u32 = number<uint32_t>;
constexpr auto u64 = number<uint64_t>;

std::string text(const Json& value) { return value.get<std::string>(); }

template <class Read>
auto optional(const Json& object, const char* key, Read read) {
  return object.contains(key) && !object[key].is_null() ? std::optional(read(object[key])) : std::nullopt;
}

template <class Read>
auto list(const Json& array, Read read) {
  std::vector<decltype(read(array))> items;
  for (const Json& item : array.get_ref<const Json::array_t&>()) items.push_back(read(item));
  return items;
}

template <class Read>
auto list_or_empty(const Json& object, const char* key, Read read) {
  const Json empty = Json::array();
  return list(object.contains(key) ? object[key] : empty, read);
}

Json::object_t object_or_empty(const Json& object, const char* key) { return object.value(key, Json::object_t()); }

template <class Enum>
Enum word(const Json& object, const char* key, const std::array<std::string_view, 3>& names, Enum usual = {}) {
  if (!object.contains(key)) return usual;
  const auto found = std::ranges::find(names, text(object[key]));
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  throw Error("the {} '{}' is none of {}", key, text(object[key]), join(names)).fix("upgrade rlxc");
}

Entry read_entry(const Json& row, std::string name) {
  return {.name = std::move(name),
          .tier = word<Tier>(row, "tier", kTierNames),
          .codec = word<Codec>(row, "codec", kCodecNames),
          .offset = u64(row.at("offset")),
          .length = u64(row.at("length")),
          .raw_length = optional(row, "raw_length", u64),
          .checksum = optional(row, "checksum", text)};
}

StoredTensor read_tensor(const Json& row) {
  StoredTensor tensor{{read_entry(row, row.value("name", ""))}};
  tensor.name_index = optional(row, "name_i", u32);
  tensor.member = row.value("shard", "");
  tensor.shape = list(row.at("shape"), number<int64_t>);
  tensor.scheme = text(row.at("scheme"));
  tensor.layout = row.value("layout", "row_major");
  tensor.rank = optional(row, "rank", u32);
  return tensor;
}

SidecarEntry read_sidecar(const Json& row) {
  return {read_entry(row, text(row.at("id"))), optional(row, "media_type", text)};
}

Tier usual_tier(Codec codec) {
  return codec == Codec::None ? Tier::Hot : codec == Codec::Zstd ? Tier::Cold : Tier::Warm;
}

SidecarEntry read_listed_sidecar(const Json& row) {
  SidecarEntry sidecar{{text(row.at("id"))}, optional(row, "media_type", text)};
  sidecar.member = text(row.at("path"));
  sidecar.codec = word<Codec>(row, "codec", kCodecNames);
  sidecar.tier = word(row, "tier", kTierNames, usual_tier(sidecar.codec));
  sidecar.raw_length = optional(row, "raw_length", u64);
  sidecar.checksum = optional(row, "checksum", text);
  return sidecar;
}

StoredManifest read_manifest(const Json& json) {
  if (text(json.at("format")) != "rlxp") throw damaged_package("it names the format '{}'", text(json["format"]));
  const uint32_t version = std::max(u32(json.at("format_version")), u32(json.at("compat_version")));
  if (version > kManifestVersion) {
    throw Error("the package has version {}, and this rlxc reads {}", version, kManifestVersion).fix("upgrade rlxc");
  }
  StoredManifest manifest;
  manifest.name = text(json.at("name"));
  manifest.producer = optional(json, "producer", text);
  manifest.features = list_or_empty(json, "features", text);
  manifest.graph_path = text(json.at("graph").at("path"));
  const std::string& encoding = manifest.graph_encoding = text(json["graph"].at("encoding"));
  if (encoding != "none" && encoding != "bincode_graph_v1" && encoding != "rlxmodel_v1") {
    throw Error("the graph encoding '{}' is unknown", encoding).fix("upgrade rlxc");
  }
  manifest.index_path = optional(json, "weights", [](const Json& weights) { return text(weights.at("index")); });
  manifest.sidecars = list_or_empty(json, "sidecars", read_listed_sidecar);
  if (json.contains("dist")) manifest.placement_path = optional(json["dist"], "placement", text);
  manifest.created_unix = optional(json, "created_unix", u64);
  manifest.extensions = dump(object_or_empty(json, "extensions"));
  manifest.carried_members =
      list_or_empty(json, "rlxc_members", [](const Json& row) { return read_entry(row, text(row.at("path"))); });
  return manifest;
}

Placement read_placement(const Json& json) {
  Placement placement{list_or_empty(json, "parallelism", text), optional(json, "world_size", u32),
                      optional(json, "topology", text)};
  for (const auto& [name, split] : object_or_empty(json, "tensors")) {
    placement.tensors[name] = {u64(split.at("dim")), list(split.at("ranks"), u32)};
  }
  for (const auto& [id, expert] : object_or_empty(json, "experts")) {
    placement.experts[id] = {u32(expert.at("rank")), list_or_empty(expert, "replicas", u32)};
  }
  return placement;
}

Toc read_toc(const Json& json) {
  Toc toc{read_manifest(json.at("manifest"))};
  toc.graph = {.tier = word<Tier>(json, "graph_tier", kTierNames),
               .codec = word<Codec>(json, "graph_codec", kCodecNames),
               .offset = u64(json.at("graph_offset")),
               .length = u64(json.at("graph_length"))};
  toc.tensors = list(json.at("tensors"), read_tensor);
  toc.sidecars = list_or_empty(json, "sidecars", read_sidecar);
  const auto offset = optional(json, "placement_offset", u64), length = optional(json, "placement_length", u64);
  const Entry placement{.tier = word<Tier>(json, "placement_tier", kTierNames),
                        .codec = word<Codec>(json, "placement_codec", kCodecNames),
                        .offset = offset.value_or(0),
                        .length = length.value_or(0)};
  if (offset && length) toc.placement = placement;
  toc.warm_block_size = optional(json, "warm_block_size", u32);
  toc.strings = list_or_empty(json, "strings", text);
  return toc;
}

// Writing. What is unset or has its default is left out.

template <class Value>
void put(Json& object, const char* key, const std::optional<Value>& value) {
  if (value) object[key] = *value;
}

Json with_storage(Json row, const Entry& entry) {
  if (entry.tier != Tier::Hot || entry.codec != Codec::None) row["tier"] = to_string(entry.tier);
  if (entry.codec != Codec::None) {
    row["codec"] = to_string(entry.codec);
    put(row, "raw_length", entry.raw_length);
  }
  put(row, "checksum", entry.checksum);
  return row;
}

Json with_place(Json row, const Entry& entry) {
  row["offset"] = entry.offset;
  row["length"] = entry.length;
  return with_storage(std::move(row), entry);
}

Json tensor_rows(const std::vector<StoredTensor>& tensors) {
  Json rows = Json::array();
  for (const StoredTensor& tensor : tensors) {
    Json row = {{"name", tensor.name}, {"shape", tensor.shape}, {"scheme", tensor.scheme}, {"layout", tensor.layout}};
    if (!tensor.member.empty()) row["shard"] = tensor.member;
    put(row, "rank", tensor.rank);
    rows.push_back(with_place(std::move(row), tensor));
  }
  return rows;
}

Json sidecar_row(const SidecarEntry& sidecar) {
  Json row = {{"id", sidecar.name}};
  put(row, "media_type", sidecar.media_type);
  return row;
}

Json manifest_object(const StoredManifest& manifest, Container container) {
  // The name often comes from a file's, which may be any bytes.
  const Json name = Json::parse(Json(manifest.name).dump(-1, ' ', false, Json::error_handler_t::replace));
  Json json = {{"format", "rlxp"},
               {"format_version", kManifestVersion},
               {"compat_version", kManifestVersion},
               {"name", name},
               {"features", manifest.features},
               {"graph", {{"path", manifest.graph_path}, {"encoding", manifest.graph_encoding}}}};
  put(json, "producer", manifest.producer);
  put(json, "created_unix", manifest.created_unix);
  if (manifest.index_path) json["weights"]["index"] = *manifest.index_path;
  if (manifest.placement_path) json["dist"]["placement"] = *manifest.placement_path;
  if (manifest.extensions != "{}") json["extensions"] = Json::parse(manifest.extensions);
  for (const SidecarEntry& sidecar : manifest.sidecars) {
    Json row = sidecar_row(sidecar);
    row["path"] = sidecar.member;
    json["sidecars"].push_back(container == Container::Flat ? row : with_storage(row, sidecar));
  }
  for (const Entry& member : manifest.carried_members) {
    json["rlxc_members"].push_back(with_place({{"path", member.name}}, member));
  }
  return json;
}

}  // namespace

StoredManifest parse_manifest(std::string_view json) { return parse("the manifest", json, read_manifest); }

std::vector<StoredTensor> parse_index(std::string_view json) {
  return parse("the index", json, [](const Json& index) { return list(index.at("tensors"), read_tensor); });
}

Placement parse_placement(const Blob& json) {
  Placement placement = parse("the placement", json.view(), read_placement);
  placement.json = json;
  return placement;
}

Toc parse_json_toc(std::string_view json) { return parse("the table of contents", json, read_toc); }

std::string manifest_json(const StoredManifest& manifest, Container container) {
  return dump(manifest_object(manifest, container), container == Container::Flat ? -1 : 2);
}

std::string index_json(const std::vector<StoredTensor>& tensors) {
  return dump({{"tensors", tensor_rows(tensors)}}, 2);
}

std::string json_toc(const Toc& toc, size_t padding) {
  Json json = {{"manifest", manifest_object(toc.manifest, Container::Flat)},
               {"graph_offset", toc.graph.offset},
               {"graph_length", toc.graph.length},
               {"tensors", tensor_rows(toc.tensors)}};
  for (const SidecarEntry& sidecar : toc.sidecars)
    json["sidecars"].push_back(with_place(sidecar_row(sidecar), sidecar));
  if (toc.placement) {
    json["placement_offset"] = toc.placement->offset;
    json["placement_length"] = toc.placement->length;
  }
  put(json, "warm_block_size", toc.warm_block_size);
  return dump(json).append(padding, ' ');
}

}  // namespace rlxc
