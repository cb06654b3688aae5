#pragma once

// From --target, --arch and --device to a device with a model on it.

#include "cli/commands.h"
#include "compiler/driver/load.h"
#include "runtime/session/model.h"

namespace rlxc::cli {

DeviceOptions device_options(const Options& options);
LoadOptions load_options(const Options& options);

std::string target_of_arch(std::string_view arch);
// The entries of --arch that concern this target.
std::vector<std::string> archs_for(const Options& options, std::string_view target);

struct Loaded {
  std::unique_ptr<Device> device;
  Model model;
};

// On the first of the targets asked for that can take it or, with one warning, on the CPU.
Loaded load_model(const Options& options);

}  // namespace rlxc::cli
