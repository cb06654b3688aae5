#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "runtime/base/shape.h"

namespace rlxc {

// Parses a user's file, of at most 256 MiB and 64 levels.
nlohmann::json parse_json(std::string_view text);

// The fixes that the errors about a document's values end with.
struct JsonFixes {
  std::string malformed = {};  // By default, to make the value what was expected.
  std::string unsupported = "use a model without it";
};

// A place in a user's JSON, which keeps the document alive. Null counts as absent. A value of another type, or one
// that is absent and has no default, is an error that names its key. The document records what has been read, so that
// what nothing implements can be refused:
//   const int64_t size = config["rope"]["size"].positive(64);
//   config.refuse_unread();
class JsonReader {
 public:
  explicit JsonReader(nlohmann::json document, JsonFixes fixes = {});
  static JsonReader from_file(const std::string& path);

  JsonReader operator[](std::string_view key) const;  // Every member of an absent object is absent.
  std::vector<JsonReader> members() const;            // In the order of their keys.
  std::vector<JsonReader> list() const;

  const std::string& key() const { return key_; }  // Of a member.
  bool absent() const { return value().is_null(); }
  bool is_listed() const { return missing_.empty(); }  // Even as null.
  const nlohmann::json& value() const;                 // To look at it without reading what it holds.

  bool flag(std::optional<bool> otherwise = {}) const;
  std::string text(const std::optional<std::string>& otherwise = {}) const;
  double real(std::optional<double> otherwise = {}) const;
  double non_negative(std::optional<double> otherwise = {}) const;
  int64_t integer(Range range, std::optional<int64_t> otherwise = {}) const;
  int64_t count(std::optional<int64_t> otherwise = {}) const { return integer({0, INT32_MAX}, otherwise); }
  int64_t positive(std::optional<int64_t> otherwise = {}) const { return integer({1, INT32_MAX}, otherwise); }
  Ints integers(Range range) const;

  void expect(
      const nlohmann::json& only) const;  // Throws unless it is absent or has the one value that rlxc implements.
  void skip(std::initializer_list<std::string_view> keys) const;  // Accepts these members, whatever they hold.
  std::vector<JsonReader> unread() const;  // The members, at any depth, that are not null and were not asked for.
  void refuse_unread() const;

  Error malformed(std::string_view expected) const;
  Error unsupported() const;

 private:
  struct Document;

  JsonReader child(const nlohmann::json& node, std::string_view key = {}) const;
  void add_unread(const nlohmann::json& node, std::vector<JsonReader>& found) const;
  std::string name() const;

  std::shared_ptr<Document> document_;
  const nlohmann::json* node_;  // If the place is not in the document, the last one on the way to it that is.
  std::string key_, missing_;   // The second is the rest of that way.
};

}  // namespace rlxc
