#include "compiler/frontend/decoder/generation.h"

#include "compiler/frontend/decoder/config.h"
#include "compiler/frontend/decoder/tokenizer_files.h"

namespace rlxc::decoder {

Generation Generation::of_folder(const std::filesystem::path& folder, const JsonReader& config) {
  const JsonReader own = read_if_present(folder / "generation_config.json");
  Generation generation{read_token_ids(own["eos_token_id"])};
  if (generation.stop_tokens.empty()) generation.stop_tokens = read_token_ids(config["eos_token_id"]);
  if (generation.stop_tokens.empty()) generation.stop_tokens = read_token_ids(config["text_config"]["eos_token_id"]);
  generation.read(own.absent() ? config : own);
  return generation;
}

// Its other keys concern speed, the form of the results, beams or lengths, or are unknown to transformers too.
void Generation::read(const JsonReader& generation_config) {
  static const nlohmann::json neutral = nlohmann::json::parse(R"({
      "repetition_penalty": 1, "no_repeat_ngram_size": 0, "bad_words_ids": [], "suppress_tokens": [],
      "begin_suppress_tokens": [], "min_length": 0, "min_new_tokens": 0, "sequence_bias": [], "stop_strings": [],
      "forced_bos_token_id": null, "forced_eos_token_id": null, "exponential_decay_length_penalty": null,
      "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0, "num_beams": 1, "penalty_alpha": 0,
      "guidance_scale": 1, "dola_layers": null, "constraints": null, "force_words_ids": null, "token_healing": false,
      "watermarking_config": null})");
  for (const auto& [key, nothing] : neutral.items()) {
    const JsonReader setting = generation_config[key];
    if (!setting.absent() && setting.value() != nothing) rules[key] = setting.value();
  }
  if (!generation_config["do_sample"].flag(false)) return;
  for (const char* key :
       {"do_sample", "temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"}) {
    if (!generation_config[key].absent()) sampling[key] = generation_config[key].value();
  }
}

// Only rules and start tokens need version 2, so that a runtime which would ignore them refuses the model.
Blob Generation::sidecar() const {
  nlohmann::ordered_json whole = {{"version", rules.empty() && start.empty() ? 1 : 2}, {"stop_tokens", stop_tokens}};
  if (!rules.empty()) whole["rules"] = rules;
  if (!start.empty()) whole["start"] = start;
  if (!sampling.empty()) whole["sampling"] = sampling;
  return Blob::copy(whole.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace rlxc::decoder
