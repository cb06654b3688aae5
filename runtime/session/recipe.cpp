#include "runtime/session/recipe.h"

namespace rlxc {

Recipe::Recipe(const Executable::Dispatch& dispatch, Formulas& formulas)
    : flops(formulas.add(dispatch.flops)),
      bytes(formulas.add(dispatch.bytes)),
      collective(dispatch.collective ? &*dispatch.collective : nullptr) {
  variants.reserve(dispatch.variants.size());
  for (const Executable::Variant& variant : dispatch.variants) {
    std::vector<Call>& calls = variants.emplace_back(Variant{formulas.add(variant.guard), {}}).calls;
    for (const Executable::Launch& launch : variant.launches) {
      calls.push_back({launch.kernel,
                       {formulas.add(launch.grid[0]), formulas.add(launch.grid[1]), formulas.add(launch.grid[2])},
                       launch.buffers,
                       launch.writes,
                       formulas.add(launch.scalars)});
    }
  }
}

void Recipe::fill_numbers(const Call& call, Calculator& evaluate, Launch& launch) const {
  constexpr double kFlopsPerByte = 16;  // About what a GPU computes in the time that it takes to move one.
  const bool writes = std::ranges::any_of(launch.writes, [](const Region& region) { return region.size > 0; });
  launch.kernel = call.kernel;
  for (size_t axis = 0; axis < launch.grid.size(); ++axis) launch.grid[axis] = writes ? evaluate(call.grid[axis]) : 0;
  evaluate(call.scalars, launch.scalars);
  // Any one of its launches may do nearly all of it.
  launch.work = static_cast<double>(evaluate(flops)) + kFlopsPerByte * static_cast<double>(evaluate(bytes));
  if (collective) {
    launch.collective = *collective;
  } else {
    launch.collective.reset();
  }
}

}  // namespace rlxc
