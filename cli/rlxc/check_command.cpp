// `check` for a model that the compiler reads: against the evaluator, and with a search for the wrong kernel.

#include <algorithm>
#include <filesystem>

#include "cli/common/findings.h"
#include "cli/common/inputs.h"
#include "cli/common/npz.h"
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

void check_model(Compiler compiler, Arrays inputs, const Options& options, Findings& findings,
                 std::optional<Mismatch>& first) {
  const Graph& graph = compiler.graph(options.entry);
  std::vector<std::string> names;
  std::ranges::transform(graph.outputs, std::back_inserter(names), &Graph::Output::name);
  const std::vector<Array> given = read_expected(options, names, onnx::parse_tensor_file);
  const Loaded loaded = load_model(compiler.source(options.entry), options);
  const Executable& executable = loaded.model.executable();
  const Compilation& compiled = compiler.compilation_for(executable.target, options.entry);
  findings.where = where_it_runs(loaded.model);

  add_random_inputs(executable, options, inputs);
  Context context(loaded.model);
  context.fix_draw(Draw());
  const std::span<const Array> outputs = context.run(inputs);
  if (const Dropped& dropped = context.dropped(); !dropped.empty()) {
    return check_model(compiler.alternative(dropped), context.served().model().with_defaults(inputs), options, findings,
                       first);
  }

  Target target = compiled.backend().target(executable.arch);
  target.precision = compiled.precision();
  const Arithmetic arithmetic(compiled.graph(), target);
  const double tolerance = options.tolerance.value_or(arithmetic.tolerance());
  std::vector<ExactArray> exact;
  if (given.empty() || is_quick_to_evaluate(graph, executable, context.bindings()))
    exact = evaluate_with_slack(graph, inputs, arithmetic);
  bool is_ok = true;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array expected = given.empty() ? to_array(exact[i]) : given[i];
    const Difference difference = exact.empty() ? compare(outputs[i], expected)
                                                : compare(outputs[i], expected, exact[i].slack, arithmetic.tolerance());
    findings.verdicts.push_back({executable.outputs[i].name, difference, tolerance});
    is_ok = is_ok && findings.verdicts.back().is_ok();
  }
  if (is_ok || first) return;
  first = find_first_mismatch(compiled, executable, *loaded.device, inputs, context.bindings(), arithmetic, tolerance);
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

Findings check(const Options& options) {
  Findings findings;
  std::optional<Mismatch> first;
  const Arrays inputs = read_inputs(options, onnx::parse_tensor_file);
  if (options.model.empty()) {
    for (auto& [name, graph] : self_test_graphs()) {
      check_model({std::move(graph), "", options, parse_precision(options.precision)}, inputs, options, findings,
                  first);
    }
  } else {
    check_model(open_compiler(options), inputs, options, findings, first);
  }
  findings.cause = "no one kernel is wrong by itself";
  if (!first) return findings;
  findings.cause = fmt::format("the first wrong kernel is {}, from {}: {}", first->kernel,
                               join(first->sources, " ", quote), first->difference.detail);
  findings.wrong_kernel = {{"name", first->kernel}, {"sources", first->sources}, {"detail", first->difference.detail}};
  // Checking a reproduction must not replace it.
  std::error_code absent;
  if (!std::filesystem::equivalent(options.model, std::filesystem::path(options.reproduction) / "graph.txt", absent))
    findings.wrong_kernel.update(write_reproduction(*first, options.reproduction, options));
  return findings;
}

}  // namespace rlxc::cli
