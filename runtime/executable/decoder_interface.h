#pragma once

// What the graph of a language model offers to whoever generates with it. With the settings left alone, a run takes
// whole sequences and gives the logits of every position.

namespace rlxc {

constexpr const char* kTokenInput = "input_ids";
constexpr const char* kLogitsOutput = "logits";
constexpr const char* kPositionSetting = "position";  // How many tokens the cache holds already.
constexpr const char* kCapacitySetting = "capacity";  // How many it has room for, if more than one run's.
constexpr const char* kSkippedSetting = "skipped";    // How many of a run's first positions need no logits.
// Only where a layer has a sliding window: the most tokens of any run, for which it needs room beside the window.
constexpr const char* kChunkSetting = "chunk";

// An encoder-decoder has a second entry point, which takes kTokenInput or these. Each of its outputs goes into the
// state of that name, once for a request.
constexpr const char* kFeaturesInput = "features";
constexpr const char* kSourceSetting = "source";  // The length of the encoder's input, unless that is fixed.

constexpr const char* kGenerationSidecar = "rlxc.generation";

}  // namespace rlxc
