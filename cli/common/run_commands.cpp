#include <algorithm>
#include <filesystem>

#include "cli/common/batch_share.h"
#include "cli/common/inputs.h"
#include "cli/common/npz.h"
#include "cli/common/profile.h"
#include "cli/common/ranks.h"
#include "cli/report/page.h"
#include "runtime/base/output_file.h"
#include "runtime/session/world.h"

namespace rlxc::cli {
namespace {

constexpr int64_t kValuesShown = 16;
constexpr double kBenchMilliseconds = 2000, kWarmUpMilliseconds = 100;
constexpr int kFewestRuns = 5, kMostRuns = 100'000, kMostProfiledRuns = 15;

// A model that is ready to run, with its inputs.
struct Session {
  Session(const Options& options, const CompilerCommands* compiler)
      : inputs(read_inputs(options, compiler ? compiler->parse_onnx_tensor : nullptr)),
        loaded(open_model(options, compiler, cache)),
        context(model) {}

  // Of the executable that the inputs need, which only a run can tell.
  Profile profile(const Arrays& given, int runs) {
    if (model.make_alternative) context.run(given);
    Context& served = context.served();
    return {served.model().executable(), served, served.model().with_defaults(given), runs};
  }

  Json report() {
    Json json = summary(context.served().model().executable(), context.served().bindings(), compile_ms, cache);
    json["arch"] = model.executable().arch;
    json["device"] = model.device().description();
    return json;
  }

  Arrays inputs;
  Stopwatch stopwatch;
  CacheOutcome cache;
  Loaded loaded;
  const Model& model = loaded.model;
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

void write_page(const Options& options, const CompilerCommands* compiler, Session& session, const Json& results) {
  const Context& served = session.context.served();
  const Executable& executable = served.model().executable();
  const std::filesystem::path model = options.model;
  Benchmark benchmark{(model.has_filename() ? model : model.parent_path()).filename(), results, executable,
                      served.bindings(), session.inputs};
  if (!options.ceilings.empty()) benchmark.ceilings = {options.ceilings[0], options.ceilings[1]};
  if (&served == &session.context && (!is_package(options.model) || !Model::is_compiled(open_package(options.model)))) {
    for (const Executable::Kernel& kernel : compiler->with_source(options, executable).kernels) {
      benchmark.sources[kernel.name] = kernel.code;
    }
  }
  write_file(options.report, report_page(benchmark));
}

}  // namespace

void run(const Options& options, const CompilerCommands* compiler) {
  Session session(options, compiler);
  const Executable& executable = session.model.executable();
  check_ranks_agree(session.inputs);
  const BatchShare share(executable, session.context, session.inputs, options.warn);
  if (share.is_idle) return;
  if (!options.trace.empty()) {
    session.context.fix_draw(session.model.next_draw());  // So that tracing changes no result.
    session.profile(share.inputs, 1).write_trace(options.trace);
  }
  NamedArrays outputs;
  for (const Array& array : session.context.run(share.inputs)) {
    outputs.emplace_back(executable.outputs[outputs.size()].name, share.whole(outputs.size(), array));
  }
  if (!options.output.empty()) write_npz(options.output, outputs);

  Json report = session.report();
  for (const auto& [name, array] : outputs) {
    report["outputs"].push_back({{"name", name}, {"dtype", to_string(array.dtype)}, {"shape", array.shape}});
    if (!options.json) fmt::print("{}: {}{}\n", quote(name), array.type(), preview(array));
  }
  if (options.json) fmt::print("{}", json_text(report));
}

void bench(const Options& options, const CompilerCommands* compiler) {
  Session session(options, compiler);
  const Executable& executable = session.model.executable();
  const World& world = World::current();  // Rank 0 says how often to run, since all must run together.
  world.check_size(ranks_of(executable));
  add_random_inputs(executable, options, session.inputs);
  check_ranks_agree(session.inputs);
  const auto time_run = [&] {
    const Stopwatch stopwatch;
    session.context.run(session.inputs);
    return stopwatch.milliseconds();
  };
  double estimate = time_run();
  for (const Stopwatch warming; world.from_rank_zero(warming.milliseconds()) < kWarmUpMilliseconds;) {
    estimate = time_run();
  }
  const int runs = world.from_rank_zero(
      options.runs > 0 ? options.runs
                       : static_cast<int>(std::clamp<double>(kBenchMilliseconds / estimate, kFewestRuns, kMostRuns)));
  std::vector<double> times(runs);
  std::ranges::generate(times, time_run);

  const Profile profile = session.profile(session.inputs, std::min(runs, kMostProfiledRuns));
  if (!options.trace.empty()) profile.write_trace(options.trace);
  Json report = session.report();
  report.update({{"runs", runs},
                 {"median_ms", median(times)},
                 {"p95_ms", percentile(times, 95)},
                 {"min_ms", std::ranges::min(times)},
                 {"kernels", profile.kernels()}});
  if (!options.report.empty()) write_page(options, compiler, session, report);
  if (options.json) return fmt::print("{}", json_text(report));
  fmt::print("{}\n", profile.table());
  for (const auto& [name, array] : session.inputs) fmt::print("input {}: {}\n", quote(name), array.type());
  fmt::print(
      "{} {}, {}: median {:.3f} ms, p95 {:.3f} ms, best {:.3f} ms of {} runs; {} dispatches in {} launches, {:.1f} MB "
      "of arena\n",
      executable.target, executable.arch, session.model.device().description(), median(times), percentile(times, 95),
      std::ranges::min(times), runs, session.context.served().model().executable().main.size(),
      report["launches"].get<int>(), report["arena_bytes"].get<double>() / 1e6);
}

}  // namespace rlxc::cli
