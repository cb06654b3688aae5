// Sequences and optionals exist only while importing, so their structure must be known by then.

#include <algorithm>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

constexpr int64_t kLongestSequence = 1 << 16;

Results give_sequence(Call& c, Sequence sequence) { return c.give({{.sequence = std::move(sequence)}}); }

Sequence sequence_input(Call& c, size_t input) {
  std::optional<Sequence> sequence = c.operand(input).sequence;
  c.need(sequence.has_value(), fmt::format("a sequence as input {}", input));
  return std::move(sequence).value_or(Sequence());
}

// It may count from the end. `most` is the last one that is allowed.
int64_t position_in(Call& c, const Sequence& sequence, size_t input, int64_t most) {
  const int64_t given = c.has(input) ? c.fixed(input) : most, position = given + (given < 0 ? std::ssize(sequence) : 0);
  c.need(position >= 0 && position <= most, fmt::format("a position within its {} tensors", sequence.size()));
  return position;
}

Results sequence_empty(Call& c) {
  c.ignore({"dtype"});
  return give_sequence(c, {});
}

// Among tensors of one type, a run may choose.
Results sequence_at(Call& c) {
  const Sequence sequence = sequence_input(c, 0);
  const auto is_like_first = [&](Tensor x) { return x.node().type == sequence[0].node().type; };
  const auto known = c.folder.elements(c[1]);
  const bool is_fixed = known && std::ranges::all_of(*known, &Dim::is_constant);
  if (is_fixed || sequence.empty() || !std::ranges::all_of(sequence, is_like_first)) {
    return c.give({{sequence[position_in(c, sequence, 1, std::ssize(sequence) - 1)]}});
  }
  return c.give({{gather(stack(sequence, 0), c.checked_indices(reshape(c[1], {}), std::ssize(sequence)), 0)}});
}

Results sequence_insert(Call& c) {
  Sequence sequence = sequence_input(c, 0);
  c.need(std::ssize(sequence) < kLongestSequence, fmt::format("at most {} tensors", kLongestSequence));
  sequence.insert(sequence.begin() + position_in(c, sequence, 2, std::ssize(sequence)), c[1]);
  return give_sequence(c, sequence);
}

Results sequence_erase(Call& c) {
  Sequence sequence = sequence_input(c, 0);
  sequence.erase(sequence.begin() + position_in(c, sequence, 1, std::ssize(sequence) - 1));
  return give_sequence(c, sequence);
}

Results sequence_map(Call& c) {
  const GraphProto body = c.subgraph("body");
  const size_t length = sequence_input(c, 0).size();
  std::vector<Sequence> mapped(body.outputs.size());
  for (size_t i = 0; i < length; ++i) {
    Values arguments;
    for (const Value& operand : c.operands) {
      c.need(!operand.sequence || operand.sequence->size() == length, "sequences of one length");
      arguments.push_back({operand.sequence ? (*operand.sequence)[i] : operand.tensor});
    }
    const Results outputs = c.tensors_of(c.run_graph(body, arguments, extent(c.graph, static_cast<int64_t>(i))));
    for (size_t k = 0; k < mapped.size(); ++k) mapped[k].push_back(outputs[k]);
  }
  Values results;
  for (const Sequence& sequence : mapped) results.push_back({.sequence = sequence});
  return c.give(results);
}

Results split_to_sequence(Call& c) {
  const int64_t axis = c.axis(c.integer("axis", 0), c[0].rank());
  const bool drops_axis = c.integer("keepdims", 1) == 0 && !c.has(1);
  const Dim total = c[0].shape()[axis];
  Shape sizes;
  if (c.has(1) && c[1].rank() > 0) {
    sizes = c.dims(1);
  } else {
    const Dim share = c.has(1) ? c.dim(1) : 1;
    c.need(share.range().max > 0, "a positive size for the parts");
    const Dim count = ceil_div(total, max(share, 1));
    c.need(count.is_constant() && count.offset() <= kLongestSequence,
           fmt::format("a number of parts that is known when compiling, and at most {}", kLongestSequence));
    for (int64_t i = 0; i < count.offset(); ++i) sizes.push_back(min(share, total - share * i));
  }
  Sequence parts = split_into(c, c[0], axis, sizes);
  for (Tensor& part : parts) part = drops_axis ? entry(part, axis, 0) : part;
  return give_sequence(c, parts);
}

Results concat_from_sequence(Call& c) {
  const Sequence sequence = sequence_input(c, 0);
  c.need(!sequence.empty(), "a sequence that is not empty");
  const bool adds_axis = c.integer("new_axis", 0) != 0;
  const int64_t axis = c.axis(c.integer("axis"), sequence[0].rank() + (adds_axis ? 1 : 0));
  return c.give({{adds_axis ? stack(sequence, axis) : concat(sequence, axis)}});
}

bool is_present(const Value& value) { return value.tensor || value.sequence; }

Results wrap_optional(Call& c) {
  c.ignore({"type"});
  return c.give({c.operand(0)});
}

Results optional_element(Call& c) {
  c.need(is_present(c.operand(0)), "an optional that is not empty");
  return c.give({c.operand(0)});
}

Results optional_has_element(Call& c) {
  return c.give({{constant(c.graph, DType::Bool, {.integer = is_present(c.operand(0)) ? 1 : 0})}});
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Optional", wrap_optional},
      {"OptionalGetElement", optional_element},
      {"OptionalHasElement", optional_has_element},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", [](Call& c) { return give_sequence(c, c.inputs_from(0)); }},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength", [](Call& c) { return c.give({{extent(c.graph, std::ssize(sequence_input(c, 0)))}}); }},
      {"SequenceMap", sequence_map},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace rlxc::onnx
