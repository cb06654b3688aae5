#include "runtime/base/json.h"

#include "runtime/base/file_checks.h"

namespace rlxc {
namespace {

constexpr size_t kMaxJsonBytes = size_t{256} << 20;
constexpr int kMaxJsonNesting = 64;

// The parser has no limits of its own, and its tree is many times the size of the text.
void check_json_limits(std::string_view text) {
  if (text.size() > kMaxJsonBytes) {
    throw Error("it is over {} MiB of JSON", kMaxJsonBytes >> 20).fix("keep the weights in a file of their own");
  }
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      if (text[i] == '\\') ++i;
      continue;
    }
    depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    if (depth > kMaxJsonNesting) throw Error("it nests more than {} deep", kMaxJsonNesting).fix("export it again");
  }
  if (depth > 0)
    throw Error("it is not valid JSON: it is cut short, or lacks a closing bracket or quote")
        .fix("download or export it again");
}

}  // namespace

nlohmann::json parse_json(std::string_view text) try {
  refuse_spoiled_file(text);
  check_json_limits(text);
  return nlohmann::json::parse(text);
} catch (const nlohmann::json::exception& error) {
  // The library's message goes on to quote the input, which may be any bytes.
  const std::string_view message = error.what();
  throw Error("it is not valid JSON: {}", message.substr(0, message.find("; last read")))
      .fix("download or export it again, as UTF-8");
}

}  // namespace rlxc
