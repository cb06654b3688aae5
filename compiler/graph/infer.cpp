#include "compiler/graph/infer.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/graph/pages.h"
#include "compiler/graph/quantized.h"
#include "compiler/graph/recurrences.h"

namespace rlxc {
namespace {

bool allows(DTypes rule, DType type) {
  if (rule == DTypes::Integer) return is_integer(type);
  return rule == DTypes::Any ||
         (rule == DTypes::Number ? type != DType::Bool : is_float(type) == (rule == DTypes::Float));
}

// Some values lie in memory in a form that only one reader knows.
bool overwrites(const Node& node, int position) {
  return info(node.op).in_place_input == position || info(node.op).carried_input == position;
}

bool may_read(const OpView& op, int position, const Node& input) {
  const auto is = [&](OpKind reader, int at) { return op.node.op == reader && position == at; };
  if (input.op == OpKind::Variable || info(input.op).role == Role::Effect) return input.op == OpKind::Variable;
  if (input.has_layout<Int8Blocks>()) return is(OpKind::MatMul, 0) && has_integer_codes(op.graph[op.node.inputs[1]]);
  if (input.op != OpKind::State) return !overwrites(op.node, position);
  // Kernels are ordered by the values that they read, so nothing may read a state that something else overwrites.
  const NodeId state = op.node.inputs[position];
  return std::all_of(op.graph.nodes.begin() + state, op.graph.nodes.end(),
                     [&](const Node& other) {
                       const int at = static_cast<int>(std::ranges::find(other.inputs, state) - other.inputs.begin());
                       return at == std::ssize(other.inputs) || overwrites(other, at) == overwrites(op.node, position);
                     }) &&
         (!overwrites(op.node, position) || std::ranges::count(op.node.inputs, state) == 1);
}

// Of two extents that must be equal, the one that says more.
const Dim& plainer(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  const auto nesting = [](const Dim& dim) { return std::ranges::count(to_string(dim), '('); };
  return nesting(b) < nesting(a) ? b : a;
}

Dim same_extent(const OpView& op, const Dim& a, const Dim& b, std::string_view what) {
  if (a == b || op.graph.require({a, b, true, fmt::format("{}: {}", op.label(), what)})) return plainer(a, b);
  const auto shape = [&](NodeId input) { return op.graph[input].type.shape; };
  throw op
      .error("{} must agree, but are {} and {}; its inputs are {}", what, a, b, join(op.node.inputs, " and ", shape))
      .fix("make them equal");
}

void check_at_most(const OpView& op, const Dim& a, const Dim& b, std::string_view what) {
  if (proves_at_most(a, b) || op.graph.require({a, b, false, fmt::format("{}: {}", op.label(), what)})) return;
  throw op.error("{}, but {} is above {}", what, a, b).fix("correct the node's shapes or attributes");
}

void check(const OpView& op, bool holds, std::string_view need) {
  const auto type = [&](NodeId input) { return op.graph[input].type; };
  if (!holds) {
    throw op.error("it needs {}; its inputs are {}", need, join(op.node.inputs, " and ", type)).fix("give it {}", need);
  }
}

DType common_dtype(const OpView& op, size_t first = 0) {
  const bool multiplies = op.node.op == OpKind::MatMul || op.node.op == OpKind::Conv;
  const bool takes_narrow_weights = multiplies && op.dtype(0) == DType::F32;
  if (op.attributes().is_paired()) check(op, op.dtype(0) == DType::I32, "its pairs as i32");
  if (op.attributes().has_quads())
    check(op, op.dtype(0) == DType::I32 && !op.attributes().is_paired(), "its quads as i32, and no pairs");
  for (size_t i = first; i < (multiplies ? kChoices : op.node.inputs.size()); ++i) {
    check(op, op.dtype(i) == op.dtype(first) || (takes_narrow_weights && is_half(op.dtype(i))), "inputs of one type");
  }
  return op.attributes().is_wide() && is_half(op.dtype(first)) ? DType::F32 : op.dtype(first);
}

Shape common_shape(const OpView& op, int trailing_axes = 0) {
  std::vector<Shape> shapes(op.node.inputs.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    shapes[i] = op.shape(i).drop_back(std::min(trailing_axes, op.shape(i).rank()));
  }
  return broadcast_shapes(op.graph, shapes, op.label());
}

void check_broadcasts_to(const OpView& op, const Shape& from, const Shape& to) {
  check(op, from.rank() <= to.rank(), fmt::format("an input that broadcasts to {}", to));
  for (int axis = -from.rank(); axis < 0; ++axis) {
    if (from[axis] != 1) same_extent(op, from[axis], to[axis], "broadcast extents");
  }
}

bool is_count(const OpView& op, size_t input) { return op.dtype(input) == DType::I64 && op.shape(input).rank() == 0; }

// One count for all, or one for each sequence of a batch, which is the first axis of `sequences`.
bool is_count_for(const OpView& op, size_t input, const Shape& sequences) {
  return is_count(op, input) ||
         (op.dtype(input) == DType::I64 && sequences.rank() > 0 && op.shape(input) == Shape{sequences[0]});
}

// What a pool stands for.
Shape through_table(const OpView& op, size_t pool, size_t table, int64_t axis) {
  const OpKind source = op.graph[op.node.inputs[table]].op;
  check(op,
        (source == OpKind::Setting || source == OpKind::Input) && op.dtype(table) == DType::I64 &&
            op.shape(table).rank() == 2,
        "a page table of [batch, columns] that is an i64 setting or input");
  check(op, axis > 0 && axis < op.shape(pool).rank(), "an axis of rows after that of the pool's pages");
  check_at_most(op, 1, op.shape(pool)[0] * op.shape(pool)[axis], "a pool must have rows");
  return paged_shape(op.shape(pool), op.shape(table), axis);
}

// Returns the shape of its sequences' state.
Shape check_recurrence(const OpView& op) {
  const size_t state = *info(op.node.op).carried_input, position = state + 1, table = state + 2;
  for (size_t i = 0; i <= state; ++i) {
    check(op, op.dtype(i) == DType::F32 && op.shape(i).rank() >= 2, "f32 inputs of at least 2 axes");
  }
  const bool is_paged = table < op.node.inputs.size();
  Shape shape = is_paged ? through_table(op, state, table, 1) : op.shape(state);
  check(op, !is_paged || (op.shape(table)[1] == 1 && shape.rank() > 2), "a batch, and one page for each sequence");
  check(op, is_count_for(op, position, shape.drop_back(2)), "an i64 position for all sequences, or one for each");
  return shape;
}

int64_t checked_axis(const OpView& op, int64_t axis) {
  check(op, axis >= 0 && axis < op.shape(0).rank(), "an axis within its input's rank");
  return axis;
}

void check_axes(const OpView& op, const Ints& axes) {
  const auto valid = [&](int64_t axis) {
    return axis >= 0 && axis < op.shape(0).rank() && std::ranges::count(axes, axis) == 1;
  };
  check(op, std::ranges::all_of(axes, valid), "distinct axes within its input's rank");
}

void check_combine(const OpView& op) {
  const OpKind combine = op.attributes().combine();
  const bool arithmetic = (combine == OpKind::Add || combine == OpKind::Mul) && op.dtype(0) != DType::Bool;
  check(op, arithmetic || combine == OpKind::Min || combine == OpKind::Max, "add, mul, min or max over numbers");
}

int64_t checked_tile_side(const OpView& op, int rank) {
  const auto& tiles = op.attrs<TileAttrs>();
  check(op,
        op.shape(0).rank() == rank && tiles.shape.rank() == 2 && tiles.starts.rank() == 2 &&
            (tiles.size == 2 || tiles.size == 4),
        "two spatial axes, and tiles of 2 or 4 results");
  return tiles.size + 2;
}

TensorType window_type(const OpView& op, const Dim& channels) {
  const WindowAttrs& window = op.attributes().window();
  const int spatial = op.shape(0).rank() - 2;
  const auto valid = [&](const Ints& sizes) {
    return std::ssize(sizes) == spatial &&
           std::ranges::all_of(sizes, [](int64_t n) { return n > 0 && n <= INT32_MAX; });
  };
  check(op,
        window.shape.rank() == spatial && window.starts.rank() == spatial && valid(window.steps) &&
            valid(window.window) && valid(window.dilations),
        "a positive window, stride and dilation for each spatial axis");
  return {common_dtype(op), Shape{op.shape(0)[0]}.append(window.shape).append({channels})};
}

// Each expert has whole panels, so that a kernel finds them by an offset.
Shape routed_shape(const OpView& op) {
  const int64_t experts = op.attrs<MatMulAttrs>().experts;
  const Shape &a = op.shape(0), &b = op.shape(1);
  check(op, experts > 0 && experts <= kMostExperts && is_routed(op.node) && op.dtype(kChoices) == DType::I64,
        fmt::format("1 to {} experts, and i64 choices among them", kMostExperts));
  check(op, is_float(op.dtype(0)) && b.rank() == 2 && b.is_static() && b[1] % (experts * kPanelWidth) == 0,
        fmt::format("a matrix of floats with a fixed multiple of {} columns for each expert", kPanelWidth));
  return broadcast_shapes(op.graph, {a.drop_back(1), op.shape(kChoices)}, op.label()).append({b[1] / experts});
}

}  // namespace

TensorType infer(const OpView& op) {
  const OpInfo& row = info(op.node.op);
  const auto count = std::ssize(op.node.inputs);
  if (count < row.min_inputs || count > row.max_inputs) {
    throw op.error("it has {} inputs", count).fix("give it {}", row.min_inputs);
  }
  if (!op.attributes().has_type_of(row.default_attributes())) {
    throw op.error("it has another operator's attributes").fix("build it with its function in compiler/graph/build.h");
  }
  for (const NodeId input : op.node.inputs) {
    if (input < 0 || input >= op.graph.size()) throw op.error("%{} is not defined yet", input).fix("define it earlier");
  }
  for (int position = 0; position < count; ++position) {
    if (!op.graph.is_in_scope(op.node.inputs[position])) {
      throw op.error("its input {} was computed in a loop that has ended", position).fix("assign that to a variable");
    }
    const Node& input = op.graph[op.node.inputs[position]];
    if (may_read(op, position, input)) continue;
    throw op.error("its input {} cannot be a {}", position, input.op)
        .fix("see which operator reads one in docs/formats.md");
  }
  if (count > 0 && !allows(row.dtypes, op.dtype(0))) {
    throw op.error("it does not take {}", op.dtype(0)).fix("cast its input to a type that it takes");
  }
  TensorType type = row.infer(op);
  if (type.shape.rank() > kMaxRank) {
    throw op.error("its result has {} axes", type.shape.rank()).fix("use at most {}", kMaxRank);
  }
  for (const Dim& extent : op.attributes().shape()) check_at_most(op, 0, extent, "an extent cannot be negative");
  type.bytes();  // Throws if it overflows.
  return type;
}

Shape broadcast_shapes(Graph& graph, const std::vector<Shape>& shapes, const std::string& label) {
  Shape result = Shape::filled(std::ranges::max_element(shapes, {}, &Shape::rank)->rank(), 1);
  for (const Shape& shape : shapes) {
    for (int axis = -shape.rank(); axis < 0; ++axis) {
      Dim& extent = result[axis];
      if (extent == 1) extent = shape[axis];
      if (shape[axis] == 1 || shape[axis] == extent) continue;
      if (!graph.require({extent, shape[axis], true, label + ": broadcast extents"})) {
        throw Error("{}: cannot broadcast {}: extents {} and {} differ", label, join(shapes, " with "), extent,
                    shape[axis])
            .fix("make them equal, or make one of them 1");
      }
      extent = Dim(plainer(extent, shape[axis]));
    }
  }
  return result;
}

TensorType infer_declared(const OpView& op) {
  const bool is_weight = op.node.op == OpKind::Weight;
  const TensorType& type = (is_weight ? op.attrs<WeightAttrs>().declaration : op.attrs<DeclarationAttrs>()).type;
  for (const Dim& dim : type.shape) {
    if (dim.is_constant() || dim.is_symbol()) continue;
    throw op.error("its extent {} is an expression", dim).fix("use a number or a symbol");
  }
  return type;
}

TensorType infer_state(const OpView& op) { return op.attrs<DeclarationAttrs>().type; }
std::vector<TensorType> infer_results(const OpView& op) {
  const auto has_several = [&](NodeId input) { return !op.graph[input].results.empty(); };
  check(op, op.node.op == OpKind::Result || std::ranges::none_of(op.node.inputs, has_several),
        "a `result` to pick among an input's several");
  if (op.node.op == OpKind::AttentionBackward) {
    const auto gradient = [&](AttentionInput input) {
      return TensorType{op.node.type.dtype, op.node.type.shape.drop_back(2).append(op.shape(input).take_back(2))};
    };
    std::vector results = {gradient(kQueries), gradient(kKeys), gradient(kValues)};
    const auto& attrs = op.attrs<AttentionAttrs>();
    if (attrs.has_sinks) results.push_back({op.dtype(attrs.row_dots_input()), op.node.type.shape.with(-1, 1)});
    return results;
  }
  return op.node.op == OpKind::Custom ? op.attrs<CustomAttrs>().results : std::vector<TensorType>();
}

TensorType infer_result(const OpView& op) {
  const std::vector<TensorType>& results = op.graph[op.node.inputs[0]].results;
  const int64_t index = op.attrs<ResultAttrs>().index;
  check(op, index >= 0 && index < std::ssize(results), "the index of one of its input's several results");
  return results[index];
}

TensorType infer_custom(const OpView& op) { return op.attrs<CustomAttrs>().type; }
TensorType infer_setting(const OpView& op) { return {DType::I64, op.attributes().shape()}; }

TensorType infer_measure(const OpView& op) {
  const Shape& symbols = op.attrs<MeasureAttrs>().symbols;
  check(op,
        op.dtype(0) == DType::I64 && op.shape(0) == Shape{symbols.rank()} &&
            std::ranges::all_of(symbols, &Dim::is_symbol),
        "an i64 for each of its symbols");
  return {DType::I64, op.shape(0)};
}

// A variable may be assigned before the host has looked.
TensorType infer_check_indices(const OpView& op) {
  check(op, op.graph[op.node.inputs[0]].op != OpKind::Variable, "an input that is no variable");
  return infer_elementwise(op);
}

TensorType infer_constant(const OpView& op) { return {op.attrs<ConstantAttrs>().dtype, {}}; }
TensorType infer_extent(const OpView& op) { return {op.attrs<ExtentAttrs>().dtype, {}}; }

TensorType infer_iota(const OpView& op) {
  check_at_most(op, 0, op.attrs<CountAttrs>().count, "an extent cannot be negative");
  return {DType::I64, {op.attrs<CountAttrs>().count}};
}

TensorType infer_elementwise(const OpView& op) { return {common_dtype(op), common_shape(op)}; }

TensorType infer_comparison(const OpView& op) { return {DType::Bool, infer_elementwise(op).shape}; }

TensorType infer_cast(const OpView& op) { return {op.attrs<DTypeAttrs>().dtype, op.shape(0)}; }

TensorType infer_bitcast(const OpView& op) {
  const DType dtype = op.attrs<DTypeAttrs>().dtype;
  check(op, dtype != DType::Bool && size_of(dtype) == size_of(op.dtype(0)), "numbers of one size");
  return infer_cast(op);
}

TensorType infer_select(const OpView& op) {
  check(op, op.dtype(0) == DType::Bool, "a bool condition");
  return {common_dtype(op, 1), common_shape(op)};
}

TensorType infer_reshape(const OpView& op) {
  same_extent(op, op.shape(0).elements(), op.attrs<ShapeAttrs>().shape.elements(), "the element counts");
  return {op.dtype(0), op.attrs<ShapeAttrs>().shape};
}

TensorType infer_transpose(const OpView& op) {
  const Ints& axes = op.attrs<TransposeAttrs>().axes;
  check_axes(op, axes);
  check(op, std::ssize(axes) == op.shape(0).rank(), "a permutation of all its input's axes");
  return {op.dtype(0), op.shape(0).pick(axes)};
}

TensorType infer_broadcast(const OpView& op) {
  check_broadcasts_to(op, op.shape(0), op.attrs<ShapeAttrs>().shape);
  return {op.dtype(0), op.attrs<ShapeAttrs>().shape};
}

TensorType infer_slice(const OpView& op) {
  const auto& slice = op.attrs<SliceAttrs>();
  const Shape& whole = op.shape(0);
  const int rank = whole.rank();
  check(op, slice.shape.rank() == rank && slice.starts.rank() == rank && std::ssize(slice.steps) == rank,
        "a start, step and extent for each axis");
  for (int axis = 0; axis < rank; ++axis) {
    const Dim first = slice.starts[axis], last = first + (slice.shape[axis] - 1) * slice.steps[axis];
    const auto [low, high] = slice.steps[axis] > 0 ? std::pair{first, last} : std::pair{last, first};
    if (proves_at_most(0, low) && proves_below(high, whole[axis])) continue;
    const Dim used = min(slice.shape[axis], 1);  // An empty slice may start anywhere.
    check_at_most(op, 0, used * low, "a slice must lie within its input");
    check_at_most(op, used * (high + 1), whole[axis], "a slice must lie within its input");
  }
  return {op.dtype(0), slice.shape};
}

TensorType infer_pad(const OpView& op) {
  const int rank = op.shape(0).rank();
  check(op,
        op.attrs<PadAttrs>().shape.rank() == rank && op.attrs<PadAttrs>().starts.rank() == rank &&
            op.shape(1).rank() == 0,
        "a start and extent for each axis, and a scalar fill");
  return {common_dtype(op), op.attrs<PadAttrs>().shape};
}

TensorType infer_concat(const OpView& op) {
  const int64_t joined = checked_axis(op, op.attrs<AxisAttrs>().axis);
  Shape shape = op.shape(0);
  for (size_t i = 1; i < op.node.inputs.size(); ++i) {
    check(op, op.shape(i).rank() == shape.rank(), "inputs of one rank");
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const Dim& part = op.shape(i)[axis];
      shape[axis] = axis == joined ? shape[axis] + part : same_extent(op, shape[axis], part, "the other extents");
    }
  }
  return {common_dtype(op), shape};
}

TensorType infer_gather(const OpView& op) {
  const int64_t axis = checked_axis(op, op.attrs<AxisAttrs>().axis);
  const Shape& table = op.shape(0);
  check(op, is_integer(op.dtype(1)), "integer indices");
  const Shape shape = table.slice(0, axis).append(op.shape(1)).append(table.drop_front(axis + 1));
  check_at_most(op, min(shape.elements(), 1), table[axis], "an empty axis has nothing to gather");
  return {op.dtype(0), shape};
}

TensorType infer_update(const OpView& op) {
  const auto [written, wraps, is_paged] = op.attrs<UpdateAttrs>();
  checked_axis(op, written);
  check(op, !is_paged || op.node.inputs.size() > 3, "a page table");
  const Shape state = is_paged ? through_table(op, 0, 3, written) : op.shape(0), &values = op.shape(1);
  check(op,
        op.dtype(1) == op.dtype(0) && values.rank() == state.rank() && is_count_for(op, 2, is_paged ? state : Shape()),
        "values of its state's type and rank, and a scalar i64 position");
  if (op.node.inputs.size() > 3 && !is_paged)
    check(op, is_float(op.dtype(0)) && is_count(op, 3), "floats to add, and a scalar i64");
  for (int axis = 0; axis < state.rank(); ++axis) {
    if (axis != written) same_extent(op, state[axis], values[axis], "the other extents");
  }
  check_at_most(op, values[written], state[written], "the values must fit in the state");
  return {op.dtype(0), op.shape(0)};
}

TensorType infer_paged(const OpView& op) { return {op.dtype(0), through_table(op, 0, 1, op.attrs<AxisAttrs>().axis)}; }

TensorType infer_from_bytes(const OpView& op) {
  const DType dtype = op.attrs<DTypeAttrs>().dtype;
  const Shape& bytes = op.shape(0);
  check(op, op.dtype(0) == DType::U8 && dtype != DType::Bool && bytes.rank() > 0 && bytes[-1] % size_of(dtype) == 0,
        "rows of u8 that make whole numbers");
  return {dtype, bytes.with(-1, bytes[-1] / size_of(dtype))};
}

TensorType infer_unpack(const OpView& op) {
  using enum Field;
  const auto& attrs = op.attrs<UnpackAttrs>();
  const auto shape = [&](Field field) -> const Shape& { return op.shape(static_cast<size_t>(field)); };
  const auto dtype = [&](Field field) { return op.dtype(static_cast<size_t>(field)); };
  const Shape& low = shape(Low);
  const int64_t bits = attrs.low_bits;
  check(op, bits == 1 || bits == 2 || bits == kLowBits || bits == kByteBits, "1, 2, 4 or 8 low bits");
  check(op, dtype(Low) == DType::I32 && low.rank() == 2 && low.is_static() && low[0] != 0 && low[0] % bits == 0,
        "whole blocks of codes");
  const Dim blocks = low[0] / bits, depth = blocks * kBlockSize;
  const auto rows = [&](Field field) -> int64_t {
    const Shape& own = shape(field);
    if (own.rank() == 0) return 0;
    check(op, own.rank() == 2 && own.is_static() && own[0] != 0 && own[1] == low[1], "fields of one width");
    return own[0].offset();
  };

  for (const Field field : {Scale, SubScale, Min, SubMin}) {
    const bool has_nibbles = attrs.has_nibbles && (field == SubScale || field == SubMin) && rows(field) != 0;
    check(op, rows(field) == 0 || depth % (rows(field) * (has_nibbles ? kBlockSize : kBlockSize / 2)) == 0,
          "scales for multiples of 16 codes");
    check(op, dtype(field) == DType::U8 || !(has_nibbles || (attrs.has_exponents && field == Scale)),
          "nibbles and exponents in u8");
  }
  const int64_t high = rows(High);
  if (op.node.inputs.size() > static_cast<size_t>(Signs)) {
    check(op,
          op.node.inputs.size() > static_cast<size_t>(Codebook) && dtype(Signs) == DType::I32 && blocks == rows(Signs),
          "a sign for each code, and a codebook");
    const int64_t high_bits = high * 2 / low[0].offset();  // Each word of the low plane has 4 entries.
    check(op, high == 0 || (dtype(High) == DType::U8 && low[0] * high_bits == high * 2 && high_bits <= 2),
          "1 or 2 high bits for each entry");
    check(op,
          op.graph[op.node.inputs.back()].op == OpKind::Weight && shape(Codebook) == Shape{256 << high_bits} &&
              bits <= 2 && dtype(Codebook) == (bits == 1 ? DType::I64 : DType::I32) &&
              std::has_single_bit(static_cast<uint64_t>(attrs.zero_point)) && attrs.zero_point <= 64,
          "a weight with an entry for each number, and a zero point that is a power of two below 128");
  } else {
    check(op, high == 0 || (dtype(High) == DType::I32 && bits < kByteBits && high % blocks == 0 && low[0] % high == 0),
          "1, 2 or 4 high bits, and no more than low ones");
  }
  const auto is_byte = [](int64_t level) { return level >= 0 && level <= UINT8_MAX; };
  check(op,
        attrs.levels.empty() ||
            (attrs.levels.size() == 16 && std::ranges::all_of(attrs.levels, is_byte) && bits == kLowBits && high == 0),
        "16 levels in 0..255, for codes of 4 bits");
  check(op, !attrs.is_fp8 || (bits == kByteBits && attrs.zero_point == 0), "8 low bits and no zero point for fp8");
  return {DType::F32, {depth, low[1]}};
}

TensorType infer_quantize(const OpView& op) {
  check(op, op.dtype(0) == DType::F32 && op.shape(0).rank() > 0 && op.shape(0)[-1] % kBlockSize == 0,
        "rows of f32 in whole blocks of 32");
  return {DType::F32, op.shape(0)};
}

TensorType infer_dequantize(const OpView& op) {
  const QuantizedFormat* format = find_quantized_format(op.attrs<DequantizeAttrs>().format);
  const Shape& blocks = op.shape(0);
  check(op, format && op.dtype(0) == DType::U8 && blocks.rank() == 3 && blocks[2] == format->block_bytes,
        "a known format, and rows of its blocks");
  return {DType::F32, {blocks[0], blocks[1] * format->block_elements}};
}

TensorType infer_pack(const OpView& op) {
  const auto [width, depth] = op.attrs<PackAttrs>().panels;
  check(op, op.shape(0).rank() >= 2 && std::min(width, depth) > 0 && std::max(width, depth) <= INT32_MAX,
        "a matrix, and a positive width and depth");
  return {op.dtype(0), op.shape(0)};
}

TensorType infer_reduce(const OpView& op) {
  const Ints& axes = op.attrs<ReduceAttrs>().axes;
  check_axes(op, axes);
  check_combine(op);
  Shape shape = op.shape(0);
  for (const int64_t axis : axes) shape[axis] = 1;
  return {op.dtype(0), shape};
}

TensorType infer_scan(const OpView& op) {
  checked_axis(op, op.attrs<ScanAttrs>().axis);
  check_combine(op);
  return {op.dtype(0), op.shape(0)};
}

TensorType infer_scatter(const OpView& op) {
  const Shape &table = op.shape(0), &updates = op.shape(2);
  check(op, table.rank() == 3 && updates.rank() == 3 && op.dtype(1) == DType::I64 && op.dtype(2) == op.dtype(0),
        "i64 rows, and a table and updates of 3 axes and one type");
  if (op.attributes().combine() != OpKind::Update) check_combine(op);
  for (const int axis : {0, 2}) same_extent(op, table[axis], updates[axis], "the other extents");
  check_broadcasts_to(op, op.shape(1), updates);
  return {op.dtype(0), table};
}

TensorType infer_sort(const OpView& op) {
  const Shape rows = infer_rows(op).shape;
  check_at_most(op, 0, op.attrs<SortAttrs>().k, "an extent cannot be negative");
  check_at_most(op, op.attrs<SortAttrs>().k, rows[-1], "it cannot pick more elements than a row has");
  return {DType::I64, rows.with(-1, op.attrs<SortAttrs>().k)};
}

TensorType infer_suppress(const OpView& op) {
  const Shape &boxes = op.shape(0), &order = op.shape(1);
  check(op, op.dtype(0) == DType::F32 && boxes.rank() == 3 && boxes[2] == 4, "f32 boxes of [batch, box, 4]");
  check(op, op.dtype(1) == DType::I64 && order.rank() == 3, "an i64 order of 3 axes");
  check(op, op.dtype(2) == DType::F32 && op.shape(2).rank() == 0, "a scalar f32 overlap");
  same_extent(op, boxes[0], order[0], "the batches");
  check_at_most(op, 0, op.attrs<CountAttrs>().count, "an extent cannot be negative");
  return {DType::I64, order.with(2, op.attrs<CountAttrs>().count)};
}

TensorType infer_fourier(const OpView& op) {
  const Shape& signal = op.shape(0);
  const Dim& bins = op.attrs<CountAttrs>().count;
  check(op, signal.rank() >= 2 && signal[-2] == 2, "rows of real parts and of imaginary ones");
  check_at_most(op, 0, bins, "an extent cannot be negative");
  check_at_most(op, bins, signal[-1], "it cannot give more frequencies than a row has elements");
  return {op.dtype(0), signal.with(-1, bins)};
}

// [..., M, K] x [..., K, N] -> [..., M, N]. Leading axes broadcast.
TensorType infer_matmul(const OpView& op) {
  const Shape &a = op.shape(0), &b = op.shape(1);
  check(op, a.rank() >= 2 && b.rank() >= 2, "inputs of at least 2 axes");
  same_extent(op, a[-1], b[-2], "the inner extents");
  if (is_routed(op.node) || op.attrs<MatMulAttrs>().experts != 0) return {common_dtype(op), routed_shape(op)};
  return {common_dtype(op), common_shape(op, 2).append({a[-2], b[-1]})};
}

TensorType infer_conv(const OpView& op) {
  const Shape &x = op.shape(0), &w = op.shape(1);
  check(op, x.rank() >= 3 && w.rank() == 3 && w.is_static(), "an image, and weights of 3 fixed extents");
  TensorType type = window_type(op, w[0] * w[2]);
  const Dim taps = Shape::of(op.attributes().window().window).elements();
  check(op, w[1] % taps == 0, "weights for each tap");
  same_extent(op, x[-1], w[0] * (w[1] / taps), "the channels of the image and of the weights");
  return type;
}

TensorType infer_depthwise(const OpView& op) {
  check(op, op.shape(0).rank() >= 3, "an image");
  const Shape& weights = op.shape(1);
  const bool has_kinds = weights.rank() == 4 && weights.is_static() && weights[0] != 0;
  check(op, (weights.rank() == 2 || has_kinds) && weights[-2] == Shape::of(op.attributes().window().window).elements(),
        "weights for each tap");
  TensorType type =
      window_type(op, same_extent(op, op.shape(0)[-1], weights[-1], "the channels of the image and of the weights"));
  if (has_kinds) type.shape[0] = type.shape[0] * weights[1];
  return type;
}

TensorType infer_pool(const OpView& op) {
  check(op, op.shape(0).rank() >= 3, "an image");
  check_combine(op);
  return window_type(op, op.shape(0)[-1]);
}

TensorType infer_to_tiles(const OpView& op) {
  const int64_t side = checked_tile_side(op, 4);
  return {op.dtype(0), Shape{op.shape(0)[0]}.append(op.attrs<TileAttrs>().shape).append({side, side, op.shape(0)[-1]})};
}

TensorType infer_from_tiles(const OpView& op) {
  const int64_t side = checked_tile_side(op, 6);
  const Shape &tiles = op.shape(0), &image = op.attrs<TileAttrs>().shape;
  const Shape expected = {ceil_div(image[0], side - 2), ceil_div(image[1], side - 2), side, side};
  check(op, tiles.slice(1, 5) == expected, "tiles that just cover its result");
  if (op.node.inputs.size() == 1) {
    check(op, op.attrs<TileAttrs>().starts == Shape{0, 0}, "an image for its starts");
  } else {
    check(op,
          op.node.inputs.size() == 3 && op.shape(1).rank() == 4 && op.shape(1)[0] == tiles[0] &&
              op.shape(2).rank() == 3 && op.shape(2)[0] == tiles[-1] && op.shape(2)[2] == 9,
          "an image, and a 3x3 filter for each channel of its result");
    same_extent(op, op.shape(1)[-1], op.shape(2)[1], "the channels of the image and of the filters");
    common_dtype(op);
  }
  return {op.dtype(0), Shape{tiles[0]}.append(image).append({tiles[-1]})};
}

TensorType infer_rope(const OpView& op) {
  const Shape& x = op.shape(0);
  check(op, x.rank() >= 1 && x[-1] % 2 == 0, "an even last extent");
  for (const size_t table : {1, 2}) check_broadcasts_to(op, op.shape(table), x);
  return {common_dtype(op), x};
}

TensorType infer_rows(const OpView& op) {
  check(op, op.shape(0).rank() >= 1, "at least 1 axis");
  return {op.dtype(0), op.shape(0)};
}

TensorType infer_causal_conv(const OpView& op) {
  using In = CausalConvInputs;
  const Shape state = check_recurrence(op);
  const Shape &x = op.shape(In::kSteps), &weights = op.shape(In::kWeights);
  const Dim& taps = weights[0];
  check(op, weights == Shape{taps, x[-1]} && taps.is_constant() && taps.offset() >= 2 && taps.offset() <= In::kMostTaps,
        fmt::format("2 to {} taps for each channel", In::kMostTaps));
  check(op, state == x.with(-2, taps - 1), "a state with a step for each tap but one");
  return {DType::F32, x};
}

TensorType infer_delta_rule(const OpView& op) {
  using In = DeltaRuleInputs;
  const Shape state = check_recurrence(op);
  const Dim &key_size = state[-2], &value_size = state[-1];
  check(op, state.take_back(2).is_static() && key_size != 0 && key_size.offset() <= In::kMostKeyFeatures,
        fmt::format("heads of a fixed size, with 1 to {} features in a key", In::kMostKeyFeatures));
  const Shape result = state.with(-2, op.shape(In::kValues)[-2]);
  for (const size_t input : {In::kQueries, In::kKeys, In::kValues, In::kDecays, In::kRates}) {
    const Dim size = input == In::kValues ? value_size : input < In::kValues ? key_size : 1;
    check(op, op.shape(input)[-1] == size, "as many features as its state has, and one decay and rate for each step");
    check_broadcasts_to(op, op.shape(input), result.with(-1, size));
  }
  return {DType::F32, result};
}

// [..., Q, D], [..., K, D], [..., K, E] and a mask that broadcasts to [..., Q, K] -> [..., Q, E].
TensorType infer_attention(const OpView& op) {
  const Shape &q = op.shape(0), &k = op.shape(1), &v = op.shape(2);
  check(op, q.rank() >= 2 && k.rank() >= 2 && v.rank() >= 2, "inputs of at least 2 axes");
  check(op, q[-1].is_constant() && v[-1].is_constant(), "heads of a fixed size");
  same_extent(op, q[-1], k[-1], "the head sizes of queries and keys");
  same_extent(op, k[-2], v[-2], "the numbers of keys and values");
  const Shape batch = common_shape(op, 2);
  const bool is_backward = op.node.op == OpKind::AttentionBackward;
  const size_t count = op.node.inputs.size() - (is_backward ? 2 : 0);
  const auto& attrs = op.attrs<AttentionAttrs>();
  check(op, count == attrs.input_count(), "the inputs that has_mask and its other flags name");
  check(op, attrs.soft_cap >= 0 && attrs.soft_cap < HUGE_VAL, "a finite soft_cap of 0 or more");
  if (attrs.has_mask) check_broadcasts_to(op, op.shape(kMask), batch.append({q[-2], k[-2]}));
  const auto has_batch = [&](const Shape& x) { return x.rank() == batch.rank() + 2 && x[0] == batch[0]; };
  const Shape sequences = batch.rank() > 1 && has_batch(k) && has_batch(v) ? batch : Shape();
  for (size_t i = attrs.kv_length_input(); i < attrs.sinks_input(); ++i) {
    check(op, is_count_for(op, i, sequences), "an i64 kv_length and kv_start for all sequences, or one for each");
  }
  if (attrs.has_sinks) {
    check(op, is_float(op.dtype(attrs.sinks_input())), "sinks of floats");
    check_broadcasts_to(op, op.shape(attrs.sinks_input()), batch.append({q[-2], 1}));
  }
  const DType dtype = op.dtype(kQueries);
  for (size_t i = kKeys; i < attrs.kv_length_input(); ++i) {
    const bool is_narrow = dtype == DType::F32 && is_half(op.dtype(i));
    const bool is_wide_mask = i == kMask && is_half(dtype) && op.dtype(i) == DType::F32;
    check(op, op.dtype(i) == dtype || is_narrow || is_wide_mask, "inputs of one type");
  }
  const Shape result = batch.append({q[-2], v[-1]});
  if (is_backward) {
    check(op, !attrs.has_kv_start, "keys that lie in order");
    check(op, op.dtype(attrs.gradient_input()) == dtype, "a gradient of the queries' type");
    check(op, op.dtype(attrs.row_dots_input()) == (is_half(dtype) ? DType::F32 : dtype),
          "dot products of 32 bits or more");
    const Shape& gradient = op.shape(attrs.gradient_input());
    check(op, gradient.rank() == result.rank(), "a gradient of the result's shape");
    for (int axis = 0; axis < result.rank(); ++axis) {
      same_extent(op, gradient[axis], result[axis], "the extents of the result and its gradient");
    }
    check_broadcasts_to(op, op.shape(attrs.row_dots_input()), result.with(-1, 1));
  }
  return {dtype, result};
}

}  // namespace rlxc
