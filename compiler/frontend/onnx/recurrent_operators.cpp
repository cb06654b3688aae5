// RNN, GRU and LSTM. One product takes the inputs of all steps through their weights.

#include <algorithm>

#include "compiler/frontend/onnx/loops.h"

namespace rlxc::onnx {
namespace {

using Activation = std::function<Tensor(Tensor)>;

// Those that take an alpha or a beta use up the next of each list.
std::vector<Activation> read_activations(Call& c, const std::vector<std::string_view>& names) {
  const auto list = [&](std::string_view name) {
    const Attribute* found = c.attribute(name);
    return found ? std::vector(found->reals.rbegin(), found->reals.rend()) : std::vector<double>();
  };
  std::vector<double> alphas = list("activation_alpha"), betas = list("activation_beta");
  const auto next = [](std::vector<double>& values, double otherwise) {
    if (values.empty()) return otherwise;
    const double value = values.back();
    values.pop_back();
    return value;
  };
  const auto read = [&](std::string_view name) -> Activation {
    if (name == "Sigmoid") return [](Tensor x) { return make(OpKind::Sigmoid, {x}); };
    if (name == "Tanh") return [](Tensor x) { return make(OpKind::Tanh, {x}); };
    if (name == "Relu") return [](Tensor x) { return maximum(x, like(x, 0)); };
    if (name == "Softsign") return [](Tensor x) { return x / (magnitude(x) + 1); };
    if (name == "Softplus") return softplus;
    if (name == "LeakyRelu") return [a = next(alphas, 0.01)](Tensor x) { return select(x < 0, x * a, x); };
    if (name == "ThresholdedRelu") return [a = next(alphas, 1)](Tensor x) { return or_zero(x > a, x); };
    if (name == "Elu") return [a = next(alphas, 1)](Tensor x) { return select(x < 0, expm1(x) * a, x); };
    if (name == "Affine") return [a = next(alphas, 1), b = next(betas, 0)](Tensor x) { return x * a + b; };
    if (name == "HardSigmoid") {
      return [a = next(alphas, 0.2), b = next(betas, 0.5)](Tensor x) { return clamp(x * a + b, 0, 1); };
    }
    c.need(name == "ScaledTanh", fmt::format("activations that ONNX lists, not '{}'", name));
    return [a = next(alphas, 1), b = next(betas, 1)](Tensor x) { return make(OpKind::Tanh, {x * b}) * a; };
  };
  std::vector<Activation> activations(names.size());
  std::ranges::transform(names, activations.begin(), read);
  return activations;
}

// What one direction's steps share. The gates lie side by side along the last axis.
struct Cell {
  Call& c;
  Dim hidden;
  Tensor weights, bias, peepholes;  // For the state.
  std::span<const Activation> activations;
  Tensor (*as_operand)(Tensor);

  Tensor gate(Tensor all, int number) const { return slice(all, all.rank() - 1, hidden * number, hidden); }
  Tensor recur(Tensor state, int first, int count) const {
    return matmul(as_operand(state), slice(weights, 1, hidden * first, hidden * count)) +
           slice(bias, 0, hidden * first, hidden * count);
  }
  Tensor activate(int number, Tensor x) const {
    return activations[number](c.attribute("clip") ? clamp(x, -c.real("clip", 0), c.real("clip", 0)) : x);
  }
};

// The hidden state and, for LSTM, the cell's.
using States = std::vector<Tensor>;

States rnn_step(const Cell& cell, Tensor x, const States& states) {
  return {cell.activate(0, x + cell.recur(states[0], 0, 1))};
}

States gru_step(const Cell& cell, Tensor x, const States& states) {
  const bool resets_late = cell.c.integer("linear_before_reset", 0) != 0;
  const Tensor h = states[0], recurrent = cell.recur(h, 0, resets_late ? 3 : 2);
  const auto gate = [&](int number) { return cell.activate(0, cell.gate(x, number) + cell.gate(recurrent, number)); };
  const Tensor update = gate(0), reset = gate(1);
  const Tensor memory = resets_late ? reset * cell.gate(recurrent, 2) : cell.recur(reset * h, 2, 1);
  return {(1 - update) * cell.activate(1, cell.gate(x, 2) + memory) + update * h};
}

States lstm_step(const Cell& cell, Tensor x, const States& states) {
  const Tensor sums = x + cell.recur(states[0], 0, 4);
  const auto gate = [&](int number, Tensor seen) {
    const Tensor sum = cell.gate(sums, number);
    return cell.activate(0, cell.peepholes ? sum + cell.gate(cell.peepholes, number) * seen : sum);
  };
  const Tensor input = gate(0, states[1]), forget = cell.c.integer("input_forget", 0) ? 1 - input : gate(2, states[1]);
  const Tensor memory = forget * states[1] + input * cell.activate(1, cell.gate(sums, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

Tensor as_it_is(Tensor x) { return x; }

struct Network {
  int gates, states;
  std::vector<std::string_view> activations;
  States (*step)(const Cell&, Tensor x, const States&);
  Tensor (*as_operand)(Tensor) = as_it_is;
};

// All the hidden states, and then the last states. A sequence that has ended keeps its states, and gives zeros.
States run_direction(const Network& network, const Cell& cell, Tensor inputs, const States& initial, bool is_reverse) {
  Call& c = cell.c;
  const Dim steps = inputs.shape()[0];
  Results results = run_loop(c, steps, initial, [&](Tensor turn, States states) {
    const Tensor step = is_reverse ? number(turn, steps - 1) - turn : turn;
    const Tensor is_live =
        c.has(4) ? step < along(cast(c[4], DType::I64), 0, 2) : constant(c.graph, DType::Bool, {.integer = 1});
    const States next = network.step(cell, entry_at(c, inputs, step), states);
    for (size_t i = 0; i < states.size(); ++i) states[i] = select(is_live, next[i], states[i]);
    return Trip{states, {or_zero(is_live, states[0])}};
  });
  std::ranges::rotate(results, results.end() - 1);
  if (is_reverse) results[0] = reversed(results[0], 0);
  return results;
}

Results run_network(Call& c, const Network& network) {
  const std::string_view direction = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const bool is_batch_first = c.integer("layout", 0) != 0;
  const auto steps_first = [&](size_t input) {
    c.need(c[input].rank() == 3, "inputs and states of 3 axes");
    return move_axis(widen(c[input]), is_batch_first ? 1 : 0, 0);
  };
  c.need(c[1].rank() == 3 && c[2].rank() == 3 && c[1].shape()[0] == directions, "weights for each direction");
  const Tensor x = steps_first(0);
  if (c.has(4)) c.checked_positions(c[4], x.shape()[0] + 1);
  const Dim hidden = c[2].shape()[2], width = hidden * network.gates;
  c.need(c.integer("hidden_size", hidden.offset()) == hidden && c[1].shape()[1] == width, "weights of its hidden_size");

  const size_t count = network.activations.size();
  std::vector<std::string_view> names = network.activations;
  names.insert(names.end(), network.activations.begin(), network.activations.end());
  if (const Attribute* given = c.attribute("activations")) names = given->texts;
  c.need(names.size() >= count * directions, "activations for each direction");
  const std::vector<Activation> activations = read_activations(c, names);

  std::vector<States> parts(network.states + 1);
  for (int way = 0; way < directions; ++way) {
    const auto own = [&](size_t input, int rank) {
      c.need(c[input].rank() == rank, "parameters for each direction");
      return entry(widen(c[input]), 0, way);
    };
    const Tensor biases = c.has(3) ? own(3, 2) : broadcast(like(x, 0), {width * 2});
    const Cell cell{c,
                    hidden,
                    swap_last(own(2, 3)),
                    slice(biases, 0, width, width),
                    c.has(7) ? own(7, 2) : Tensor(),
                    std::span(activations).subspan(way * count, count),
                    network.as_operand};
    States states(network.states, broadcast(like(x, 0), {x.shape()[1], hidden}));
    for (size_t i = 0; i < states.size(); ++i) {
      if (c.has(5 + i)) states[i] = entry(steps_first(5 + i), 0, way);
    }
    const Tensor inputs = matmul(network.as_operand(x), swap_last(own(1, 3))) + slice(biases, 0, 0, width);
    const States last = run_direction(network, cell, inputs, states, way == 1 || direction == "reverse");
    for (size_t i = 0; i < last.size(); ++i) parts[i].push_back(last[i]);
  }
  Results results;
  for (const States& part : parts) {
    const Tensor y = cast(stack(part, part[0].rank() - 2), c[0].dtype());
    results.push_back(is_batch_first ? move_axis(y, y.rank() - 2, 0) : y);
  }
  return results;
}

}  // namespace

Results lstm(Call& c, Tensor (*as_operand)(Tensor)) {
  return run_network(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, as_operand});
}

Operators recurrent_operators() {
  return {
      {"GRU", [](Call& c) { return run_network(c, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }},
      {"LSTM", [](Call& c) { return lstm(c, as_it_is); }},
      {"RNN", [](Call& c) { return run_network(c, {1, 1, {"Tanh"}, rnn_step}); }},
  };
}

}  // namespace rlxc::onnx
