// Hugging Face folders, as transformers 4 and 5 save them.

#include <filesystem>

#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/families/families.h"
#include "compiler/frontend/decoder/generation.h"
#include "compiler/frontend/decoder/quantization.h"
#include "compiler/frontend/decoder/tokenizer_files.h"
#include "runtime/base/json.h"
#include "runtime/executable/decoder_interface.h"

namespace rlxc::decoder {
namespace {

namespace fs = std::filesystem;

Description describe_with_settings(const JsonReader& settings, const std::string& tensors, bool keeps_fp8) {
  Description model;
  const Quantization quantization = read_quantization(settings["quantization_config"], keeps_fp8);
  // First without the tensors, since a setting that rlxc lacks says more than the tensors that come with it.
  describe_model({settings, model.checkpoint});
  model.checkpoint = read_safetensors(tensors, quantization);
  model.spec = describe_model({settings, model.checkpoint});
  if (model.spec.is_tied) model.checkpoint.tie(model.spec.embedding + ".weight", model.spec.head + ".weight");
  return model;
}

}  // namespace

Description describe_folder(const std::string& folder, bool keeps_fp8) {
  if (!fs::exists(fs::path(folder) / "config.json"))
    throw Error("it is a folder with no config.json").fix("give a model's file, or its whole Hugging Face folder");
  return describe_tensors(folder, keeps_fp8);
}

Description describe_tensors(const std::string& path, bool keeps_fp8) {
  const fs::path folder = fs::is_directory(path) ? fs::path(path) : fs::absolute(path).parent_path();
  const JsonReader config = read_if_present(folder / "config.json");
  Description model = config.absent() ? Description{.checkpoint = read_safetensors(path)}
                                      : describe_with_settings(config, path, keeps_fp8);
  model.sidecars = read_folder_tokenizer(folder, config);
  model.sidecars[kGenerationSidecar] = Generation::of_folder(folder, config).sidecar();
  return model;
}

}  // namespace rlxc::decoder
