#pragma once

// What a node holds besides its inputs. Each operator's row names one of these structs.
//
// `fields` lists a struct's members once, for printing and parsing: the key in graph text, the member, and where
// version 1 of the text kept it. Keys are stored, so they never change. A member that is added later has no version 1
// key, and its default must mean what the operator did before.

#include <functional>
#include <variant>

#include "compiler/graph/ops.h"

namespace rlxc {

// Version 1 of graph text gave all operators the same keys. Only text_form.cpp makes one of these.
struct V1 {
  std::string name;
  DType dtype = DType::F32;
  Shape shape, starts;
  Dim extent;
  int64_t integer = 0, axis = 0;
  double real = 0;
  Ints axes, steps, window, dilations;
  OpKind combine = OpKind::Add;
  bool zero_empty_rows = false;
};

struct NoAttrs {
  static void fields(auto& /*self*/, auto& /*visit*/) {}
};

struct NameAttrs {
  std::string name;
  static void fields(auto& self, auto& visit) { visit("name", self.name, &V1::name); }
};

struct SettingAttrs {
  std::string name;
  Shape shape = {};
  static void fields(auto& self, auto& visit) {
    visit("name", self.name, &V1::name);
    visit("shape", self.shape);
  }
};

struct DeclarationAttrs {
  std::string name;
  TensorType type;
  static void fields(auto& self, auto& visit) {
    visit("name", self.name, &V1::name);
    visit("dtype", self.type.dtype, &V1::dtype);
    visit("shape", self.type.shape, &V1::shape);
  }
};

struct WeightAttrs {
  DeclarationAttrs declaration;
  bool is_mutable = false;  // It may change before any run, so `init` computes nothing from it.
  static void fields(auto& self, auto& visit) {
    DeclarationAttrs::fields(self.declaration, visit);
    visit("mutable", self.is_mutable, &V1::integer);
  }
};

struct ConstantAttrs {
  DType dtype = DType::F32;
  Scalar value = {};
  static void fields(auto& self, auto& visit) {
    visit("dtype", self.dtype, &V1::dtype);
    visit("integer", self.value.integer, &V1::integer);
    visit("real", self.value.real, &V1::real);
  }
};

struct ExtentAttrs {
  DType dtype = DType::F32;
  Dim value = {};
  static void fields(auto& self, auto& visit) {
    visit("dtype", self.dtype, &V1::dtype);
    visit("value", self.value, &V1::extent);
  }
};

struct CountAttrs {
  Dim count;
  static void fields(auto& self, auto& visit) { visit("count", self.count, &V1::extent); }
};

struct MeasureAttrs {
  Shape symbols;
  static void fields(auto& self, auto& visit) { visit("symbols", self.symbols, &V1::starts); }
};

struct IndexAttrs {
  Dim limit;
  bool counts_from_end = false;  // Then the least index is minus the limit, and not 0.
  static void fields(auto& self, auto& visit) {
    visit("limit", self.limit);
    visit("from_end", self.counts_from_end);
  }
};

struct DTypeAttrs {
  DType dtype = DType::F32;
  static void fields(auto& self, auto& visit) { visit("dtype", self.dtype, &V1::dtype); }
};

struct ShapeAttrs {
  Shape shape;
  static void fields(auto& self, auto& visit) { visit("shape", self.shape, &V1::shape); }
};

struct AxisAttrs {
  int64_t axis = 0;
  static void fields(auto& self, auto& visit) { visit("axis", self.axis, &V1::axis); }
};

struct UpdateAttrs {
  int64_t axis = 0;
  bool wraps = false;     // The axis is a ring: row i goes to the remainder of position + i.
  bool is_paged = false;  // Its state is a pool, and input 3 the page table. See pages.h.
  static void fields(auto& self, auto& visit) {
    visit("axis", self.axis, &V1::axis);
    visit("wraps", self.wraps);
    visit("paged", self.is_paged);
  }
};

struct TransposeAttrs {
  Ints axes;
  static void fields(auto& self, auto& visit) { visit("axes", self.axes, &V1::axes); }
};

// Here and below, `shape` is the result's extents, and `starts` is the input position under result position 0. It is
// negative where there is padding.
struct PadAttrs {
  Shape shape = {}, starts = {};
  static void fields(auto& self, auto& visit) {
    visit("shape", self.shape, &V1::shape);
    visit("starts", self.starts, &V1::starts);
  }
};

struct SliceAttrs {
  Shape shape = {}, starts = {};
  Ints steps = {};
  static void fields(auto& self, auto& visit) {
    PadAttrs::fields(self, visit);
    visit("steps", self.steps, &V1::steps);
  }
};

// Each member has an entry for each spatial axis.
struct WindowAttrs {
  Shape shape = {}, starts = {};
  Ints steps = {}, window = {}, dilations = {};
  static void fields(auto& self, auto& visit) {
    SliceAttrs::fields(self, visit);
    visit("window", self.window, &V1::window);
    visit("dilations", self.dilations, &V1::dilations);
  }
};

struct PoolAttrs {
  WindowAttrs window;
  OpKind combine = OpKind::Add;
  static void fields(auto& self, auto& visit) {
    WindowAttrs::fields(self.window, visit);
    visit("combine", self.combine, &V1::combine);
  }
};

struct ConvAttrs {
  WindowAttrs window;
  bool is_paired = false, is_wide = false, has_quads = false;  // As in a matmul.
  static void fields(auto& self, auto& visit) {
    WindowAttrs::fields(self.window, visit);
    visit("paired", self.is_paired, &V1::extent);
    visit("wide", self.is_wide);
    visit("quads", self.has_quads);
  }
};

constexpr size_t kChoices = 2;  // The input of a matmul that gives each row's expert.
constexpr int64_t kMostExperts = 1024;

struct MatMulAttrs {
  bool is_exact = false;   // A is never quantized to meet an `unpack`.
  bool is_paired = false;  // Each i32 holds two i16s, and both products are added.
  bool is_wide = false;    // 16-bit floats give f32 sums.
  int64_t experts = 0;     // If not 0, B is so many matrices side by side, and each row of A is multiplied by one.
  bool has_quads = false;  // Each i32 holds four bytes, unsigned in A and signed in B, and all four products are added.
  static void fields(auto& self, auto& visit) {
    visit("exact", self.is_exact, &V1::integer);
    visit("paired", self.is_paired, &V1::extent);
    visit("wide", self.is_wide);
    visit("experts", self.experts);
    visit("quads", self.has_quads);
  }
};

struct TileAttrs {
  Shape shape = {}, starts = {};  // `shape` counts the result's tiles or pixels.
  int64_t size = 0;               // The side of a tile of results.
  static void fields(auto& self, auto& visit) {
    PadAttrs::fields(self, visit);
    visit("size", self.size, &V1::integer);
  }
};

struct CollectiveAttrs {
  int64_t ranks = 0, root = 0;
  OpKind combine = OpKind::Add;
  static void fields(auto& self, auto& visit) {
    visit("ranks", self.ranks, &V1::extent);
    visit("root", self.root, &V1::integer);
    visit("combine", self.combine, &V1::combine);
  }
};

struct PackAttrs {
  Panels panels;
  static void fields(auto& self, auto& visit) {
    visit("width", self.panels.width, &V1::extent);
    visit("depth", self.panels.depth);
  }
};

struct UnpackAttrs {
  int64_t zero_point = 0;
  int64_t low_bits = 4;  // Of the low plane, for each weight.
  Ints levels = {};
  bool is_fp8 = false;         // Whether a code is the bits of an E4M3 float.
  bool has_exponents = false;  // Whether a scale is a u8, e, that stands for 2^(e - 128).
  bool has_nibbles = false;    // Whether sub-scales and sub-minima come two to a u8.
  // What is stored for a sub-scale is multiplied by the one, and added to the other.
  double sub_step = 1, sub_start = 0;
  static void fields(auto& self, auto& visit) {
    visit("zero_point", self.zero_point, &V1::integer);
    visit("low_bits", self.low_bits);
    visit("levels", self.levels);
    visit("fp8", self.is_fp8);
    visit("exponents", self.has_exponents);
    visit("nibbles", self.has_nibbles);
    visit("sub_step", self.sub_step);
    visit("sub_start", self.sub_start);
  }
};

struct DequantizeAttrs {
  std::string format;
  static void fields(auto& self, auto& visit) { visit("format", self.format, &V1::name); }
};

struct ReduceAttrs {
  Ints axes;
  OpKind combine = OpKind::Add;
  static void fields(auto& self, auto& visit) {
    visit("axes", self.axes, &V1::axes);
    visit("combine", self.combine, &V1::combine);
  }
};

struct ScanAttrs {
  int64_t axis = 0;
  OpKind combine = OpKind::Add;
  static void fields(auto& self, auto& visit) {
    visit("axis", self.axis, &V1::axis);
    visit("combine", self.combine, &V1::combine);
  }
};

struct ScatterAttrs {
  OpKind combine = OpKind::Add;  // `update` replaces.
  static void fields(auto& self, auto& visit) { visit("combine", self.combine, &V1::combine); }
};

struct SortAttrs {
  Dim k;
  bool is_ascending = false;
  static void fields(auto& self, auto& visit) {
    visit("k", self.k, &V1::extent);
    visit("ascending", self.is_ascending, &V1::integer);
  }
};

struct NormAttrs {
  double epsilon = 0;
  static void fields(auto& self, auto& visit) { visit("epsilon", self.epsilon, &V1::real); }
};

// The optional inputs that an attention has follow its values, in the order of their flags.
enum AttentionInput : uint8_t { kQueries, kKeys, kValues, kMask };
constexpr int64_t kSinksGradient = kValues + 1;  // Among the results of an attention_backward.

constexpr double kMasked = -1e30;  // A mask that is no higher hides a score, whatever that is.

struct AttentionAttrs {
  double scale = 1;
  bool zero_empty_rows = false;                  // A query that sees no key gives zeros, not NaN.
  bool keeps_nan = false;                        // Without this, those zeros also replace a row that has a NaN score.
  bool has_mask = false, has_kv_length = false;  // `attention` in build.h sets these four.
  bool has_kv_start = false, has_sinks = false;
  double soft_cap = 0;  // If not 0, a scaled score s becomes soft_cap * tanh(s / soft_cap), ahead of the mask.

  size_t kv_length_input() const { return kMask + (has_mask ? 1 : 0); }
  size_t kv_start_input() const { return kv_length_input() + (has_kv_length ? 1 : 0); }
  size_t sinks_input() const { return kv_start_input() + (has_kv_start ? 1 : 0); }
  size_t input_count() const { return sinks_input() + (has_sinks ? 1 : 0); }
  // The two more that attention_backward has.
  size_t gradient_input() const { return input_count(); }
  size_t row_dots_input() const { return input_count() + 1; }

  static void fields(auto& self, auto& visit) {
    visit("scale", self.scale, &V1::real);
    visit("zero_empty_rows", self.zero_empty_rows, &V1::zero_empty_rows);
    visit("keeps_nan", self.keeps_nan);
    visit("has_mask", self.has_mask);
    visit("has_kv_length", self.has_kv_length);
    visit("has_kv_start", self.has_kv_start);
    visit("has_sinks", self.has_sinks);
    visit("soft_cap", self.soft_cap);
  }
};

struct ResultAttrs {
  int64_t index = 0;
  static void fields(auto& self, auto& visit) { visit("index", self.index); }
};

struct CustomAttrs {
  std::string text;
  Shape parameters;                      // The values of the kernel's extents and attributes.
  TensorType type = {};                  // Of its output,
  std::vector<TensorType> results = {};  // or of each, if it has several.
  static void fields(auto& self, auto& visit) {
    visit("text", self.text, &V1::name);
    visit("parameters", self.parameters, &V1::starts);
    visit("dtype", self.type.dtype, &V1::dtype);
    visit("shape", self.type.shape, &V1::shape);
    visit("results", self.results);
  }
};

// One of the structs above. Whatever visits the variant, copying included, is compiled once, in attributes.cpp.
class Attributes {
 public:
  Attributes();
  template <class T>
    requires(!std::is_same_v<T, Attributes>)
  Attributes(T attrs) : value_(std::in_place_type<T>, std::move(attrs)) {}
  Attributes(const Attributes& other);
  Attributes(Attributes&& other) noexcept;
  Attributes& operator=(const Attributes& other);
  Attributes& operator=(Attributes&& other) noexcept;
  ~Attributes();

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(value_);
  }
  template <class T>
  const T& as() const {
    return std::get<T>(value_);
  }
  template <class T>
  T& as() {
    return std::get<T>(value_);
  }
  bool has_type_of(const Attributes& other) const { return value_.index() == other.value_.index(); }

  // What several of the structs have.
  const std::string& name() const;
  const WindowAttrs& window() const;
  OpKind combine() const;  // Add, if there is none.
  bool is_paired() const;
  bool has_quads() const;
  bool is_wide() const;
  Shape shape() const;       // Empty, if there is none.
  Shape other_dims() const;  // Every Dim that is not part of `shape`.

  void transform_dims(const std::function<Dim(const Dim&)>& function);

  // Calls `visit` with what `fields` lists. It is slow to compile.
  static void fields(auto& self, auto& visit) {
    std::visit([&]<class T>(T& attrs) { T::fields(attrs, visit); }, self.value_);
  }

 private:
  std::variant<NoAttrs, NameAttrs, SettingAttrs, DeclarationAttrs, WeightAttrs, ConstantAttrs, ExtentAttrs, CountAttrs,
               MeasureAttrs, DTypeAttrs, ShapeAttrs, AxisAttrs, UpdateAttrs, TransposeAttrs, PadAttrs, SliceAttrs,
               WindowAttrs, PoolAttrs, ConvAttrs, MatMulAttrs, TileAttrs, CollectiveAttrs, PackAttrs, UnpackAttrs,
               DequantizeAttrs, ReduceAttrs, ScanAttrs, ScatterAttrs, SortAttrs, NormAttrs, AttentionAttrs, ResultAttrs,
               CustomAttrs, IndexAttrs>
      value_;
};

}  // namespace rlxc
