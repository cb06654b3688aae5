// Kernels with no loop of their own: elementwise operators over views, pads, concats and gathers. The result is always
// stored a dense vector at a time, and is computed in one of three ways.
//
//   in order      Vectors run along its last axes. Where a pad or a concat cuts those, each piece has its own loop.
//   interleaved   Its last axes are short. Vectors run along earlier ones, one for each column, and are then merged.
//   in tiles      Its sources lie along earlier axes. Square tiles are computed that way, and transposed in registers.

#include <algorithm>
#include <cmath>

#include "compiler/graph/indexing.h"
#include "compiler/schedule/simd/layouts.h"

namespace rlxc {
namespace {

constexpr int64_t kMostInterleaved = 8;
constexpr int64_t kTileSide = 64;
constexpr int kWidestBlock = 16;
constexpr double kTransposingCycles = 6;  // For each vector.
constexpr double kLongCopy = 256;
constexpr size_t kMostSpaces = 3;

struct CopyPlan {
  Shape space;                 // The loops' extents: the result's, or others with as many elements.
  AxisRun run;                 // Of the vectors. If axes follow it, they are interleaved or transposed.
  std::vector<Dim> cuts = {};  // Along the run's first axis, in order, from 0 to its extent.
  double cost = 0;
  bool is_plain = false;  // Whether all its accesses are dense vectors.

  Shape columns() const { return space.drop_front(run.end); }
  bool interleaves() const { return columns().is_static() && columns().elements().offset() <= kMostInterleaved; }
  Shape piece(size_t number) const { return space.with(run.first, cuts[number + 1] - cuts[number]); }
};

// Rows of a square become its columns. Each round zips the first half of the rows with the second.
std::vector<Value> transpose_square(std::vector<Value> rows) {
  const size_t side = rows.size();
  const Value lane = rows[0].builder->ramp({DType::I32, static_cast<int>(side)});
  const Value zip = (lane >> 1) + (lane & 1) * side;
  for (size_t done = 1; done < side; done *= 2) {
    std::vector<Value> zipped(side);
    for (size_t i = 0; i < side; ++i) zipped[i] = shuffle(rows[i / 2], rows[(i + side) / 2], zip + i % 2 * side / 2);
    rows = std::move(zipped);
  }
  return rows;
}

class CopyTemplate {
 public:
  CopyTemplate(const Graph& graph, const Group& group, const Target& target)
      : w_(graph, group, target), root_(graph[group.root()]), stored_(storage_type(root_)) {}

  // Writes trial code, which leaves this object good for nothing else.
  CopyPlan choose() {
    int last = stored_.shape.rank() - 1;
    while (last > 0 && stored_.shape[last] == 1) --last;
    if (last < 0) return rated_in_order({1}, 0, false);
    CopyPlan best = rated_in_order(stored_.shape, last, false);
    if (best.is_plain && proves_at_most(kLongCopy, stored_.shape[last])) return best;
    const auto consider = [&](const CopyPlan& plan) {
      if (plan.cost < best.cost) best = plan;
    };
    for (const Shape& space : spaces()) {
      for (int first = space.rank(); first-- > 0;) {
        if (space[first] == 1) continue;
        const int scattered = w_.scattered_accesses;
        const CopyPlan whole = rated_in_order(space, first, false);
        consider(whole);
        if (!whole.is_plain) consider(rated_in_order(space, first, true));
        if (w_.scattered_accesses > scattered && likely_elements(space.drop_front(first)) > kLongCopy) break;
      }
    }
    if (best.is_plain && likely_elements(best.run.of(best.space)) >= w_.target.lanes) return best;
    for (const Shape& space : spaces()) {
      for (int end = space.rank() - 1; end > 0; --end) {
        for (int first = end; first-- > 0 && space[end - 1] != 1 && space.drop_front(end).elements() != 1;) {
          const int scattered = w_.scattered_accesses;
          if (space[first] != 1) consider(rated_across(space, {first, end}));
          if (w_.scattered_accesses > scattered) break;
        }
      }
    }
    return best;
  }

  Scheduled build(const CopyPlan& plan) {
    if (plan.run.end == plan.space.rank()) {
      write_in_order(plan);
      return w_.finish("elementwise");
    }
    plan.interleaves() ? write_interleaved(plan) : write_tiles(plan);
    return w_.finish(root_.op == OpKind::Pack ? "pack" : "transpose");
  }

 private:
  // A reshape hides axes that its input has, as that of a tiling hides the repeats.
  std::vector<Shape> spaces() const {
    std::vector<Shape> found = {stored_.shape};
    for (const NodeId id : w_.fused().nodes) {
      const Node& node = w_.graph()[id];
      if (node.op != OpKind::Reshape || !w_.computes(node.inputs[0]) || root_.op == OpKind::Pack) continue;
      const Shape& finer = w_.graph()[node.inputs[0]].type.shape;
      if (finer.elements() == stored_.shape.elements() && std::ranges::count(found, finer) == 0) found.push_back(finer);
    }
    if (found.size() > kMostSpaces) found.erase(found.begin() + 1, found.end() - kMostSpaces + 1);
    return found;
  }

  Value element(const Shape& space, const Index& index) {
    if (root_.op != OpKind::Pack) {
      return cast(w_.element(w_.fused().root(), reindex(index, space, stored_.shape)), stored_.dtype);
    }
    const Dim columns = w_.shape()[-1], column = index[-3] * space[-1] + index[-1];
    const auto read = [&] { return w_.input(0, index.drop_back(3).append({index[-2], w_.bounded(column, columns)})); };
    return cast(w_.guarded(w_.below(column, columns), read, w_.number(0)), stored_.dtype);
  }

  // Where the tests of one axis change their answers, as far as those places have a known order.
  std::vector<Dim> find_cuts(const Shape& space, int axis) {
    const Index index = any_element(w_, space);
    w_.tests.clear();
    element(space, index);
    std::vector<Dim> cuts = {0, space[axis]};
    for (const Dim& test : w_.tests) {
      const Dim cut = (test - index[axis]).last_index() == 0 ? index[axis] - test : test + index[axis] + 1;
      if (cut.last_index() != 0 || std::ranges::count(cuts, cut) > 0) continue;
      const auto before =
          std::find_if(cuts.rbegin() + 1, cuts.rend(), [&](const Dim& c) { return proves_at_most(c, cut); });
      if (before != cuts.rend() && proves_at_most(cut, *before.base())) cuts.insert(before.base(), cut);
    }
    return cuts;
  }

  Index in_piece(const CopyPlan& plan, size_t piece, const Index& row, const Dim& position) {
    return plan.run.at(w_, plan.piece(piece), row.with(plan.run.first, plan.cuts[piece]), position);
  }

  CopyPlan rated_in_order(const Shape& space, int first, bool is_cut) {
    CopyPlan plan{space, {first, space.rank()}, is_cut ? find_cuts(space, first) : std::vector<Dim>{0, space[first]}};
    const Index row = any_element(w_, plan.run.others(space));
    const int before = w_.overhead;
    double count = 0;
    for (size_t piece = 0; piece + 1 < plan.cuts.size(); ++piece) {
      const Shape extents = plan.run.of(plan.piece(piece));
      const auto body = [&](const Dim& position) { element(space, in_piece(plan, piece, row, position)); };
      plan.cost += cost_along(w_, extents, body) * likely_elements(extents);
      count += likely_elements(extents);
    }
    plan.cost /= count;
    plan.is_plain = w_.overhead == before;
    return plan;
  }

  CopyPlan rated_across(const Shape& space, AxisRun run) {
    CopyPlan plan{space, run};
    const Index row = any_element(w_, run.others(space));
    const auto cost_at = [&](const Index& start) {
      return cost_along(w_, run.of(space),
                        [&](const Dim& position) { element(space, run.at(w_, space, start, position)); });
    };
    const double columns = likely_elements(plan.columns()), lanes = w_.target.lanes;
    if (!plan.interleaves()) {
      plan.cost = cost_at(row) + kTransposingCycles * std::ceil(columns / lanes) / columns;
      return plan;
    }
    for (int64_t column = 0; column < plan.columns().elements().offset(); ++column) {
      plan.cost += cost_at(row.slice(0, run.end).append(plan.columns().unflatten(column))) / columns + 0.5 / lanes;
    }
    return plan;
  }

  // As many as fill a register with the widest type that the group computes in.
  int dense_lanes() const {
    int widest = 1;
    for (const NodeId id : w_.fused().nodes) {
      for (const NodeId each : w_.graph()[id].inputs)
        widest = std::max(widest, size_of(compute_type(w_.graph()[each].type.dtype)));
    }
    widest = std::max(widest, size_of(compute_type(stored_.dtype)));
    return w_.target.lanes * size_of(DType::F32) / std::min(widest, size_of(DType::F32));
  }

  // The vectors of a row are numbered through all its pieces, and each group takes a range of those numbers.
  void write_in_order(const CopyPlan& plan) {
    const auto length = [&](size_t piece) { return plan.run.of(plan.piece(piece)).elements(); };
    const bool is_dense = plan.is_plain && likely_elements(plan.run.of(plan.space)) >= kLongCopy;
    const int lanes = is_dense ? dense_lanes() : w_.target.lanes;
    const Dim share = Indexer::kWorkPerGroup / w_.target.lanes;
    std::vector<Dim> starts = {0};
    while (starts.size() < plan.cuts.size())
      starts.push_back(starts.back() + ceil_div(length(starts.size() - 1), lanes));
    const bool is_shared = !proves_at_most(starts.back(), share);
    const Dim part = is_shared ? w_.group(0, ceil_div(starts.back(), share)) : 0;
    w_.for_rows(plan.run.others(plan.space), plan.run.of(plan.space).elements(), [&](const Index& row) {
      for (size_t piece = 0; piece + 1 < starts.size(); ++piece) {
        const auto copy = [&](const Dim& position) {
          const Index index = in_piece(plan, piece, row, position);
          w_.store(w_.result(), plan.space.flatten(index), element(plan.space, index));
        };
        if (!is_shared) {
          w_.for_lanes(length(piece), lanes, copy);
          continue;
        }
        const Dim ahead = part * share - starts[piece];
        const Dim first = piece == 0 ? ahead : w_.bind(larger(w_.value(ahead), 0), starts.back());
        w_.for_vectors(length(piece), lanes, first, piece == 0 ? share : ahead + share - first, copy);
      }
    });
  }

  void write_interleaved(const CopyPlan& plan) {
    const AxisRun run = plan.run;
    const Shape columns = plan.columns();
    const int count = static_cast<int>(columns.elements().offset()), lanes = w_.target.lanes;
    const Dim length = run.of(plan.space).elements();
    w_.for_rows(plan.space.slice(0, run.first), length * count, [&](const Index& outer) {
      const Index row = outer.append(Shape::filled(run.end - run.first, 0));
      const auto merge = [&](const Dim& position) {
        std::vector<Value> values(count);
        for (int column = 0; column < count; ++column) {
          const Index index = run.at(w_, plan.space, row.append(columns.unflatten(column)), position);
          values[column] = w_.k.var(element(plan.space, index), lanes).get();
        }
        const Dim first = position / lanes * lanes;
        const Value start = w_.value(plan.space.flatten(row.append(columns.unflatten(0))) + first * count);
        const Value lane = w_.k.ramp({DType::I32, lanes});
        for (int vector = 0; vector < count; ++vector) {
          const Value place = lane + vector * lanes, picks = place / count;
          Value merged = shuffle(values[0], values[0], picks);
          for (int column = 1; column < count; ++column) {
            merged = shuffle(merged, values[column], select(equal(place % count, column), picks + lanes, lane));
          }
          const Value live = w_.mask() ? shuffle(w_.mask(), w_.mask(), picks) : Value();
          w_.result().store(start + vector * lanes, merged, lanes, live);
        }
      };
      w_.for_lanes(length, lanes, merge, Dim(count));
    });
  }

  // A tile is read, and then written, a long stretch at a time, so that the caches need not hold its rows in between.
  void write_tiles(const CopyPlan& plan) {
    const AxisRun run = plan.run;
    const Shape columns = plan.columns();
    const Dim height = run.of(plan.space).elements(), width = columns.elements();
    const int size = size_of(stored_.dtype), lanes = dense_lanes();
    const int block = std::min(w_.target.lanes * size_of(DType::F32) / size, kWidestBlock);
    const int64_t side = kTileSide;
    const Buffer computed = w_.k.shared("computed", stored_.dtype, side * side);
    const Buffer turned = w_.k.shared("turned", stored_.dtype, side * side);
    const Shape tasks = plan.space.slice(0, run.first).append({ceil_div(height, side), ceil_div(width, side)});
    w_.for_rows(tasks, min(height, side) * min(width, side), [&](const Index& task) {
      const Dim top = task[-2] * side, left = task[-1] * side;
      const Dim rows = min(height - top, side), count = min(width - left, side);
      const Index outer = task.drop_back(2).append(Shape::filled(run.end - run.first, 0));
      w_.for_range(count, [&](const Dim& column) {
        const Index start = outer.append(columns.unflatten(w_.bounded(left + column, width)));
        w_.for_vectors(height, lanes, top / lanes, side / lanes, [&](const Dim& row) {
          const Value x = element(plan.space, run.at(w_, plan.space, start, row));
          computed.store(w_.value(column * side + row / lanes * lanes - top), x, lanes);
        });
      });
      w_.for_each({ceil_div(rows, block), ceil_div(count, block)}, [&](const Index& at) {
        std::vector<Value> square(block);
        for (int i = 0; i < block; ++i)
          square[i] = computed.load(w_.value((at[1] * block + i) * side + at[0] * block), block);
        square = transpose_square(square);
        for (int i = 0; i < block; ++i)
          turned.store(w_.value((at[0] * block + i) * side + at[1] * block), square[i], block);
      });
      const Dim origin = plan.space.flatten(outer.append(columns.unflatten(0)));
      w_.for_range(rows, [&](const Dim& row) {
        w_.for_vectors(width, lanes, left / lanes, side / lanes, [&](const Dim& column) {
          const Value x = turned.load(w_.value(row * side + column / lanes * lanes - left), lanes);
          w_.store(w_.result(), origin + (top + row) * width + column, x);
        });
      });
    });
  }

  GroupWriter w_;
  const Node& root_;
  TensorType stored_;
};

}  // namespace

Scheduled schedule_copy(const Graph& graph, const Group& group, const Target& target) {
  const CopyPlan plan = CopyTemplate(graph, group, target).choose();
  return CopyTemplate(graph, group, target).build(plan);
}

}  // namespace rlxc
