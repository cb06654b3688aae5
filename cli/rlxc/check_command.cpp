#include <algorithm>
#include <cmath>
#include <filesystem>

#include "cli/common/inputs.h"
#include "cli/common/npz.h"
#include "cli/common/output.h"
#include "cli/report/html.h"
#include "cli/rlxc/shared.h"
#include "compiler/check/first_mismatch.h"
#include "compiler/check/self_test.h"
#include "compiler/frontend/onnx/tensor_file.h"
#include "compiler/graph/evaluate.h"
#include "compiler/graph/text_form.h"
#include "runtime/session/context.h"

namespace rlxc::cli {
namespace {

// One for each output.
struct Verdict {
  std::string name;
  Difference difference;
  double tolerance;

  bool is_ok() const { return difference.error <= tolerance; }
};

struct Findings {
  Json where;
  std::vector<Verdict> verdicts;
  std::optional<Mismatch> first_mismatch;
};

// A lone array without a name is for the output whose place it has among the arguments.
NamedArrays read_expectation(const std::string& argument, size_t place, const Executable& executable) {
  const auto named = [](const std::string& name, const std::string& path) {
    return NamedArrays{{name, read_array(path, onnx::parse_tensor_file)}};
  };
  for (const auto& [name, value] : executable.outputs) {
    if (argument.starts_with(name + "=")) return named(name, argument.substr(name.size() + 1));
  }
  if (argument.find('=') != std::string::npos && !std::filesystem::exists(argument)) {
    throw Error("'{}' is neither a file nor NAME=FILE for an output", argument)
        .fix("name {}", join(executable.outputs, " or ", [](const auto& output) { return quote(output.name); }));
  }
  if (is_npz(Blob::map_file(argument))) return read_npz(argument);
  if (place < executable.outputs.size()) return named(executable.outputs[place].name, argument);
  throw Error("the model has no output left for '{}'", argument).fix("give --expect once for each output");
}

std::vector<Array> read_expected(const std::vector<std::string>& arguments, const Executable& executable) {
  Arrays given;
  for (size_t place = 0; place < arguments.size(); ++place) {
    for (const auto& [name, array] : read_expectation(arguments[place], place, executable)) {
      if (!given.emplace(name, array).second) throw Error("output '{}' is expected twice", name).fix("give it once");
    }
  }
  std::vector<Array> expected;
  for (const auto& [name, value] : executable.outputs) {
    if (!given.contains(name)) throw Error("--expect lacks the output '{}'", name).fix("give every output");
    expected.push_back(given.at(name));
  }
  return expected;
}

void check_model(Compiler compiler, const Options& options, Findings& findings) {
  const Loaded loaded = load_model(compiler.source(options.entry), options);
  const Executable& executable = loaded.model.executable();
  const Compilation& compiled = compiler.compilation_for(executable.target, options.entry);
  findings.where = {{"target", executable.target}, {"arch", executable.arch}, {"device", loaded.device->description()}};

  Arrays inputs = read_inputs(options, onnx::parse_tensor_file);
  add_random_inputs(executable, options, inputs);
  Context context(loaded.model);
  const std::span<const Array> outputs = context.run(inputs);
  const std::vector<Array> expected = options.expect.empty() ? evaluate(compiler.graph(options.entry), inputs)
                                                             : read_expected(options.expect, executable);

  const double tolerance =
      options.tolerance.value_or(usual_tolerance(compiled.graph(), parse_precision(options.precision)));
  bool is_ok = true;
  for (size_t i = 0; i < outputs.size(); ++i) {
    findings.verdicts.push_back({executable.outputs[i].name, compare(outputs[i], expected[i]), tolerance});
    is_ok = is_ok && findings.verdicts.back().is_ok();
  }
  if (is_ok || findings.first_mismatch) return;
  findings.first_mismatch =
      find_first_mismatch(compiled, executable, *loaded.device, inputs, context.bindings(), tolerance);
}

std::string describe_verdict(const Verdict& verdict) {
  const std::string figures =
      fmt::format("error {:.1e}, tolerance {:.1e}", verdict.difference.error, verdict.tolerance);
  return verdict.is_ok() ? figures : fmt::format("{}: {}", figures, verdict.difference.detail);
}

std::string describe_mismatch(const std::optional<Mismatch>& mismatch) {
  if (!mismatch) return "no one kernel is wrong by itself";
  return fmt::format("the first wrong kernel is {}, from {}: {}", mismatch->kernel, join(mismatch->sources, " ", quote),
                     mismatch->difference.detail);
}

std::string junit_text(const Findings& findings, int64_t failures) {
  const std::string suite = "rlxc.check." + findings.where["target"].get<std::string>();
  std::string text =
      fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"{}\" tests=\"{}\" failures=\"{}\">\n",
                  suite, findings.verdicts.size(), failures);
  for (const Verdict& verdict : findings.verdicts) {
    const std::string failure = fmt::format("<failure message=\"{}\">{}</failure>", escaped(describe_verdict(verdict)),
                                            escaped(describe_mismatch(findings.first_mismatch)));
    text += fmt::format("  <testcase classname=\"{}\" name=\"{}\">{}</testcase>\n", suite, escaped(quote(verdict.name)),
                        verdict.is_ok() ? "" : failure);
  }
  return text + "</testsuite>\n";
}

Json write_reproduction(const Mismatch& mismatch, const std::filesystem::path& folder, const Options& options) {
  const std::string graph = folder / "graph.txt", inputs = folder / "inputs.npz";
  std::set<std::string> sources(options.input_archives.begin(), options.input_archives.end());
  sources.insert(options.expect.begin(), options.expect.end());
  sources.insert(options.model);
  for (const std::string& path : {graph, inputs}) refuse_to_overwrite(path, sources);
  std::filesystem::create_directories(folder);
  write_file(graph, to_text(mismatch.graph));
  write_npz(inputs, {mismatch.inputs.begin(), mismatch.inputs.end()});
  return {{"graph", graph}, {"inputs", inputs}};
}

}  // namespace

void check(const Options& given) {
  Options options = given;
  options.no_fallback = true;  // The CPU passing says nothing of the target that was asked for.
  Findings findings;
  if (options.model.empty()) {
    for (auto& [name, graph] : self_test_graphs()) {
      check_model({std::move(graph), "", options, parse_precision(options.precision)}, options, findings);
    }
  } else {
    check_model(open_compiler(options), options, findings);
  }

  const int64_t failures = std::ranges::count(findings.verdicts, false, &Verdict::is_ok);
  if (!options.junit.empty()) write_file(options.junit, junit_text(findings, failures));
  Json report = findings.where;
  report.update({{"ok", failures == 0}, {"outputs", Json::array()}, {"wrong_kernel", nullptr}});
  for (const Verdict& verdict : findings.verdicts) {
    report["outputs"].push_back({{"name", verdict.name},
                                 {"ok", verdict.is_ok()},
                                 {"error", verdict.difference.error},
                                 {"tolerance", verdict.tolerance},
                                 {"detail", verdict.difference.detail}});
    if (!options.json)
      fmt::print("{} {}: {}\n", verdict.is_ok() ? "ok  " : "FAIL", quote(verdict.name), describe_verdict(verdict));
  }
  Json& wrong = report["wrong_kernel"];
  if (findings.first_mismatch) {
    wrong = {{"name", findings.first_mismatch->kernel},
             {"sources", findings.first_mismatch->sources},
             {"detail", findings.first_mismatch->difference.detail}};
    // Checking a reproduction must not replace it.
    std::error_code absent;
    const bool is_reproduction =
        std::filesystem::equivalent(options.model, std::filesystem::path(options.reproduction) / "graph.txt", absent);
    if (!is_reproduction) wrong.update(write_reproduction(*findings.first_mismatch, options.reproduction, options));
  }
  if (options.json) fmt::print("{}", json_text(report));
  if (failures == 0) return;

  const Error mismatch("{} of {} outputs differ on {}; {}", failures, findings.verdicts.size(),
                       findings.where["device"].get<std::string>(), describe_mismatch(findings.first_mismatch));
  if (findings.first_mismatch) throw mismatch.fix("report it with '{}', which reproduces it", options.reproduction);
  throw mismatch.fix("{}if the model magnifies rounding, raise --tolerance; otherwise report it with the model",
                     options.expect.empty() ? "" : "check that --expect is for these inputs; ");
}

}  // namespace rlxc::cli
