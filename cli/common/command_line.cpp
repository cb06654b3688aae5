#include <CLI/CLI.hpp>
#include <filesystem>

#include "cli/common/commands.h"
#include "cli/common/package_arguments.h"
#include "cli/common/ranks.h"
#include "cli/common/run_arguments.h"
#include "cli/common/serve_arguments.h"
#include "cli/common/standard_streams.h"
#include "cli/common/text_arguments.h"
#include "cli/common/text_input.h"
#include "runtime/base/mapped_file.h"

namespace rlxc::cli {
namespace {

enum ExitStatus : uint8_t { kDone, kBadInput, kBadCommandLine, kNoDevice };

constexpr const char* kExamples = R"(Examples:
  rlxc --target=cpu model.onnx -o model.rlxp              compile, for every CPU
  rlxc --target=vulkan model.onnx -o model.rlxp           compile for Vulkan GPUs; needs no GPU
  rlxc run model.rlxp --input x=x.npy -o outputs.npz      run a package, or a model as it is
  rlxc generate model.gguf --prompt "Once upon a time"    stream text from a language model
  rlxc serve model.gguf                                   serve it behind OpenAI's API
  rlxc bench model.onnx --dim batch=1                     time it, kernel by kernel
  rlxc model.onnx --emit=plan                             see what the compiler made of it

Exit status: 0 done, 1 bad model, input or package, 2 bad command line, 3 missing device.)";

// A word where a command may stand, before further arguments, is taken for a model only if there is such a file.
void refuse_unknown_command(const CLI::App& app, int argc, char** argv) {
  const std::string word = argv[1];
  const auto has_name = [&](const CLI::App* command) { return command->get_name() == word; };
  const bool has_operand = argc > 2 && argv[2][0] != '-';
  std::error_code absent;
  if (!has_operand || word.starts_with('-') || word.find_first_of("./") != word.npos ||
      !app.get_subcommands(has_name).empty() || std::filesystem::exists(word, absent)) {
    return;
  }
  const auto all = app.get_subcommands([](const CLI::App* /*command*/) { return true; });
  throw Error("{} is not a command", quote(word))
      .fix("use one of {}", join(all, ", ", std::mem_fn(&CLI::App::get_name)));
}

void refuse_shared_outputs(const Options& options) {
  std::set<std::filesystem::path> seen;
  std::error_code absent;
  for (const std::string& path : options.output_paths()) {
    const std::filesystem::path real = std::filesystem::weakly_canonical(std::filesystem::absolute(path), absent);
    if (absent || std::filesystem::is_other(real, absent) || seen.insert(real).second) continue;
    throw Error("'{}' is named for two outputs", path).fix("give each its own file");
  }
}

// An ONNX decoder generates with the settings and the tokenizer of its folder, or of the one above `onnx`.
void prefer_folder_of_onnx_file(Options& options) {
  if (!options.model.ends_with(".onnx") || !options.weights.empty()) return;
  std::filesystem::path folder = std::filesystem::absolute(options.model).parent_path();
  const auto has_settings = [&] { return exists(folder / "config.json") || exists(folder / "genai_config.json"); };
  if (folder.filename() == "onnx" && !has_settings()) folder = folder.parent_path();
  if (has_settings() && std::filesystem::is_regular_file(options.model))
    options.weights = std::exchange(options.model, folder);
}

ExitStatus dispatch(int argc, char** argv, const CompilerCommands* compiler) {
  Options options;
  options.warn = [](const std::string& text) { fmt::print(stderr, "warning: {}\n", text); };
  const std::string name = compiler ? "rlxc" : "rlxc-run";
  CLI::App app(compiler ? "rlxc compiles a neural network to machine code, packs it with its weights, and runs it."
                        : "rlxc-run runs the packages that rlxc makes. It holds no compiler.",
               name);
  app.require_subcommand(compiler ? 0 : 1, 1)->set_version_flag("--version", name + " " RLXC_VERSION);
  if (compiler) {
    app.footer(kExamples);
    add_model_options(app, options);
    add_split_option(app, options);
    app.add_option("-o,--output", options.output, "The package to write; with --emit, a file or, for source, a folder");
    app.add_option("--emit", options.emit, "Print a stage in place of a package")
        ->check(CLI::IsMember({"graph", "passes", "plan", "kernels", "source", "ck-ir"}));
    app.add_option("--mode", options.mode, "backward adds that entry point; with --emit=ck-ir, what to lower for")
        ->check(CLI::IsMember({"prefill", "decode", "backward"}));
    CLI::App& tune =
        *app.add_subcommand("tune", "Search for quicker kernels on this device, for later compiles to use");
    add_input_options(tune, options);
    tune.add_option("--budget", options.budget, "How long to search")
        ->type_name("SECONDS")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    CLI::App& command = *app.add_subcommand("cache", "Show the cache, shrink it to its limit, or empty it");
    command.add_option("ACTION", options.cache_action)->required()->check(CLI::IsMember({"info", "prune", "clear"}));
    command.add_option("--cache-dir", options.cache_dir, "The cache (default: RLXC_CACHE_DIR, else the XDG cache)");
    command.add_flag("--json", options.json, "Print one JSON object, and nothing else");
  }

  CLI::App& run_command = *app.add_subcommand("run", "Run a model or package once");
  add_run_options(run_command, options);
  run_command.add_option("-o,--output", options.output, "Write the outputs, by name")->type_name("OUT.npz");
  CLI::App& bench_command =
      *app.add_subcommand("bench", "Time a model or package; missing inputs are seeded random values");
  add_run_options(bench_command, options);
  bench_command.add_option("--runs", options.runs, "Timed runs (default: as many as fit in 2 seconds)")
      ->check(CLI::Range(1, 10'000'000));
  add_report_options(bench_command, options);
  CLI::App& check_command = *app.add_subcommand(
      "check", compiler ? "Test a device, or a model or package on it" : "Test a package against expected outputs");
  add_check_options(check_command, options);
  CLI::App& generate_command = *app.add_subcommand("generate", "Continue a prompt with a language model");
  add_generate_options(generate_command, options);
  CLI::App& chat_command = *app.add_subcommand("chat", "Talk with a language model in the terminal");
  add_chat_options(chat_command, options);
  CLI::App& serve_command = *app.add_subcommand("serve", "Serve a language model or an encoder behind OpenAI's API");
  add_serve_options(serve_command, options);
  CLI::App& embed_command = *app.add_subcommand("embed", "Turn texts into vectors with an encoder");
  add_embed_options(embed_command, options);
  CLI::App& rerank_command = *app.add_subcommand("rerank", "Score texts against a query with a cross-encoder");
  add_embed_options(rerank_command, options);
  rerank_command.add_option("--query", options.query, "What the texts should answer")->required();
  for (CLI::App* command : {&run_command, &bench_command, &generate_command, &serve_command})
    add_split_option(*command, options);
  for (CLI::App* command : {&run_command, &bench_command, &generate_command, &chat_command, &serve_command,
                            &embed_command, &rerank_command}) {
    command->add_flag("--no-verify", options.no_verify, "Load a package without comparing its weights' checksums");
  }

  CLI::App& tokenize_command = *app.add_subcommand("tokenize", "Turn text into a model's token ids, or ids into text");
  add_tokenize_options(tokenize_command, options);

  CLI::App& devices_command = *app.add_subcommand("devices", "List what this machine can run on");
  devices_command.add_flag("--json", options.json, "Print one JSON object, and nothing else");

  PackageArguments package;
  add_package_commands(app, package, options.json, compiler != nullptr);
  add_source_options(*app.get_subcommand("inspect"), options);

  try {
    if (argc == 1) {
      fmt::print(stderr, "{}", app.help());
      return kBadCommandLine;
    }
    refuse_unknown_command(app, argc, argv);
    app.parse(argc, argv);
    if (!devices_command && !(check_command && compiler) && !package.command && options.cache_action.empty() &&
        options.model.empty())
      throw CLI::RequiredError("MODEL");
    options.check();
    refuse_shared_outputs(options);
    if (options.mode == kBackwardEntry) {
      options.entry = options.mode;
    } else if (!options.mode.empty() && options.emit != "ck-ir") {
      throw CLI::RequiresError("--mode " + options.mode, "--emit=ck-ir");
    }
    if (app.get_subcommands().empty() && options.output.empty() && options.emit.empty()) {
      throw CLI::ValidationError(
          fmt::format("'{}' is not a command, and compiling it needs -o OUT.rlxp or --emit", options.model));
    }
  } catch (const CLI::Success& request) {
    app.exit(request);
    flush_output();
    return kDone;
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "error: {0}\n  Fix: see `{1} --help`, or `{1} COMMAND --help`\n", error.what(), name);
    return kBadCommandLine;
  } catch (const Error& error) {
    fmt::print(stderr, "error: {}; see `{} --help`\n", error.what(), name);
    return kBadCommandLine;
  }
  if (!options.prompt_file.empty()) options.prompts.push_back(read_text(options.prompt_file));
  if (generate_command || chat_command || serve_command) prefer_folder_of_onnx_file(options);
  if (package.command) {
    package.options.dims = options.dims;
    options.model = package.options.package;
    const bool is_of_model = compiler && package.command == inspect && !is_package(options.model);
    const Report report =
        is_of_model ? describe(compiler->compile_only(options), {}) : package.command(package.options);
    fmt::print("{}", options.json ? report.json : report.text);
  } else if (tokenize_command) {
    tokenize(options, compiler);
  } else if (embed_command || rerank_command) {
    embed(options, compiler);
  } else if (chat_command) {
    chat(options, compiler);
  } else if (serve_command) {
    join_job(options);
    serve_model(options, compiler);
  } else if (check_command) {
    check(options, compiler);
  } else if (compiler && app.got_subcommand("tune")) {
    compiler->tune(options);
  } else if (run_command || bench_command || generate_command) {
    join_job(options);
    (run_command ? run : bench_command ? bench : generate)(options, compiler);
  } else {
    (devices_command ? devices : options.cache_action.empty() ? compiler->compile : compiler->cache)(options);
  }
  flush_output();
  leave_job();
  return kDone;
}

}  // namespace

int run_command_line(int argc, char** argv, const CompilerCommands* compiler) try {
  hold_closed_streams();
  try {
    ExitStatus status = kDone;
    const InputFiles inputs;
    inputs.during([&] { status = dispatch(argc, argv, compiler); });
    return status;
  } catch (const std::system_error&) {
    flush_output();  // A long text fails while it is printed, and this says so more plainly.
    throw;
  }
} catch (const Error& error) {
  return report_failure(error.what(), dynamic_cast<const DeviceError*>(&error) ? kNoDevice : kBadInput);
} catch (const std::exception& error) {
  return report_failure(error.what() + std::string("\n  Fix: check the files named, and report this if they are sound"),
                        kBadInput);
}

}  // namespace rlxc::cli
