#include "runtime/base/json.h"

#include <cmath>
#include <unordered_map>

#include "runtime/base/blob.h"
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

std::string shown_json(const nlohmann::json& value) {
  if (value.is_string()) return fmt::format("'{:.80}'", value.get_ref<const std::string&>());
  return fmt::format("{:.80}", value.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
}

std::optional<int64_t> whole_number_in(const nlohmann::json& value, Range range) {
  constexpr double kLargestExact = int64_t{1} << 53;
  if (!value.is_number() || (value.is_number_unsigned() && value.get<uint64_t>() > uint64_t{INT64_MAX})) return {};
  const double real = value.get<double>();
  if (value.is_number_float() && (real != std::floor(real) || std::abs(real) > kLargestExact)) return {};
  const auto whole = value.get<int64_t>();
  return whole >= range.min && whole <= range.max ? std::optional(whole) : std::nullopt;
}

// As ".a.0.b". Only an error needs it, so readers do not carry theirs.
std::optional<std::string> json_path(const nlohmann::json& from, const nlohmann::json* to) {
  if (&from == to) return "";
  if (!from.is_structured()) return {};
  for (const auto& item : from.items()) {
    if (const auto rest = json_path(item.value(), to)) return fmt::format(".{:.80}{}", item.key(), *rest);
  }
  return {};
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

struct JsonReader::Document {
  enum class Use : uint8_t { Read, Skipped };

  nlohmann::json root;
  JsonFixes fixes;
  std::unordered_map<const nlohmann::json*, Use> uses = {};  // Of members.
};

JsonReader::JsonReader(nlohmann::json document, JsonFixes fixes)
    : document_(std::make_shared<Document>(Document{std::move(document), std::move(fixes)})), node_(&document_->root) {}

JsonReader JsonReader::from_file(const std::string& path) {
  const Blob file = Blob::map_file(path);
  try {
    JsonReader root(parse_json(file.view()));
    if (!root.value().is_object()) throw Error("it is not a JSON object").fix("download or export it again");
    return root;
  } catch (const Error& error) {
    throw error.within("{}", path.substr(path.rfind('/') + 1));
  }
}

const nlohmann::json& JsonReader::value() const {
  static const nlohmann::json nothing;
  return is_listed() ? *node_ : nothing;
}

JsonReader JsonReader::child(const nlohmann::json& node, std::string_view key) const {
  JsonReader place = *this;
  place.node_ = &node;
  place.key_ = key;
  return place;
}

JsonReader JsonReader::operator[](std::string_view key) const {
  if (!absent() && !value().is_object()) throw malformed("an object");
  if (const auto found = value().find(key); found != value().end()) {
    document_->uses.emplace(&*found, Document::Use::Read);
    return child(*found, key);
  }
  JsonReader place = child(*node_, key);
  place.missing_.append(".").append(key.substr(0, 80));
  return place;
}

std::vector<JsonReader> JsonReader::members() const {
  if (!absent() && !value().is_object()) throw malformed("an object");
  std::vector<JsonReader> found;
  for (const auto& member : value().items()) found.push_back((*this)[member.key()]);
  return found;
}

std::vector<JsonReader> JsonReader::list() const {
  if (!value().is_array()) throw malformed("a list");
  std::vector<JsonReader> items;
  for (const nlohmann::json& item : value()) items.push_back(child(item));
  return items;
}

bool JsonReader::flag(std::optional<bool> otherwise) const {
  if (absent() && otherwise) return *otherwise;
  if (!value().is_boolean()) throw malformed("true or false");
  return value().get<bool>();
}

std::string JsonReader::text(const std::optional<std::string>& otherwise) const {
  if (absent() && otherwise) return *otherwise;
  if (!value().is_string()) throw malformed("a string");
  return value().get<std::string>();
}

double JsonReader::real(std::optional<double> otherwise) const {
  if (absent() && otherwise) return *otherwise;
  if (!value().is_number() || std::isnan(value().get<double>())) throw malformed("a number");
  return value().get<double>();
}

double JsonReader::non_negative(std::optional<double> otherwise) const {
  if (real(otherwise) < 0) throw malformed("0 or more");
  return real(otherwise);
}

int64_t JsonReader::integer(Range range, std::optional<int64_t> otherwise) const {
  if (absent() && otherwise) return *otherwise;
  if (const std::optional<int64_t> whole = whole_number_in(value(), range)) return *whole;
  throw malformed(fmt::format("a whole number from {} to {}", range.min, range.max));
}

Ints JsonReader::integers(Range range) const {
  if (!value().is_array()) throw malformed("a list");
  Ints values;
  for (const nlohmann::json& item : value()) values.push_back(child(item).integer(range));
  return values;
}

void JsonReader::expect(const nlohmann::json& only) const {
  if (absent() || value() == only) return;
  throw only.is_null() ? unsupported() : unsupported().fix("use a model where it is {}", shown_json(only));
}

void JsonReader::skip(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (const auto found = value().find(key); found != value().end()) document_->uses[&*found] = Document::Use::Skipped;
  }
}

void JsonReader::add_unread(const nlohmann::json& node, std::vector<JsonReader>& found) const {
  if (node.is_array()) {
    for (const nlohmann::json& item : node) add_unread(item, found);
  }
  if (!node.is_object()) return;
  for (const auto& [key, member] : node.items()) {
    const auto use = document_->uses.find(&member);
    if (use == document_->uses.end()) {
      if (!member.is_null()) found.push_back(child(member, key));
    } else if (use->second == Document::Use::Read) {
      add_unread(member, found);
    }
  }
}

std::vector<JsonReader> JsonReader::unread() const {
  std::vector<JsonReader> found;
  add_unread(value(), found);
  return found;
}

void JsonReader::refuse_unread() const {
  const std::vector<JsonReader> found = unread();
  if (found.empty()) return;
  throw found[0].unsupported().fix("correct its spelling, or remove it if the model does not depend on it");
}

std::string JsonReader::name() const {
  const std::string path = json_path(document_->root, node_).value_or("") + missing_;
  return path.empty() ? "the file" : "'" + path.substr(1) + "'";
}

Error JsonReader::malformed(std::string_view expected) const {
  const Error error = !is_listed()              ? Error("{} is missing", name())
                      : value().is_structured() ? Error("{} is not {}", name(), expected)
                                                : Error("{} is not {}, but {}", name(), expected, shown_json(value()));
  const std::string& fix = document_->fixes.malformed;
  return fix.empty() ? error.fix("make it {}", expected) : error.fix("{}", fix);
}

Error JsonReader::unsupported() const {
  const std::string shown = value().is_structured() ? "" : " = " + shown_json(value());
  return Error("{}{} is not supported", name(), shown).fix("{}", document_->fixes.unsupported);
}

}  // namespace rlxc
