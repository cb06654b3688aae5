// Hugging Face folders, as transformers 4 and 5 save them.

#include <filesystem>

#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/families/families.h"

namespace rlxc::decoder {
namespace {

namespace fs = std::filesystem;

void read_text_settings(const fs::path& folder, Description& model) {
  if (fs::exists(folder / "tokenizer.json")) model.tokenizer = Blob::map_file(folder / "tokenizer.json");
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (!fs::exists(folder / name)) continue;
    const Ints stops = read_token_ids(JsonReader::from_file(folder / name)["eos_token_id"]);
    if (!stops.empty()) model.stop_tokens = stops;
  }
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
  Description model = fs::exists(folder / "config.json")
                          ? describe_with_settings(JsonReader::from_file(folder / "config.json"), path)
                          : Description{.checkpoint = read_safetensors(path)};
  read_text_settings(folder, model);
  return model;
}

}  // namespace rlxc::decoder
