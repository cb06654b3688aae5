#pragma once

// The arguments that several commands share. These files are headers so that the parser is compiled once.

#include <CLI/CLI.hpp>
#include <regex>

#include "cli/common/commands.h"

namespace rlxc::cli {

inline void add_repeatable(CLI::App& command, const std::string& flag, const std::string& form,
                           const std::string& pattern, const std::string& help,
                           const std::function<void(const std::smatch&)>& take) {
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

// What decides the executable that a model becomes.
inline void add_source_options(CLI::App& command, Options& options) {
  command
      .add_option("--target", options.targets,
                  "Where it runs (default: auto, which is CUDA, then a Vulkan GPU, then the CPU)")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_repeatable(command, "--dim", "NAME=N or NAME=LOW..HIGH", R"((.+)=(\d{1,10})(?:\.\.(\d{1,10}))?)",
                 "Pin or bound a symbolic extent", [&](const std::smatch& parts) {
                   options.dims[parts[1]] = {std::stoll(parts[2]), std::stoll(parts[parts[3].matched ? 3 : 2])};
                 });
  command
      .add_option("--weights", options.weights,
                  "The tensors of a CK IR file or an RLX graph, or which of a folder's ONNX decoders to use")
      ->type_name("FOLDER_OR_FILE");
  command.add_option("--kernel", options.kernels, "Kernel text, for one of an ONNX model's operators")
      ->type_name("FILE")
      ->allow_extra_args(false);
}

inline void add_model_options(CLI::App& command, Options& options) {
  command.add_option(
      "MODEL", options.model,
      "An ONNX or GGUF file, a Hugging Face folder, CK IR, an RLX graph or package, graph or kernel text or, to "
      "run it, a compiled package");
  add_source_options(command, options);
  command
      .add_option("--rlx-dialect", options.rlx_dialect, "How a binary RLX graph numbers its ops (default: detected)")
      ->check(CLI::IsMember({"A", "B"}));
  command
      .add_option("--arch", options.archs,
                  "Instruction sets or Vulkan profiles (default: a portable set for a package, native to run)")
      ->delimiter(',')
      ->allow_extra_args(false);
  command
      .add_option("--precision", options.precision,
                  "The narrowest type that products and the KV cache may use (default: the model's own)")
      ->check(CLI::IsMember({"f32", "tf32", "f16", "bf16"}));
  command.add_option("--quantize", options.quantize, "Round the model's matrices to blocks of 8 or 4 bits")
      ->check(CLI::IsMember({"q8_0", "q4_0"}));
  command.add_option("--threads", options.threads, "Threads for kernels (default: all that the process may use)")
      ->check(CLI::Range(1, 256));
  command.add_flag("--no-fallback", options.no_fallback,
                   "Running: a missing device is an error. Compiling: leave out the CPU code of a GPU package");
  command.add_option("--tuning", options.tuning, "The records of `rlxc tune` (default: tuning.json in the cache)")
      ->type_name("FILE.json");
  command.add_flag("--no-cache", options.no_cache, "Neither read nor keep compiled code");
  command.add_option("--cache-dir", options.cache_dir,
                     "Where compiled code is kept (default: RLXC_CACHE_DIR, else the XDG cache)");
  command.add_flag("--json", options.json, "Print one JSON object, and nothing else");
}

inline void add_split_option(CLI::App& command, Options& options) {
  command
      .add_option("--tensor-parallel", options.tensor_parallel,
                  "Split a language model among this many ranks, which `mpirun` starts")
      ->check(CLI::Range(int64_t{1}, kMostRanks));
}

inline void add_device_options(CLI::App& command, Options& options) {
  add_model_options(command, options);
  command.add_option("--device", options.device, "Which of the target's devices (default: the first that works)")
      ->check(CLI::NonNegativeNumber);
}

}  // namespace rlxc::cli
