// The operators that hold graphs.

#include "compiler/frontend/onnx/loops.h"
#include "compiler/graph/control.h"

namespace rlxc::onnx {
namespace {

// Loops and branches pass tensors about. This says how those make up values, some of which may be sequences.
class Structure {
 public:
  explicit Structure(std::span<const Value> values = {}) {
    for (const Value& value : values) {
      lengths_.push_back(value.sequence ? std::ssize(*value.sequence) : value.tensor ? kTensor : kNothing);
    }
  }
  bool operator==(const Structure&) const = default;

  static Results flatten(std::span<const Value> values) {
    Results tensors;
    for (const Value& value : values) {
      if (value.tensor) tensors.push_back(value.tensor);
      if (value.sequence) tensors.insert(tensors.end(), value.sequence->begin(), value.sequence->end());
    }
    return tensors;
  }

  // Any tensors that are left over follow, each as a value.
  Values rebuild(const std::vector<Tensor>& tensors) const {
    Values values;
    auto next = tensors.begin();
    for (const int64_t length : lengths_) {
      Value& value = values.emplace_back();
      if (length == kTensor) value.tensor = *next++;
      if (length < 0) continue;
      value.sequence.emplace(next, next + length);
      next += length;
    }
    while (next != tensors.end()) values.push_back({*next++});
    return values;
  }

 private:
  static constexpr int64_t kTensor = -1, kNothing = -2;
  Ints lengths_;
};

constexpr std::string_view kKnownStructure = "sequences and optionals whose structure is known when compiling";

Results branch(Call& c) {
  const GraphProto then = c.subgraph("then_branch"), otherwise = c.subgraph("else_branch");
  c.need(then.outputs.size() == otherwise.outputs.size(), "branches with the same number of outputs");
  std::optional<Structure> structure;
  const Results results = run_branch(c, c[0], [&](bool holds) {
    const Values values = c.run_graph(holds ? then : otherwise, {}, {});
    c.need(!structure || structure == Structure(values), kKnownStructure);
    structure.emplace(values);
    return Structure::flatten(values);
  });
  return c.give(structure.value_or(Structure()).rebuild(results));
}

// A body's outputs are those that it carries, and then those that it collects.
Trip split_outputs(Call& c, std::span<const Value> outputs, size_t carried) {
  c.need(outputs.size() >= carried, "a body with an output for each carried value");
  return {Structure::flatten(outputs.first(carried)), c.tensors_of(outputs.subspan(carried))};
}

// A loop whose condition starts false makes none.
Dim most_trips(Call& c) {
  const Tensor most = extent(c.graph, INT32_MAX);
  Tensor trips = c.has(0) ? minimum(maximum(cast(reshape(c[0], {}), DType::I64), like(most, 0)), most) : most;
  if (c.has(1)) trips = or_zero(reshape(c[1], {}), trips);
  const auto known = c.folder.elements(trips);
  return known ? known->front() : measure(trips)[0];
}

// Only in a loop that is unrolled may the structure of what is carried change.
Results loop(Call& c) {
  const GraphProto body = c.subgraph("body");
  c.need(!body.outputs.empty(), "a body that gives a condition");
  const std::span<const Value> initial = std::span(c.operands).subspan(std::min<size_t>(2, c.operands.size()));
  Structure structure(initial);
  const auto step = [&](Tensor counter, const std::vector<Tensor>& carried) {
    const std::optional<double> number = constant_value(counter);
    if (number.value_or(0) == 0) structure = Structure(initial);
    Values inputs = structure.rebuild(carried);
    inputs.insert(inputs.begin(), {{counter}, {constant(c.graph, DType::Bool, {.integer = 1})}});
    const Values outputs = c.run_graph(body, inputs, counter);
    Trip trip = split_outputs(c, std::span(outputs).subspan(1), initial.size());
    if (c.has(1)) trip.goes_on = c.tensors_of(std::span(outputs).first(1))[0];
    const Structure before = std::exchange(structure, Structure(std::span(outputs).subspan(1, initial.size())));
    c.need(number || structure == before, kKnownStructure);
    return trip;
  };
  const Results results = run_loop(c, most_trips(c), Structure::flatten(initial), step);
  return c.give(structure.rebuild(results));
}

Results scan_sequences(Call& c, const std::vector<Tensor>& inputs) {
  const int64_t scanned = c.integer("num_scan_inputs"), states = std::ssize(inputs) - scanned;
  c.need(scanned > 0 && states >= 0, "from one scan input to as many as it has inputs");
  const auto setting = [&](std::string_view name, int64_t position) {
    const Ints values = c.integers(name);
    return position < std::ssize(values) ? values[position] : 0;
  };
  std::vector<Tensor> sequences;
  for (int64_t i = 0; i < scanned; ++i) {
    const Tensor given = inputs[states + i],
                 x = move_axis(given, c.axis(setting("scan_input_axes", i), given.rank()), 0);
    sequences.push_back(setting(c.opset < 9 ? "directions" : "scan_input_directions", i) ? reversed(x, 0) : x);
    c.need_equal(x.shape()[0], sequences[0].shape()[0], "scan inputs of one length");
  }
  const GraphProto body = c.subgraph("body");
  const auto step = [&](Tensor counter, std::vector<Tensor> arguments) {
    for (const Tensor sequence : sequences) arguments.push_back(entry_at(c, sequence, counter));
    const Values outputs = c.run_graph(body, Structure().rebuild(arguments), counter);
    c.tensors_of(outputs);
    return split_outputs(c, outputs, states);
  };
  Results results = run_loop(c, Dim(sequences[0].shape()[0]), {inputs.begin(), inputs.begin() + states}, step);
  for (int64_t i = 0; states + i < std::ssize(results); ++i) {
    Tensor& y = results[states + i];
    if (setting("scan_output_directions", i)) y = reversed(y, 0);
    y = move_axis(y, 0, c.axis(setting("scan_output_axes", i), y.rank()));
  }
  return results;
}

// In opset 8 everything has a batch axis.
Results scan(Call& c) {
  if (c.opset >= 9) return scan_sequences(c, c.inputs_from(0));
  c.need(!c.has(0), "no sequence_lens");
  std::vector<Tensor> inputs = c.inputs_from(1);
  for (Tensor& x : inputs) {
    c.need(x.rank() > 0, "a batch axis");
    c.need_equal(x.shape()[0], 1, "a batch of 1, or opset 9");
    x = entry(x, 0, 0);
  }
  Results results = scan_sequences(c, inputs);
  for (Tensor& y : results) y = insert_axis(y, 0);
  return results;
}

}  // namespace

Operators control_operators() { return {{"If", branch}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace rlxc::onnx
