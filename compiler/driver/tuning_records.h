#pragma once

#include "compiler/schedule/common/knobs.h"

namespace rlxc {

// For one architecture: the knobs that were found best, by the kind of group. docs/formats.md describes the file.
using Tuning = std::map<std::string, Knobs::Values>;

// By target and architecture.
using TuningRecords = std::map<std::pair<std::string, std::string>, Tuning>;

// An architecture shares its records with its extensions, which follow a plus.
inline TuningRecords::key_type records_key(const std::string& target, const std::string& arch) {
  return {target, arch.substr(0, arch.find('+'))};
}

TuningRecords read_tuning_records(const std::string& path);  // None, if there is no such file.

void remove_if_damaged(const std::string& path);  // Records of a later version are not.

// Adds to the file, in place of what it says of the same kinds.
void save_tuning(const std::string& path, const TuningRecords::key_type& architecture, const Tuning& tuning);

}  // namespace rlxc
