// From a file, bytes or a graph to a Runner, or to a package.

#include "compiler/driver/compiler.h"
#include "compiler/driver/quantize.h"

#include "compiler/frontend/onnx/proto.h"
#include "compiler/passes/backward.h"
#include "python/native/graph.h"
#include "python/native/runner.h"
#include "runtime/session/constant_pool.h"

namespace rlxc::python {
namespace {

using namespace nb::literals;

struct Options : TargetOptions {
  Precision precision = Precision::Model;
  DimRanges dims;
  std::string weights, quantize;
  std::vector<std::string> kernels = {};  // As text.
  bool adds_backward = false;

  LoadOptions for_loading() const {
    return {.ranges = dims,
            .weights = weights,
            .warn = warn,
            .quantize = quantize,
            .keeps_f32 = precision == Precision::F32,
            .kernel_texts = kernels,
            .adds_backward = adds_backward};
  }
};

void make_options(Options* self, std::vector<std::string> targets, std::optional<int> device, int threads,
                  bool fallback, bool cache, std::string_view precision,
                  const std::map<std::string, std::pair<int64_t, int64_t>>& dims, const nb::bytes& weights,
                  std::string quantize) {
  Options options{{std::move(targets), {}, device, threads, !fallback, !cache, "", warn}};
  blaming_input([&] {
    options.check();
    options.precision = parse_precision(precision);
  });
  for (const auto& [name, range] : dims) options.dims[name] = {range.first, range.second};
  options.weights = path_of(weights);
  options.quantize = std::move(quantize);
  new (self) Options(std::move(options));
}

// A model that has been imported and not yet compiled.
struct Source {
  Graph graph;
  std::string path = {};
};

Source read_source(const nb::bytes& file, const Options& options) {
  const std::string path = path_of(file);
  const WithoutGil unlocked;
  return {load_graph(path, options.for_loading()), path};
}

Source parse_source(const nb::bytes& onnx, const Options& options) {
  const std::string_view bytes(onnx.c_str(), onnx.size());
  const WithoutGil unlocked;
  Graph graph =
      import_onnx(Blob::copy(bytes), "", options.dims, read_kernels(options.for_loading()), options.adds_backward);
  if (!options.quantize.empty()) graph = with_quantized_weights(graph, options.quantize);
  if (options.adds_backward) graph.backward = backward_of(graph);
  return {std::move(graph)};
}

// Its bytes keep the caller's tensor alive, if they are not a copy.
Array hold_on_host(nb::handle tensor) {
  const std::shared_ptr<const View> view(new View(View::of(tensor)), [](const View* held) {
    const nb::gil_scoped_acquire locked;
    delete held;
  });
  Array array = view->on_host();
  if (view->is_dense()) array.data = Blob({view, view->data}, array.data.size());
  return array;
}

// The graph, with the inputs that `weights` names turned into weights.
Source bind_source(const GraphBuilder& builder, const std::map<std::string, nb::object>& weights) {
  Graph graph = builder.graph;
  for (Node& node : graph.nodes) {
    if (node.op != OpKind::Input || !weights.contains(node.name())) continue;
    node.op = OpKind::Weight;
    node.attributes = WeightAttrs{node.attrs<DeclarationAttrs>()};
    graph.weights[node.name()] = {hold_on_host(weights.at(node.name()))};
  }
  graph.remove_dead_nodes();
  return {std::move(graph)};
}

Runner compile_source(const Source& source, const Options& options, std::string_view entry) {
  Loaded loaded = load_model(Compiler(source.graph, source.path, options, options.precision).source(entry), options);
  if (!source.graph.backward) loaded.model.copy_weights();  // Otherwise Training does, once for both entry points.
  return Runner(std::move(loaded));
}

// Models that run on one device, and hold what weights they have in common once. The CPU reads those where they lie.
// One thread at a time may compile.
class ModelGroup {
 public:
  explicit ModelGroup(Options options) : options_(std::move(options)) {}

  Runner compile(const Source& source, const ConstantPool::Identities& identities) {
    Compiler compiler(source.graph, source.path, options_, options_.precision);
    const ModelSource pooled =
        compiler.source(kMainEntry, [&](Executable executable, const Arrays& weights, const Device& device) {
          return pool_.load(std::move(executable), weights, identities, device);
        });
    Loaded loaded = device_ ? Loaded{device_, pooled.load(*device_, {})} : load_model(pooled, options_);
    device_ = loaded.device;
    return Runner(std::move(loaded), arenas_);
  }

 private:
  Options options_;
  std::shared_ptr<Device> device_;  // The first model chooses it.
  ConstantPool pool_;
  std::shared_ptr<Runner::Arenas> arenas_ = std::make_shared<Runner::Arenas>();
};

// The values must be dense, and outlive the result.
Source with_weights(Source source, const std::map<std::string, nb::object>& weights) {
  Graph backward = *source.graph.backward;
  for (const auto& [name, value] : weights) {
    source.graph.weights[name].array = backward.weights[name].array = View::of(value).on_host();
  }
  source.graph.backward = std::make_shared<const Graph>(std::move(backward));
  return source;
}

// Those that its weights lie in.
std::vector<nb::bytes> weight_files(const Source& source) {
  std::set<std::string> paths;
  for (const auto& [name, weight] : source.graph.weights) paths.insert(weight.file);
  paths.erase("");
  std::vector<nb::bytes> files;
  files.reserve(paths.size());
  for (const std::string& path : paths) files.emplace_back(path.data(), path.size());
  return files;
}

void write_source(const Source& source, const Options& options, const nb::bytes& file) {
  const std::string path = path_of(file);
  const WithoutGil unlocked;
  Compiler(source.graph, source.path, options, options.precision).write(path);
}

// The fields of Python's ModelMetadata that the model sets.
nb::dict onnx_metadata(const nb::bytes& given, bool is_path) {
  const Blob file = is_path ? Blob::map_file(path_of(given)) : Blob();
  const onnx::Metadata metadata =
      onnx::parse_metadata(is_path ? file.view() : std::string_view(given.c_str(), given.size()));
  const auto decoded = [](std::string_view text) {
    return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
  };
  nb::dict fields, properties, shapes;
  for (const auto& [name, text] : metadata.texts) fields[name.c_str()] = decoded(text);
  for (const auto& [key, text] : metadata.properties) properties[decoded(key)] = decoded(text);
  if (metadata.version) fields["version"] = *metadata.version;
  for (const auto& [name, element_type, shape] : metadata.ports) {
    if (!shape) continue;
    nb::list extents;
    for (const auto& [size, symbol] : *shape) extents.append(size >= 0 ? nb::cast(size) : decoded(symbol));
    shapes[decoded(name)] = extents;
  }
  fields["custom_metadata_map"] = properties;
  fields["_shapes"] = shapes;
  return fields;
}

Runner load_package(const Package& package, const Options& options, std::string_view entry) {
  return Runner(load_model(ModelSource::of(package, entry), options));
}

}  // namespace

void bind_compiler(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def("__init__", make_options, "targets"_a, "device"_a.none(), "threads"_a, "fallback"_a, "cache"_a,
           "precision"_a, "dims"_a, "weights"_a, "quantize"_a)
      .def_rw("adds_backward", &Options::adds_backward)
      .def("add_kernel",
           [](Options& self, const nb::bytes& text) { self.kernels.emplace_back(text.c_str(), text.size()); });
  nb::class_<Source>(module, "Source")
      .def_static("read", read_source)
      .def_static("parse", parse_source)
      .def_static("bind", bind_source)
      .def_prop_ro("has_backward", [](const Source& self) { return self.graph.backward != nullptr; })
      .def_prop_ro("weight_files", weight_files)
      .def("with_weights", with_weights)
      .def("compile", compile_source, nb::arg(), nb::arg() = kMainEntry, nb::call_guard<WithoutGil>())
      .def("write", write_source);
  nb::class_<ModelGroup>(module, "ModelGroup")
      .def(nb::init<Options>())
      .def("compile", &ModelGroup::compile, nb::call_guard<WithoutGil>());
  module.def("onnx_metadata", onnx_metadata);
  module.def("load", load_package, nb::arg(), nb::arg(), nb::arg() = kMainEntry, nb::call_guard<WithoutGil>());
}

}  // namespace rlxc::python
