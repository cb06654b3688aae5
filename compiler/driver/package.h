#pragma once

#include "compiler/driver/compile.h"

namespace rlxc {

struct PackagePart {
  const Compilation* compilation;
  std::vector<std::string> archs;
  std::string_view entry = kMainEntry;
};

// An executable for each architecture of each part, and the weights once. If its one part is for the CPU, it holds the
// results of `init`, run on `host`, in place of their sources; any other package runs `init` when it is loaded. If the
// parts are rank 0's, `other_ranks` has the weights that each later rank uses in place of theirs.
Package make_package(const std::vector<PackagePart>& parts, const Device& host, Blobs sidecars = {},
                     const std::vector<Arrays>& other_ranks = {});

// Adds the executables of an alternative, and those of its tensors that the package does not have under any name.
void add_alternative(Package& package, const Dropped& dropped, const std::vector<PackagePart>& parts,
                     const Arrays& defaults, const Device& host);
void add_encoder(Package& package, const std::vector<PackagePart>& parts, const Device& host);  // Likewise.

}  // namespace rlxc
