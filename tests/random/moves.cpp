// Each draw is a statement of its own or part of a braced list, where C++ fixes the order, so that a seed means the
// same graph to every compiler.

#include <algorithm>
#include <cmath>

#include "compiler/graph/composites.h"
#include "compiler/graph/quantized.h"
#include "tests/random/draft.h"
#include "tests/support.h"

namespace rlxc::trials {
namespace moves {
namespace {

using enum OpKind;
using Mix = Dice::Mix;

Takes takes_of(OpKind op) {
  const DTypes dtypes = info(op).dtypes;
  if (op == Floor || op == Round || op == Sqrt || op == LayerNorm || op == RmsNorm) return Takes::Float;
  if (dtypes == DTypes::Float) return Takes::NarrowFloat;
  if (dtypes == DTypes::Bits) return Takes::Bits;
  return dtypes == DTypes::Any ? Takes::Any : dtypes == DTypes::Number ? Takes::Number : Takes::Integer;
}

// The evaluator takes about this many steps.
void limit_work(const Draft& d, const Dim& steps) {
  if (d.largest(steps) > 100'000) throw Error("{} steps are too many", steps);
}

// As it is or as its decomposition, which recognition must find again although others may read its parts.
Tensor perhaps_spelled(Draft& d, Tensor composite) {
  if (!info(composite.node().op).decompose || !d.chance(35)) return composite;
  const Tensor spelled = decompose(composite);
  if (spelled.id > composite.id && d.chance(30)) {
    const Tensor part{spelled.graph, static_cast<NodeId>(d.between(composite.id + 1, spelled.id))};
    d.results.push_back(part);
  }
  return spelled;
}

OpKind combine_for(Draft& d, DType dtype) {
  return dtype == DType::Bool ? d.one_of({Min, Max}) : d.one_of({Add, Add, Add, Mul, Min, Max});
}

Tensor unary(Draft& d) {
  const OpKind op =
      d.one_of({Neg, Abs, Floor, Round, Sqrt, Exp, Log, Tanh, Erf, Sin, Cos, Sigmoid, Silu, Gelu, GeluTanh});
  Tensor x = d.recent(takes_of(op));
  if ((op == Sqrt || op == Log) && d.chance(75)) x = d.add(Abs, {x});
  return perhaps_spelled(d, d.add(op, {x}));
}

Tensor binary(Draft& d) {
  const OpKind op = d.chance(40) ? d.one_of({Add, Sub, Mul})
                                 : static_cast<OpKind>(d.between(static_cast<int>(Div), static_cast<int>(LessEqual)));
  const Tensor a = d.recent(op != Rem ? takes_of(op) : d.one_of({Takes::Integer, Takes::NarrowFloat}));
  Shape widened = d.chance(8) ? d.shape(1) : Shape();
  for (const Dim& dim : a.shape()) widened.push_back(dim == 1 && d.chance(30) ? d.extent() : dim);
  const Tensor b = d.broadcastable(a.dtype(), widened);
  return d.chance(60) ? d.add(op, {a, b}) : d.add(op, {b, a});
}

Tensor choose(Draft& d) {
  const Tensor a = d.recent(), b = d.broadcastable(a.dtype(), a.shape());
  const Tensor condition = d.chance(50) ? d.add(Less, {b, a}) : d.broadcastable(DType::Bool, a.shape());
  return d.chance(50) ? d.add(Select, {condition, a, b}) : d.add(Select, {condition, b, a});
}

Tensor convert(Draft& d) {
  const Tensor x = d.recent();
  return d.add(Cast, {x}, DTypeAttrs{d.dtype(Takes::Any)});
}

Tensor reinterpret(Draft& d) {
  DType dtype = d.dtype(Takes::Number);
  if (d.chance(30)) {
    const Shape shape = d.shape(d.between(1, 2));
    return d.add(FromBytes, {d.fresh(DType::U8, shape.with(-1, shape[-1] * size_of(dtype)), Mix::Wide)},
                 DTypeAttrs{dtype});
  }
  const Tensor x = d.recent(Takes::Number);
  while (size_of(dtype) != size_of(x.dtype())) dtype = d.dtype(Takes::Number);
  return d.add(Bitcast, {x}, DTypeAttrs{dtype});
}

Tensor count(Draft& d) {
  const Tensor x = d.recent(Takes::Number, 1);
  const int64_t axis = d.below(x.rank());
  const Tensor counted = d.chance(60)
                             ? iota(d.graph(), x.shape(), axis)
                             : extent(d.graph(), x.shape()[axis], d.one_of({DType::I64, DType::I32, DType::F32}));
  const Tensor numbers = d.add(Cast, {counted}, DTypeAttrs{x.dtype()});
  return d.add(d.one_of({Add, Mul, Less}), {x, numbers});
}

// The extents are split into factors, perhaps shuffled, and grouped anew.
Tensor regroup(Draft& d) {
  const Tensor x = d.recent();
  Shape factors, shape;
  for (const Dim& dim : x.shape()) {
    const int64_t factor = d.one_of({1, 2, 2, 3, 4, 8});
    factors = factors.append(dim % factor == 0 && d.chance(60) ? Shape{dim / factor, factor} : Shape{dim});
  }
  if (d.chance(30)) factors = factors.pick(d.permutation(factors.rank()));
  for (const Dim& factor : factors) {
    if (shape.rank() == 0 || (shape.rank() < 5 && d.chance(60))) shape.push_back(1);
    shape[-1] = shape[-1] * factor;
  }
  return d.add(Reshape, {x}, ShapeAttrs{shape});
}

Tensor permute(Draft& d) {
  const Tensor x = d.recent(Takes::Any, 2);
  return d.add(Transpose, {x}, TransposeAttrs{d.permutation(x.rank())});
}

// Transposes between reshapes, which no algebra can undo.
Tensor shuffle(Draft& d) {
  Tensor x = d.recent(Takes::Any, 2);
  const Shape shape = x.shape();
  for (int64_t turns = d.between(1, 8); turns > 0; --turns) {
    x = d.add(Reshape, {d.add(Transpose, {x}, TransposeAttrs{d.permutation(x.rank())})}, ShapeAttrs{shape});
  }
  return x;
}

Tensor expand(Draft& d) {
  const Tensor x = d.recent();
  Shape shape = d.shape(d.below(2));
  for (const Dim& dim : x.shape()) shape.push_back(dim == 1 ? d.extent() : dim);
  return d.add(Broadcast, {x}, ShapeAttrs{shape});
}

Tensor cut(Draft& d) {
  const Tensor x = d.recent(Takes::Any, 1);
  SliceAttrs slice;
  for (const Dim& dim : x.shape()) {
    const bool is_whole = d.chance(45);
    const int64_t step = is_whole ? 1 : d.one_of({1, 1, 1, 2, 3, -1, -1, -2});
    const Dim skipped = is_whole ? 0 : d.chance(25) ? dim / 2 : min(d.below(3), dim / 2);
    const Dim room = ceil_div(dim - skipped, std::abs(step));
    slice.shape.push_back(is_whole || d.chance(60) ? room : min(room, d.extent()));
    slice.starts.push_back(step > 0 ? skipped : dim - 1 - skipped);
    slice.steps.push_back(step);
  }
  return d.add(Slice, {x}, slice);
}

Tensor pad(Draft& d) {
  const Tensor x = d.recent(Takes::Any, 1);
  PadAttrs pad;
  for (const Dim& dim : x.shape()) {
    const bool is_padded = d.chance(55);
    pad.starts.push_back(!is_padded ? 0 : d.chance(15) ? 0 - d.extent() : d.between(-3, 1));
    pad.shape.push_back(dim - pad.starts[-1] + (is_padded ? d.between(-1, 3) : 0));
  }
  return d.add(Pad, {x, d.operand(x.dtype(), {})}, pad);
}

Tensor join_parts(Draft& d) {
  const Tensor x = d.recent(Takes::Any, 1);
  const int64_t axis = d.below(x.rank());
  std::vector<Tensor> parts = {x};
  for (int more = d.one_of({0, 1, 1, 1, 2, 2, 4}); more > 0; --more) {
    const Tensor part = d.operand(x.dtype(), d.chance(40) ? x.shape() : x.shape().with(axis, d.extent()));
    parts.insert(parts.begin() + d.between(0, std::ssize(parts)), part);
  }
  return d.add(Concat, parts, AxisAttrs{axis});
}

Tensor look_up(Draft& d) {
  const Tensor table = d.recent(Takes::Any, 1);
  const Shape shape = d.shape(d.below(3));
  const Tensor indices = d.chance(25) ? d.recent(Takes::Integer) : d.operand(d.dtype(Takes::Integer), shape);
  // An input that indexes directly is checked against the table, and these may be out of range.
  const Tensor computed = d.add(Xor, {indices, like(indices, 1)});
  return d.add(Gather, {table, computed}, AxisAttrs{d.below(table.rank())});
}

Tensor in_state(Draft& d, Tensor rows, int64_t axis, Tensor position, bool wraps = false) {
  const Shape shape = rows.shape().with(axis, rows.shape()[axis] + d.below(3));
  const Tensor state = d.add(State, {}, DeclarationAttrs{fmt::format("s{}", d.graph().size()), {rows.dtype(), shape}});
  return d.add(Update, {state, rows, position}, UpdateAttrs{axis, wraps});
}

Tensor zero_setting(Draft& d) { return d.add(Setting, {}, SettingAttrs{fmt::format("p{}", d.graph().size())}); }

Tensor store(Draft& d) {
  const Tensor rows = d.recent(Takes::Any, 1), position = d.chance(25) ? zero_setting(d) : d.operand(DType::I64, {});
  return in_state(d, rows, d.below(rows.rank()), position);
}

Tensor reduction(Draft& d) {
  const Tensor x = d.recent(Takes::Any, 1);
  Ints axes = d.permutation(x.rank());
  axes.resize(d.chance(60) ? 1 : d.between(0, x.rank()));
  return d.add(Reduce, {x}, ReduceAttrs{.axes = axes, .combine = combine_for(d, x.dtype())});
}

Tensor scan(Draft& d) {
  const Tensor x = d.recent(Takes::Number, 1);
  const int64_t axis = d.below(x.rank());
  limit_work(d, x.shape().elements() * x.shape()[axis] * 4);
  return d.add(Scan, {x}, ScanAttrs{.axis = axis, .combine = combine_for(d, x.dtype())});
}

Tensor scatter(Draft& d) {
  const Tensor table = d.recent_of_rank(Takes::Any, 3);
  const Shape shape = table.shape().with(1, d.extent());
  limit_work(d, table.shape().elements() * shape[1] * 2);
  const ScatterAttrs how{.combine = d.chance(40) ? Update : combine_for(d, table.dtype())};
  return d.add(Scatter, {table, d.broadcastable(DType::I64, shape), d.operand(table.dtype(), shape)}, how);
}

Tensor sort(Draft& d) {
  const Tensor x = d.recent(Takes::Number, 1);
  const Dim length = x.shape()[-1], kept = d.chance(40) ? length : min(length, d.extent());
  limit_work(d, x.shape().drop_back(1).elements() * kept * length * 20);
  return d.add(Sort, {x}, SortAttrs{kept, d.below(2) == 1});
}

// Narrowing the activations to meet such weights is allowed by default, and forbidden here.
DType weight_type(Draft& d, DType activations) {
  if (activations != DType::F32 || !d.chance(12)) return activations;
  d.trial.precision = Precision::F32;
  return d.one_of({DType::F16, DType::BF16});
}

Tensor product(Draft& d) {
  const Tensor x = d.recent(Takes::Number, 2);
  Shape batch = d.shape(d.chance(10));
  for (const Dim& dim : x.shape().drop_back(2)) batch.push_back(d.chance(25) ? 1 : dim == 1 ? d.extent() : dim);
  if (d.chance(40)) batch = {};
  const Dim other = d.extent();
  const bool is_left = d.chance(70);
  const Tensor w = is_left ? d.operand(weight_type(d, x.dtype()), batch.append({x.shape()[-1], other}))
                           : d.operand(x.dtype(), batch.append({other, x.shape()[-2]}));
  const Tensor y = is_left ? d.add(MatMul, {x, w}) : d.add(MatMul, {w, x});
  limit_work(d, y.shape().elements() * y.input(0).shape()[-1]);
  return y;
}

Tensor by_experts(Draft& d) {
  const Tensor x = d.recent(Takes::Float, 2);
  const int64_t experts = d.between(1, 5), columns = kPanelWidth * d.between(1, 2);
  const Shape rows = d.shape(d.below(2)).append(x.shape().drop_back(1));
  limit_work(d, rows.elements() * x.shape()[-1] * columns);
  const Tensor w = d.operand(weight_type(d, x.dtype()), {x.shape()[-1], experts * columns});
  return d.add(MatMul, {x, w, d.broadcastable(DType::I64, rows)}, MatMulAttrs{.experts = experts});
}

WindowAttrs window_over(Draft& d, const Shape& image) {
  WindowAttrs window;
  for (const Dim& dim : image.slice(1, image.rank() - 1)) {
    window.window.push_back(d.one_of({1, 1, 2, 3, 3, 3, 4, 9}));
    window.steps.push_back(d.one_of({1, 1, 1, 2, 3}));
    window.dilations.push_back(d.one_of({1, 1, 1, 2}));
    const int64_t reach = (window.window.back() - 1) * window.dilations.back() + 1;
    const int64_t before = d.between(-1, reach), after = d.between(0, reach);
    window.starts.push_back(-before);
    window.shape.push_back(max((dim + before + after - reach) / window.steps.back() + 1, 0));
  }
  return window;
}

Tensor slide(Draft& d) {
  const OpKind op = d.one_of({Conv, Conv, DepthwiseConv, Pool});
  const Tensor x = d.recent_of_rank(op == Pool ? Takes::Number : Takes::Float, d.one_of({3, 3, 4, 4, 4, 5}));
  const WindowAttrs window = window_over(d, x.shape());
  const Dim taps = Shape::of(window.window).elements(), channels = x.shape()[-1];
  limit_work(d, x.shape()[0] * window.shape.elements() * channels * taps * 8);
  if (op == DepthwiseConv) return d.add(op, {x, d.operand(x.dtype(), {taps, channels})}, window);
  if (op == Pool) return d.add(op, {x}, PoolAttrs{window, combine_for(d, x.dtype())});
  const int64_t wanted = d.one_of({1, 1, 2, 3}), groups = channels % wanted == 0 ? wanted : 1;
  const Shape filters = {groups, taps * channels / groups, d.extent()};
  const Tensor y = d.add(op, {x, d.operand(weight_type(d, x.dtype()), filters)}, ConvAttrs{window});
  limit_work(d, y.shape().elements() * (filters[1] + taps * 8));
  return y;
}

// With these channels, and extents that may be large, a CPU uses Winograd's algorithm.
Tensor wide_convolution(Draft& d) {
  const Tensor x = d.fresh(DType::F32, {1, d.extent(), d.between(1, 5), d.between(32, 35)}, Mix::Plain);
  const int64_t border = d.below(2);
  const Shape shape = {x.shape()[1] + 2 * border - 2, x.shape()[2] + 2 * border - 2};
  limit_work(d, shape.elements() * 2000);
  const Tensor filters = d.fresh(DType::F32, {1, x.shape()[3] * 9, d.between(32, 35)}, Mix::Plain);
  return d.add(
      Conv, {x, filters},
      ConvAttrs{
          {.shape = shape, .starts = {-border, -border}, .steps = {1, 1}, .window = {3, 3}, .dilations = {1, 1}}});
}

Tensor along_rows(Draft& d) {
  const OpKind op = d.one_of({Softmax, LayerNorm, RmsNorm});
  const Tensor x = d.recent(takes_of(op), 1);
  return perhaps_spelled(d, op == Softmax ? d.add(op, {x}) : d.add(op, {x}, NormAttrs{d.one_of({1e-5, 0.25})}));
}

Tensor rope(Draft& d) {
  const Tensor x = d.recent(Takes::Float, 1);
  return perhaps_spelled(
      d, d.add(Rope, {x, d.broadcastable(x.dtype(), x.shape()), d.broadcastable(x.dtype(), x.shape())}));
}

Tensor attention_mask(Draft& d, DType dtype, const Shape& scores) {
  if (d.chance(25)) return d.fresh(dtype, scores.take_back(d.between(1, scores.rank())), Mix::Plain);
  const Shape matrix = scores.take_back(2);
  const Tensor hides = d.chance(50) ? d.broadcastable(DType::Bool, scores)
                                    : d.add(Less, {iota(d.graph(), matrix, 0), iota(d.graph(), matrix, 1)});
  const Scalar hidden = Scalar::of(dtype, d.one_of({-HUGE_VAL, -HUGE_VAL, -1e4}));
  return d.add(Select, {hides, constant(d.graph(), dtype, hidden), constant(d.graph(), dtype, {})});
}

// Its operands are finite: attention need not read what a mask hides, and its decomposition multiplies that by 0.
Tensor attention(Draft& d) {
  Tensor q = d.recent(Takes::NarrowFloat, 2);
  q = d.add(Select, {d.add(Less, {d.add(Abs, {q}), like(q, 4)}), q, like(q, 1)});
  Shape batch;
  for (const Dim& dim : q.shape().drop_back(2)) batch.push_back(d.chance(25) ? 1 : dim);
  const Dim keys = d.chance(25) ? q.shape()[-2] : d.extent(), width = d.chance(50) ? q.shape()[-1] : d.extent();
  const Shape scores = q.shape().with(-1, keys);
  limit_work(d, scores.elements() * (q.shape()[-1] + width + 40));
  const DType dtype = weight_type(d, q.dtype());
  std::vector<Tensor> inputs = {q, d.fresh(dtype, batch.append({keys, q.shape()[-1]}), Mix::Plain),
                                d.fresh(dtype, batch.append({keys, width}), Mix::Plain)};
  if (d.chance(15)) {
    const Tensor position = zero_setting(d);
    for (const int input : {kKeys, kValues}) inputs[input] = in_state(d, inputs[input], q.rank() - 2, position);
    inputs.insert(inputs.end(), {like(q, 0), extent(d.graph(), keys)});
  } else if (d.chance(70)) {
    inputs.push_back(attention_mask(d, q.dtype(), scores));
    if (d.chance(25)) inputs.push_back(d.operand(DType::I64, {}));
  }
  const AttentionAttrs how{d.one_of({0.125, 0.3, 1.0}), d.chance(50), inputs.size() > kMask, inputs.size() > kMask + 1};
  return perhaps_spelled(d, d.add(Attention, inputs, how));
}

Tensor quantized(Draft& d) {
  const QuantizedFormat& format = quantized_formats()[d.below(std::ssize(quantized_formats()))];
  const int64_t rows = d.between(1, format.block_elements > 32 ? 5 : 19), blocks = d.between(1, 2);
  const Array bytes = Array::zeros(DType::U8, {rows, blocks, format.block_bytes});
  for (int64_t i = 0; i < bytes.size(); ++i) bytes.set(i, {.integer = d.below(256)});
  test::tame_scales(format, bytes);
  const Tensor weights = d.add(Dequantize, {d.graph().weight("q", {bytes})}, DequantizeAttrs{std::string(format.name)});
  d.trial.precision = Precision::F32;
  if (d.chance(35)) return weights;
  const Tensor x = d.operand(DType::F32, {d.extent(), weights.shape()[1]});
  return d.add(MatMul, {x, d.add(Transpose, {weights}, TransposeAttrs{{1, 0}})});
}

struct Choice {
  Move move;
  int weight;
};

constexpr Choice kMoves[] = {
    {unary, 20},    {binary, 40},  {choose, 6},           {convert, 10},   {reinterpret, 4}, {count, 4},
    {regroup, 14},  {permute, 16}, {expand, 5},           {cut, 12},       {pad, 8},         {join_parts, 10},
    {look_up, 8},   {store, 2},    {reduction, 14},       {scan, 4},       {scatter, 5},     {sort, 4},
    {product, 14},  {slide, 16},   {wide_convolution, 1}, {along_rows, 8}, {rope, 5},        {attention, 8},
    {quantized, 1}, {shuffle, 3},  {by_experts, 3}};

}  // namespace
}  // namespace moves

Move random_move(Dice& dice) {
  for (;;) {
    const auto [move, weight] = moves::kMoves[dice.below(std::ssize(moves::kMoves))];
    if (dice.chance(weight)) return move;
  }
}

}  // namespace rlxc::trials
