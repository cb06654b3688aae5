#include "compiler/frontend/decoder/settings.h"

#include "runtime/base/blob.h"

namespace rlxc::decoder {
namespace {

using Json = nlohmann::json;

std::string shown(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace).substr(0, 200);
}

bool is_whole(const Json& value, int64_t least) {
  return value.is_number() && value >= least && value <= INT32_MAX && value == value.get<int64_t>();
}

}  // namespace

Settings::Settings(Json object, std::string prefix) : object_(std::move(object)), prefix_(std::move(prefix)) {
  if (!object_.is_object()) throw Error("it is not a JSON object").fix("download or export it again");
}

Settings Settings::from_file(const std::string& path) {
  const Blob file = Blob::map_file(path);
  try {
    return Settings(parse_json(file.view()));
  } catch (const Error& error) {
    throw error.within("{}", path.substr(path.rfind('/') + 1));
  }
}

const Json& Settings::raw(const std::string& key) const {
  static const Json absent;
  read_.insert(key);
  return lists(key) ? object_.at(key) : absent;
}

Error Settings::malformed(const std::string& key, std::string_view expected) const {
  return Error("the setting '{}{}' is {}", prefix_, key, has(key) ? shown(raw(key)) : "missing")
      .fix("make it {}", expected);
}

int64_t Settings::integer(const std::string& key, std::optional<int64_t> otherwise, int64_t least) const {
  if (!has(key) && otherwise) return *otherwise;
  if (!is_whole(raw(key), least)) throw malformed(key, fmt::format("a whole number from {} to {}", least, INT32_MAX));
  return raw(key).get<int64_t>();
}

double Settings::real(const std::string& key, std::optional<double> otherwise) const {
  if (!has(key) && otherwise) return *otherwise;
  if (!raw(key).is_number() || !(raw(key).get<double>() >= 0)) throw malformed(key, "a number that is not negative");
  return raw(key).get<double>();
}

bool Settings::flag(const std::string& key, bool otherwise) const {
  if (has(key) && !raw(key).is_boolean()) throw malformed(key, "true or false");
  return has(key) ? raw(key).get<bool>() : otherwise;
}

std::string Settings::text(const std::string& key, const std::optional<std::string>& otherwise) const {
  if (!has(key) && otherwise) return *otherwise;
  if (!raw(key).is_string()) throw malformed(key, "a string");
  return raw(key).get<std::string>();
}

Ints Settings::token_ids(const std::string& key) const {
  Ints ids;
  for (const Json& id : raw(key)) {
    if (!id.is_number_integer()) throw malformed(key, "a token id, or a list of them");
    ids.push_back(id.get<int64_t>());
  }
  return ids;
}

Settings Settings::section(const std::string& key) const {
  if (has(key) && !raw(key).is_object()) throw malformed(key, "an object");
  return Settings(has(key) ? raw(key) : Json::object(), prefix_ + key + ".");
}

Error Settings::unsupported(const std::string& key, std::string_view supported) const {
  return Error("the setting '{}{}' is {}, which rlxc does not implement", prefix_, key, shown(raw(key)))
      .fix("use a model {}", supported);
}

void Settings::expect(const std::string& key, const Json& value) const {
  if (has(key) && raw(key) != value)
    throw unsupported(key, value.is_null() ? "without it" : "where it is " + shown(value));
}

void Settings::refuse_unread(std::string_view prefix) const {
  for (const auto& [key, value] : object_.items()) {
    if (key.starts_with(prefix) && !read_.contains(key) && value != 0 && value != false) expect(key, nullptr);
  }
}

}  // namespace rlxc::decoder
