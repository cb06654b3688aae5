#include "runtime/executable/decoder_ports.h"

#include <algorithm>

namespace rlxc {
namespace {

template <class Port, class NameOf>
const Port* find_port(const std::vector<Port>& ports, std::string_view name, NameOf name_of) {
  const auto found = ports.size() == 1 ? ports.begin() : std::ranges::find(ports, name, name_of);
  return found == ports.end() ? nullptr : &*found;
}

}  // namespace

std::optional<DecoderPorts> find_decoder_ports(const Executable& executable) {
  const auto capacity = std::ranges::find(executable.symbols, kCapacitySetting, &Symbol::name);
  const int* input = find_port(executable.inputs, kTokenInput, [&](int id) { return executable.values[id].name; });
  const Executable::Output* output = find_port(executable.outputs, kLogitsOutput, &Executable::Output::name);
  if (capacity == executable.symbols.end() || !input || !output) return {};

  const TensorType &tokens = executable.values[*input].type, &logits = executable.values[output->value].type;
  if (tokens.dtype != DType::I64 || tokens.shape.rank() != 2) return {};
  if (logits.dtype != DType::F32 || logits.shape.rank() != 3 || !logits.shape[2].is_constant()) return {};
  return DecoderPorts{*input, static_cast<size_t>(output - executable.outputs.data()), logits.shape[2].offset(),
                      capacity->range.max};
}

}  // namespace rlxc
