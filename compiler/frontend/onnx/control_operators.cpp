// The operators that hold graphs.

#include "compiler/frontend/onnx/loops.h"
#include "compiler/graph/control.h"

namespace rlxc::onnx {
namespace {

GraphProto subgraph(Call& c, std::string_view name) {
  const Attribute* found = c.attribute(name);
  c.need(found != nullptr, fmt::format("the attribute '{}'", name));
  return parse_graph(found->graph);
}

Results branch(Call& c) {
  const GraphProto then = subgraph(c, "then_branch"), otherwise = subgraph(c, "else_branch");
  return run_branch(c, c[0], [&](bool holds) { return c.run_graph(holds ? then : otherwise, {}, {}); });
}

// A body's outputs from `first` on: those that it carries, and then those that it collects.
Trip split_outputs(Call& c, const Results& outputs, int64_t first, int64_t carried) {
  c.need(std::ssize(outputs) >= first + carried, "a body with an output for each carried value");
  return {{outputs.begin() + first, outputs.begin() + first + carried},
          {outputs.begin() + first + carried, outputs.end()}};
}

// A loop whose condition starts false makes none.
Dim most_trips(Call& c) {
  const Tensor most = extent(c.graph, INT32_MAX);
  Tensor trips = c.has(0) ? minimum(maximum(cast(reshape(c[0], {}), DType::I64), like(most, 0)), most) : most;
  if (c.has(1)) trips = or_zero(reshape(c[1], {}), trips);
  const auto known = c.folder.elements(trips);
  return known ? known->front() : measure(trips)[0];
}

Results loop(Call& c) {
  const GraphProto body = subgraph(c, "body");
  return run_loop(c, most_trips(c), c.inputs_from(2), [&](Tensor counter, std::vector<Tensor> inputs) {
    const int64_t carried = std::ssize(inputs);
    inputs.insert(inputs.begin(), {counter, constant(c.graph, DType::Bool, {.integer = 1})});
    const Results outputs = c.run_graph(body, inputs, counter);
    Trip trip = split_outputs(c, outputs, 1, carried);
    if (c.has(1)) trip.goes_on = outputs[0];
    return trip;
  });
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
  const GraphProto body = subgraph(c, "body");
  const auto step = [&](Tensor counter, std::vector<Tensor> arguments) {
    for (const Tensor sequence : sequences) arguments.push_back(entry_at(c, sequence, counter));
    return split_outputs(c, c.run_graph(body, arguments, counter), 0, states);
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
