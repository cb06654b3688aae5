#include "compiler/frontend/ck/file.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/quantized.h"

namespace rlxc::ck {
namespace {

// With this, the sum over all of a file's buffers fits in 63 bits.
constexpr int64_t kMostElements = int64_t{1} << 48;

int64_t padded(int64_t count) { return (count + 15) / 16 * 16; }

std::string_view without_blanks(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
  return text;
}

}  // namespace

std::optional<DType> float_type(Element element) {
  if (element > Element::Fp16) return {};
  return element == Element::Fp32 ? DType::F32 : element == Element::Bf16 ? DType::BF16 : DType::F16;
}

decoder::Sizes Config::sizes() const {
  return {layers, hidden_size, intermediate_size, vocab_size, context, heads, kv_heads, head_size(), epsilon};
}

std::optional<decoder::Rope> Config::rope() const {
  return has_rope() ? std::optional(decoder::Rope{theta, head_size()}) : std::nullopt;
}

void Config::check() const {
  if (hidden_size % heads != 0) {
    throw Error("num_attention_heads, {}, does not divide hidden_size, {}", heads, hidden_size)
        .fix("change one of them");
  }
  if (!std::isfinite(epsilon) || !std::isfinite(theta)) {
    throw Error("rms_norm_eps is {} and rope_theta is {}", epsilon, theta).fix("use numbers that fit in 32-bit floats");
  }
  sizes().check(has_rope());
}

bool Node::runs_in(Mode mode) const {
  if (!condition || condition == kIfRope) return true;
  const std::string_view text = *condition;
  if (text == "prefill_only") return mode == Mode::Prefill;
  if (text == "decode_only") return mode == Mode::Decode;
  if (text == "inference_only") return mode != Mode::Backward;
  if (text == "training_enabled" || text == "backward_only") return mode == Mode::Backward;

  const size_t sign = text.find("==");
  if (sign != std::string_view::npos && without_blanks(text.substr(0, sign)) == "mode") {
    const std::string_view named = without_blanks(text.substr(sign + 2));
    if (std::ranges::count(kModeNames, named) > 0) return named == name_in(kModeNames, mode);
  }
  throw Error("the condition {} is unknown", quote(text))
      .fix("use mode==M, prefill_only, decode_only, inference_only, backward_only, training_enabled or {}", kIfRope);
}

std::string Node::label(size_t position) const { return fmt::format("node {} ({} of layer {})", position, op, layer); }

std::optional<size_t> File::find_buffer(std::string_view name) const {
  const auto found = std::ranges::find(buffers, name, &Buffer::name);
  return found == buffers.end() ? std::nullopt : std::optional<size_t>(found - buffers.begin());
}

int64_t File::value(Dimension dimension) const {
  const std::array<int64_t, kDimensionNames.size()> values = {lowering ? lowering->tokens : config.context,
                                                              config.hidden_size,
                                                              padded(config.hidden_size),
                                                              config.head_size(),
                                                              padded(config.head_size()),
                                                              config.heads,
                                                              config.kv_heads,
                                                              padded(config.context),
                                                              config.intermediate_size,
                                                              padded(config.intermediate_size),
                                                              config.vocab_size};
  return values.at(static_cast<size_t>(dimension));
}

Ints File::extents(const Axes& shape) const {
  Ints extents;
  for (const Axis& axis : shape) extents.push_back(value(axis.dimension) * axis.times / axis.over);
  return extents;
}

int64_t File::bytes(const Buffer& buffer) const {
  int64_t count = 1;
  for (const int64_t extent : extents(buffer.shape)) {
    if (extent > 0 && count > kMostElements / extent) {
      throw Error("the buffer {} is too large: [{}]", quote(buffer.name), join(extents(buffer.shape)))
          .fix("keep it to 2^48 elements");
    }
    count *= extent;
  }
  if (const auto dtype = float_type(buffer.element)) return count * size_of(*dtype);
  const QuantizedFormat& format = *find_quantized_format(name_in(kElementNames, buffer.element));
  return (count + format.block_elements - 1) / format.block_elements * format.block_bytes;
}

bool File::is_enabled(const Buffer& buffer) const {
  const bool is_training = lowering && lowering->mode == Mode::Backward;
  if (!is_training && (buffer.role == Role::Grad || buffer.condition == Condition::Training)) return false;
  if (buffer.condition == Condition::HasPositions) return meta.has_positions;
  return buffer.condition != (config.has_rope() ? Condition::NoRope : Condition::Rope);
}

}  // namespace rlxc::ck
