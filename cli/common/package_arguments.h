#pragma once

// The package commands' arguments. This is a header so that the parser, which is slow to compile, is compiled once.

#include <CLI/CLI.hpp>

#include "cli/common/package_commands.h"

namespace rlxc::cli {

struct PackageArguments {
  Report (*command)(const PackageOptions&) = nullptr;  // The one that was given, if any.
  PackageOptions options;
};

template <class Value>
void add_choice(CLI::App& command, const std::string& flag, std::optional<Value>& choice,
                const std::map<std::string, Value>& values, const std::string& help) {
  const auto take = [&choice, values](const std::string& name) { choice = values.at(name); };
  command.add_option_function<std::string>(flag, take, help)->check(CLI::IsMember(values));
}

inline void add_output_package(CLI::App& command, PackageOptions& options) {
  command.add_option("-o,--output", options.output, "OUT.rlxp, OUT.zip or a folder")->required();
  add_choice(command, "--container", options.container,
             {{"flat", Container::Flat}, {"zip", Container::Zip}, {"dir", Container::Directory}},
             "What to write (default: as the name says)");
  add_choice(command, "--toc", options.toc, {{"json", TocEncoding::Json}, {"bincode", TocEncoding::Bincode}},
             "A flat package's table of contents (default: as the input's)");
}

inline void add_tier_rules(CLI::App& command, TierRules& rules) {
  const auto add_texts = [&](const char* flag, std::vector<std::string>& texts, const char* help) {
    command.add_option(flag, texts, help)->allow_extra_args(false);
  };
  add_texts("--hot", rules.hot, "Store raw the tensor with this name, or those whose names hold it");
  add_texts("--cold", rules.cold, "Compress whole the tensors whose names hold this");
  add_texts("--warm", rules.warm, "Compress in blocks those whose names hold this (default: experts and LoRA)");
  command
      .add_option_function<uint64_t>(
          "--warm-min-mib", [&rules](uint64_t mib) { rules.warm_from_bytes = mib << 20; },
          "Any other tensor of this size is warm too (default: 16)")
      ->check(CLI::Range(0, 1 << 30));
}

inline void add_package_commands(CLI::App& app, PackageArguments& arguments, bool& json, bool may_write) {
  PackageOptions& options = arguments.options;
  const auto add = [&](const char* name, auto* function, const char* help) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help);
    command.callback([&arguments, function] { arguments.command = function; });
    command.add_option("PACKAGE", options.package, "A flat or ZIP package, or a package's folder")->required();
    command.add_flag("--json", json, "Print one JSON object, and nothing else");
    return command;
  };
  add("inspect", inspect, "Show what a package holds, and what a model takes, gives and needs");
  add("verify", verify, "Decode all of a package and check it");
  if (!may_write) return;
  CLI::App& extract_command = add("extract", extract, "Write the decoded bytes of a tensor or sidecar");
  extract_command.add_option("NAME", options.entry, "The tensor or sidecar")->required();
  extract_command.add_flag("--sidecar", options.entry_is_sidecar, "Take the sidecar, if a tensor has the same name");
  extract_command.add_option("-o,--output", options.output, "The file to write")->required();
  add_output_package(add("convert", convert, "Write a package in another container"), options);
  CLI::App& tier_command = add("tier", tier, "Choose which of a package's tensors are compressed");
  add_output_package(tier_command, options);
  add_tier_rules(tier_command, options.tiers);
}

}  // namespace rlxc::cli
