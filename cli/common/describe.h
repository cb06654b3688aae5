#pragma once

#include "runtime/executable/executable.h"
#include "runtime/package/package.h"

namespace rlxc::cli {

// What a command prints, with --json and without.
struct Report {
  std::string json, text;
};

// Memory is reckoned at the upper end of each of `dims`, and at the least size of every other symbol.
Report describe(const Executable& executable, const std::map<std::string, Range>& dims);
Report describe(const Package& package, const std::map<std::string, Range>& dims);

Report describe_verified(const Package& package, const std::string& path);
Report describe_written(const Package& package, const std::string& path);
Report describe_extracted(const Entry& entry, uint64_t size, const std::string& path);

}  // namespace rlxc::cli
