#pragma once

// How dispatches become launches, once the symbols have values and the values have memory.

#include <algorithm>

#include "runtime/executable/executable.h"
#include "runtime/session/formulas.h"
#include "runtime/session/job.h"

namespace rlxc {

// A dispatch, with formulas for its Dims. It must not outlive that.
struct Recipe {
  struct Call {
    int kernel = 0;
    std::array<Formula, 3> grid = {};
    std::vector<int> buffers, writes;
    std::vector<Formula> scalars;
  };
  struct Variant {
    Formula guard;
    std::vector<Call> calls;
  };

  Recipe(const Executable::Dispatch& dispatch, Formulas& formulas);

  const Variant& choose(Calculator& evaluate) const {
    return *std::ranges::find_if(variants, [&](const Variant& variant) { return evaluate(variant.guard) == 0; });
  }

  // Overwrites the launches from `next` on, so that their vectors serve again, and returns the number of the one after.
  // `locate(value, region)` sets a region to where a value lies.
  template <class Locate>
  size_t fill(Calculator& evaluate, const Locate& locate, std::vector<Launch>& launches, size_t next) const {
    const auto locate_all = [&](const std::vector<int>& values, std::vector<Region>& regions) {
      regions.resize(values.size());
      for (size_t i = 0; i < values.size(); ++i) locate(values[i], regions[i]);
    };
    for (const Call& call : choose(evaluate).calls) {
      Launch& launch = next < launches.size() ? launches[next] : launches.emplace_back();
      locate_all(call.buffers, launch.buffers);
      locate_all(call.writes, launch.writes);
      fill_numbers(call, evaluate, launch);
      ++next;
    }
    return next;
  }

  Formula flops, bytes;
  std::vector<Variant> variants;
  const Collective* collective;

 private:
  void fill_numbers(const Call& call, Calculator& evaluate, Launch& launch) const;
};

}  // namespace rlxc
