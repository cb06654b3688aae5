#include "runtime/tokenizer/tokenizer_file.h"

#include <nlohmann/json.hpp>

namespace rlxc {
namespace {

constexpr size_t kMaxFileBytes = size_t{256} << 20;
constexpr size_t kMaxNesting = 64;

class FileReader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit FileReader(TokenizerFile& file) : file_(file) {}

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(static_cast<double>(value)); }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return open(JsonNode::Object{}); }
  bool end_object() override { return close(); }

  bool key(std::string& key) override {
    key_ = key;
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::Vocabulary || value >= kMaxTokens) return add(static_cast<double>(value));
    file_.tokens.push_back(key_);
    file_.ids.push_back(static_cast<int32_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (place_ == Place::Pair) {
      file_.merges.push_back(value);
    } else if (place_ != Place::Merges) {
      add(value);
    } else if (!value.starts_with("#version")) {
      if (std::ranges::count(value, ' ') != 1) throw bad_merge();
      const size_t space = value.find(' ');
      file_.merges.push_back(std::string_view(value).substr(0, space));
      file_.merges.push_back(std::string_view(value).substr(space + 1));
    }
    return true;
  }

  bool start_array(size_t) override {
    if (place_ != Place::Merges) return open(JsonNode::List{});
    place_ = Place::Pair;
    pair_start_ = file_.merges.size();
    return true;
  }

  bool end_array() override {
    if (place_ != Place::Pair) return close();
    if (file_.merges.size() != pair_start_ + 2) throw bad_merge();
    place_ = Place::Merges;
    return true;
  }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) override {
    throw damaged_tokenizer("the file is cut short, or is not JSON at byte {}", position);
  }

 private:
  using Value = decltype(JsonNode::value);
  enum class Place : uint8_t { Tree, Vocabulary, Merges, Pair };

  Error bad_merge() const { return damaged_tokenizer("'model.merges' holds something other than pairs of tokens"); }

  bool add(Value value) {
    if (place_ == Place::Vocabulary) {
      throw damaged_tokenizer("the id of '{:.80}' is not a whole number below {}", key_, kMaxTokens);
    }
    if (place_ != Place::Tree) throw bad_merge();
    last_ = open_.empty() ? &file_.tree : &open_.back()->children.emplace_back();
    *last_ = {std::exchange(key_, {}), std::move(value)};
    return true;
  }

  bool open(const Value& container) {
    if (open_.size() == kMaxNesting) throw damaged_tokenizer("the file nests more than {} deep", kMaxNesting);
    add(container);
    open_.push_back(last_);
    if (open_.size() == 3 && open_[1]->key == "model") {
      const bool is_list = std::holds_alternative<JsonNode::List>(container);
      if (last_->key == "vocab" && !is_list) place_ = Place::Vocabulary;
      if (last_->key == "merges" && is_list) place_ = Place::Merges;
    }
    return true;
  }

  bool close() {
    open_.pop_back();
    key_.clear();
    place_ = Place::Tree;
    return true;
  }

  TokenizerFile& file_;
  std::vector<JsonNode*> open_;
  JsonNode* last_ = nullptr;
  std::string key_;
  Place place_ = Place::Tree;
  size_t pair_start_ = 0;
};

}  // namespace

TokenizerFile::TokenizerFile(std::string_view json) {
  if (json.size() > kMaxFileBytes) throw damaged_tokenizer("the file is over {} MiB", kMaxFileBytes >> 20);
  FileReader reader(*this);
  nlohmann::json::sax_parse(json, &reader);
}

}  // namespace rlxc
