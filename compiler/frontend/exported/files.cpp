#include "compiler/frontend/exported/files.h"

#include <algorithm>
#include <array>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace rlxc::exported {
namespace {

namespace fs = std::filesystem;

// How the names begin. Those of steps are in the order of choice.
constexpr std::array<std::string_view, 3> kStepNames = {"decoder_model_merged", "decoder_with_past_model", "model"};
constexpr std::string_view kEncoderName = "encoder_model", kFirstStepName = "decoder_model";

std::set<fs::path> files_with(const fs::path& folder, std::string_view extension) {
  std::set<fs::path> found;
  std::error_code absent;
  for (const auto& member : fs::directory_iterator(folder, absent)) {
    if (member.path().extension() == extension) found.insert(member.path());
  }
  return found;
}

std::set<fs::path> onnx_files(const fs::path& folder) {
  std::set<fs::path> found = files_with(folder, ".onnx");
  return found.empty() ? files_with(folder / "onnx", ".onnx") : found;
}

// What follows a step's name, such as "_q4.onnx".
std::optional<std::string> ending_of(const fs::path& file) {
  const std::string name = file.filename();
  for (const std::string_view start : kStepNames) {
    if (name.starts_with(start)) return name.substr(start.size());
  }
  return {};
}

// The plain one or, if there is none, the only variant.
fs::path choose_step(const fs::path& folder) {
  const std::set<fs::path> files = onnx_files(folder);
  std::set<std::string> endings;
  for (const fs::path& file : files) {
    if (const auto ending = ending_of(file)) endings.insert(*ending);
  }
  if (endings.empty() && files.size() == 1) return *files.begin();
  if (endings.empty()) {
    throw Error("none of its ONNX files is a decoder that takes a past")
        .fix("export the model with a task that ends in -with-past, or name that file with --weights");
  }
  if (endings.size() > 1 && !endings.contains(".onnx")) {
    throw Error("it holds several variants of the model: {}",
                join(files, ", ", [&](const fs::path& file) { return file.filename().string(); }))
        .fix("name one decoder's file with --weights");
  }
  const std::string ending = endings.size() > 1 ? ".onnx" : *endings.begin();
  const auto path_of = [&](std::string_view start) {
    return files.begin()->parent_path() / (std::string(start) + ending);
  };
  return path_of(
      *std::ranges::find_if(kStepNames, [&](std::string_view start) { return files.contains(path_of(start)); }));
}

}  // namespace

bool is_export(const fs::path& folder) {
  return files_with(folder, ".safetensors").empty() && !onnx_files(folder).empty();
}

JsonReader read_config(const fs::path& folder) {
  if (fs::exists(folder / "config.json")) return JsonReader::from_file(folder / "config.json");
  if (!fs::exists(folder / "genai_config.json")) {
    throw Error("it is a folder with no config.json").fix("give a model's file, or its whole Hugging Face folder");
  }
  const JsonReader genai = JsonReader::from_file(folder / "genai_config.json"), model = genai["model"];
  nlohmann::json config = {{"model_type", model["type"].text()},
                           {"eos_token_id", model["eos_token_id"].value()},
                           {"max_position_embeddings", model["context_length"].positive()},
                           {"hidden_size", model["decoder"]["hidden_size"].positive()},
                           {"head_dim", model["decoder"]["head_size"].positive()}};
  for (const JsonReader& setting : genai["search"].members()) config[setting.key()] = setting.value();
  return JsonReader(std::move(config));
}

Files find_files(const fs::path& folder, const fs::path& chosen, bool has_encoder) {
  Files files{chosen.empty() ? choose_step(folder) : fs::exists(chosen) ? chosen : folder / chosen};
  if (!has_encoder) return files;
  const auto sibling = [&](std::string_view start) {
    const auto ending = ending_of(files.step);
    fs::path path = files.step.parent_path() / (std::string(start) + ending.value_or(".onnx"));
    if (ending && fs::exists(path)) return path;
    throw Error("it is an encoder-decoder, and has no '{}' to go with '{}'", path.filename().string(),
                files.step.filename().string())
        .fix("give it {}.onnx, and {}.onnx or both of {}.onnx and {}.onnx", kEncoderName, kStepNames[0], kFirstStepName,
             kStepNames[1]);
  };
  files.encoder = sibling(kEncoderName);
  files.first_step = files.step.filename().string().starts_with(kStepNames[0]) ? files.step : sibling(kFirstStepName);
  return files;
}

}  // namespace rlxc::exported
