#pragma once

// Bincode 1 with fixed-width integers: fields follow each other with no names, tags or padding.

#include <bit>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/base/error.h"

namespace rlxc {

static_assert(std::endian::native == std::endian::little);

// Never reads past the end, and never believes a count that the remaining bytes cannot hold.
class BincodeReader {
 public:
  explicit BincodeReader(std::string_view bytes) : bytes_(bytes) {}

  size_t position() const { return position_; }
  size_t remaining() const { return bytes_.size() - position_; }

  std::string_view take(uint64_t size) {
    if (size > remaining()) throw error(fmt::format("{} bytes are needed and {} are left", size, remaining()));
    return bytes_.substr(std::exchange(position_, position_ + size), size);
  }

  template <class Number>
  Number number() {
    Number value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  uint8_t u8() { return number<uint8_t>(); }
  uint32_t u32() { return number<uint32_t>(); }
  uint64_t u64() { return number<uint64_t>(); }

  bool boolean() {
    const uint8_t byte = u8();
    if (byte > 1) throw error(fmt::format("{} is neither 0 nor 1", byte));
    return byte == 1;
  }

  // Which of an enum's `count` variants follows.
  uint32_t variant(uint32_t count) {
    const uint32_t tag = u32();
    if (tag >= count) throw error(fmt::format("{} is not one of {} variants", tag, count));
    return tag;
  }

  // The length of a list whose items take at least a byte each.
  size_t count() {
    const uint64_t items = u64();
    if (items > remaining()) throw error(fmt::format("{} items cannot fit in {} bytes", items, remaining()));
    return items;
  }

  std::string_view bytes() { return take(u64()); }
  std::string string() { return std::string(bytes()); }

  // `item` is a member such as `&BincodeReader::u64`, or any function of the reader.
  template <class Item>
  auto optional(Item item) {
    return boolean() ? std::optional(std::invoke(item, *this)) : std::nullopt;
  }

  template <class Item>
  auto list(Item item) {
    std::vector<std::invoke_result_t<Item, BincodeReader&>> items;
    for (size_t left = count(); left > 0; --left) items.push_back(std::invoke(item, *this));
    return items;
  }

  Error error(std::string_view why) const {
    return Error("the data is cut short or damaged at byte {}: {}", position_, why).fix("copy or download it again");
  }

 private:
  std::string_view bytes_;
  size_t position_ = 0;
};

class BincodeWriter {
 public:
  const std::string& bytes() const& { return bytes_; }
  std::string bytes() && { return std::move(bytes_); }

  void append(std::string_view bytes) { bytes_ += bytes; }
  void u32(uint32_t value) { append({reinterpret_cast<const char*>(&value), sizeof value}); }
  void u64(uint64_t value) { append({reinterpret_cast<const char*>(&value), sizeof value}); }

  void string(std::string_view text) {
    u64(text.size());
    append(text);
  }

  template <class Value, class Item>
  void optional(const std::optional<Value>& value, Item item) {
    bytes_ += static_cast<char>(value.has_value());
    if (value) std::invoke(item, *this, *value);
  }

  template <class Value, class Item>
  void list(const std::vector<Value>& values, Item item) {
    u64(values.size());
    for (const Value& value : values) std::invoke(item, *this, value);
  }

 private:
  std::string bytes_;
};

}  // namespace rlxc
