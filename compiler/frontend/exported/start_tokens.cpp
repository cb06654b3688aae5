#include "compiler/frontend/exported/start_tokens.h"

#include "compiler/frontend/decoder/tokenizer_files.h"

namespace rlxc::exported {
namespace {

// Any language that the model knows, unless the settings name one.
Ints read_languages(const JsonReader& settings) {
  const JsonReader known = settings["lang_to_id"], named = settings["language"];
  if (named.absent()) {
    Ints all;
    for (const JsonReader& each : known.members()) all.push_back(each.count());
    return all;
  }
  for (const std::string& key : {named.text(), "<|" + named.text() + "|>"}) {
    if (!known[key].absent()) return {known[key].count()};
  }
  throw named.malformed("a language's code in lang_to_id, such as \"fr\"");
}

// Whisper goes on with the language, the task, and a token that asks for no timestamps.
void add_speech_tokens(const JsonReader& settings, const JsonReader& config, std::vector<Ints>& start) {
  settings["return_timestamps"].expect(false);
  const Ints languages = read_languages(settings);
  const JsonReader forced = (settings["forced_decoder_ids"].absent() ? config : settings)["forced_decoder_ids"];
  if (!settings["language"].absent() || !settings["task"].absent()) {
    if (!languages.empty()) start.push_back(languages);
    start.push_back({settings["task_to_id"][settings["task"].text("transcribe")].count()});
  } else if (!forced.absent()) {
    for (const JsonReader& pair : forced.list()) {
      const std::vector<JsonReader> parts = pair.list();
      if (parts.size() != 2 || parts[0].count() != std::ssize(start))
        throw pair.malformed("the next position and a token");
      if (!parts[1].absent() || !languages.empty())
        start.push_back(parts[1].absent() ? languages : Ints{parts[1].count()});
    }
  }
  if (start.size() == 1 && !languages.empty()) start.push_back(languages);
  const JsonReader plain = settings["no_timestamps_token_id"];
  if (!plain.absent() && start.back() != Ints{plain.count()}) start.push_back({plain.count()});
}

}  // namespace

void read_start_tokens(const std::filesystem::path& folder, const JsonReader& config, decoder::Generation& generation) {
  const JsonReader own = decoder::read_if_present(folder / "generation_config.json"),
                   settings = own.absent() ? config : own;
  for (const JsonReader& first :
       {settings["decoder_start_token_id"], config["decoder_start_token_id"], settings["bos_token_id"]}) {
    if (generation.start.empty() && !first.absent()) generation.start = {{first.count()}};
  }
  if (generation.start.empty()) throw settings["decoder_start_token_id"].malformed("a token");
  if (const JsonReader second = settings["forced_bos_token_id"]; !second.absent()) {
    generation.start.push_back({second.count()});
    generation.rules.erase(second.key());
  }
  if (config["model_type"].text("") == "whisper") add_speech_tokens(settings, config, generation.start);
}

}  // namespace rlxc::exported
