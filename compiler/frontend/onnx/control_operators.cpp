// Control flow that the input shapes decide: a branch is inlined, and a loop is unrolled.

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

GraphProto subgraph(Call& c, std::string_view name) {
  const Attribute* found = c.attribute(name);
  c.need(found != nullptr, fmt::format("the attribute '{}'", name));
  return parse_graph(found->graph);
}

int64_t known_scalar(Call& c, Tensor x, std::string_view what) {
  const auto& known = c.folder.elements(x);
  if (known && known->size() == 1 && known->front().is_constant()) return known->front().offset();
  throw Error("its {} is only known when the model runs, and rlxc has no control flow at run time", what)
      .fix("export the model with that value as a constant, or pin the extents that it depends on with --dim");
}

Results branch(Call& c) {
  const GraphProto then = subgraph(c, "then_branch"), otherwise = subgraph(c, "else_branch");
  return c.run_graph(known_scalar(c, c[0], "condition") != 0 ? then : otherwise, {});
}

// Runs a body again and again. Its first results are carried to the next step, and the others are collected.
class Unroller {
 public:
  Unroller(Call& c, std::vector<Tensor> initial) : carried(std::move(initial)), c_(c), body_(subgraph(c, "body")) {
    c.need(body_.outputs.size() >= carried.size(), "a body with an output for each carried value");
    collected_.resize(body_.outputs.size() - carried.size());
  }

  void step(const std::vector<Tensor>& inputs) {
    check_steps(++steps_);
    const Results results = c_.run_graph(body_, inputs);
    std::copy_n(results.begin(), carried.size(), carried.begin());
    for (size_t i = 0; i < collected_.size(); ++i) collected_[i].push_back(results[carried.size() + i]);
  }

  // The carried values, and then each collected one with an axis of steps in front.
  Results finish() const {
    c_.need(steps_ > 0 || collected_.empty(), "at least one step, to give its scan outputs a shape");
    Results results(carried.begin(), carried.end());
    for (const std::vector<Tensor>& parts : collected_) results.push_back(stack(parts, 0));
    return results;
  }

  std::vector<Tensor> carried;

 private:
  Call& c_;
  GraphProto body_;
  std::vector<std::vector<Tensor>> collected_;
  int64_t steps_ = 0;
};

Results loop(Call& c) {
  const int64_t trips = c.has(0) ? known_scalar(c, c[0], "trip count") : INT64_MAX;
  std::vector<Tensor> initial = c.inputs_from(2);
  initial.insert(initial.begin(), c.has(1) ? c[1] : constant(c.graph, DType::Bool, {.integer = 1}));
  Unroller unroller(c, initial);
  for (int64_t trip = 0; trip < trips && (!c.has(1) || known_scalar(c, unroller.carried[0], "condition") != 0);
       ++trip) {
    std::vector<Tensor> inputs = unroller.carried;
    inputs.insert(inputs.begin(), extent(c.graph, trip));
    unroller.step(inputs);
  }
  Results results = unroller.finish();
  results.erase(results.begin());
  return results;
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
  Unroller unroller(c, {inputs.begin(), inputs.begin() + states});
  for (const int64_t step : count_up(0, check_steps(sequences[0].shape()[0]))) {
    std::vector<Tensor> arguments = unroller.carried;
    for (const Tensor sequence : sequences) arguments.push_back(entry(sequence, 0, step));
    unroller.step(arguments);
  }
  Results results = unroller.finish();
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
    c.need(x.rank() > 0 && x.shape()[0] == 1, "a batch of 1, or opset 9");
    x = entry(x, 0, 0);
  }
  Results results = scan_sequences(c, inputs);
  for (Tensor& y : results) y = insert_axis(y, 0);
  return results;
}

}  // namespace

Operators control_operators() { return {{"If", branch}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace rlxc::onnx
