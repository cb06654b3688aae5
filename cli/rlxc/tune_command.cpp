#include <unistd.h>

#include "cli/common/inputs.h"
#include "cli/common/output.h"
#include "cli/rlxc/shared.h"
#include "compiler/frontend/onnx/tensor_file.h"
#include "compiler/tune/tuner.h"

namespace rlxc::cli {

void tune(const Options& given) {
  const Stopwatch stopwatch;
  Options options = given;
  options.no_fallback = true;  // Records for the CPU are of no use to one who asked for a GPU's.
  Compiler compiler = open_compiler(options);
  const std::string path = compiler.tuning_path();
  if (path.empty()) throw Error("there is no cache to keep the records in").fix("name a file with --tuning");
  if (options.tuning.empty()) remove_if_damaged(path);

  // Only the device is kept, since the tuner loads the model twice more.
  Arrays inputs = read_inputs(options, onnx::parse_tensor_file);
  TuningRecords::key_type where;
  std::optional<Compiler> alternative;  // If the inputs need one.
  const std::shared_ptr<Device> device = [&] {
    Loaded loaded = load_model(compiler.source(), options);
    add_random_inputs(loaded.model.executable(), options, inputs);
    where = {loaded.model.executable().target, loaded.model.executable().arch};
    if (loaded.model.make_alternative) {
      Context context(loaded.model);
      context.fix_draw(Draw());
      context.run(inputs);
      inputs = context.served().model().with_defaults(inputs);
      if (!context.dropped().empty()) alternative.emplace(compiler.alternative(context.dropped()));
    }
    return std::move(loaded.device);
  }();
  const Compilation& compilation = (alternative ? *alternative : compiler).compilation_for(where.first);
  Tuner tuner(compilation, *device, compilation.backend().target(where.second), inputs);

  const bool shows_progress = isatty(STDERR_FILENO);
  bool is_complete = false;
  for (double round = 0, now = stopwatch.milliseconds(); !is_complete && now + round < 1e3 * options.budget;) {
    is_complete = !tuner.run_round();
    save_tuning(path, records_key(where.first, where.second),
                tuner.best());  // So an interruption loses one round at most.
    round = stopwatch.milliseconds() - now;
    now += round;
    if (shows_progress) {
      fmt::print(stderr, "\r{:.0f} of {:.0f} s: {} candidates, {} better", now / 1e3, options.budget, tuner.tried,
                 tuner.kept);
    }
  }
  if (shows_progress) fmt::print(stderr, "\r\033[K");
  for (const std::string& fault : tuner.faults) options.warn(fault);

  const auto [before, after] = tuner.compare_with_defaults();
  const Json report = {{"target", where.first},   {"arch", where.second},       {"device", device->description()},
                       {"tuning", path},          {"candidates", tuner.tried},  {"dropped", tuner.faults.size()},
                       {"complete", is_complete}, {"default_ms", 1e3 * before}, {"tuned_ms", 1e3 * after}};
  if (options.json) return fmt::print("{}", json_text(report));
  fmt::print("{} {}: the kernels take {:.3f} ms, and {:.3f} ms untuned, after {} candidates{}\nThe records are in {}\n",
             where.first, where.second, 1e3 * after, 1e3 * before, tuner.tried,
             is_complete ? "" : "; a larger --budget would try more", path);
}

}  // namespace rlxc::cli
