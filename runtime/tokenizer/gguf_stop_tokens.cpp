#include <algorithm>
#include <set>

#include "runtime/tokenizer/gguf_vocabulary.h"

namespace rlxc {

std::vector<int64_t> stop_tokens_by_text(const std::vector<std::string_view>& tokens) {
  std::set<std::string_view> texts = {
      // The ends of texts, turns and calls.
      "</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "<|im_end|>", "<|end|>",
      "<|eot_id|>", "<|eom_id|>", "<EOT>", "_<EOT>", "[EOT]", "<end_of_turn>", "<end_of_utterance>", "<turn|>", "[e~[",
      "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>",
      // What follows the middle that a code model has filled in.
      "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|fim_repo|>", "<|repo_name|>", "<fim-repo>",
      "<REPO>", "<reponame>", "<|file_sep|>"};
  const auto has = [&](std::string_view text) { return std::ranges::count(tokens, text) > 0; };
  // Models with these tokens go on past the other.
  if ((has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>"))) texts.erase("<|end|>");
  if (has("<|tool_response>")) texts.erase("</s>");

  std::vector<int64_t> ids;
  for (int64_t id = 0; id < std::ssize(tokens); ++id) {
    if (texts.contains(tokens[id])) ids.push_back(id);
  }
  return ids;
}

}  // namespace rlxc
