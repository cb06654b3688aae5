#include <CLI/CLI.hpp>
#include <regex>

#include "cli/targets.h"

namespace rlxc::cli {
namespace {

enum ExitStatus : uint8_t { kDone, kBadInput, kBadCommandLine, kNoDevice };

constexpr const char* kExamples = R"(Examples:
  rlxc --target=cpu model.onnx -o model.rlxp              compile, for every CPU
  rlxc --target=vulkan model.onnx -o model.rlxp           compile for Vulkan GPUs; needs no GPU
  rlxc run model.rlxp --input x=x.npy -o outputs.npz      run a package, or a model as it is
  rlxc bench model.onnx --dim batch=1                     time it, kernel by kernel
  rlxc model.onnx --emit=plan                             see what the compiler made of it

Exit status: 0 done, 1 bad model, input or package, 2 bad command line, 3 missing device.)";

void add_repeatable(CLI::App& command, const std::string& flag, const std::string& form, const std::string& pattern,
                    const std::string& help, const std::function<void(const std::smatch&)>& take) {
  const auto each = [=](const std::vector<std::string>& values) {
    for (const std::string& value : values) {
      std::smatch parts;
      if (value.size() > 4096 || !std::regex_match(value, parts, std::regex(pattern))) {
        throw CLI::ValidationError(flag, fmt::format("'{}' is not {}", value, form));
      }
      take(parts);
    }
  };
  command.add_option_function<std::vector<std::string>>(flag, each, help)->type_name(form)->allow_extra_args(false);
}

std::string check_arch(const std::string& arch) {
  const std::regex known(R"(native|x86-64-v[234]|aarch64|portable|subgroup\d+(-mma\d+x\d+x\d+)?|sm_\d+)");
  if (arch.size() < 64 && std::regex_match(arch, known)) return {};
  return fmt::format(
      "'{}' is not native, x86-64-v2, -v3, -v4, aarch64, portable, subgroupN, subgroupN-mmaMxNxK or sm_N", arch);
}

void add_model_options(CLI::App& command, Options& options) {
  command.add_option("MODEL", options.model,
                     "An ONNX model, an RLX graph or package, graph text or, to run it, a compiled package");
  command.add_option("--weights", options.weights, "A package with an RLX graph's tensors")
      ->type_name("FOLDER_OR_FILE");
  command
      .add_option("--rlx-dialect", options.rlx_dialect, "How a binary RLX graph numbers its ops (default: detected)")
      ->check(CLI::IsMember({"A", "B"}));
  command
      .add_option("--target", options.targets,
                  "Where it runs (default: auto, which is CUDA, then a Vulkan GPU, then the CPU)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"auto", "cpu", "vulkan", "cuda"}));
  command
      .add_option("--arch", options.archs,
                  "Instruction sets or Vulkan profiles (default: a portable set for a package, native to run)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(check_arch, "ARCH");
  add_repeatable(command, "--dim", "NAME=N or NAME=LOW..HIGH", R"((.+)=(\d{1,10})(?:\.\.(\d{1,10}))?)",
                 "Pin or bound a symbolic extent", [&](const std::smatch& parts) {
                   options.dims[parts[1]] = {std::stoll(parts[2]), std::stoll(parts[parts[3].matched ? 3 : 2])};
                 });
  const std::map<std::string, Precision> precisions = {
      {"f32", Precision::F32}, {"tf32", Precision::TF32}, {"f16", Precision::F16}, {"bf16", Precision::BF16}};
  command
      .add_option_function<std::string>(
          "--precision", [&options, precisions](const std::string& name) { options.precision = precisions.at(name); },
          "The narrowest type that a GPU's matrix units may use (default: the model's own types)")
      ->check(CLI::IsMember(precisions));
  command.add_option("--threads", options.threads, "Threads for kernels (default: all that the process may use)")
      ->check(CLI::Range(1, 256));
  command.add_flag("--no-fallback", options.no_fallback,
                   "Running: a missing device is an error. Compiling: leave out the CPU code of a GPU package");
  command.add_flag("--no-cache", options.no_cache, "Neither read nor keep what a GPU's driver compiles");
  command.add_option("--cache-dir", options.cache_dir,
                     "Where that is kept (default: RLXC_CACHE_DIR, else the XDG cache)");
  command.add_flag("--json", options.json, "Print one JSON object, and nothing else");
}

void add_run_options(CLI::App& command, Options& options) {
  add_model_options(command, options);
  add_repeatable(command, "--input", "NAME=FILE.npy", "(.+?)=(.+)", "An input",
                 [&](const std::smatch& parts) { options.inputs.emplace_back(parts[1], parts[2]); });
  command.add_option("--inputs", options.input_archives, "Inputs by name")
      ->type_name("FILE.npz")
      ->allow_extra_args(false);
  command.add_option("--entry", "The entry point")->check(CLI::IsMember({"main"}));
  command.add_option("--device", options.device, "Which of the target's devices (default: the first that works)")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--trace", options.trace, "Write each kernel's time, for Perfetto")->type_name("FILE.json");
}

ExitStatus dispatch(int argc, char** argv) {
  Options options;
  CLI::App app("rlxc compiles a neural network to machine code, packs it with its weights, and runs it.", "rlxc");
  app.footer(kExamples)->require_subcommand(0, 1)->set_version_flag("--version", "rlxc " RLXC_VERSION);
  add_model_options(app, options);
  app.add_option("-o,--output", options.output, "The package to write; with --emit, a file or, for source, a folder");
  app.add_option("--emit", options.emit, "Print a stage in place of a package")
      ->check(CLI::IsMember({"graph", "plan", "kernels", "source"}));

  CLI::App& run_command = *app.add_subcommand("run", "Run a model or package once");
  add_run_options(run_command, options);
  run_command.add_option("-o,--output", options.output, "Write the outputs, by name")->type_name("OUT.npz");
  CLI::App& bench_command =
      *app.add_subcommand("bench", "Time a model or package; missing inputs are seeded random values");
  add_run_options(bench_command, options);
  bench_command.add_option("--runs", options.runs, "Timed runs (default: as many as fit in 2 seconds)")
      ->check(CLI::Range(1, 10'000'000));
  CLI::App& devices_command = *app.add_subcommand("devices", "List what this machine can run on");
  devices_command.add_flag("--json", options.json, "Print one JSON object, and nothing else");

  try {
    if (argc == 1) {
      fmt::print(stderr, "{}", app.help());
      return kBadCommandLine;
    }
    app.parse(argc, argv);
    if (!devices_command && options.model.empty()) throw CLI::RequiredError("MODEL");
    for (const std::string& arch : options.archs) {
      if (arch == "native" || target_of_arch(arch) == "cpu" ||
          std::ranges::count(options.targets, target_of_arch(arch)) > 0)
        continue;
      throw CLI::ValidationError(fmt::format("--arch {} needs --target={}", arch, target_of_arch(arch)));
    }
    if (app.get_subcommands().empty() && options.output.empty() && options.emit.empty()) {
      throw CLI::ValidationError(
          fmt::format("'{}' is not a command, and compiling it needs -o OUT.rlxp or --emit", options.model));
    }
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kDone;
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "error: {}\n  Fix: see `rlxc --help`, or `rlxc COMMAND --help`\n", error.what());
    return kBadCommandLine;
  }
  (run_command ? run : bench_command ? bench : devices_command ? devices : compile)(options);
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output").fix("send it somewhere that has room");
  return kDone;
}

}  // namespace
}  // namespace rlxc::cli

int main(int argc, char** argv) try { return rlxc::cli::dispatch(argc, argv); } catch (const rlxc::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return dynamic_cast<const rlxc::DeviceError*>(&error) ? rlxc::cli::kNoDevice : rlxc::cli::kBadInput;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n  Fix: check the files named, and report this if they are sound\n", error.what());
  return rlxc::cli::kBadInput;
}
