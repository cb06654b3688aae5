#pragma once

// What the graph of a language model offers to whoever generates with it. With the settings left alone, a run takes
// whole sequences and gives the logits of every position.

#include <cstdint>

namespace rlxc {

constexpr const char* kTokenInput = "input_ids";
constexpr const char* kLogitsOutput = "logits";
constexpr const char* kPositionSetting = "position";  // How many tokens of each sequence the cache holds already.
constexpr const char* kCapacitySetting = "capacity";  // How many a sequence has room for, if more than one run's.
constexpr const char* kSkippedSetting = "skipped";    // How many of a run's first positions need no logits.
// Only where a layer has a sliding window: the most tokens of any run, for which it needs room beside the window.
constexpr const char* kChunkSetting = "chunk";

// An encoder-decoder has a second entry point, which takes kTokenInput or these. Each of its outputs goes into the
// state of that name, once for a request.
constexpr const char* kFeaturesInput = "features";
constexpr const char* kSourceSetting = "source";  // The length of the encoder's input, unless that is fixed.

// A decoder whose position is a scalar keeps one batch of sequences in step. Otherwise its state lies in pools, which
// sequences may join and leave. Keys and values take pages, and state of a fixed size takes a slot. The tables are
// those of compiler/graph/pages.h, and a pool's first extent is `pages` or `slots`, if that is not 0.
constexpr int64_t kPageTokens = 64;
constexpr int64_t count_pages(int64_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }
constexpr const char* kPagesSetting = "pages";
constexpr const char* kSlotsSetting = "slots";
constexpr const char* kColumnsSetting = "columns";  // Of the page table, if it needs fewer than the capacity does.
constexpr const char* kPageTableSetting = "page_table";
constexpr const char* kSlotTableSetting = "slot_table";

// Only with LongRoPE, which rotates all of a sequence's keys in another way once it is longer than this symbol's least
// value.
constexpr const char* kShortContextSymbol = "short_context";
constexpr const char* kLengthSetting = "length";  // Of each sequence, if it goes on beyond this run.

constexpr const char* kGenerationSidecar = "rlxc.generation";

}  // namespace rlxc
