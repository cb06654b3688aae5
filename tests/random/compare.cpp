#include <algorithm>

#include "compiler/graph/text_form.h"
#include "runtime/session/context.h"
#include "tests/guarded_device.h"
#include "tests/random/estimate.h"

namespace rlxc::trials {
namespace {

constexpr int64_t kMostShown = 48;

std::string shown(DType dtype, Scalar x) {
  return is_float(dtype) ? fmt::format("{:.9g}", x.real) : std::to_string(x.integer);
}

bool is_bound_by_input(const Graph& graph, const Symbol& symbol) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.op == OpKind::Input && std::ranges::count(node.type.shape, Dim(symbol)) > 0;
  });
}

std::string first_difference(const Array& got, const Estimate& expected, Tally& tally) {
  if (got.dtype != expected.value.dtype || got.shape != expected.value.shape) {
    return fmt::format("it is {}, not {}{}", got.type(), expected.value.dtype, Shape::of(expected.value.shape));
  }
  for (int64_t i = 0; i < got.size(); ++i) {
    const Scalar a = got.get(i), b = expected.value.elements[i];
    const double error = expected.error.elements[i].real, part = error / std::max(1.0, std::abs(b.real));
    ++(error == 0 ? tally.exact : part <= 1e-4 ? tally.tight : part <= 1.0 / 16 ? tally.coarse : tally.uncompared);
    if (error == kUnknown || (a.integer == b.integer && distance(a.real, b.real) <= error)) continue;
    return fmt::format("element {} is {}, not {} to within {:.2g}", Shape::of(got.shape).unflatten(i),
                       shown(got.dtype, a), shown(got.dtype, b), error);
  }
  return "";
}

}  // namespace

Runner runner_on(const Device& device, const Target& target) {
  return [&device, target](const Trial& trial) {
    const Compilation compilation(parse_graph(to_text(trial.graph)), find_backend(device.target()), trial.precision);
    const test::GuardedDevice guarded(device);
    const Model model(compilation.generate(target), compilation.weights(), guarded);
    std::vector<std::vector<Array>> results;
    for (const Run& run : trial.runs) {
      Context context(model);
      for (const Symbol& symbol : trial.graph.symbols) {
        if (!is_bound_by_input(trial.graph, symbol)) context.set(symbol.name, run.bindings.at(symbol.name));
      }
      results.emplace_back();
      for (const Array& output : context.run(run.inputs)) {
        results.back().push_back({output.dtype, output.shape, Blob::copy(output.data.view())});
      }
    }
    if (!guarded.are_guards_intact()) throw Error("a kernel wrote outside its result");
    return results;
  };
}

std::optional<Fault> find_fault(const Trial& trial, const Runner& runner, Tally& tally) {
  std::vector<std::vector<Array>> results;
  try {
    results = runner(trial);
  } catch (const std::exception& error) {
    return Fault{false, error.what()};
  }
  for (size_t run = 0; run < trial.runs.size(); ++run) {
    Estimator estimator(trial.graph, trial.runs[run]);
    for (size_t output = 0; const auto& [name, node] : trial.graph.outputs) {
      const std::string difference = first_difference(results[run][output++], estimator[node], tally);
      if (!difference.empty()) return Fault{true, fmt::format("output {} of run {}: {}", name, run, difference)};
    }
  }
  return {};
}

std::string to_string(const Trial& trial) {
  std::string text = to_text(trial.graph) + (trial.precision == Precision::F32 ? "# --precision f32\n" : "");
  for (const Run& run : trial.runs) {
    text += "# A run";
    for (const Symbol& symbol : trial.graph.symbols) {
      text += fmt::format(", {} = {}", symbol.name, run.bindings.at(symbol.name));
    }
    for (const auto& [name, array] : run.inputs) {
      text += fmt::format("\n#   {} =", name);
      for (int64_t i = 0; i < std::min(array.size(), kMostShown); ++i) text += " " + shown(array.dtype, array.get(i));
      if (array.size() > kMostShown) text += " ...";
    }
    text += "\n";
  }
  return text;
}

}  // namespace rlxc::trials
