#include "runtime/package/tiers.h"

#include <algorithm>

#include "runtime/base/output_file.h"
#include "runtime/package/blocks.h"
#include "runtime/package/directory.h"
#include "runtime/package/zstd_frame.h"

namespace rlxc {
namespace {

constexpr uint64_t kMaxWarmRatio = 1000;  // RLX refuses blocks that expand further.

bool mentions(std::string_view name, std::string_view text) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return text.empty() || !std::ranges::search(name, text, {}, lower, lower).empty();
}

Tier choose_tier(const Package& package, const TierRules& rules, const std::string& name, uint64_t size) {
  const auto is_in_name = [&](const std::string& text) { return mentions(name, text); };
  const auto names_it = [&](const std::string& text) {
    return package.tensors.find(text) ? text == name : is_in_name(text);
  };
  if (std::ranges::any_of(rules.hot, names_it)) return Tier::Hot;
  if (std::ranges::any_of(rules.cold, is_in_name)) return Tier::Cold;
  return std::ranges::any_of(rules.warm, is_in_name) || size >= rules.warm_from_bytes ? Tier::Warm : Tier::Hot;
}

// Appends the tensor's new stored bytes to `spool`, and describes them in its row.
void recode(TensorEntry& tensor, const Blob& bytes, uint32_t block_size, OutputFile& spool) {
  std::string compressed;
  if (tensor.tier == Tier::Warm) {
    compressed = Blocks::encode(bytes.view(), block_size);
    if (bytes.size() > kMaxWarmRatio * compressed.size()) tensor.tier = Tier::Cold;
  }
  if (tensor.tier == Tier::Cold) compressed = compress_frame(bytes.view());
  const std::string_view stored = tensor.tier == Tier::Hot ? bytes.view() : compressed;
  spool.write(stored);
  tensor.codec = tensor.tier == Tier::Hot ? Codec::None : tensor.tier == Tier::Warm ? Codec::ZstdBlocks : Codec::Zstd;
  tensor.length = stored.size();
  tensor.raw_length = bytes.size();
}

}  // namespace

Package with_tiers(const Package& package, const TierRules& rules, const std::string& output) {
  if (rules.block_size == 0) throw Error("blocks cannot be empty").fix("give a block size of 1 or more");
  const ScratchFolder scratch(output);
  OutputFile spool(scratch.file("tensors"));
  std::vector<TensorEntry> tensors = package.tensors.rows();
  std::vector<TensorEntry*> recoded;
  for (TensorEntry& tensor : tensors) {
    const Blob bytes = tensor.decode();
    tensor.is_trusted = true;
    tensor.tier = choose_tier(package, rules, tensor.name, bytes.size());
    if (tensor.is_mappable()) continue;
    recode(tensor, bytes, rules.block_size, spool);
    recoded.push_back(&tensor);
  }
  spool.commit();

  const Blob spooled = Blob::map_file(scratch.file("tensors"));
  for (uint64_t offset = 0; TensorEntry * tensor : recoded) {
    tensor->stored = spooled.slice(offset, tensor->length);
    offset += tensor->length;
  }
  Package result = package;
  result.tensors = EntryTable<TensorEntry>("tensor");
  for (TensorEntry& tensor : tensors) result.tensors.add(std::move(tensor));
  result.warm_block_size = result.tensors_in(Tier::Warm).empty() ? std::nullopt : std::optional(rules.block_size);
  return result;
}

}  // namespace rlxc
