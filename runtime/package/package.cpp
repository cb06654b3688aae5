#include "runtime/package/package.h"

#include <nlohmann/json.hpp>

namespace rlxc {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMagic = "RLXPFLAT";
constexpr int64_t kContainerVersion = 2, kManifestVersion = 1;
constexpr uint64_t kHeaderSize = 24, kDataAlignment = 64, kPageSize = 4096, kEntryAlignment = 256;
constexpr int kMaxNesting = 64;

uint64_t round_up(uint64_t value, uint64_t step) { return (value + step - 1) / step * step; }

Error damaged(std::string_view why) {
  return Error("the package is damaged: {}", why).fix("copy it again, or compile the model again");
}

Error unsupported(std::string_view what) {
  return Error("the package has {}, which this rlxc does not read", what).fix("compile the model with this rlxc");
}

Blob entry_bytes(const Json& row, const std::string& name, const Blob& data) try {
  if (row.value("codec", "none") != "none") throw unsupported("compressed data");
  return data.slice(row.at("offset"), row.at("length"));
} catch (const Error& error) {
  throw error.within("'{}'", name);
}

DType element_type(const std::string& scheme) try { return parse_dtype(scheme); } catch (const Error&) {
  throw unsupported(fmt::format("tensors of scheme '{}'", scheme));
}

Package read_contents(const Json& toc, const Blob& data) {
  const Json& manifest = toc.at("manifest");
  if (manifest.at("format") != "rlxp") throw damaged("its manifest names another format");
  if (manifest.at("format_version") > kManifestVersion || manifest.at("compat_version") > kManifestVersion) {
    throw unsupported("a newer manifest");
  }
  Package package{manifest.at("name"), {}, {}};
  for (const Json& row : toc.at("tensors")) {
    std::string name = row.value("name", "");
    if (name.empty()) name = toc.at("strings").at(row.at("name_i").get<size_t>());
    const Array tensor{element_type(row.at("scheme")), row.at("shape"), entry_bytes(row, name, data)};
    if (tensor.type().bytes() != static_cast<int64_t>(tensor.data.size())) {
      throw damaged(fmt::format("tensor '{}' is {} but has {} bytes", name, tensor.type(), tensor.data.size()));
    }
    if (!package.tensors.emplace(name, tensor).second) throw damaged(fmt::format("tensor '{}' is listed twice", name));
  }
  for (const Json& row : toc.value("sidecars", Json::array())) {
    const std::string id = row.at("id");
    if (!package.sidecars.emplace(id, entry_bytes(row, id, data)).second) {
      throw damaged(fmt::format("sidecar '{}' is listed twice", id));
    }
  }
  return package;
}

}  // namespace

bool is_package(const Blob& file) { return file.view().starts_with(kMagic); }

Package read_package(const Blob& file) try {
  if (!is_package(file) || file.size() < kHeaderSize) throw damaged("it has no header");
  if (Scalar::load(DType::U32, file.data() + 8).integer > kContainerVersion) throw unsupported("a newer container");
  if (Scalar::load(DType::U32, file.data() + 12).integer & 2) throw unsupported("a binary table of contents");
  const Blob toc = file.slice(kHeaderSize, Scalar::load(DType::U64, file.data() + 16).integer);
  const uint64_t start = round_up(kHeaderSize + toc.size(), kDataAlignment);
  const auto limit_nesting = [](int depth, Json::parse_event_t, Json&) {
    return depth <= kMaxNesting ? true : throw damaged("its table of contents is nested more than 64 deep");
  };
  return read_contents(Json::parse(toc.view(), limit_nesting),
                       file.slice(start, file.size() - std::min(start, file.size())));
} catch (const Json::exception& error) {
  throw damaged(error.what());
}

void write_package(const Package& package, const std::string& path) {
  Json manifest = {{"format", "rlxp"},
                   {"format_version", kManifestVersion},
                   {"compat_version", kManifestVersion},
                   {"name", package.name},
                   {"producer", "rlxc " RLXC_VERSION},
                   {"features", Json::array({"rlxc_executable", "weight_only"})},
                   {"graph", {{"path", "__flat__/graph"}, {"encoding", "none"}}},
                   {"extensions", {{"rlxc", {{"version", 1}}}}}};
  Json toc = {{"graph_offset", 0}, {"graph_length", 0}, {"tensors", Json::array()}};

  std::vector<std::string_view> entries;
  uint64_t end = 0;
  const auto place = [&](Json row, const Blob& bytes) {
    row.update(
        {{"offset", end}, {"length", bytes.size()}, {"checksum", fmt::format("{:016x}", checksum(bytes.view()))}});
    end += round_up(bytes.size(), kEntryAlignment);
    entries.push_back(bytes.view());
    return row;
  };
  for (const auto& [id, bytes] : package.sidecars) {
    manifest["sidecars"].push_back({{"id", id}, {"path", "__flat__/sidecar/" + id}});
    toc["sidecars"].push_back(place({{"id", id}}, bytes));
  }
  for (const auto& [name, tensor] : package.tensors) {
    const Json row = {
        {"name", name}, {"shape", tensor.shape}, {"scheme", to_string(tensor.dtype)}, {"layout", "row_major"}};
    toc["tensors"].push_back(place(row, tensor.data));
  }
  toc["manifest"] = manifest;

  // Trailing spaces start the data on a page, so that it can be used where it is mapped.
  std::string text = toc.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize(round_up(kHeaderSize + text.size(), kPageSize) - kHeaderSize, ' ');
  const Blob numbers = Blob::allocate(kHeaderSize - kMagic.size());
  Scalar{.integer = kContainerVersion}.store(DType::U32, numbers.data());
  Scalar{.integer = std::ssize(text)}.store(DType::U64, numbers.data() + 8);

  OutputFile file(path);
  file.write(std::string(kMagic).append(numbers.view()) + text);
  for (size_t gap = 0; const std::string_view bytes : entries) {
    file.write(std::string(gap, '\0'));
    file.write(bytes);
    gap = -bytes.size() % kEntryAlignment;
  }
  file.commit();
}

}  // namespace rlxc
