#include <algorithm>
#include <filesystem>

#include "backends/choice/devices.h"
#include "cli/report.h"
#include "cli/targets.h"
#include "compiler/driver/load.h"
#include "compiler/driver/package.h"
#include "compiler/graph/text_form.h"
#include "runtime/package/write.h"

namespace rlxc::cli {
namespace {

namespace fs = std::filesystem;

// The target of this machine's best device.
std::string automatic_target() {
  for (const std::string& target : kTargets) try {
      return open_device(target, {}, {}, false)->target();
    } catch (const DeviceError&) {
      continue;
    }
  return "cpu";
}

std::vector<std::string> chosen_targets(const Options& options) {
  std::vector<std::string> targets;
  const auto add = [&](const std::string& target) {
    if (std::ranges::count(targets, target) == 0) targets.push_back(target);
  };
  for (const std::string& target : options.targets) add(target == "auto" ? automatic_target() : target);
  if (!options.no_fallback && options.emit.empty()) add("cpu");
  return targets;
}

std::vector<std::string> chosen_archs(const Options& options, const Compilation& compilation) {
  const Backend& backend = compilation.backend();
  std::vector<std::string> asked = archs_for(options, backend.name), archs;
  if (asked.empty() && !options.emit.empty() && backend.name == "cpu") asked = {"native"};
  for (std::string arch : asked.empty() ? compilation.portable_archs() : asked) {
    if (arch == "native") arch = backend.best_of(open_device(backend.name)->archs());
    if (std::ranges::count(archs, arch) == 0) archs.push_back(arch);
  }
  return archs;
}

void write_kernels(const std::string& folder, const Executable& executable, const std::string& extension) {
  fs::create_directories(folder);
  for (const Executable::Kernel& kernel : executable.kernels)
    write_file(fs::path(folder) / (kernel.name + extension), kernel.code);
}

void emit_stage(const Options& options, const Compilation& compilation, const Target& target) {
  const Backend& backend = compilation.backend();
  std::string text;
  if (options.emit == "graph") {
    text = to_text(compilation.graph());
  } else if (options.emit == "plan") {
    text = to_string(compilation.generate(target, Entries::Both, KernelForm::Descriptor));
  } else if (options.emit == "source" && !options.output.empty()) {
    write_kernels(options.output, compilation.generate(target, Entries::Both, KernelForm::Source),
                  backend.source_extension);
    if (!backend.code_extension.empty())
      write_kernels(options.output, compilation.generate(target), backend.code_extension);
  } else {
    const KernelForm form = options.emit == "source" ? KernelForm::Source : KernelForm::Descriptor;
    const char* comment = form == KernelForm::Source && target.is_simt() ? "//" : "#";
    for (const Executable::Kernel& kernel : compilation.generate(target, Entries::Both, form).kernels) {
      text += fmt::format("{} {}\n{}\n", comment, kernel.name, kernel.code);
    }
  }
  if (!options.output.empty() && !text.empty()) write_file(options.output, std::exchange(text, ""));
  fmt::print("{}", options.json ? json_text({{"target", target.backend}, {"text", text}}) : text);
}

// Writing over a file that the model is read from would lose it.
void check_output(const Options& options, const Graph& graph) {
  const std::string& output = options.output;
  std::set<std::string> sources = {options.model, options.weights};
  for (const auto& [name, weight] : graph.weights) sources.insert(weight.file);
  std::error_code absent;
  if (std::ranges::any_of(sources, [&](const std::string& source) { return fs::equivalent(source, output, absent); })) {
    throw Error("'{}' is part of the model", output).fix("give -o another name");
  }
}

}  // namespace

void compile(const Options& options) {
  const Stopwatch stopwatch;
  const std::vector<std::string> targets = chosen_targets(options);
  const Graph graph = load_graph(options.model, load_options(options));
  check_output(options, graph);
  std::deque<Compilation> compilations;
  std::vector<PackagePart> parts;
  std::vector<std::string> archs;
  for (const std::string& target : targets) {
    const Compilation& compilation = compilations.emplace_back(graph, find_backend(target), options.precision);
    parts.push_back({&compilation, chosen_archs(options, compilation)});
    if (!options.emit.empty()) return emit_stage(options, compilation, compilation.backend().target(parts[0].archs[0]));
    archs.insert(archs.end(), parts.back().archs.begin(), parts.back().archs.end());
  }

  Package package = make_package(parts, *open_device("cpu", {}, device_options(options)));
  package.manifest.name = fs::path(options.model).stem();
  write_package(package, options.output);

  const Executable executable =
      deserialize_executable(package.sidecars.at(Model::sidecar_id(targets[0], archs[0])).stored);
  Bindings least;
  for (const Symbol& symbol : executable.symbols) least[symbol.name] = std::max<int64_t>(symbol.range.min, 1);
  Json report = summary(executable, least, stopwatch.milliseconds());
  report["archs"] = archs;
  if (options.json) return fmt::print("{}", json_text(report));
  fmt::print("{}: {} dispatches of {} kernels for {}, in {:.2f} s\n", options.output, executable.main.size(),
             executable.kernels.size(), join(archs), stopwatch.milliseconds() / 1000);
}

}  // namespace rlxc::cli
