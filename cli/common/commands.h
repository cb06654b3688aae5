#pragma once

#include "backends/registry/load_model.h"
#include "runtime/generate/generator.h"
#include "serve/options.h"

namespace rlxc::cli {

struct Options : TargetOptions {
  std::string model, output;
  std::map<std::string, Range> dims;
  std::string emit, trace, precision, quantize, weights, rlx_dialect, cache_action, mode;
  std::string entry = std::string(kMainEntry);
  std::vector<std::pair<std::string, std::string>> inputs;  // Names and files.
  std::vector<std::string> input_archives;
  std::vector<std::string> prompts;  // Only the encoders' commands take several.
  std::string prompt_file, lines_file, messages_file, chat_template;
  std::optional<std::string> query, system;
  serve::ServeOptions server;
  std::string api_key_file;
  bool no_special = false;
  Ints tokens;
  GenerationOptions generation;
  SamplingChoices sampling;
  bool uses_model_defaults = false;
  std::string schema, features;  // Files.
  int runs = 0;
  double budget = 60;       // In seconds.
  int tensor_parallel = 0;  // If it was not given.
  bool json = false;
  std::vector<std::string> kernels;
  std::string report;
  std::vector<double> ceilings;     // GFLOP/s and GB/s, or neither.
  std::vector<std::string> expect;  // Each is FILE or NAME=FILE.
  std::string junit, reproduction = "rlxc-mismatch";
  std::optional<double> tolerance;

  std::vector<std::string> output_paths() const {
    std::vector<std::string> paths = {output, trace, report, junit};
    std::erase(paths, "");
    return paths;
  }
};

struct CacheOutcome {
  std::string state = "off", miss_reason;
};

struct Findings;
using TensorParser = Array (*)(const Blob& file, const std::string& path);

// What `rlxc` has and `rlxc-run` lacks.
struct CompilerCommands {
  void (*compile)(const Options&);
  Loaded (*compile_and_load)(const Options&, CacheOutcome&);
  Executable (*compile_only)(const Options&);
  void (*cache)(const Options&);
  Executable (*with_source)(const Options&, const Executable&);  // The same, with text in place of its code.
  Findings (*check)(const Options&);
  void (*tune)(const Options&);
  TensorParser parse_onnx_tensor;
  Blobs (*read_tokenizer)(const std::string& path);
};

// Returns the exit status.
int run_command_line(int argc, char** argv, const CompilerCommands* compiler);

// A package as it is, and anything else through the compiler. With --tensor-parallel, it is split for just this job.
Loaded open_model(const Options& options, const CompilerCommands* compiler, CacheOutcome& cache);

void generate(const Options& options, const CompilerCommands* compiler);
void chat(const Options& options, const CompilerCommands* compiler);
void serve_model(const Options& options, const CompilerCommands* compiler);
void embed(const Options& options, const CompilerCommands* compiler);  // With a query, it reranks.
void tokenize(const Options& options, const CompilerCommands* compiler);
void run(const Options& options, const CompilerCommands* compiler);
void bench(const Options& options, const CompilerCommands* compiler);
void check(Options options, const CompilerCommands* compiler);
void devices(const Options& options);

}  // namespace rlxc::cli
