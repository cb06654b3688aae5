#include "cli/common/batch_share.h"

#include <numeric>

#include "runtime/base/slab.h"
#include "runtime/session/checks.h"
#include "runtime/session/world.h"

namespace rlxc::cli {

BatchShare::BatchShare(const Executable& executable, Context& context, const Arrays& batch,
                       const std::function<void(const std::string&)>& warn)
    : inputs(batch) {
  const World& world = World::current();
  if (world.size == 1 || ranks_of(executable) > 1) return;
  if (!executable.batch_axes || &context.choose(batch) != &context) {
    warn("the model has no batch of any size whose rows are known to be independent, so rank 0 runs it alone");
    is_idle = world.rank != 0;
    return;
  }
  check_requirements(executable, 0, context.bindings());

  const Ints& axes = *executable.batch_axes;
  const size_t count = executable.inputs.size();
  const auto input = [&](size_t i) -> const Executable::Value& { return executable.values[executable.inputs[i]]; };
  int64_t least = 0, step = 1;
  for (size_t i = 0; i < count; ++i) {
    if (axes[i] < 0) continue;
    const Dim::Atom& symbol = *input(i).type.shape[axes[i]].as_atom();
    rows_ = context.bindings().at(symbol.name);
    least = std::max(least, symbol.range.min);
    step = std::lcm(step, symbol.divisor);
  }
  if (rows_ == 0) return;
  share_ = ceil_div(max(ceil_div(rows_, world.size), least), step).offset() * step;
  output_axes_.assign(axes.begin() + std::ssize(executable.inputs), axes.end());
  for (size_t i = 0; i < count; ++i) {
    if (axes[i] < 0) continue;
    const Array& all = batch.at(input(i).name);
    copy_slab(all, first_row(world.rank), inputs[input(i).name] = zeros_with(all, axes[i], share_), 0, axes[i], share_);
  }
}

// Every rank runs as many rows. Where they do not come out even, the last ranks repeat some.
int64_t BatchShare::first_row(int64_t rank) const { return std::min(rank * share_, rows_ - share_); }

Array BatchShare::whole(size_t output, const Array& own) const {
  if (output_axes_.empty() || output_axes_[output] < 0) return own;
  const std::vector<Array> parts = World::current().gather(own);
  if (parts.empty()) return own;
  const int64_t axis = output_axes_[output], per_row = own.shape[axis] / share_;
  const Array all = zeros_with(own, axis, rows_ * per_row);
  for (int rank = 0; const Array& part : parts)
    copy_slab(part, 0, all, first_row(rank++) * per_row, axis, own.shape[axis]);
  return all;
}

}  // namespace rlxc::cli
