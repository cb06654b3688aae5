#include <algorithm>
#include <filesystem>

#include "cli/common/findings.h"
#include "cli/common/inputs.h"
#include "cli/common/npz.h"
#include "cli/report/html.h"
#include "runtime/base/output_file.h"
#include "runtime/session/context.h"

namespace rlxc::cli {
namespace {

// A lone array without a name is for the output whose place it has among the arguments.
NamedArrays read_expectation(const std::string& argument, size_t place, const std::vector<std::string>& names,
                             TensorParser parse) {
  const auto named = [&](const std::string& name, const std::string& path) {
    return NamedArrays{{name, read_array(path, parse)}};
  };
  for (const std::string& name : names) {
    if (argument.starts_with(name + "=")) return named(name, argument.substr(name.size() + 1));
  }
  if (argument.find('=') != std::string::npos && !std::filesystem::exists(argument)) {
    throw Error("'{}' is neither a file nor NAME=FILE for an output", argument)
        .fix("name {}", join(names, " or ", quote));
  }
  if (is_npz(Blob::map_file(argument))) return read_npz(argument);
  if (place < names.size()) return named(names[place], argument);
  throw Error("the model has no output left for '{}'", argument).fix("give --expect once for each output");
}

std::string describe_verdict(const Verdict& verdict) {
  const std::string figures =
      fmt::format("error {:.1e}, tolerance {:.1e}", verdict.difference.error, verdict.tolerance);
  return verdict.is_ok() ? figures : fmt::format("{}: {}", figures, verdict.difference.detail);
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
                                            escaped(findings.cause));
    text += fmt::format("  <testcase classname=\"{}\" name=\"{}\">{}</testcase>\n", suite, escaped(quote(verdict.name)),
                        verdict.is_ok() ? "" : failure);
  }
  return junit_suite(suite, findings.verdicts.size(), failures, 0, text);
}

Findings check_package(const Options& options, const CompilerCommands* compiler) {
  const TensorParser parse = compiler ? compiler->parse_onnx_tensor : nullptr;
  Arrays inputs = read_inputs(options, parse);
  CacheOutcome cache;
  const Loaded loaded = open_model(options, compiler, cache);
  if (options.expect.empty()) {
    throw Error("a compiled package has no graph to evaluate")
        .fix("give its outputs with --expect, as `rlxc run MODEL -o OUT.npz` writes them");
  }
  std::vector<std::string> names;
  for (const Executable::Output& output : loaded.model.executable().outputs) names.push_back(output.name);
  const std::vector<Array> expected = read_expected(options, names, parse);
  add_random_inputs(loaded.model.executable(), options, inputs);
  Context context(loaded.model);
  context.fix_draw(Draw());
  const std::span<const Array> outputs = context.run(inputs);
  const double tolerance = options.tolerance.value_or(usual_tolerance(context.served().model().executable().rounding));
  Findings findings{where_it_runs(loaded.model), {}, "`rlxc check` on the original model can find a wrong kernel", {}};
  for (size_t i = 0; i < outputs.size(); ++i)
    findings.verdicts.push_back({names[i], compare(outputs[i], expected[i]), tolerance});
  return findings;
}

Findings check_any(const Options& options, const CompilerCommands* compiler) try {
  const bool is_compiled = is_package(options.model) && Model::is_compiled(open_package(options.model, false));
  return compiler && !is_compiled ? compiler->check(options) : check_package(options, compiler);
} catch (const DeviceError& error) {
  if (!options.junit.empty()) write_file(options.junit, junit_of_missing_device(options, error));
  throw;
}

}  // namespace

Json where_it_runs(const Model& model) {
  return {{"target", model.executable().target},
          {"arch", model.executable().arch},
          {"device", model.device().description()}};
}

std::vector<Array> read_expected(const Options& options, const std::vector<std::string>& names, TensorParser parse) {
  if (options.expect.empty()) return {};
  Arrays given;
  for (size_t place = 0; place < options.expect.size(); ++place) {
    for (const auto& [name, array] : read_expectation(options.expect[place], place, names, parse)) {
      if (!given.emplace(name, array).second) throw Error("output '{}' is expected twice", name).fix("give it once");
    }
  }
  std::vector<Array> expected;
  for (const std::string& name : names) {
    if (!given.contains(name)) throw Error("--expect lacks the output '{}'", name).fix("give every output");
    expected.push_back(given.at(name));
  }
  return expected;
}

void check(Options options, const CompilerCommands* compiler) {
  options.no_fallback = true;  // The CPU passing says nothing of the target that was asked for.
  const Findings findings = check_any(options, compiler);

  const int64_t failures = std::ranges::count(findings.verdicts, false, &Verdict::is_ok);
  if (!options.junit.empty()) write_file(options.junit, junit_text(findings, failures));
  Json report = findings.where;
  report.update({{"ok", failures == 0}, {"outputs", Json::array()}, {"wrong_kernel", findings.wrong_kernel}});
  for (const Verdict& verdict : findings.verdicts) {
    report["outputs"].push_back({{"name", verdict.name},
                                 {"ok", verdict.is_ok()},
                                 {"error", verdict.difference.error},
                                 {"tolerance", verdict.tolerance},
                                 {"detail", verdict.difference.detail}});
    if (!options.json)
      fmt::print("{} {}: {}\n", verdict.is_ok() ? "ok  " : "FAIL", quote(verdict.name), describe_verdict(verdict));
  }
  if (options.json) fmt::print("{}", json_text(report));
  if (failures == 0) return;

  const Error mismatch("{} of {} outputs differ on {}; {}", failures, findings.verdicts.size(),
                       findings.where["device"].get<std::string>(), findings.cause);
  if (!findings.wrong_kernel.is_null())
    throw mismatch.fix("report it with '{}', which reproduces it", options.reproduction);
  throw mismatch.fix("{}if the model magnifies rounding, raise --tolerance; otherwise report it with the model",
                     options.expect.empty() ? "" : "check that --expect is for these inputs; ");
}

}  // namespace rlxc::cli
