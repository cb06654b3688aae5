#include "runtime/generate/language_model.h"

#include <algorithm>

#include "runtime/base/file_checks.h"
#include "runtime/base/json.h"
#include "runtime/executable/decoder_interface.h"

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
  const auto capacity = std::ranges::find(executable.symbols, kCapacitySetting, &Symbol::name);
  const auto is_sequences = [&](int value, int rank) { return executable.values[value].type.shape.rank() == rank; };
  if (capacity == executable.symbols.end() || executable.inputs.size() != 1 || executable.outputs.size() != 1 ||
      !is_sequences(executable.inputs[0], 2) || !is_sequences(executable.outputs[0].value, 3)) {
    throw Error("the model is not a decoder with a cache, so it cannot generate")
        .fix("give a GGUF file, a Hugging Face folder, a CK IR file, or a package that was made from one");
  }
  context = capacity->range.max;
  most_tokens = executable.values[executable.inputs[0]].type.shape[1].range().max;
  vocabulary = executable.values[executable.outputs[0].value].type.shape[2].offset();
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
