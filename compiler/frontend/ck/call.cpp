#include "compiler/frontend/ck/call.h"

#include <algorithm>

#include "compiler/frontend/ck/standard.h"
#include "compiler/graph/build.h"

namespace rlxc::ck {

Calls calls_of(const File& file, const Node& node) {
  if (!file.config.has_rope() && (node.op == "rope" || node.condition == kIfRope)) return {false, false};
  if (!file.lowering) return {node.runs_in(Mode::Prefill), node.runs_in(Mode::Decode)};
  return {node.runs_in(file.lowering->mode), node.runs_in(file.lowering->mode)};
}

bool has_buffer(const File& file, std::string_view name) {
  const std::optional<size_t> buffer = file.find_buffer(name);
  return buffer && file.is_enabled(file.buffers[*buffer]);
}

Tensor normalized(Tensor x, Tensor gain, const Config& config) {
  return normalize(OpKind::RmsNorm, x, config.epsilon) * gain;
}

Call::Call(const File& file, size_t position, Memory& memory, decoder::Writer& writer)
    : file_(file),
      node_(file.nodes[position]),
      position_(position),
      calls_(calls_of(file, node_)),
      memory_(memory),
      writer_(writer) {
  writer.graph.source = node_.label(position);
}

bool Call::has(std::string_view argument) const {
  return std::ranges::any_of(node_.bindings, [&](const Binding& binding) {
    return binding.argument == argument && file_.is_enabled(file_.buffers[binding.buffer]);
  });
}

Memory::Use Call::use(std::string_view argument) const {
  const auto found = std::ranges::find(node_.bindings, argument, &Binding::argument);
  if (found == node_.bindings.end()) throw Error("it does not bind '{}'", argument).fix("add that binding");
  return {found->buffer, node_.layer, signature_of(node_).argument(argument).standard};
}

void Call::out(std::string_view argument, Parts parts) {
  const auto [earlier, is_first] = results_.emplace(memory_.storage_of(use(argument)), argument);
  if (!is_first) {
    throw Error("its results '{}' and '{}' share storage", earlier->second, argument).fix("bind them to two buffers");
  }
  memory_.write(use(argument), std::move(parts), calls_);
}

void Call::spoil(std::string_view argument) {
  if (has(argument)) out(argument, {});
}

}  // namespace rlxc::ck
