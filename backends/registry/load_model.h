#pragma once

#include "backends/registry/options.h"
#include "runtime/session/model.h"

namespace rlxc {

// What a model can be made from, for whichever device turns out to work.
struct ModelSource {
  std::vector<std::string> compiled_for;                            // Empty if it can be compiled for any target.
  std::function<Model(const Device&, std::string_view arch)> load;  // With no `arch`, the best for the device.

  // Of the whole model's graph, weights and sidecars, whichever part of it this rank runs.
  std::function<uint64_t()> checksum = {};

  static ModelSource of(const Package& package, std::string_view entry = kMainEntry);
};

struct Loaded {
  std::shared_ptr<Device> device;
  Model model;
  uint64_t checksum = 0;  // The source's, in a job of several ranks.
};

// On the first of the targets asked for that can take it or, with one warning, on the CPU.
Loaded load_model(const ModelSource& source, const TargetOptions& options);

}  // namespace rlxc
