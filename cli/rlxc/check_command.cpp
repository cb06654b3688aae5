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
#include "runtime/base/output_file.h"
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
NamedArrays read_expectation(const std::string& argument, size_t place, const Graph& graph) {
  const auto named = [](const std::string& name, const std::string& path) {
    return NamedArrays{{name, read_array(path, onnx::parse_tensor_file)}};
  };
  for (const auto& [name, value] : graph.outputs) {
    if (argument.starts_with(name + "=")) return named(name, argument.substr(name.size() + 1));
  }
  if (argument.find('=') != std::string::npos && !std::filesystem::exists(argument)) {
    throw Error("'{}' is neither a file nor NAME=FILE for an output", argument)
        .fix("name {}", join(graph.outputs, " or ", [](const auto& output) { return quote(output.name); }));
  }
  if (is_npz(Blob::map_file(argument))) return read_npz(argument);
  if (place < graph.outputs.size()) return named(graph.outputs[place].name, argument);
  throw Error("the model has no output left for '{}'", argument).fix("give --expect once for each output");
}

std::vector<Array> read_expected(const std::vector<std::string>& arguments, const Graph& graph) {
  Arrays given;
  for (size_t place = 0; place < arguments.size(); ++place) {
    for (const auto& [name, array] : read_expectation(arguments[place], place, graph)) {
      if (!given.emplace(name, array).second) throw Error("output '{}' is expected twice", name).fix("give it once");
    }
  }
  std::vector<Array> expected;
  for (const auto& [name, value] : graph.outputs) {
    if (!given.contains(name)) throw Error("--expect lacks the output '{}'", name).fix("give every output");
    expected.push_back(given.at(name));
  }
  return expected;
}

// Given what is expected, the evaluator is needed only for the slack, and is left out unless it takes a few seconds.
bool is_quick_to_evaluate(const Graph& graph, const Executable& executable, const Bindings& bindings) {
  constexpr double kMostWork = 1e8;
  if (std::ranges::count(graph.nodes, OpKind::Custom, &Node::op) > 0 || !executable.controls.empty()) return false;
  double work = 0;
  for (const auto& [name, weight] : graph.weights) work += static_cast<double>(weight.array.data.size());
  for (const Executable::Dispatch& step : executable.main)
    work += static_cast<double>((step.flops + step.bytes * 8).evaluate(bindings));
  return work <= kMostWork;
}

void check_model(Compiler compiler, Arrays inputs, const Options& options, Findings& findings) {
  const Graph& graph = compiler.graph(options.entry);
  const std::vector<Array> given = options.expect.empty() ? std::vector<Array>() : read_expected(options.expect, graph);
  const Loaded loaded = load_model(compiler.source(options.entry), options);
  const Executable& executable = loaded.model.executable();
  const Compilation& compiled = compiler.compilation_for(executable.target, options.entry);
  findings.where = {{"target", executable.target}, {"arch", executable.arch}, {"device", loaded.device->description()}};

  add_random_inputs(executable, options, inputs);
  Context context(loaded.model);
  context.fix_draw(Draw());
  const std::span<const Array> outputs = context.run(inputs);
  if (const Dropped& dropped = context.dropped(); !dropped.empty()) {
    return check_model(compiler.alternative(dropped), context.served().model().with_defaults(inputs), options,
                       findings);
  }

  Target target = compiled.backend().target(executable.arch);
  target.precision = compiled.precision();
  const Arithmetic arithmetic(compiled.graph(), target);
  const double tolerance = options.tolerance.value_or(arithmetic.tolerance);
  std::vector<ExactArray> exact;
  if (given.empty() || is_quick_to_evaluate(graph, executable, context.bindings()))
    exact = evaluate_with_slack(graph, inputs, arithmetic);
  bool is_ok = true;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array expected = given.empty() ? to_array(exact[i]) : given[i];
    const Difference difference = exact.empty() ? compare(outputs[i], expected)
                                                : compare(outputs[i], expected, exact[i].slack, arithmetic.tolerance);
    findings.verdicts.push_back({executable.outputs[i].name, difference, tolerance});
    is_ok = is_ok && findings.verdicts.back().is_ok();
  }
  if (is_ok || findings.first_mismatch) return;
  findings.first_mismatch =
      find_first_mismatch(compiled, executable, *loaded.device, inputs, context.bindings(), arithmetic, tolerance);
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

std::string junit_suite(const std::string& name, size_t tests, int64_t failures, int errors, const std::string& cases) {
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      "<testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"{}\">\n{}</testsuite>\n",
      name, tests, failures, errors, cases);
}

std::string junit_of_missing_device(const Options& options, const DeviceError& error) {
  const std::string suite = "rlxc.check." + join(options.targets, ",");
  return junit_suite(
      suite, 1, 0, 1,
      fmt::format("  <testcase classname=\"{}\" name=\"device\"><error message=\"{}\">{}</error></testcase>\n", suite,
                  escaped(error.cause()), escaped(error.what())));
}

std::string junit_text(const Findings& findings, int64_t failures) {
  const std::string suite = "rlxc.check." + findings.where["target"].get<std::string>();
  std::string text;
  for (const Verdict& verdict : findings.verdicts) {
    const std::string failure = fmt::format("<failure message=\"{}\">{}</failure>", escaped(describe_verdict(verdict)),
                                            escaped(describe_mismatch(findings.first_mismatch)));
    text += fmt::format("  <testcase classname=\"{}\" name=\"{}\">{}</testcase>\n", suite, escaped(quote(verdict.name)),
                        verdict.is_ok() ? "" : failure);
  }
  return junit_suite(suite, findings.verdicts.size(), failures, 0, text);
}

Findings check_all(const Options& options) try {
  Findings findings;
  const Arrays inputs = read_inputs(options, onnx::parse_tensor_file);
  if (options.model.empty()) {
    for (auto& [name, graph] : self_test_graphs()) {
      check_model({std::move(graph), "", options, parse_precision(options.precision)}, inputs, options, findings);
    }
  } else {
    check_model(open_compiler(options), inputs, options, findings);
  }
  return findings;
} catch (const DeviceError& error) {
  if (!options.junit.empty()) write_file(options.junit, junit_of_missing_device(options, error));
  throw;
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
  const Findings findings = check_all(options);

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
