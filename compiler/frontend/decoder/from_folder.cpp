// Hugging Face folders, as transformers 4 and 5 save them.

#include <filesystem>

#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/families/families.h"
#include "compiler/frontend/decoder/generation.h"
#include "runtime/base/file_checks.h"
#include "runtime/base/json.h"
#include "runtime/executable/decoder_interface.h"

namespace rlxc::decoder {
namespace {

namespace fs = std::filesystem;

// Its bytes go into a package unread. So a link that leaves the model must lead to a tokenizer, and to no other file.
Blob map_tokenizer(const fs::path& folder) {
  const fs::path path = folder / "tokenizer.json";
  Blob bytes = Blob::map_file(path);
  try {
    refuse_stray_link(path, {folder / "config.json"});
  } catch (const Error&) {
    const nlohmann::json json = nlohmann::json::parse(bytes.view(), nullptr, false);
    if (!json.contains("model") || !json["model"].contains("vocab")) throw;
  }
  return bytes;
}

// With no such file, it has no settings.
JsonReader read_if_present(const fs::path& path) {
  return fs::exists(path) ? JsonReader::from_file(path) : JsonReader(nullptr);
}

Generation read_generation(const fs::path& folder, const JsonReader& config) {
  const JsonReader own = read_if_present(folder / "generation_config.json");
  Generation generation{read_token_ids(own["eos_token_id"])};
  if (generation.stop_tokens.empty()) generation.stop_tokens = read_token_ids(config["eos_token_id"]);
  generation.read(own.absent() ? config : own);
  return generation;
}

// As `apply_tokenizer_config` takes it. The two older files count only if it does not list the added tokens.
nlohmann::json read_tokenizer_config(const fs::path& folder, const JsonReader& config) {
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"})
    refuse_stray_link(folder / name, {folder / "config.json", folder / kTokenizerSidecar});
  const JsonReader own = read_if_present(folder / "tokenizer_config.json");
  nlohmann::json merged = own.absent() ? nlohmann::json::object() : own.value();
  merged.erase("added_tokens");
  if (own["added_tokens_decoder"].absent()) {
    for (const JsonReader& role : read_if_present(folder / "special_tokens_map.json").members()) {
      merged[role.key()] = role.value();
    }
    if (const JsonReader added = read_if_present(folder / "added_tokens.json"); !added.absent()) {
      merged["added_tokens"] = added.value();
    }
  }
  const std::string named = own["tokenizer_class"].text(config["tokenizer_class"].text(""));
  if (const std::string chosen = tokenizer_class(config["model_type"].text(""), named); !chosen.empty()) {
    merged["tokenizer_class"] = chosen;
  }
  return merged;
}

Blobs read_sidecars(const fs::path& folder, const JsonReader& config) {
  Blobs sidecars = {{kGenerationSidecar, read_generation(folder, config).sidecar()}};
  if (!fs::exists(folder / kTokenizerSidecar)) return sidecars;
  sidecars[kTokenizerSidecar] = map_tokenizer(folder);
  const nlohmann::json settings = read_tokenizer_config(folder, config);
  if (!settings.empty()) sidecars[kTokenizerConfigSidecar] = Blob::copy(settings.dump());
  return sidecars;
}

Description describe_with_settings(const JsonReader& settings, const std::string& tensors) {
  Description model;
  // First without the tensors, since a setting that rlxc lacks says more than the tensors that come with it.
  describe_model({settings, model.checkpoint});
  model.checkpoint = read_safetensors(tensors);
  model.spec = describe_model({settings, model.checkpoint});
  if (model.spec.is_tied) model.checkpoint.tie(model.spec.embedding + ".weight", model.spec.head + ".weight");
  return model;
}

}  // namespace

Description describe_folder(const std::string& folder) {
  if (!fs::exists(fs::path(folder) / "config.json"))
    throw Error("it is a folder with no config.json").fix("give a model's file, or its whole Hugging Face folder");
  return describe_tensors(folder);
}

Description describe_tensors(const std::string& path) {
  const fs::path folder = fs::is_directory(path) ? fs::path(path) : fs::absolute(path).parent_path();
  const JsonReader config = read_if_present(folder / "config.json");
  Description model =
      config.absent() ? Description{.checkpoint = read_safetensors(path)} : describe_with_settings(config, path);
  model.sidecars = read_sidecars(folder, config);
  return model;
}

}  // namespace rlxc::decoder
