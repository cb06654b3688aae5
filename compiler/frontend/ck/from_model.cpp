#include "compiler/frontend/ck/from_model.h"

#include <algorithm>

#include "compiler/frontend/ck/standard.h"
#include "compiler/frontend/decoder/settings.h"

namespace rlxc::ck {

void check_expressible(const decoder::Description& model, int64_t context) {
  const auto refuse = [](bool has_it, std::string_view feature) {
    if (!has_it) return;
    throw Error("the model has {}, which CK IR cannot say", feature).fix("give rlxc the model itself, with no CK IR");
  };
  refuse(model.norm != OpKind::RmsNorm, "layer norms");
  refuse(model.activation != OpKind::Silu, "a hidden_act other than silu");
  refuse(model.has_qk_norm, "q and k norms");
  refuse(model.head_size * model.heads != model.width, "a head_dim other than hidden_size / num_attention_heads");
  refuse(std::ranges::any_of(model.rope_factors, [](float factor) { return factor != 1; }), "rope scaling");
  refuse(std::ranges::any_of(model.windows, [&](int64_t size) { return size > 0 && size < context; }),
         "a sliding window");
}

File from_description(const decoder::Description& model, bool is_backward) {
  check_expressible(model, model.context);
  const Config config{.layers = model.layers,
                      .width = model.width,
                      .hidden = model.hidden,
                      .heads = model.heads,
                      .kv_heads = model.kv_heads,
                      .vocabulary = model.vocabulary,
                      .context = model.context,
                      .epsilon = static_cast<float>(model.epsilon),
                      .theta = static_cast<float>(model.theta)};
  return standard_file(config, {!config.has_rope(), model.is_tied, false, true}, is_backward);
}

File from_config(std::string_view json, bool is_backward, const decoder::Warn& warn) {
  const nlohmann::json whole = parse_json(json);
  const decoder::Settings outer(whole);
  nlohmann::json text = outer.has("text_config") ? outer.raw("text_config") : whole;
  const decoder::Settings given(text);

  // What is absent here is filled in only so that the rest can be checked.
  text["model_type"] = given.text("model_type", "llama");
  text["vocab_size"] = given.integer("vocab_size", 1);
  text.erase("rope_theta");
  decoder::Description model = decoder::describe_config(decoder::Settings(text));
  check_expressible(model, model.context);

  model.vocabulary = given.integer("vocab_size", 0);
  model.context = given.integer("max_position_embeddings", 0);
  model.epsilon = given.real("rms_norm_eps", 1e-5);
  model.theta = given.section("rope_parameters").real("rope_theta", given.real("rope_theta", 0));
  model.is_tied = given.flag("tie_word_embeddings", outer.flag("tie_word_embeddings", false));
  if (model.theta == 0) warn("the config gives no rope_theta, so the file has learned positions in place of rope");
  return from_description(model, is_backward);
}

}  // namespace rlxc::ck
