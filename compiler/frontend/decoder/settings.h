#pragma once

#include <set>

#include "runtime/base/json.h"
#include "runtime/base/shape.h"

namespace rlxc::decoder {

// A model's settings by name. A null is as good as absent; one of another type, or absent with no default, is an error.
class Settings {
 public:
  explicit Settings(nlohmann::json object, std::string prefix = "");
  static Settings from_file(const std::string& path);

  bool has(const std::string& key) const { return !raw(key).is_null(); }
  bool lists(const std::string& key) const { return object_.contains(key); }  // Even as null.
  const nlohmann::json& raw(const std::string& key) const;

  int64_t integer(const std::string& key, std::optional<int64_t> otherwise = {}, int64_t least = 1) const;
  double real(const std::string& key, std::optional<double> otherwise = {}) const;  // Not negative.
  bool flag(const std::string& key, bool otherwise) const;
  std::string text(const std::string& key, const std::optional<std::string>& otherwise = {}) const;
  Ints token_ids(const std::string& key) const;  // None, one or a list.
  Settings section(const std::string& key) const;

  void ignore(const std::string& key) const { read_.insert(key); }  // For one that changes no result.
  Error unsupported(const std::string& key, std::string_view supported) const;
  // Throws unless it is absent or has the one value that rlxc implements.
  void expect(const std::string& key, const nlohmann::json& value) const;
  // Throws for a setting under `prefix` that nobody has asked for, unless it is 0 or false.
  void refuse_unread(std::string_view prefix = "") const;

 private:
  Error malformed(const std::string& key, std::string_view expected) const;

  nlohmann::json object_;
  std::string prefix_;
  mutable std::set<std::string> read_;
};

}  // namespace rlxc::decoder
