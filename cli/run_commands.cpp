#include <algorithm>
#include <filesystem>

#include "backends/cpu/device/cpu_device.h"
#include "cli/inputs.h"
#include "cli/npz.h"
#include "cli/profile.h"
#include "compiler/driver/compile.h"
#include "compiler/driver/load.h"

namespace rlxc::cli {
namespace {

constexpr int64_t kValuesShown = 16;
constexpr double kBenchMilliseconds = 2000, kWarmUpMilliseconds = 100;
constexpr int kFewestRuns = 5, kMostRuns = 100'000, kMostProfiledRuns = 15;
constexpr const char* kNoGpuBackEnd = "this build of rlxc has no back end for it";

std::unique_ptr<Device> open_device(const Options& options) {
  if (std::ranges::count(options.targets, "cpu") + std::ranges::count(options.targets, "auto") == 0) {
    const std::string reason = fmt::format("cannot run on {}: {}", join(options.targets, " or "), kNoGpuBackEnd);
    if (options.no_fallback) throw DeviceError(Error("{}", reason).fix("use --target=cpu"));
    fmt::print(stderr, "warning: {}; using the CPU\n", reason);
  } else if (options.device != 0) {
    throw DeviceError(
        Error("there is no cpu device {}", options.device).fix("use --device 0; `rlxc devices` lists what there is"));
  }
  return make_cpu_device(options.threads);
}

Model open_model(const Options& options, const Device& device) {
  const std::vector<std::string> runnable = device.archs();
  const auto best = std::ranges::find_first_of(runnable, options.archs);
  const bool is_native = options.archs.empty() || std::ranges::count(options.archs, "native") > 0;
  const std::string arch = is_native ? "" : best != runnable.end() ? *best : options.archs[0];

  if (const Blob file = Blob::map_file(options.model); is_package(file)) {
    Model model = Model::from_package(read_package(file), device, arch);
    for (const auto& [name, range] : options.dims) {
      if (std::ranges::count(model.executable().symbols, name, &Symbol::name) > 0) continue;
      throw Error("the package has no symbolic extent '{}'", name).fix("leave out that --dim");
    }
    return model;
  }
  const Backend& backend = find_backend(device.target());
  const Compilation compilation(load_graph(options.model, options.dims), backend);
  return {compilation.generate(backend.target(is_native ? runnable.at(0) : arch)), compilation.weights(), device};
}

// A model that is ready to run, with its inputs.
struct Session {
  explicit Session(const Options& options)
      : inputs(read_inputs(options)),
        device(open_device(options)),
        model(open_model(options, *device)),
        context(model) {
    std::error_code absent;
    for (const std::string& path : {options.output, options.trace}) {
      if (std::filesystem::equivalent(path, options.model, absent)) {
        throw Error("'{}' is the model", path).fix("write to another file");
      }
    }
  }

  Json report() const {
    Json json = summary(model.executable(), context.bindings(), compile_ms);
    json["arch"] = model.executable().arch;
    return json;
  }

  Arrays inputs;
  Stopwatch stopwatch;
  std::unique_ptr<Device> device;
  Model model;
  double compile_ms = stopwatch.milliseconds();
  Context context;
};

std::string preview(const Array& array) {
  std::string text;
  for (int64_t i = 0; i < std::min(array.size(), kValuesShown); ++i) {
    text +=
        is_float(array.dtype) ? fmt::format(" {:.5g}", array.get(i).real) : fmt::format(" {}", array.get(i).integer);
  }
  return array.size() > kValuesShown ? text + " ..." : text;
}

}  // namespace

void run(const Options& options) {
  Session session(options);
  const Executable& executable = session.model.executable();
  if (!options.trace.empty()) Profile(executable, session.context, session.inputs, 1).write_trace(options.trace);
  NamedArrays outputs;
  for (const Array& array : session.context.run(session.inputs)) {
    outputs.emplace_back(executable.outputs[outputs.size()].name, array);
  }
  if (!options.output.empty()) write_npz(options.output, outputs);

  Json report = session.report();
  for (const auto& [name, array] : outputs) {
    report["outputs"].push_back({{"name", name}, {"dtype", to_string(array.dtype)}, {"shape", array.shape}});
    if (!options.json) fmt::print("{}: {}{}\n", quote(name), array.type(), preview(array));
  }
  if (options.json) fmt::print("{}", json_text(report));
}

void bench(const Options& options) {
  Session session(options);
  const Executable& executable = session.model.executable();
  add_random_inputs(executable, options, session.inputs);
  const auto time_run = [&] {
    const Stopwatch stopwatch;
    session.context.run(session.inputs);
    return stopwatch.milliseconds();
  };
  double estimate = time_run();
  for (const Stopwatch warming; warming.milliseconds() < kWarmUpMilliseconds;) estimate = time_run();
  const int runs = options.runs > 0
                       ? options.runs
                       : static_cast<int>(std::clamp<double>(kBenchMilliseconds / estimate, kFewestRuns, kMostRuns));
  std::vector<double> times(runs);
  std::ranges::generate(times, time_run);

  const Profile profile(executable, session.context, session.inputs, std::min(runs, kMostProfiledRuns));
  if (!options.trace.empty()) profile.write_trace(options.trace);
  Json report = session.report();
  report.update({{"runs", runs},
                 {"median_ms", median(times)},
                 {"min_ms", std::ranges::min(times)},
                 {"kernels", profile.kernels()}});
  if (options.json) return fmt::print("{}", json_text(report));
  fmt::print("{}\n", profile.table());
  for (const auto& [name, array] : session.inputs) fmt::print("input {}: {}\n", quote(name), array.type());
  fmt::print("{} {}, {}: median {:.3f} ms, best {:.3f} ms of {} runs; {} dispatches, {:.1f} MB of arena\n",
             executable.target, executable.arch, session.device->description(), median(times), std::ranges::min(times),
             runs, executable.main.size(), report["arena_bytes"].get<double>() / 1e6);
}

void devices(const Options& options) {
  const std::unique_ptr<Device> cpu = make_cpu_device();
  Json list = Json::array(
      {{{"target", "cpu"}, {"available", true}, {"description", cpu->description()}, {"archs", cpu->archs()}}});
  std::string text = fmt::format("cpu     {}; runs {}\n", cpu->description(), join(cpu->archs()));
  for (const char* target : {"cuda", "vulkan"}) {
    list.push_back({{"target", target}, {"available", false}, {"reason", kNoGpuBackEnd}});
    text += fmt::format("{:<7} unavailable: {}\n", target, kNoGpuBackEnd);
  }
  fmt::print("{}", options.json ? json_text({{"devices", list}}) : text);
}

}  // namespace rlxc::cli
