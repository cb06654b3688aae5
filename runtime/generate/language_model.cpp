#include "runtime/generate/language_model.h"

#include "runtime/base/file_checks.h"
#include "runtime/base/json.h"
#include "runtime/executable/decoder_ports.h"

namespace rlxc {
namespace {

Ints read_stop_tokens(const Blob& sidecar) try {
  const nlohmann::json generation = parse_json(sidecar.view());
  if (generation.at("version") != 1)
    throw Error("the sidecar '{}' is of a later version", kGenerationSidecar).fix("upgrade rlxc");
  return generation.at("stop_tokens").get<Ints>();
} catch (const nlohmann::json::exception&) {
  throw Error("the sidecar '{}' is damaged", kGenerationSidecar).fix("compile the model again");
}

}  // namespace

LanguageModel::LanguageModel(const Model& model) : model(model) {
  const Executable& executable = model.executable();
  const std::optional<DecoderPorts> ports = find_decoder_ports(executable);
  if (!ports) {
    throw Error("the model is not a decoder with a cache, so it cannot generate")
        .fix("give a GGUF file, a Hugging Face folder, a CK IR file, or a package that was made from one");
  }
  token_input = executable.values[ports->tokens].name;
  logits_output = ports->logits;
  context = ports->context;
  most_tokens = executable.values[ports->tokens].type.shape[1].range().max;
  vocabulary = ports->vocabulary;
  if (model.sidecars.contains(kGenerationSidecar))
    stop_tokens = read_stop_tokens(model.sidecars.at(kGenerationSidecar));

  if (model.sidecars.contains(kTokenizerSidecar)) try {
      refuse_spoiled_file(model.sidecars.at(kTokenizerSidecar).view());
      tokenizer_.emplace(model.sidecars.at(kTokenizerSidecar).view());
    } catch (const Error& error) {
      no_tokenizer_ = error.within("{}", kTokenizerSidecar);
    }

  // Every token reads every weight, so there is nothing to gain from faulting them in one by one.
  for (const Region& constant : model.constants()) {
    if (constant.memory && model.device().is_host()) constant.bytes().populate();
  }
}

Ints LanguageModel::encode(std::string_view text) const {
  if (!tokenizer_) throw Error(no_tokenizer_);
  return tokenizer_->encode(text);
}

}  // namespace rlxc
