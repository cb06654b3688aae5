#include <algorithm>
#include <filesystem>

#include "backends/cpu/device/cpu_device.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "compiler/driver/compile.h"
#include "compiler/driver/load.h"
#include "compiler/graph/text_form.h"

namespace rlxc::cli {
namespace {

namespace fs = std::filesystem;

std::vector<Target> chosen_targets(const Options& options, const Backend& backend, const Device& host) {
  if (options.archs.empty() && options.emit.empty()) return backend.targets;
  std::vector<Target> targets;
  for (const std::string& arch : options.archs.empty() ? std::vector<std::string>{"native"} : options.archs) {
    const Target& target = backend.target(arch == "native" ? host.archs().at(0) : arch);
    if (std::ranges::count(targets, target.arch, &Target::arch) == 0) targets.push_back(target);
  }
  return targets;
}

void emit_stage(const Options& options, const Compilation& compilation, const Backend& backend, const Target& target) {
  std::string text;
  if (options.emit == "graph") {
    text = to_text(compilation.graph());
  } else if (options.emit == "plan") {
    text = to_string(compilation.generate(target, Entries::Both, KernelForm::Descriptor));
  } else {
    const bool is_source = options.emit == "source", to_folder = is_source && !options.output.empty();
    const Executable executable =
        compilation.generate(target, Entries::Both, is_source ? KernelForm::Source : KernelForm::Descriptor);
    if (to_folder) fs::create_directories(options.output);
    for (const Executable::Kernel& kernel : executable.kernels) {
      if (to_folder) write_file(fs::path(options.output) / (kernel.name + backend.source_extension), kernel.code);
      text += fmt::format("# {}\n{}\n", kernel.name, kernel.code);
    }
    if (to_folder) text.clear();
  }
  if (!options.output.empty() && !text.empty()) write_file(options.output, std::exchange(text, ""));
  fmt::print("{}", options.json ? json_text({{"target", target.backend}, {"text", text}}) : text);
}

// Writing over a file that the model is read from would lose it.
void check_output(const std::string& output, const std::string& model, const Graph& graph) {
  std::set<std::string> sources = {model};
  for (const auto& [name, weight] : graph.weights) sources.insert(weight.file);
  std::error_code absent;
  if (std::ranges::any_of(sources, [&](const std::string& source) { return fs::equivalent(source, output, absent); })) {
    throw Error("'{}' is part of the model", output).fix("give -o another name");
  }
}

}  // namespace

void compile(const Options& options) {
  const Stopwatch stopwatch;
  for (const std::string& name : options.targets) find_backend(name == "auto" ? "cpu" : name);
  const Backend& backend = find_backend("cpu");
  const std::unique_ptr<Device> host = make_cpu_device(options.threads);
  const std::vector<Target> targets = chosen_targets(options, backend, *host);
  const Graph graph = load_graph(options.model, options.dims);
  check_output(options.output, options.model, graph);
  const Compilation compilation(graph, backend);
  if (!options.emit.empty()) return emit_stage(options, compilation, backend, targets[0]);

  Package package = compilation.package(targets, *host);
  package.name = fs::path(options.model).stem();
  write_package(package, options.output);

  const Executable executable =
      deserialize_executable(package.sidecars.at(Model::sidecar_id(backend.name, targets[0].arch)));
  Bindings least;
  for (const Symbol& symbol : executable.symbols) least[symbol.name] = std::max<int64_t>(symbol.range.min, 1);
  Json report = summary(executable, least, stopwatch.milliseconds());
  for (const Target& target : targets) report["archs"].push_back(target.arch);
  if (options.json) return fmt::print("{}", json_text(report));
  fmt::print("{}: {} dispatches of {} kernels for {}, in {:.2f} s\n", options.output, executable.main.size(),
             executable.kernels.size(), join(targets, ", ", [](const Target& target) { return target.arch; }),
             stopwatch.milliseconds() / 1000);
}

}  // namespace rlxc::cli
