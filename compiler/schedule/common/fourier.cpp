// A fast Fourier transform, with a task for each signal.
//
// A power of two takes Stockham's passes, which go back and forth between the two sides of a workspace and leave the
// frequencies in order. The first pass has as large a radix as a vector has lanes, so all later ones move whole
// vectors.
//
// Any other length takes Bluestein's way: multiplied by a chirp before and after, the transform is a convolution with
// the chirp's conjugate, and that is two transforms of a longer power of two. A symbolic length chooses as it runs.

#include <bit>
#include <cmath>
#include <functional>
#include <numbers>

#include "compiler/schedule/common/line_workers.h"
#include "compiler/schedule/common/templates.h"

namespace rlxc {
namespace {

constexpr int64_t kFewestPoints = 16;  // They fill the widest vector.
constexpr int64_t kPointsPerMember = 16, kWorkPerPoint = 8;

struct ComplexValue {
  Value real, imaginary;

  ComplexValue swapped() const { return {imaginary, real}; }  // A transform between two of these turns the other way.
};

using ComplexValues = std::vector<ComplexValue>;

ComplexValue sum_of(const ComplexValue& a, const ComplexValue& b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}

ComplexValue difference_of(const ComplexValue& a, const ComplexValue& b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}

ComplexValue product_of(const ComplexValue& a, const ComplexValue& b) {
  return {fma(a.real, b.real, -(a.imaginary * b.imaginary)), fma(a.real, b.imaginary, a.imaginary * b.real)};
}

// x exp(-2 pi i step / period), for less than half a turn.
ComplexValue turned(const ComplexValue& x, size_t step, size_t period) {
  if (step == 0) return x;
  if (step * 4 == period) return {x.imaginary, -x.real};
  const double angle = -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(period);
  Builder& k = *x.real.builder;
  const DType dtype = x.real.type.dtype;
  return product_of(x, {k.constant(dtype, std::cos(angle)), k.constant(dtype, std::sin(angle))});
}

// The transform of a few values, in registers.
ComplexValues butterfly(const ComplexValues& x) {
  if (x.size() == 1) return x;
  ComplexValues even, odd, y(x.size());
  for (size_t i = 0; i < x.size(); ++i) (i % 2 == 0 ? even : odd).push_back(x[i]);
  even = butterfly(even);
  odd = butterfly(odd);
  for (size_t i = 0; i < even.size(); ++i) {
    const ComplexValue term = turned(odd[i], i, x.size());
    y[i] = sum_of(even[i], term);
    y[i + even.size()] = difference_of(even[i], term);
  }
  return y;
}

// Of as many vectors as each has lanes.
void transpose_square(ComplexValues& rows, Value ComplexValue::* part) {
  const auto lanes = static_cast<int>(rows.size());
  for (int distance = 1; distance < lanes; distance *= 2) {
    const Value stays = equal((rows[0].*part).builder->ramp({DType::I32, lanes}) & distance, 0);
    for (int row = 0; row < lanes; ++row) {
      if ((row & distance) != 0) continue;
      Value &a = rows[row].*part, &b = rows[row + distance].*part;
      const Value low = select(stays, a, swap_lanes(b, distance));
      b = select(stays, swap_lanes(a, distance), b);
      a = low;
    }
  }
}

Value highest_bit(Value x) {
  for (int shift = 1; shift < 8 * size_of(x.type.dtype); shift *= 2) x = x | (x >> shift);
  return x - (x >> 1);
}

// The length of the transforms that serve a signal of this length.
int64_t points_for(int64_t length) {
  const auto size = static_cast<uint64_t>(std::max<int64_t>(length, 1));
  const bool is_direct = length >= kFewestPoints && std::has_single_bit(size);
  return is_direct ? length : std::max(static_cast<int64_t>(std::bit_ceil(2 * size - 1)), kFewestPoints);
}

// Each holds several arrays of complex numbers, as [array, part, point].
struct FourierSpaces {
  enum Table : uint8_t { kRoots, kChirp, kTables };  // Root h + i is exp(-pi i / h), for a power of two h above i.
  Workspace tables;
  Workspace filter;  // Two sides, the first of which ends up with the transform of the chirp's conjugate.
  Workspace sides;   // Two for each worker.
};

class FourierWriter {
 public:
  FourierWriter(GroupWriter& w, const FourierSpaces& spaces)
      : w_(w), spaces_(spaces), length_(w.input_shape(0)[-1]), room_(spaces.tables.type.shape[-1]) {
    if (length_.is_constant()) {
      points_ = points_for(length_.offset());
      return;
    }
    const Value length = w.value(length_), is_power = equal(highest_bit(length), length);
    const Value padded = larger(highest_bit(length * 2 - 2) * 2, kFewestPoints);
    points_ = index(select(is_power & (kFewestPoints <= length), length, padded));
  }

  Scheduled write_tables() {
    w_.for_elements({}, room_, kWorkPerPoint, [&](const Index& /*row*/, const Dim& point) {
      const Value i = w_.value(point);
      w_.k.when(lane_of(i, 0) < w_.value(points_), [&] {
        const Value half = larger(highest_bit(i), 1);
        write(spaces_.tables, FourierSpaces::kRoots, point, half_turns(i - half, half));
        when_padded([&] {
          // Whole turns are dropped in integers. Beyond the signal the chirp is mirrored, as a convolution wants it.
          const Value distance = cast(smaller(i, w_.value(points_) - i), DType::I64), length = w_.argument(length_);
          const Value phase = (distance * distance + length) % (length * 2) - length;
          write(spaces_.tables, FourierSpaces::kChirp, point, half_turns(phase, length));
        });
      });
    });
    return w_.finish("fourier_tables");
  }

  Scheduled write_filter() {
    form_teams();
    w_.for_rows({1}, 0, [&](const Index& /*task*/) {
      when_padded([&] {
        const Sides sides = {spaces_.filter, 0, w_.k.var(w_.value(0))};
        const Value scale = 1 / cast(w_.value(points_), w_.dtype());  // For the transform back.
        for_points(points_, [&](const Dim& point) {
          const ComplexValue chirp = read(spaces_.tables, FourierSpaces::kChirp, point);
          write(sides.space, 0, point, {chirp.real * scale, -chirp.imaginary * scale});
        });
        transform(sides);
        const Dim last = current(sides);
        for_points(points_, [&](const Dim& point) { write(sides.space, 0, point, read(sides.space, last, point)); });
      });
    });
    return w_.finish("fourier_filter");
  }

  Scheduled write_transform(const LineWorkers& workers) {
    form_teams();
    workers.for_lines(w_, [&](const Dim& worker, const Index& line) {
      const Sides sides = {spaces_.sides, worker * 2, w_.k.var(w_.value(0))};
      for_points(length_, [&](const Dim& point) {
        write(sides.space, sides.first, point,
              {w_.input(0, line.append({0, point})), w_.input(0, line.append({1, point}))});
      });
      when_padded([&] { start_convolution(sides); });
      transform(sides);
      when_padded([&] {
        map(sides, w_.shape()[-1],
            [&](const Dim& point, const ComplexValue& x) { return chirped(x.swapped(), point); });
      });
      const Dim last = current(sides);
      for_points(w_.shape()[-1], [&](const Dim& bin) {
        const ComplexValue y = read(sides.space, last, bin);
        w_.output(line.append({0, bin}), y.real);
        w_.output(line.append({1, bin}), y.imaginary);
      });
    });
    return w_.finish("fourier");
  }

 private:
  struct Sides {
    Workspace space;
    Dim first;
    Var side;  // The one that has the data.
  };

  Dim index(Value x) { return w_.bind(x, room_ + 1); }
  Dim current(const Sides& sides) { return sides.first + w_.bind(sides.side.get(), 2); }
  Dim flip(const Sides& sides) {
    sides.side.set(1 - sides.side);
    return current(sides);
  }

  ComplexValue read(const Workspace& space, const Dim& array, const Dim& point) {
    return {w_.read(space, {array, 0, point}), w_.read(space, {array, 1, point})};
  }
  void write(const Workspace& space, const Dim& array, const Dim& point, const ComplexValue& x) {
    w_.write(space, {array, 0, point}, x.real);
    w_.write(space, {array, 1, point}, x.imaginary);
  }

  // exp(-pi i numerator / denominator)
  ComplexValue half_turns(Value numerator, Value denominator) {
    const Value top = cast(numerator, w_.dtype()), angle = top / cast(denominator, w_.dtype()) * -std::numbers::pi;
    return {elementwise(OpKind::Cos, {angle}), elementwise(OpKind::Sin, {angle})};
  }
  ComplexValue chirped(const ComplexValue& x, const Dim& point) {
    return product_of(x, read(spaces_.tables, FourierSpaces::kChirp, point));
  }

  void when_padded(const Builder::Block& body) {
    if (points_ != length_) w_.k.when(w_.below(length_, points_), body);
  }

  void form_teams() { w_.use_teams(points_.range().max / kPointsPerMember); }
  void meet() {
    if (w_.team_size() > 1) w_.k.barrier(Ordering::Device);
  }

  // Both share the work among the team, and end when all of it is done.
  void for_points(const Dim& count, const Indexer::Loop& body) {
    w_.for_reduction({count}, [&](const Index& at) { body(at[0]); });
    meet();
  }
  void for_vectors(const Dim& count, const std::function<void(const Dim& vector, const Dim& lane)>& body) {
    w_.for_members(count, [&](const Dim& vector) {
      w_.with_lanes(w_.target.lanes, [&](const Dim& lane) { body(vector, lane); });
    });
    meet();
  }

  void map(const Sides& sides, const Dim& count,
           const std::function<ComplexValue(const Dim& point, const ComplexValue&)>& function) {
    const Dim array = current(sides);
    for_points(count, [&](const Dim& point) {
      write(sides.space, array, point, function(point, read(sides.space, array, point)));
    });
  }

  // All of it but the transform back.
  void start_convolution(const Sides& sides) {
    map(sides, length_, [&](const Dim& point, const ComplexValue& x) { return chirped(x, point); });
    const Value zero = w_.number(0);
    for_points(points_ - length_, [&](const Dim& i) { write(sides.space, sides.first, length_ + i, {zero, zero}); });
    transform(sides);
    map(sides, points_, [&](const Dim& point, const ComplexValue& x) {
      return product_of(x, read(spaces_.filter, 0, point)).swapped();
    });
  }

  void transform(const Sides& sides) {
    first_pass(sides);
    const Value vectors = w_.value(points_ / w_.target.lanes);
    const Value exponent = (bitcast(cast(vectors, DType::F32), DType::I32) >> 23) - 127;
    const Value bits = cast(exponent, w_.target.index_type);
    w_.k.loop(0, bits >> 1, [&](Value turn) { pass(sides, 4, 1 << (turn * 2)); });
    w_.k.when(equal(bits & 1, 1), [&] { pass(sides, 2, vectors >> 1); });
  }

  // Each lane makes a transform as long as a vector. With too few points, some lanes work on the room beyond them.
  void first_pass(const Sides& sides) {
    const int lanes = w_.target.lanes;
    const Dim from = current(sides), to = flip(sides), stride = points_ / lanes;
    for_vectors(ceil_div(stride, lanes), [&](const Dim& vector, const Dim& lane) {
      ComplexValues x;
      for (int i = 0; i < lanes; ++i) x.push_back(read(sides.space, from, stride * i + vector * lanes + lane));
      x = butterfly(x);
      for (const auto part : {&ComplexValue::real, &ComplexValue::imaginary}) transpose_square(x, part);
      for (int i = 0; i < lanes; ++i) write(sides.space, to, (vector * lanes + i) * lanes + lane, x[i]);
    });
  }

  // Joins `radix` transforms of `vectors` vectors each into one.
  void pass(const Sides& sides, int radix, Value vectors) {
    const int lanes = w_.target.lanes;
    const Dim from = current(sides), to = flip(sides), span = index(vectors), stride = points_ / (lanes * radix);
    for_vectors(stride, [&](const Dim& vector, const Dim& lane) {
      const Value number = w_.value(vector);
      const Dim offset = index(number & (vectors - 1));
      const auto at = [&](const Dim& position) { return position * lanes + lane; };
      ComplexValues x, roots(radix);
      for (int i = 0; i < radix; ++i) {
        x.push_back(read(sides.space, from, at(vector + stride * i)));
        if (i == 0) continue;
        const int low = i & -i;
        roots[i] = i == low ? read(spaces_.tables, FourierSpaces::kRoots, at(span * (radix / 2 / i) + offset))
                            : product_of(roots[low], roots[i - low]);
        x[i] = product_of(x[i], roots[i]);
      }
      x = butterfly(x);
      for (int i = 0; i < radix; ++i) write(sides.space, to, at((vector - offset) * radix + offset + span * i), x[i]);
    });
  }

  GroupWriter& w_;
  const FourierSpaces& spaces_;
  Dim length_, room_, points_;
};

}  // namespace

Variant schedule_fourier(const Graph& graph, const Group& group, const Target& target) {
  const Node& node = graph[*group.anchor];
  const Dim length = graph[node.inputs[0]].type.shape[-1];
  const Dim most_points = length.is_constant() ? points_for(length.offset()) : length * 4;
  const Dim room = max(ceil_div(most_points, target.lanes), target.lanes) * target.lanes;
  const LineWorkers workers(node.type.shape.drop_back(2), length * kWorkPerPoint, target);
  const bool may_pad = most_points != length;
  Variant variant;
  const auto add_space = [&](const Dim& arrays) {
    return variant.add_workspace({compute_type(node.type.dtype), {arrays, 2, room}});
  };
  const Workspace tables = add_space(FourierSpaces::kTables);
  const FourierSpaces spaces = {tables, may_pad ? add_space(2) : tables, add_space(workers.count * 2)};
  const auto launch = [&](const std::vector<BufferId>& results, auto write, const auto&... arguments) {
    GroupWriter w(graph, group, target, results);
    variant.add_launch(std::invoke(write, FourierWriter(w, spaces), arguments...));
  };
  launch({spaces.tables}, &FourierWriter::write_tables);
  if (may_pad) launch({spaces.filter}, &FourierWriter::write_filter);
  std::vector<BufferId> results(group.outputs.begin(), group.outputs.end());
  results.emplace_back(spaces.sides);
  launch(results, &FourierWriter::write_transform, workers);
  return variant;
}

}  // namespace rlxc
