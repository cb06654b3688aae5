// Rope's settings, for which the two formats have little in common.

#include <numbers>

#include "compiler/frontend/decoder/families/parts.h"

namespace rlxc::decoder {
namespace {

double above_zero(const JsonReader& setting, std::optional<double> otherwise = {}) {
  if (setting.real(otherwise) <= 0) throw setting.malformed("above 0");
  return setting.real(otherwise);
}

// Slow frequencies are divided by the factor, fast ones are kept, and those between are blended.
std::vector<float> llama3_factors(const JsonReader& settings, const Rope& plain, int64_t trained) {
  const double factor = above_zero(settings["factor"]);
  const double low = settings["low_freq_factor"].non_negative(), high = settings["high_freq_factor"].non_negative();
  std::vector<float> factors;
  for (const float frequency : plain.frequencies()) {
    const double cycles = static_cast<double>(trained) * frequency / (2 * std::numbers::pi);
    const double kept = cycles <= low ? 0 : cycles >= high ? 1 : (cycles - low) / (high - low);
    factors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return factors;
}

// transformers 4 has `rope_theta` and `rope_scaling`, and 5 has both in `rope_parameters`.
Rope read_hf_rope(const JsonReader& config, const Sizes& sizes) {
  const JsonReader settings = config[config["rope_scaling"].absent() ? "rope_parameters" : "rope_scaling"];
  Rope rope{10000, sizes.head_size};
  for (const JsonReader& place : {config, config["rope_parameters"], settings}) {
    rope.theta = above_zero(place["rope_theta"], rope.theta);
    place["partial_rotary_factor"].expect(1);
  }

  const JsonReader old_type = settings["type"],
                   type = settings["rope_type"].absent() ? old_type : settings["rope_type"];
  if (type.text("default") == "llama3") {
    constexpr const char* kTrained = "original_max_position_embeddings";
    rope.factors =
        llama3_factors(settings, rope, config[kTrained].positive(settings[kTrained].positive(sizes.context)));
  } else if (type.text("default") == "linear") {
    rope.factors.assign(sizes.head_size / 2, static_cast<float>(above_zero(settings["factor"])));
  } else if (type.text("default") != "default") {
    throw type.unsupported().fix("use a model with default, linear or llama3 rope");
  }
  refuse_unread_unless_off(settings);
  return rope;
}

Rope read_gguf_rope(const Config& config, const Sizes& sizes) {
  const auto setting = [&](const char* key) { return config[{.gguf = key}]; };
  Rope rope{above_zero(setting("rope.freq_base"), 10000), sizes.head_size};
  setting("rope.dimension_count").expect(sizes.head_size);

  const std::string type = setting("rope.scaling.type").text("linear");
  if (type != "none" && type != "linear") {
    throw setting("rope.scaling.type").unsupported().fix("use a model with linear rope scaling, or none");
  }
  for (const char* remark : {"rope.scaling.original_context_length", "rope.scaling.finetuned"}) setting(remark);
  const double factor = setting("rope.scaling.factor").non_negative(setting("rope.scale_linear").non_negative(1));
  if (type == "linear" && factor != 0 && factor != 1)
    rope.factors.assign(sizes.head_size / 2, static_cast<float>(factor));

  const std::string table = "rope_freqs.weight";
  if (!config.tensors.has(table)) return rope;
  const StoredTensor& stored = config.tensors.at(table, {sizes.head_size / 2});
  if (stored.format) throw Error("the tensor '{}' is quantized", table).fix("store it as floats");
  rope.factors.resize(sizes.head_size / 2, 1);
  for (int64_t i = 0; float& each : rope.factors) each *= static_cast<float>(stored.weight.array.get(i++).real);
  config.tensors.tensors.erase(table);  // It is a setting, and no weight of the graph.
  return rope;
}

}  // namespace

Rope read_rope(const Config& config, const Sizes& sizes) {
  sizes.check(true);
  return config.is_gguf() ? read_gguf_rope(config, sizes) : read_hf_rope(config.settings, sizes);
}

}  // namespace rlxc::decoder
