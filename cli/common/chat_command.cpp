#include <unistd.h>

#include <iostream>

#include "cli/common/chat.h"
#include "cli/common/output.h"
#include "cli/common/standard_streams.h"

namespace rlxc::cli {
namespace {

std::string reply_to(const Ints& prompt, Engine& engine, const LanguageModel& model, const Options& options) {
  GenerationOptions generation = options.generation;
  static_cast<Sampling&>(generation) = options.sampling.over(model.sampling.value_or(Sampling()));
  generation.max_tokens = options.server.max_tokens;
  Generator generator(engine, prompt, generation);
  std::string text;
  while (const std::optional<NewToken> step = generator.next()) {
    text += step->text;
    if (options.json) continue;
    fmt::print("{}", step->text);
    flush_output();
  }
  if (!options.json) fmt::print("\n");
  flush_output();
  if (generator.finish() == Finish::Context) options.warn("the context is full; /clear starts again");
  return text;
}

}  // namespace

void chat(const Options& options, const CompilerCommands* compiler) {
  CacheOutcome cache;
  const Loaded loaded = open_model(options, compiler, cache);
  const LanguageModel model(loaded.model);
  const ChatTemplate chat_template = open_chat_template(options, loaded.model.sidecars, model.require_tokenizer());
  Json start = Json::array();
  if (options.system) start.push_back({{"role", "system"}, {"content", *options.system}});

  const bool is_terminal = isatty(STDIN_FILENO) != 0;
  if (is_terminal) fmt::print(stderr, "Each line is a message. /clear starts again, and Ctrl-D ends.\n");
  const auto read_line = [&](std::string& line) {
    if (is_terminal) fmt::print(stderr, "> ");
    return static_cast<bool>(std::getline(std::cin, line));
  };
  Engine engine(model, {.sequences = 1});  // It keeps the conversation, so a turn prefills only what is new.
  Json messages = start;
  for (std::string line; read_line(line);) {
    if (line == "/clear") messages = start;
    if (line == "/clear" || line.empty()) continue;
    messages.push_back({{"role", "user"}, {"content", line}});
    try {
      const std::string reply = reply_to(chat_template.apply(messages).tokens, engine, model, options);
      messages.push_back({{"role", "assistant"}, {"content", reply}});
    } catch (const Error& error) {
      if (!is_terminal || dynamic_cast<const DeviceError*>(&error)) throw;
      fmt::print(stderr, "error: {}\n", error.what());  // The conversation so far is kept.
      messages.erase(messages.size() - 1);
    }
  }
  if (options.json) fmt::print("{}", json_text({{"messages", messages}}));
}

}  // namespace rlxc::cli
