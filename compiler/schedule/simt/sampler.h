#pragma once

// Kernels that choose from each row of logits the very token that the host's Sampler would.

#include <map>

#include "compiler/kernel/ir.h"
#include "compiler/kernel/target.h"
#include "runtime/base/shape.h"
#include "runtime/executable/sampler_interface.h"

namespace rlxc {

struct SamplerSchedule {
  enum class Part : uint8_t { Logits, Settings, Choice, Maxima, Histograms, Weights, Tallies };

  struct Kernel {
    std::string name;
    Program program;
    std::vector<Part> buffers, writes;
  };

  // It has so many workgroups for each row of the batch. The number of rows comes ahead of its scalars.
  struct Launch {
    int kernel;
    int64_t groups;
    Shape scalars = {};
  };

  std::map<Part, TensorType> workspaces;  // For each row.
  std::vector<Kernel> kernels;
  std::vector<std::vector<Launch>> methods;  // By SamplingMethod.
};

SamplerSchedule schedule_sampler(int64_t vocabulary, const Target& target);

}  // namespace rlxc
