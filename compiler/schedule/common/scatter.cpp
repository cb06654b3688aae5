// A task owns a block of rows. It copies them, and then goes through all the updates for those that land there. So no
// atomics are needed, and repeated rows give the same bits in every run.

#include "compiler/schedule/common/templates.h"

namespace rlxc {
namespace {

constexpr int64_t kFewestRows = 32;
constexpr int64_t kFewestNarrowRows = 1024, kNarrowRowsPerUpdate = 64;
constexpr int64_t kMostNarrowColumns = 7;

class ScatterTemplate {
 public:
  ScatterTemplate(const Graph& graph, const Group& group, const Target& target)
      : w_(graph, group, target), shape_(w_.shape()), rows_(shape_[1]), updates_(w_.input_shape(2)[1]) {}

  // Blocks are so long that the search costs no more than the copy.
  Scheduled build() {
    if (w_.fused().is_in_place) {
      w_.for_elements({shape_[0]}, shape_[2], updates_,
                      [&](const Index& batch, const Dim& column) { for_updates(batch[0], 0, rows_, column); });
      return w_.finish("scatter");
    }
    const bool is_narrow = !w_.target.is_simt() && shape_[2].is_constant() && shape_[2] != 0 &&
                           proves_at_most(shape_[2], kMostNarrowColumns);
    is_narrow ? copy_whole_blocks(max(updates_ * kNarrowRowsPerUpdate, kFewestNarrowRows))
              : copy_by_columns(max(updates_, kFewestRows));
    return w_.finish("scatter");
  }

 private:
  void copy_by_columns(const Dim& block) {
    w_.for_elements({shape_[0], ceil_div(rows_, block)}, shape_[2], block, [&](const Index& task, const Dim& column) {
      const Dim first = task[1] * block, count = min(block, rows_ - first);
      w_.for_range(count, [&](const Dim& row) { copy({task[0], w_.bounded(first + row, rows_), column}); });
      for_updates(task[0], first, count, column);
    });
  }

  // Vectors run on from one row into the next.
  void copy_whole_blocks(const Dim& block) {
    const Shape table = shape_.drop_front(1);
    w_.for_rows({shape_[0], ceil_div(rows_, block)}, min(block, rows_) * shape_[2], [&](const Index& task) {
      const Dim first = task[1] * block, count = min(block, rows_ - first);
      w_.for_lanes(count * shape_[2], w_.target.lanes, [&](const Dim& position) {
        copy(Index{task[0]}.append(table.unflatten(w_.bounded(first * shape_[2] + position, table.elements()))));
      });
      w_.for_range(shape_[2], [&](const Dim& column) { for_updates(task[0], first, count, column); });
    });
  }

  void copy(const Index& index) { w_.store_root(shape_.flatten(index), w_.input(0, index)); }

  // Applies those that land in `count` rows from `first`.
  void for_updates(const Dim& batch, const Dim& first, const Dim& count, const Dim& column) {
    const OpKind combine = w_.anchor().attributes.combine();
    w_.for_range(updates_, [&](const Dim& update) {
      const Index source = {batch, update, column};
      const Value row = w_.input(1, source), start = cast(w_.value(first), DType::I64);
      const auto apply = [&] {
        const Dim offset = shape_.flatten({batch, w_.bind(cast(row, w_.target.index_type), rows_), column});
        Value x = w_.input(2, source);
        if (combine != OpKind::Update) x = elementwise(combine, {cast(w_.load(w_.result(), offset), w_.dtype()), x});
        w_.store_root(offset, x);
        return x;
      };
      w_.guarded((row >= start) & (row < start + cast(w_.value(count), DType::I64)), apply, w_.number(0));
    });
  }

  GroupWriter w_;
  const Shape& shape_;
  Dim rows_, updates_;
};

}  // namespace

Scheduled schedule_scatter(const Graph& graph, const Group& group, const Target& target) {
  return ScatterTemplate(graph, group, target).build();
}

}  // namespace rlxc
