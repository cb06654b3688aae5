#include "compiler/schedule/common/work_mapper.h"

#include <algorithm>
#include <bit>

namespace rlxc {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kVectorsPerMember = 4;  // Few enough to stay in registers between the passes of a norm.
constexpr int kSectorThreads = 4;         // Neighbours that read neighbouring vectors fill whole memory sectors.
constexpr int64_t kTypicalVectors = 128;
constexpr int64_t kPlentyOfTasks = 1 << 17;
constexpr int kScratchReads = 8;

int power_of_two_up_to(int64_t wanted, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(wanted, 1, most)));
}

}  // namespace

Value combine_pairwise(int first, int count, const std::function<Value(int)>& value,
                       const WorkMapper::Combine& combine) {
  if (count == 1) return value(first);
  const Value a = combine_pairwise(first, count / 2, value, combine);
  return combine(a, combine_pairwise(first + count / 2, count - count / 2, value, combine));
}

int WorkMapper::lanes_along(const Dim& extent) const {
  int lanes = extent == 1 ? 1 : target.lanes;
  while (target.is_simt() && extent % lanes != 0) lanes /= 2;
  return lanes;
}

void WorkMapper::form_teams(const Shape& results, const Shape& reduced) {
  if (!target.is_simt()) return;
  const int threads = std::min(kThreads, target.max_invocations);
  const Range range = (reduced.elements() / lanes_along(reduced[-1]) / splits_).range();
  const bool are_tasks_few = proves_at_most(results.elements(), target.processors);
  const int64_t vectors = are_tasks_few ? range.max : std::clamp(kTypicalVectors, range.min, range.max);
  const int64_t wanted = vectors / kVectorsPerMember + (vectors % kVectorsPerMember != 0);
  if (results[-1] == 1) {
    team_.size = power_of_two_up_to(std::max(wanted, std::min<int64_t>(vectors, kSectorThreads)), threads);
  } else if (results.elements().range().min < kPlentyOfTasks * target.lanes) {
    // Memory runs along the tasks, so neighbouring threads must belong to different teams.
    team_.size = power_of_two_up_to(wanted, threads / kSectorThreads);
    team_.stride = threads / team_.size;
  }
}

Dim WorkMapper::form_split_teams(const Shape& results, const Shape& reduced, int splits) {
  splits_ = splits;
  form_teams(results, reduced);
  return split_ = group(1, splits);
}

Dim WorkMapper::use_threads(int count) {
  threads_ = count;
  k.declarations().workgroup = {static_cast<uint32_t>(count), 1, 1};
  return thread_ = bind(k.local_id(0, target.index_type), count);
}

void WorkMapper::for_team_tasks(const Dim& count, const Loop& body) {
  use_threads(std::min(kThreads, target.max_invocations));
  const int teams = threads_ / team_.size;
  member_ = thread_ / team_.stride % team_.size;
  const Dim task =
      group(0, ceil_div(count, teams)) * teams + (team_.stride == 1 ? thread_ / team_.size : thread_ % teams);
  if (team_.size == 1) return k.when(below(task, count), [&] { body(count == 1 ? 0 : bind(value(task), count)); });
  // The last workgroup may have more teams than tasks. Those must still reach the barriers, so they compute the last
  // task again, with their stores masked off.
  may_store_ = below(task, count);
  body(count == 1 ? 0 : bind(value(clamped(task, count)), count));
}

void WorkMapper::for_rows(const Shape& rows, const Dim& work_per_row, const std::function<void(const Index&)>& body) {
  const Dim total = rows.elements();
  if (target.is_simt()) return for_team_tasks(total, [&](const Dim& row) { body(rows.unflatten(row)); });
  const Dim share = max(kWorkPerGroup / max(work_per_row, 1), 1), first = group(1, ceil_div(total, share)) * share;
  const Dim count = total % share == 0 ? share : min(share, total - first);
  for_range(count, [&](const Dim& row) { body(rows.unflatten(bounded(first + row, total))); });
}

void WorkMapper::for_elements(const Shape& rows, const Dim& columns, const Dim& work_per_element,
                              const std::function<void(const Index&, const Dim&)>& body) {
  const int lanes = lanes_along(columns);
  if (!target.is_simt()) {
    return for_rows(rows, columns * work_per_element, [&](const Index& row) {
      for_lanes(columns, lanes, [&](const Dim& column) { body(row, column); }, work_per_element);
    });
  }
  for_rows(rows.append({columns / lanes}), 0, [&](const Index& task) {
    with_lanes(lanes, [&](const Dim& lane) { body(task.drop_back(1), bounded(task[-1] * lanes + lane, columns)); });
  });
}

void WorkMapper::for_reduction(const Shape& reduced, const std::function<void(const Index&)>& body) {
  const int lanes = lanes_along(reduced[-1]);
  if (!target.is_simt()) {
    return for_each(reduced.drop_back(1), [&](const Index& outer) {
      for_lanes(reduced[-1], lanes, [&](const Dim& inner) { body(outer.append({inner})); });
    });
  }
  const Shape vectors = reduced.with(-1, reduced[-1] / lanes);
  const Dim count = vectors.elements();
  const int workers = team_.size * splits_;
  const Dim worker = split_ * team_.size + member_;
  for_range(ceil_div(count % workers == 0 ? count : count - worker, workers), [&](const Dim& turn) {
    const Index vector = vectors.unflatten(bounded(turn * workers + worker, count));
    if (lanes == 1) return body(vector);  // The task's own lanes stay.
    with_lanes(lanes, [&](const Dim& lane) { body(vector.with(-1, bounded(vector[-1] * lanes + lane, reduced[-1]))); });
  });
}

Value WorkMapper::reduce_among(Value x, Team team, const Combine& combine) {
  while (team.size > 1) {
    const bool is_near = team.stride < target.subgroup_size;
    const int count = is_near ? 2 : std::min(team.size, kScratchReads);
    x = is_near ? combine(x, subgroup_swap(x, team.stride)) : reduce_in_memory(x, {count, team.stride}, combine);
    team = {team.size / count, team.stride * count};
  }
  return x;
}

// Every member combines in the same order, and so gets the same bits.
Value WorkMapper::reduce_in_memory(Value x, Team team, const Combine& combine) {
  const int lanes = x.type.lanes;
  if (!scratch_.contains(x.type)) scratch_.emplace(x.type, k.shared("scratch", x.type.dtype, threads_ * lanes));
  const Buffer& scratch = scratch_.at(x.type);
  scratch.store(value(thread_ * lanes), x, lanes);
  k.barrier();
  const int span = team.size * team.stride;
  const Dim first = thread_ / span * span + thread_ % team.stride;
  const auto read = [&](int member) { return scratch.load(value((first + member * team.stride) * lanes), lanes); };
  x = combine_pairwise(0, team.size, read, combine);
  k.barrier();
  return x;
}

}  // namespace rlxc
