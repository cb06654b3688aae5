#include "compiler/graph/ops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "compiler/graph/collectives.h"
#include "compiler/graph/composites.h"
#include "compiler/graph/derivatives.h"
#include "compiler/graph/infer.h"
#include "compiler/graph/pages.h"
#include "compiler/graph/recurrences.h"
#include "compiler/graph/reference.h"

namespace rlxc {
namespace {

template <double (*Function)(double)>
Scalar real(DType /*type*/, Scalar a, Scalar /*b*/) {
  return {.real = Function(a.real)};
}

// Integers wrap.
template <class Operation>
Scalar arithmetic(DType type, Scalar a, Scalar b) {
  if constexpr (std::invocable<Operation, double, double>) {
    if (is_float(type)) return {.real = Operation()(a.real, b.real)};
  }
  return Scalar::of(
      type, static_cast<int64_t>(Operation()(static_cast<uint64_t>(a.integer), static_cast<uint64_t>(b.integer))));
}

template <class Relation>
Scalar compare(DType type, Scalar a, Scalar b) {
  if (is_float(type)) return {.integer = Relation()(a.real, b.real)};
  if (is_signed(type)) return {.integer = Relation()(a.integer, b.integer)};
  return {.integer = Relation()(static_cast<uint64_t>(a.integer), static_cast<uint64_t>(b.integer))};
}

// NaN wins.
template <class Relation>
Scalar extreme(DType type, Scalar a, Scalar b) {
  return std::isnan(a.real) || compare<Relation>(type, a, b).integer ? a : b;
}

Scalar negate(DType type, Scalar a, Scalar /*b*/) {
  return is_float(type) ? Scalar{.real = -a.real} : arithmetic<std::minus<>>(type, {}, a);
}

Scalar magnitude(DType type, Scalar a, Scalar b) { return std::signbit(a.as_real(type)) ? negate(type, a, b) : a; }

// Integers truncate. x / 0 has all bits set, and x % 0 is 0.
Scalar divide(DType type, Scalar a, Scalar b) {
  if (!is_float(type) && b.integer == 0) return Scalar::of(type, int64_t{-1});
  if (!is_signed(type)) return arithmetic<std::divides<>>(type, a, b);
  return b.integer == -1 ? negate(type, a, b) : Scalar{.integer = a.integer / b.integer};
}

Scalar remainder(DType type, Scalar a, Scalar b) {
  if (is_float(type)) return {.real = std::fmod(a.real, b.real)};
  if (b.integer == 0) return {};
  return arithmetic<std::minus<>>(type, a, arithmetic<std::multiplies<>>(type, divide(type, a, b), b));
}

// Counts are taken modulo the width. A signed number keeps its sign on the way down.
Scalar shift_left(DType type, Scalar a, Scalar b) {
  return Scalar::of(type,
                    static_cast<int64_t>(static_cast<uint64_t>(a.integer) << (b.integer & (8 * size_of(type) - 1))));
}

Scalar shift_right(DType type, Scalar a, Scalar b) {
  const int64_t count = b.integer & (8 * size_of(type) - 1);
  return {.integer =
              is_signed(type) ? a.integer >> count : static_cast<int64_t>(static_cast<uint64_t>(a.integer) >> count)};
}

Scalar power(DType /*type*/, Scalar a, Scalar b) { return {.real = std::pow(a.real, b.real)}; }

Scalar refuse_custom(const Evaluation& /*evaluation*/, const Ints& /*index*/) {
  throw Error("the evaluator cannot run a custom kernel").fix("compare the model's results on two targets");
}

template <class Attrs>
Attributes defaults() {
  return Attrs{};
}

constexpr OpInfo elementwise(std::string_view name, int inputs, DTypes dtypes, decltype(OpInfo::element) element,
                             Derivative* derivative = nullptr) {
  return {name,    inputs,  inputs,  Role::Elementwise, dtypes, defaults<NoAttrs>, infer_elementwise,
          element, nullptr, nullptr, derivative};
}

constexpr OpInfo comparison(std::string_view name, decltype(OpInfo::element) element) {
  return {name, 2, 2, Role::Elementwise, DTypes::Any, defaults<NoAttrs>, infer_comparison, element};
}

// How many inputs an operator takes.
struct Arity {
  constexpr Arity(int count) : Arity(count, count) {}
  constexpr Arity(int fewest, int most) : min(fewest), max(most) {}
  int min, max;
};

template <class Attrs = NoAttrs>
constexpr OpInfo primitive(std::string_view name, Arity inputs, Role role, DTypes dtypes, Infer* infer,
                           Reference* reference, Derivative* derivative = nullptr) {
  return {name, inputs.min, inputs.max, role, dtypes, defaults<Attrs>, infer, nullptr, reference, nullptr, derivative};
}

template <class Attrs = NoAttrs>
constexpr OpInfo composite(std::string_view name, Arity inputs, Role role, Infer* infer, Decompose* decompose,
                           Derivative* derivative, DTypes dtypes = DTypes::Float) {
  return {name, inputs.min, inputs.max, role, dtypes, defaults<Attrs>, infer, nullptr, nullptr, decompose, derivative};
}

// For an operator that moves its results about, or writes them more than once.
constexpr OpInfo without_epilogue(OpInfo row) {
  row.takes_epilogue = false;
  return row;
}

constexpr OpInfo in_place(int input, OpInfo row) {
  row.in_place_input = input;
  return without_epilogue(row);
}

constexpr OpInfo carrying(int input, OpInfo row) {
  row.carried_input = input;
  return row;
}

constexpr OpInfo stored_as(decltype(OpInfo::layout) layout, OpInfo row) {
  row.layout = layout;
  return without_epilogue(row);
}

Layout its_panels(const Attributes& attributes) { return attributes.as<PackAttrs>().panels; }
Layout int8_blocks(const Attributes& /*attributes*/) { return Int8Blocks(); }

constexpr int kAnyNumber = INT32_MAX;

using enum Role;
using enum DTypes;

constexpr auto kOps = std::to_array<OpInfo>({
    primitive<DeclarationAttrs>("input", 0, Stored, Any, infer_declared, nullptr),
    primitive<WeightAttrs>("weight", 0, Stored, Any, infer_declared, nullptr),
    // It lasts from one run to the next, and has one reader, which overwrites it, unless only the caller writes it.
    primitive<DeclarationAttrs>("state", 0, Stored, Any, infer_state, nullptr),
    primitive<SettingAttrs>("setting", 0, Stored, Any, infer_setting,
                            nullptr),  // i64s that the caller may set; else 0.
    primitive<DeclarationAttrs>("variable", 0, Stored, Any, infer_state, nullptr),  // See control.h.
    primitive<ConstantAttrs>("constant", 0, Generated, Any, infer_constant, eval_constant),
    primitive<ExtentAttrs>("extent", 0, Generated, Any, infer_extent, eval_extent),
    primitive<CountAttrs>("iota", 0, Generated, Any, infer_iota, eval_iota),  // The i64s below its count.

    primitive<MeasureAttrs>("measure", 1, Effect, Integer, infer_measure, eval_reshape),
    primitive<NameAttrs>("assign", 1, Effect, Any, infer_elementwise, eval_reshape),
    primitive<CountAttrs>("loop", 0, Effect, Any, infer_setting, nullptr),
    primitive<CountAttrs>("repeat", 0, Effect, Any, infer_setting, nullptr),
    // A run that reaches it fails if an element is out of range. See index_checks.h.
    primitive<IndexAttrs>("check_indices", 1, Effect, Integer, infer_check_indices, eval_check_indices),

    elementwise("neg", 1, Number, negate, derive_neg),
    elementwise("abs", 1, Number, magnitude, derive_abs),
    elementwise("floor", 1, Float, real<std::floor>, derive_flat),
    elementwise("round", 1, Float, real<std::nearbyint>, derive_flat),  // Ties go to even.
    elementwise("sqrt", 1, Float, real<std::sqrt>, derive_sqrt),
    elementwise("exp", 1, Float, real<std::exp>, derive_exp),
    elementwise("log", 1, Float, real<std::log>, derive_log),
    elementwise("tanh", 1, Float, real<std::tanh>, derive_tanh),
    elementwise("erf", 1, Float, real<std::erf>, derive_erf),
    elementwise("sin", 1, Float, real<std::sin>, derive_sin),
    elementwise("cos", 1, Float, real<std::cos>, derive_cos),
    primitive<DTypeAttrs>("cast", 1, Elementwise, Any, infer_cast, eval_cast, derive_cast),
    primitive<DTypeAttrs>("bitcast", 1, Elementwise, Number, infer_bitcast,
                          eval_bitcast),  // To a type of the same size.
    elementwise("add", 2, Number, arithmetic<std::plus<>>, derive_copy),
    elementwise("sub", 2, Number, arithmetic<std::minus<>>, derive_sub),
    elementwise("mul", 2, Number, arithmetic<std::multiplies<>>, derive_mul),
    elementwise("div", 2, Number, divide, derive_div),
    elementwise("rem", 2, Number, remainder, derive_rem),  // It has the dividend's sign.
    elementwise("pow", 2, Float, power, derive_pow),
    elementwise("min", 2, Any, extreme<std::less<>>, derive_extreme),
    elementwise("max", 2, Any, extreme<std::greater<>>, derive_extreme),
    elementwise("and", 2, Bits, arithmetic<std::bit_and<>>),
    elementwise("or", 2, Bits, arithmetic<std::bit_or<>>),
    elementwise("xor", 2, Bits, arithmetic<std::bit_xor<>>),
    elementwise("shl", 2, Integer, shift_left),
    elementwise("shr", 2, Integer, shift_right),
    comparison("equal", compare<std::equal_to<>>),
    comparison("less", compare<std::less<>>),
    comparison("less_equal", compare<std::less_equal<>>),
    primitive("select", 3, Elementwise, Any, infer_select, eval_select, derive_select),

    primitive<ShapeAttrs>("reshape", 1, View, Any, infer_reshape, eval_reshape, derive_reshape),
    primitive<TransposeAttrs>("transpose", 1, View, Any, infer_transpose, eval_transpose, derive_transpose),
    primitive<ShapeAttrs>("broadcast", 1, View, Any, infer_broadcast, eval_broadcast, derive_copy),
    primitive<SliceAttrs>("slice", 1, View, Any, infer_slice, eval_slice, derive_slice),
    primitive<PadAttrs>("pad", 2, Indexed, Any, infer_pad, eval_pad, derive_pad),  // Input 1 fills.
    primitive<AxisAttrs>("concat", {1, kAnyNumber}, Indexed, Any, infer_concat, eval_concat, derive_concat),
    // A negative index counts from the end; one out of range is clamped.
    primitive<AxisAttrs>("gather", 2, Indexed, Any, infer_gather, eval_gather, derive_gather),
    // A state or variable, in which input 1 is written in place from the position in input 2, clamped to fit.
    // If there is an input 3 and it is not 0, the values are added to what is there.
    in_place(0, primitive<UpdateAttrs>("update", {3, 4}, Streamed, Any, infer_update, eval_update)),
    primitive<AxisAttrs>("paged", 2, Indexed, Any, infer_paged, eval_paged),  // See pages.h.
    // The kinds of Collective, in order.
    primitive<CollectiveAttrs>("all_reduce", 1, Tiled, Any, infer_collective, refuse_collective),
    primitive<CollectiveAttrs>("all_gather", 1, Tiled, Any, infer_collective, refuse_collective),
    primitive<CollectiveAttrs>("reduce_scatter", 1, Tiled, Any, infer_collective, refuse_collective),
    primitive<CollectiveAttrs>("broadcast_from", 1, Tiled, Any, infer_collective, refuse_collective),
    // The same values, stored in panels.
    stored_as(its_panels, primitive<PackAttrs>("pack", 1, Streamed, Any, infer_pack, eval_reshape, derive_copy)),

    primitive<DTypeAttrs>("from_bytes", 1, Indexed, Integer, infer_from_bytes,
                          eval_from_bytes),  // Little-endian, along rows.
    primitive<UnpackAttrs>("unpack", {6, 8}, Indexed, Integer, infer_unpack, eval_unpack),  // See quantized.h.
    // Each block of 32 along a row, rounded to 127ths of its largest size and stored as bytes. Only a matmul reads it.
    stored_as(int8_blocks, primitive("quantize", 1, Streamed, Float, infer_quantize, eval_quantize)),
    primitive<ReduceAttrs>("reduce", 1, Streamed, Any, infer_reduce, eval_reduce,
                           derive_reduce),  // The axes stay, with extent 1.
    primitive<ScanAttrs>("scan", 1, Streamed, Number, infer_scan, eval_scan,
                         derive_scan),  // It is inclusive.
    // Into [A, N, C] go updates of [A, M, C], in order, at the i64 rows that input 1
    // gives. That broadcasts to the updates, and a row outside [0, N) is skipped.
    without_epilogue(primitive<ScatterAttrs>("scatter", 3, Tiled, Any, infer_scatter, eval_scatter, derive_scatter)),
    // Where the k largest or smallest of each row are. It is stable; NaN is largest.
    without_epilogue(primitive<SortAttrs>("sort", 1, Tiled, Number, infer_sort, eval_sort)),
    // Of boxes [B, N, 4], as two low and two high coordinates, the first `count` in each order [B, C, M] that overlap
    // none that was taken by more than input 2, as intersection over union. A number outside [0, N) is skipped, and -1
    // fills the rest.
    without_epilogue(primitive<CountAttrs>("suppress", 3, Tiled, Float, infer_suppress, eval_suppress)),
    // The first `count` frequencies of each [2, N]: N real parts, and N imaginary ones.
    primitive<CountAttrs>("fourier", 1, Streamed, Float, infer_fourier, eval_fourier, derive_fourier),
    // Here and in conv, f32 may meet 16-bit weights. With experts, input 2 has each row's, as an i64 that is clamped.
    primitive<MatMulAttrs>("matmul", {2, 3}, Tiled, Number, infer_matmul, eval_matmul, derive_matmul),
    // Windows slide over [batch, spatial..., channels] and skip what lies outside it. Conv's weights are
    // [groups, taps * inputs per group, outputs per group], and a depthwise one's are [taps, channels]. Those may be
    // [kinds, filters, taps, channels]: then image n gives an image for each filter of kind n % kinds.
    primitive<ConvAttrs>("conv", 2, Tiled, Number, infer_conv, eval_conv, derive_conv),
    primitive<WindowAttrs>("depthwise_conv", 2, Tiled, Number, infer_depthwise, eval_pool, derive_depthwise),
    primitive<PoolAttrs>("pool", 1, Tiled, Number, infer_pool, eval_pool, derive_pool),
    // Winograd's transforms, between an image and [batch, tile row, tile column, size + 2, size + 2, channels].
    primitive<TileAttrs>("to_tiles", 1, Tiled, Float, infer_to_tiles, eval_to_tiles),
    // It may also take the convolution's image, where its windows start, and its filters as [outputs, inputs, taps].
    // From those it computes again the results that a NaN, an infinity or an overflow in their tile has spoilt.
    primitive<TileAttrs>("from_tiles", {1, 3}, Tiled, Float, infer_from_tiles, eval_from_tiles),
    // These two go along a sequence, and a state takes them from one run to the next. See recurrences.h.
    carrying(2, primitive("causal_conv", {4, 5}, Streamed, Float, infer_causal_conv, eval_causal_conv)),
    carrying(5, primitive("delta_rule", {7, 8}, Tiled, Float, infer_delta_rule, eval_delta_rule)),

    composite("sigmoid", 1, Elementwise, infer_elementwise, decompose_sigmoid, derive_sigmoid),
    composite("silu", 1, Elementwise, infer_elementwise, decompose_silu, derive_silu),
    composite("gelu", 1, Elementwise, infer_elementwise, decompose_gelu, derive_gelu),
    composite("gelu_tanh", 1, Elementwise, infer_elementwise, decompose_gelu_tanh, derive_gelu_tanh),
    // From u8[rows, blocks, bytes] to f32[rows, values].
    composite<DequantizeAttrs>("dequantize", 1, Indexed, infer_dequantize, decompose_dequantize, nullptr, Integer),
    composite("rope", 3, Indexed, infer_rope, decompose_rope, derive_rope),  // x, cos, sin
    // These three work along the last axis. A norm's scale and bias are separate nodes.
    composite("softmax", 1, Tiled, infer_rows, decompose_softmax, derive_softmax),
    composite<NormAttrs>("layer_norm", 1, Tiled, infer_rows, decompose_layer_norm, derive_norm),
    composite<NormAttrs>("rms_norm", 1, Tiled, infer_rows, decompose_rms_norm, derive_norm),
    // Queries, keys and values. It may also take a mask to add to the scores, the number of keys that exist, the row
    // of the first, and sinks. Queries of f32 may meet 16-bit keys and values, and 16-bit ones an f32 mask.
    composite<AttentionAttrs>("attention", {3, 7}, Tiled, infer_attention, decompose_attention, derive_attention),
    // An attention's inputs, the gradient of its result, and each row's dot product of those two. Its results are the
    // gradients of the queries, keys, values and any sinks, for every head, even where heads share them.
    composite<AttentionAttrs>("attention_backward", {5, 8}, Tiled, infer_attention, nullptr, nullptr),

    primitive<ResultAttrs>("result", 1, Tiled, Any, infer_result, refuse_custom),  // One, of a node that has several.
    // A user's kernel.
    primitive<CustomAttrs>("custom", {0, kAnyNumber}, Tiled, Any, infer_custom, refuse_custom),
});
static_assert(kOps.size() == static_cast<size_t>(OpKind::Custom) + 1);

}  // namespace

const OpInfo& info(OpKind op) { return kOps.at(static_cast<size_t>(op)); }

OpKind parse_op(std::string_view name) {
  const auto* row = std::ranges::find(kOps, name, &OpInfo::name);
  if (row == kOps.end()) throw Error("there is no operator '{}'", name).fix("use one that docs/formats.md lists");
  return static_cast<OpKind>(row - kOps.begin());
}

std::string to_string(OpKind op) { return std::string(info(op).name); }

Scalar identity_of(OpKind combine, DType dtype) {
  if (combine == OpKind::Add || combine == OpKind::Mul) return Scalar::of(dtype, combine == OpKind::Mul ? 1.0 : 0.0);
  if (dtype == DType::Bool) return {.integer = combine == OpKind::Min};
  return Scalar::of(dtype, combine == OpKind::Min ? HUGE_VAL : -HUGE_VAL);
}

}  // namespace rlxc
