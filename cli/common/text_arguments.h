#pragma once

// The arguments of tokenize, embed, rerank, generate and chat.

#include "cli/common/model_arguments.h"

namespace rlxc::cli {

inline CLI::App& add_prompt_options(CLI::App& command, Options& options) {
  CLI::App& prompt = *command.add_option_group("Prompt")->require_option(1);
  CLI::Option* text = prompt.add_option_function<std::string>(
      "--prompt", [&](const std::string& given) { options.prompts = {given}; },
      "The text, as it is: no chat template is applied");
  CLI::Option* file =
      prompt.add_option("--prompt-file", options.prompt_file, "A file with that text; - is standard input")
          ->type_name("FILE")
          ->excludes(text);
  prompt.add_option("--tokens", options.tokens, "Its token ids")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes(text, file);
  return prompt;
}

inline void add_tokenize_options(CLI::App& command, Options& options) {
  command.add_option("MODEL", options.model, "A GGUF file, a Hugging Face folder, a tokenizer.json or a package");
  CLI::Option* messages = add_prompt_options(command, options)
                              .add_option("--messages", options.messages_file, "A conversation, for the chat template")
                              ->type_name("FILE.json");
  command.add_option("--chat-template", options.chat_template, "In place of the model's own")
      ->type_name("FILE")
      ->needs(messages);
  command
      .add_flag("--no-special", options.no_special,
                "Add no BOS or EOS, and take special tokens' spellings as plain text")
      ->excludes(messages);
  command.add_flag("--json", options.json, "Print one JSON object, and nothing else");
}

inline void add_embed_options(CLI::App& command, Options& options) {
  add_device_options(command, options);
  CLI::App& texts = *command.add_option_group("Texts")->require_option(1);
  texts.add_option("--prompt", options.prompts, "A text; give it again for more")->allow_extra_args(false);
  texts.add_option("--prompt-file", options.prompt_file, "A file with one text; - is standard input")
      ->type_name("FILE");
  texts.add_option("--lines", options.lines_file, "A file with a text on each line; - is standard input")
      ->type_name("FILE");
  command.add_option("-o,--output", options.output, "Write the results, in place of printing them")
      ->type_name("OUT.npy");
}

inline void add_sampling_options(CLI::App& command, Options& options) {
  GenerationOptions& generation = options.generation;
  SamplingChoices& sampling = options.sampling;
  command.add_option("--temperature", sampling.temperature, "0 is greedy")->check(CLI::NonNegativeNumber);
  command.add_option("--top-k", sampling.top_k, "Sample from this many of the likeliest tokens (default: all)")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--top-p", sampling.top_p, "Sample from the likeliest tokens that make up this probability")
      ->check(CLI::Range(0.0, 1.0));
  command
      .add_option("--min-p", sampling.min_p,
                  "Leave out tokens with less than this share of the likeliest's probability")
      ->check(CLI::Range(0.0, 1.0));
  Penalties& penalties = generation.penalties;
  command.add_option("--repetition-penalty", penalties.repetition,
                     "Divides the logits of tokens that have come (default: the model's)");
  command.add_option("--presence-penalty", penalties.presence, "Taken off the logit of each new token that has come");
  command.add_option("--frequency-penalty", penalties.frequency, "Likewise, for each time that it came");
  add_repeatable(command, "--logit-bias", "ID=BIAS", R"((\d{1,9})=([-+]?\d{1,3}(?:\.\d{1,9})?))",
                 "Added to a token's logit",
                 [&](const std::smatch& parts) { penalties.bias[std::stoll(parts[1])] = std::stod(parts[2]); });
  command.add_option("--stop", generation.stop_strings, "Also end before this text")->allow_extra_args(false);
  command.add_option("--seed", generation.seed, "Makes sampling repeat (default: each run draws anew)");
}

inline void add_generate_options(CLI::App& command, Options& options) {
  add_device_options(command, options);
  add_prompt_options(command, options)
      .require_option(1, 2)
      ->add_option("--features", options.features, "What the model's encoder takes, such as Whisper's spectrogram")
      ->type_name("FILE.npy");

  GenerationOptions& generation = options.generation;
  command.add_option("-n,--max-tokens", generation.max_tokens, "The most tokens to make")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  add_sampling_options(command, options);
  command.add_flag("--model-defaults", options.uses_model_defaults, "Sample as the model suggests (default: greedily)");
  command.add_option("--json-schema", options.schema, "Write only JSON that satisfies this schema")->type_name("FILE");
  command.add_option("--logprobs", generation.logprobs,
                     "With --json, give each token's, and those of this many of the likeliest");
  command.add_option("--stop-token", generation.stop_tokens, "Also end at these token ids")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_flag("--ignore-eos", generation.ignore_eos, "Go on past the model's own stop tokens");
  command.add_option("--logits", options.output, "Write the row from which each new token was chosen")
      ->type_name("OUT.npy");
}

inline void add_reply_options(CLI::App& command, Options& options) {
  add_device_options(command, options);
  command.add_option("--chat-template", options.chat_template, "In place of the model's own")->type_name("FILE");
  command
      .add_option("-n,--max-tokens", options.server.max_tokens, "The most tokens in a reply that sets no limit itself")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
}

inline void add_chat_options(CLI::App& command, Options& options) {
  add_reply_options(command, options);
  command.add_option("--system", options.system, "The system message");
  add_sampling_options(command, options);
}

}  // namespace rlxc::cli
