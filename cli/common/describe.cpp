#include "cli/common/describe.h"

#include <algorithm>
#include <bit>

#include "cli/common/output.h"
#include "runtime/session/model.h"

namespace rlxc::cli {
namespace {

using Storage = Executable::Storage;

constexpr size_t kTensorsShown = 32;

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

std::string size_text(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const int power = std::min((static_cast<int>(std::bit_width(bytes)) - 1) / 10, 4);
  return fmt::format("{:.1f} {}iB", static_cast<double>(bytes) / (uint64_t{1} << 10 * power), " KMGT"[power]);
}

// Names come from the file, and must not be able to drive a terminal.
std::string line(std::string_view label, std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return fmt::format("{:<12}{}\n", label, text);
}

Bindings choose_extents(const Executable& executable, const std::map<std::string, Range>& dims) {
  for (const auto& [name, range] : dims) {
    if (std::ranges::count(executable.symbols, name, &Symbol::name) > 0) continue;
    throw Error("the model has no symbolic extent '{}'", name).fix("leave out that --dim");
  }
  Bindings bindings;
  for (const auto& [name, range, divisor] : executable.symbols) {
    const int64_t least = std::min(ceil_div(std::max<int64_t>(range.min, 1), divisor).offset() * divisor, range.max);
    const int64_t extent = bindings[name] = dims.contains(name) ? dims.at(name).max : least;
    if (extent < range.min || extent > range.max) {
      throw Error("{} cannot be {}", name, extent).fix("keep {} in {}..{}", name, range.min, range.max);
    }
  }
  return bindings;
}

int64_t bytes_in(const Executable& executable, Storage storage, const Bindings& bindings = {}) {
  Dim total;
  for (const Executable::Value& value : executable.values) {
    if (value.storage == storage) total = total + value.type.bytes();
  }
  return total.evaluate(bindings);
}

Json port_json(const std::string& name, const TensorType& type) {
  Json shape = Json::array();
  for (const Dim& dim : type.shape) shape.push_back(dim.is_constant() ? Json(dim.offset()) : Json(to_string(dim)));
  return {{"name", name}, {"dtype", to_string(type.dtype)}, {"shape", shape}};
}

Json with_storage(Json row, const Entry& entry) {
  row.update({{"tier", to_string(entry.tier)},
              {"codec", to_string(entry.codec)},
              {"length", entry.length},
              {"raw_length", or_null(entry.raw_length)},
              {"checksum", or_null(entry.checksum)}});
  return row;
}

struct Totals {
  explicit Totals(const Package& package) {
    for (const TensorEntry& tensor : package.tensors) {
      stored += tensor.length;
      raw += tensor.raw_length.value_or(tensor.length);
      ++by_tier[static_cast<int>(tensor.tier)];
    }
  }

  Json json() const {
    return {{"tiers", {{"hot", by_tier[0]}, {"warm", by_tier[1]}, {"cold", by_tier[2]}}},
            {"stored_bytes", stored},
            {"raw_bytes", raw}};
  }

  std::string text() const {
    return fmt::format("{} hot, {} warm, {} cold; {}, stored in {}", by_tier[0], by_tier[1], by_tier[2], size_text(raw),
                       size_text(stored));
  }

  uint64_t stored = 0, raw = 0;
  std::array<size_t, 3> by_tier = {};
};

Json contents_json(const Package& package) {
  const Manifest& manifest = package.manifest;
  const char* toc = package.toc == TocEncoding::Bincode ? "bincode" : "json";
  Json json = {{"name", manifest.name},
               {"producer", or_null(manifest.producer)},
               {"container", to_string(package.container)},
               {"toc", package.container == Container::Flat ? Json(toc) : Json()},
               {"features", manifest.features},
               {"extensions", Json::parse(manifest.extensions)},
               {"graph", {{"encoding", manifest.graph_encoding}, {"length", package.graph.size()}}},
               {"placement", package.placement ? Json::parse(package.placement->json.view()) : Json()}};
  json.update(Totals(package).json());
  json["tensors"] = json["sidecars"] = Json::array();
  for (const TensorEntry& tensor : package.tensors) {
    json["tensors"].push_back(with_storage({{"name", tensor.name},
                                            {"shape", tensor.shape},
                                            {"scheme", tensor.scheme},
                                            {"layout", tensor.layout},
                                            {"rank", or_null(tensor.rank)}},
                                           tensor));
  }
  for (const SidecarEntry& sidecar : package.sidecars) {
    json["sidecars"].push_back(
        with_storage({{"id", sidecar.name}, {"media_type", or_null(sidecar.media_type)}}, sidecar));
  }
  return json;
}

std::string placement_text(const Placement& placement) {
  std::string text =
      line("placement", fmt::format("[{}], world size {}{}", join(placement.parallelism),
                                    placement.world_size ? std::to_string(*placement.world_size) : "unset",
                                    placement.topology ? ", " + *placement.topology : ""));
  for (const auto& [name, split] : placement.tensors) {
    text += line("", fmt::format("{}: axis {} over ranks {}", name, split.dim, join(split.ranks)));
  }
  for (const auto& [id, expert] : placement.experts) {
    text += line("", fmt::format("expert {}: rank {}, replicas [{}]", id, expert.rank, join(expert.replicas)));
  }
  return text;
}

std::string contents_text(const Package& package) {
  const Manifest& manifest = package.manifest;
  std::string text = line("package", fmt::format("{} ({})", manifest.name, package.container));
  if (manifest.producer) text += line("producer", *manifest.producer);
  if (package.has_graph()) text += line("graph", manifest.graph_encoding + ", " + size_text(package.graph.size()));
  text += line("tensors", Totals(package).text());
  for (const TensorEntry& tensor :
       std::span(package.tensors.rows()).first(std::min(package.tensors.size(), kTensorsShown))) {
    text += line("", fmt::format("{}: {}[{}], {}, {}{}", tensor.name, tensor.scheme, join(tensor.shape), tensor.tier,
                                 size_text(tensor.length), tensor.rank ? fmt::format(", rank {}", *tensor.rank) : ""));
  }
  if (package.tensors.size() > kTensorsShown) {
    text += line("", fmt::format("and {} more, which --json lists", package.tensors.size() - kTensorsShown));
  }
  for (const SidecarEntry& sidecar : package.sidecars) {
    text += line("sidecar", fmt::format("{}: {}, {}", sidecar.name, sidecar.tier, size_text(sidecar.length)));
  }
  return package.placement ? text + placement_text(*package.placement) : text;
}

}  // namespace

Report describe(const Executable& executable, const std::map<std::string, Range>& dims) {
  const Bindings bindings = choose_extents(executable, dims);
  const int64_t weights = bytes_in(executable, Storage::Weight) + bytes_in(executable, Storage::Derived);
  const int64_t arena = arena_bytes(executable, bindings), state = bytes_in(executable, Storage::State, bindings);
  const int64_t peak = weights + arena + state;
  size_t code = 0;
  for (const Executable::Kernel& kernel : executable.kernels) code += kernel.code.size();

  Json inputs = Json::array(), outputs = Json::array(), symbols = Json::array();
  std::string text = line(
      "executable", fmt::format("{} {}: {} dispatches of {} kernels, {} of code", executable.target, executable.arch,
                                executable.main.size(), executable.kernels.size(), size_text(code)));
  for (const int id : executable.inputs) {
    const Executable::Value& input = executable.values[id];
    inputs.push_back(port_json(input.name, input.type));
    text += line("  input", fmt::format("{}: {}", input.name, input.type));
  }
  for (const auto& [name, id] : executable.outputs) {
    outputs.push_back(port_json(name, executable.values[id].type));
    text += line("  output", fmt::format("{}: {}", name, executable.values[id].type));
  }
  for (const auto& [name, range, divisor] : executable.symbols) {
    symbols.push_back({{"name", name}, {"min", range.min}, {"max", range.max}, {"multiple_of", divisor}});
    text += line("  symbol", fmt::format("{} in {}..{}, taken as {}", name, range.min, range.max, bindings.at(name)));
  }
  text += line("  memory",
               fmt::format("{} at its peak: {} of weights{} and an arena of {}", size_text(peak), size_text(weights),
                           state == 0 ? "" : fmt::format(", {} of state", size_text(state)), size_text(arena)));
  return {json_text({{"target", executable.target},
                     {"arch", executable.arch},
                     {"inputs", inputs},
                     {"outputs", outputs},
                     {"symbols", symbols},
                     {"dispatches", executable.main.size()},
                     {"launches", count_launches(executable.main, bindings)},
                     {"code_bytes", code},
                     {"dims", bindings},
                     {"weight_bytes", weights},
                     {"arena_bytes", arena},
                     {"state_bytes", state},
                     {"peak_bytes", peak}}),
          text};
}

Report describe(const Package& package, const std::map<std::string, Range>& dims) {
  Json json = contents_json(package), executables = Json::array();
  std::string text = contents_text(package);
  for (const SidecarEntry& sidecar : package.sidecars) {
    if (!sidecar.name.starts_with(Model::kSidecarPrefix)) continue;
    const Report report = describe(deserialize_executable(sidecar.decode()), dims);
    executables.push_back(Json::parse(report.json));
    text += "\n" + report.text;
  }
  json["executables"] = executables;
  return {json_text(json), text};
}

Report describe_verified(const Package& package, const std::string& path) {
  const auto has_checksum = [](const Entry& entry) { return entry.checksum.has_value(); };
  const size_t checked =
      std::ranges::count_if(package.tensors, has_checksum) + std::ranges::count_if(package.sidecars, has_checksum);
  const size_t unchecked = package.tensors.size() + package.sidecars.size() - checked;
  const auto executables = std::ranges::count_if(package.sidecars, Model::is_executable);
  return {json_text({{"ok", true},
                     {"tensors", package.tensors.size()},
                     {"sidecars", package.sidecars.size()},
                     {"executables", executables},
                     {"checked", checked},
                     {"unchecked", unchecked}}),
          fmt::format("{}: ok; {} entries match their checksums, and {} have none\n", path, checked, unchecked)};
}

Report describe_written(const Package& package, const std::string& path) {
  const Totals totals(package);
  Json json = {{"output", path}, {"container", to_string(package.container)}};
  json.update(totals.json());
  return {json_text(json), fmt::format("{}: {}, with tensors {}\n", path, package.container, totals.text())};
}

Report describe_extracted(const Entry& entry, uint64_t size, const std::string& path) {
  return {json_text({{"output", path}, {"name", entry.name}, {"bytes", size}}),
          fmt::format("{}: {}\n", path, size_text(size))};
}

}  // namespace rlxc::cli
