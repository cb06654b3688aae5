#include "compiler/schedule/common/line_workers.h"

namespace rlxc {
namespace {

constexpr int64_t kMostLineWorkers = 64, kWorkPerLineWorker = 1 << 15;

}  // namespace

LineWorkers::LineWorkers(const Shape& lines, const Dim& work_per_line, const Target& target)
    : lines(lines), count(lines.elements()) {
  if (!target.is_simt()) count = min(count, min(count * work_per_line / kWorkPerLineWorker + 1, kMostLineWorkers));
}

void LineWorkers::for_lines(WorkMapper& w, const std::function<void(const Dim&, const Index&)>& body) const {
  const Dim total = lines.elements();
  if (w.target.is_simt()) return w.for_rows({total}, 0, [&](const Index& at) { body(at[0], lines.unflatten(at[0])); });
  const Dim worker = w.group(0, count), share = ceil_div(total, count), first = worker * share;
  w.for_range(count == total ? 1 : min(share, total - first),
              [&](const Dim& turn) { body(worker, lines.unflatten(w.bounded(first + turn, total))); });
}

}  // namespace rlxc
