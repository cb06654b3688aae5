#include "runtime/tokenizer/setting.h"

#include <algorithm>
#include <cmath>

namespace rlxc {

template <class Value>
const Value& Setting::as(std::string_view expected) const {
  if (!std::holds_alternative<Value>(node_->value)) throw malformed(expected);
  return std::get<Value>(node_->value);
}

Setting Setting::child(const JsonNode& node, std::string_view key) const {
  return {node, fmt::format("{}{}{:.80}", path_, path_.empty() ? "" : ".", key)};
}

Setting Setting::operator[](std::string_view key) const {
  static const JsonNode missing;
  as<JsonNode::Object>("an object");
  const auto found = std::ranges::find(node_->children, key, &JsonNode::key);
  if (found == node_->children.end()) return child(missing, key);
  if (found->use == JsonNode::Use::Unread) found->use = JsonNode::Use::Read;
  return child(*found, key);
}

std::vector<Setting> Setting::list() const {
  as<JsonNode::List>("a list");
  std::vector<Setting> items;
  for (const JsonNode& item : node_->children) {
    item.use = JsonNode::Use::Read;
    items.push_back(child(item, std::to_string(items.size())));
  }
  return items;
}

const std::string& Setting::text() const { return as<std::string>("a string"); }
bool Setting::flag(bool otherwise) const { return absent() ? otherwise : as<bool>("true or false"); }
double Setting::number() const { return as<double>("a number"); }

int32_t Setting::whole_number() const {
  const double value = number();
  if (value >= 0 && value < kMaxTokens && value == std::floor(value)) return static_cast<int32_t>(value);
  throw malformed(fmt::format("a whole number below {}", kMaxTokens));
}

void Setting::skip(std::initializer_list<std::string_view> keys) const {
  for (const JsonNode& node : node_->children) {
    if (std::ranges::count(keys, node.key) > 0) node.use = JsonNode::Use::Skipped;
  }
}

void Setting::refuse_unread() const {
  const bool is_list = std::holds_alternative<JsonNode::List>(node_->value);
  for (size_t i = 0; i < node_->children.size(); ++i) {
    const JsonNode& node = node_->children[i];
    const Setting setting = child(node, is_list ? std::to_string(i) : node.key);
    if (node.use == JsonNode::Use::Read) setting.refuse_unread();
    if (node.use == JsonNode::Use::Unread && !setting.absent()) {
      throw setting.unsupported().fix("set it to null, if the model does not depend on it");
    }
  }
}

Error Setting::malformed(std::string_view expected) const {
  return damaged_tokenizer("{} is not {}", path_.empty() ? "the file" : "'" + path_ + "'", expected);
}

Error Setting::unsupported() const {
  const std::string* value = std::get_if<std::string>(&node_->value);
  return Error("'{}'{} is not supported", path_, value ? fmt::format(" = '{:.80}'", *value) : "")
      .fix("use a model whose tokenizer is byte-level or SentencePiece BPE");
}

}  // namespace rlxc
