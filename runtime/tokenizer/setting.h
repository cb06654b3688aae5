#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/base/error.h"

namespace rlxc {

// Tables are indexed by id, so this bounds what a small file can make them take.
constexpr int64_t kMaxTokens = 1 << 22;

struct JsonNode {
  struct List {};
  struct Object {};

  std::string key;
  std::variant<std::monostate, bool, double, std::string, List, Object> value;
  std::vector<JsonNode> children;
  enum class Use : uint8_t { Unread, Read, Skipped } mutable use = Use::Unread;
};

// A place in tokenizer.json. It records what is read, so that a setting which nothing implements is refused.
class Setting {
 public:
  Setting(const JsonNode& node, std::string path) : node_(&node), path_(std::move(path)) {}

  bool absent() const { return std::holds_alternative<std::monostate>(node_->value); }  // Or null.
  Setting operator[](std::string_view key) const;
  std::vector<Setting> list() const;
  const std::string& text() const;
  bool flag(bool otherwise) const;
  double number() const;
  int32_t whole_number() const;  // Below kMaxTokens.

  void skip(std::initializer_list<std::string_view> keys) const;  // Accepts them, whatever they hold.
  void refuse_unread() const;

  Error malformed(std::string_view expected) const;
  Error unsupported() const;

 private:
  template <class Value>
  const Value& as(std::string_view expected) const;
  Setting child(const JsonNode& node, std::string_view key) const;

  const JsonNode* node_;
  std::string path_;
};

template <class... Args>
Error damaged_tokenizer(fmt::format_string<Args...> text, Args&&... args) {
  return Error(text, std::forward<Args>(args)...).fix("use the tokenizer.json that was published with the model");
}

}  // namespace rlxc
