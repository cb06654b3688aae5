#pragma once

#include <array>
#include <optional>

#include "runtime/base/array.h"
#include "runtime/package/damage.h"

namespace rlxc {

enum class Tier : uint8_t { Hot, Warm, Cold };
enum class Codec : uint8_t { None, Zstd, ZstdBlocks };

constexpr std::array<std::string_view, 3> kTierNames = {"hot", "warm", "cold"};
constexpr std::array<std::string_view, 3> kCodecNames = {"none", "zstd", "zstd_blocks"};
inline std::string to_string(Tier tier) { return std::string(kTierNames[static_cast<int>(tier)]); }
inline std::string to_string(Codec codec) { return std::string(kCodecNames[static_cast<int>(codec)]); }

// A row of a package's index, with its bytes. Every Blob that it gives keeps its own bytes alive.
struct Entry {
  std::string name;
  Tier tier = Tier::Hot;
  Codec codec = Codec::None;
  std::string member;  // That holds the bytes: a tensor's shard, a sidecar's file, or "__flat__".
  uint64_t offset = 0, length = 0;
  std::optional<uint64_t> raw_length;   // Decoded. Once a package is open, absent only where nothing tells it.
  std::optional<std::string> checksum;  // Of the decoded bytes.
  Blob stored;
  bool is_trusted = false;  // If so, decoding does not compare the checksum.

  // A hot entry with a checksum.
  static Entry of(std::string name, const Blob& bytes);

  bool is_mappable() const { return tier == Tier::Hot && codec == Codec::None; }
  Blob view() const;    // Unchecked, and without a copy: an error unless it is mappable.
  Blob decode() const;  // Checked. Without a copy if it is not compressed, and then read-only.
  Blob copy() const;    // Decoded, in memory of its own.
  Blob decode_block(uint64_t index) const;
  void prefetch() const;  // Hints that the stored bytes will soon be read.
};

struct TensorEntry : Entry {
  Ints shape;
  std::string scheme, layout = "row_major";
  std::optional<uint32_t> rank;  // The process that owns it. Absent: all do.

  static TensorEntry of(std::string name, const Array& array);

  // What the shape and scheme come to in bytes, if the scheme is known.
  std::optional<uint64_t> expected_length() const;
  // A dense tensor as it is, a quantized one as u8[bytes]. It is copied only if compressed or misaligned.
  Array array() const;
  std::vector<float> floats() const;
};

struct SidecarEntry : Entry {
  std::optional<std::string> media_type;
};

// Entries in stored order, each with a name of its own.
template <class Row>
class EntryTable {
 public:
  explicit EntryTable(const char* noun) : noun_(noun) {}

  void add(Row row) {
    if (row.name.empty()) throw damaged_package("a {} has no name", noun_);
    if (!positions_.emplace(row.name, rows_.size()).second) {
      throw damaged_package("{} '{}' is listed twice", noun_, row.name);
    }
    rows_.push_back(std::move(row));
  }

  void trust() {
    for (Row& row : rows_) row.is_trusted = true;
  }

  const Row* find(std::string_view name) const {
    const auto position = positions_.find(name);
    return position == positions_.end() ? nullptr : &rows_[position->second];
  }

  const Row& at(std::string_view name) const {
    if (const Row* row = find(name)) return *row;
    throw Error("the package has no {} '{}'", noun_, name).fix("see what it holds with `rlxc inspect`");
  }

  const std::vector<Row>& rows() const { return rows_; }
  size_t size() const { return rows_.size(); }
  auto begin() const { return rows_.begin(); }
  auto end() const { return rows_.end(); }

 private:
  const char* noun_;
  std::vector<Row> rows_;
  std::map<std::string, size_t, std::less<>> positions_;
};

}  // namespace rlxc
