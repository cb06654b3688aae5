#include "compiler/driver/load.h"

#include <algorithm>
#include <filesystem>

#include "compiler/custom/apply.h"
#include "compiler/custom/joined_outputs.h"
#include "compiler/driver/quantize.h"
#include "compiler/frontend/ck/from_model.h"
#include "compiler/frontend/ck/json_form.h"
#include "compiler/frontend/ck/lower.h"
#include "compiler/frontend/ck/translate.h"
#include "compiler/frontend/decoder/build_graph.h"
#include "compiler/frontend/decoder/split.h"
#include "compiler/frontend/encoder/import.h"
#include "compiler/frontend/exported/files.h"
#include "compiler/frontend/exported/import.h"
#include "compiler/frontend/rlx/import.h"
#include "compiler/graph/text_form.h"
#include "compiler/passes/backward.h"
#include "runtime/base/file_checks.h"
#include "runtime/package/scheme.h"
#include "runtime/session/model.h"

namespace rlxc {
namespace {

namespace fs = std::filesystem;

bool is_json_object(std::string_view text) {
  text = without_byte_order_mark(text);
  const size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && text[first] == '{';
}

void refuse_dialect(const LoadOptions& options) {
  if (options.dialect) throw Error("it is not a binary RLX graph, so it has no dialect").fix("leave out --rlx-dialect");
}

void refuse_rlx_options(const LoadOptions& options) {
  refuse_dialect(options);
  if (!options.weights.empty()) throw Error("it brings its own weights").fix("leave out --weights");
}

bool has_kernels(const LoadOptions& options) { return !options.kernel_paths.empty() || !options.kernel_texts.empty(); }

void refuse_kernels(const LoadOptions& options) {
  if (has_kernels(options)) throw Error("only an ONNX model has custom operators").fix("leave out --kernel");
}

void refuse_split(const LoadOptions& options) {
  if (options.ranks == 1) return;
  throw Error("only a GGUF file or a Hugging Face folder of a decoder can be split among ranks")
      .fix("leave out --tensor-parallel, and generate in one process");
}

// A package's tensors as weights, which know where they lie unless they had to be decoded.
class PackedWeights {
 public:
  explicit PackedWeights(const std::string& path)
      : path_(path),
        file_(fs::is_directory(path) ? Blob() : Blob::map_file(path)),
        package_(fs::is_directory(path) ? open_package(path) : read_package(file_)) {}

  const Package& package() const { return package_; }

  Weight operator()(const std::string& name) const {
    const TensorEntry* tensor = package_.tensors.find(name);
    if (!tensor) {
      throw Error("'{}' has no tensor '{}'", path_, name).fix("give --weights the package that this graph belongs to");
    }
    // Kernels read at any address, so a misaligned tensor needs no copy.
    const std::optional<DType> dense = find_scheme(tensor->scheme).value_or(Scheme()).dense;
    Weight weight{dense ? Array{*dense, tensor->shape, tensor->decode()} : tensor->array()};
    // Other layouts may list their extents in either order.
    if (tensor->layout != "row_major") weight.array.shape = {weight.array.size()};
    if (!tensor->is_mappable()) return weight;
    const bool is_member = package_.container == Container::Directory;
    weight.file = is_member ? (fs::path(path_) / tensor->member).string() : path_;
    weight.offset = is_member ? tensor->offset : tensor->stored.data() - file_.data();
    return weight;
  }

 private:
  std::string path_;
  Blob file_;
  Package package_;
};

rlx::Environment environment_of(const LoadOptions& options, const PackedWeights* own) {
  rlx::Environment environment{options.ranges, {}, options.warn, options.adds_backward};
  if (!options.weights.empty()) try {
      environment.find_weight = PackedWeights(options.weights);
    } catch (const Error& error) {
      throw error.within("--weights {}", options.weights);
    }
  if (!environment.find_weight) {
    environment.find_weight = [own](const std::string& name) {
      if (own) return (*own)(name);
      throw Error("the tensor '{}' is not in the graph", name).fix("give the package that has it with --weights");
    };
  }
  return environment;
}

Graph load_package(const std::string& path, const LoadOptions& options) {
  refuse_kernels(options);
  const PackedWeights weights(path);
  const Package& package = weights.package();
  if (!package.has_graph() && Model::is_compiled(package)) {
    throw Error("it is a package, which is compiled already").fix("use `rlxc run` on it, or give the original model");
  }
  if (!package.has_graph()) {
    throw Error("the package holds only weights: no graph, and no code from rlxc")
        .fix("give the model's graph.json, and this package as --weights");
  }
  if (package.manifest.graph_encoding != "bincode_graph_v1") {
    throw Error("its graph's encoding, {}, is not supported", package.manifest.graph_encoding)
        .fix("export the graph as graph.json, and give this package as --weights");
  }
  return rlx::import_bincode(package.graph_bytes(), options.dialect, environment_of(options, &weights));
}

// The Hugging Face folder that a path is, or is the settings or the tensors of.
std::optional<fs::path> folder_of(const fs::path& path) {
  if (fs::is_directory(path)) return path;
  if (path.filename() == "config.json" || path.extension() == ".safetensors") return fs::absolute(path).parent_path();
  return {};
}

std::optional<decoder::Description> describe_decoder(const Blob& file, const fs::path& path,
                                                     const LoadOptions& options) {
  if (file.view().starts_with("GGUF")) return decoder::describe_gguf(path, options.warn);
  if (const auto folder = folder_of(path)) return decoder::describe_folder(*folder, options.keeps_f32);
  return {};
}

bool is_ck_file(const Blob& file) { return is_json_object(file.view()) && ck::is_ck_ir(file.view()); }

decoder::Description describe_weights(const fs::path& path, const LoadOptions& options) try {
  const bool is_gguf = !fs::is_directory(path) && Blob::map_file(path).view().starts_with("GGUF");
  return is_gguf ? decoder::describe_gguf(path, options.warn) : decoder::describe_tensors(path, options.keeps_f32);
} catch (const Error& error) {
  throw error.within("--weights {}", path.string());
}

Graph with_backward(Graph graph, const LoadOptions& options) {
  if (options.adds_backward) graph.backward = backward_of(graph);
  return graph;
}

Graph quantized(Graph graph, const LoadOptions& options) {
  return options.quantize.empty() ? std::move(graph) : with_quantized_weights(graph, options.quantize);
}

decoder::Options decoder_options(const LoadOptions& options, bool has_cache = true) {
  return {options.ranges, options.keeps_f32, options.quantize, options.ranks, options.rank, has_cache};
}

Graph load_ck(std::string_view json, const LoadOptions& options) {
  refuse_dialect(options);
  const ck::File file = ck::read_json(json);
  ck::check_runnable(file);
  if (options.weights.empty()) {
    throw Error("a CK IR file has no weights")
        .fix("give a Hugging Face folder, a .safetensors file or a GGUF file with --weights");
  }
  const decoder::Description model = describe_weights(options.weights, options);
  Graph graph = ck::translate(file, model, decoder_options(options));
  if (ck::is_backward(file) || options.adds_backward) {
    Graph whole = ck::translate(file, model, decoder_options(options, false));
    graph.backward = ck::is_backward(file) ? std::make_shared<const Graph>(std::move(whole)) : backward_of(whole);
  }
  return graph;
}

ck::File ck_file_of(fs::path path, bool is_backward, const decoder::Warn& warn) {
  if (path.extension() == ".safetensors") path = fs::absolute(path).parent_path();
  const Blob file = Blob::map_file(fs::is_directory(path) ? path / "config.json" : path);
  refuse_spoiled_file(file.view());
  if (file.view().starts_with("GGUF")) return ck::from_spec(decoder::describe_gguf(path, warn).spec, is_backward);
  if (is_ck_file(file)) return ck::read_json(file.view());
  if (is_json_object(file.view())) return ck::from_config(file.view(), is_backward, warn);
  throw Error("it cannot be written as CK IR").fix("give CK IR, a GGUF file, a Hugging Face folder or its config.json");
}

// Its `weights` choose among its files.
Graph load_export(const fs::path& folder, const LoadOptions& options) {
  refuse_dialect(options);
  refuse_split(options);
  if (has_kernels(options) || options.adds_backward || !options.ranges.empty()) {
    throw Error("the folder of an ONNX export takes no --kernel, --mode or --dim")
        .fix("leave them out, or give one of its files");
  }
  return quantized(exported::import_folder(folder, options.weights), options);
}

Graph load_file(const Blob& file, const std::string& path, const LoadOptions& options) {
  const std::string_view bytes = file.view();
  refuse_spoiled_file(bytes);
  const bool is_onnx = !is_json_object(bytes) && !is_graph_text(bytes) && !custom::is_kernel_text(bytes);
  if (!is_onnx) refuse_kernels(options);
  if (is_json_object(bytes)) {
    refuse_dialect(options);
    return rlx::import_json(bytes, environment_of(options, nullptr));
  }
  refuse_rlx_options(options);
  if (is_onnx) return import_onnx(file, path, options.ranges, read_kernels(options), options.adds_backward);
  if (custom::is_kernel_text(bytes)) return custom::graph_of(custom::Definition(bytes), options.ranges);
  if (!options.ranges.empty()) {
    throw Error("graph text declares its own symbols").fix("edit its `symbol` lines in place of --dim");
  }
  Graph graph = custom::migrate_joined_outputs(parse_graph(bytes, fs::path(path).parent_path()));
  // Graph text may name any file, but not while it passes for a format that may not.
  for (const auto& [name, weight] : graph.weights) {
    if (path.ends_with(".onnx") || path.ends_with(".gguf")) refuse_stray_link(weight.file, {path});
  }
  return graph;
}

}  // namespace

std::vector<custom::Definition> read_kernels(const LoadOptions& options) {
  std::vector<custom::Definition> kernels(options.kernel_texts.begin(), options.kernel_texts.end());
  for (const std::string& path : options.kernel_paths) {
    const Blob file = Blob::map_file(path);
    try {
      refuse_spoiled_file(file.view());
      kernels.emplace_back(file.view());
    } catch (const Error& error) {
      throw error.within("{}", path);
    }
  }
  for (const custom::Definition& kernel : kernels) {
    if (std::ranges::count(kernels, kernel.name, &custom::Definition::name) == 1) continue;
    throw Error("there is more than one kernel {}", quote(kernel.name)).fix("give each operator one");
  }
  return kernels;
}

namespace {

Graph import_graph(const std::string& path, const LoadOptions& options) {
  if (path.empty() && options.kernel_paths.size() + options.kernel_texts.size() == 1) {
    refuse_rlx_options(options);
    return with_backward(quantized(custom::graph_of(read_kernels(options)[0], options.ranges), options), options);
  }
  refuse_hub_id(path);
  const bool is_packed = is_package(path);
  const Blob file = is_packed || fs::is_directory(path) ? Blob() : Blob::map_file(path);
  try {
    if (is_ck_file(file)) {
      refuse_kernels(options);
      refuse_split(options);
      return load_ck(file.view(), options);
    }
    if (!is_packed && fs::is_directory(path) && (options.weights.ends_with(".onnx") || exported::is_export(path))) {
      return load_export(path, options);
    }
    if (const auto folder = folder_of(path); !is_packed && folder && encoder::is_encoder(*folder)) {
      refuse_rlx_options(options);
      refuse_kernels(options);
      refuse_split(options);
      return with_backward(encoder::import_folder(*folder, decoder_options(options)), options);
    }
    if (const auto model = is_packed ? std::nullopt : describe_decoder(file, path, options)) {
      refuse_rlx_options(options);
      refuse_kernels(options);
      const decoder::Description part = decoder::part_for_rank(*model, decoder_options(options));
      Graph graph = decoder::build_graph(part, decoder_options(options));
      if (!options.adds_backward) return graph;
      graph.backward = backward_of(decoder::build_graph(part, decoder_options(options, false)));
      return graph;
    }
    refuse_split(options);
    return with_backward(quantized(is_packed ? load_package(path, options) : load_file(file, path, options), options),
                         options);
  } catch (const Error& error) {
    throw error.within("{}", path);
  }
}

}  // namespace

Graph load_graph(const std::string& path, const LoadOptions& options) {
  const InputFiles files;
  Graph graph;
  files.during([&] { graph = import_graph(path, options); });
  graph.files = static_cast<const FileWatch&>(files);
  return graph;
}

std::string to_ck_ir(const std::string& path, std::string_view mode, const decoder::Warn& warn) try {
  ck::File file = ck_file_of(path, mode == "backward", warn);
  const auto* named = std::ranges::find(ck::kModeNames, mode);
  if (named != ck::kModeNames.end())
    file = ck::lower(std::move(file), static_cast<ck::Mode>(named - ck::kModeNames.begin()));
  return ck::write_json(file);
} catch (const Error& error) {
  throw error.within("{}", path);
}

void refuse_to_overwrite(const std::string& output, const std::set<std::string>& sources) {
  std::error_code absent;
  const auto check = [&](const fs::path& source) {
    if (fs::equivalent(source, output, absent))
      throw Error("'{}' is part of the model", output).fix("write to another file");
  };
  for (const std::string& source : sources) {
    check(source);
    for (const auto& member : fs::directory_iterator(source, absent)) {
      if (member.path().extension() == ".json" || member.path().extension() == ".safetensors") check(member.path());
    }
  }
}

}  // namespace rlxc
