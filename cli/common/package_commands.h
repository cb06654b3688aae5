#pragma once

// The commands that work on packages. They need no compiler, and run none of a package's code.

#include "cli/common/describe.h"
#include "runtime/package/tiers.h"

namespace rlxc::cli {

struct PackageOptions {
  std::string package, output;
  std::string entry;  // To extract.
  bool entry_is_sidecar = false;
  std::optional<Container> container;
  std::optional<TocEncoding> toc;
  TierRules tiers;
  std::map<std::string, Range> dims;
};

Report inspect(const PackageOptions& options);
Report verify(const PackageOptions& options);
Report extract(const PackageOptions& options);
Report convert(const PackageOptions& options);
Report tier(const PackageOptions& options);

}  // namespace rlxc::cli
