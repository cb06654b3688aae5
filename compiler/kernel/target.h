#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/dtype.h"

namespace rlxc {

// In bytes: the most that one invocation of a GPU loads, stores or copies at once.
constexpr int kWidestAccess = 16;

// The narrowest type that matrix units may use.
enum class Precision : uint8_t { Model, F32, TF32, F16, BF16 };

// A matrix unit adds [M, K] x [K, N] of `dtype` to f32 accumulators. F32 stands for tf32.
struct MatrixShape {
  DType dtype;
  int m, n, k;
};

// What a model has for the units that only some architectures have.
struct SpecialWork {
  bool half_products = false, integer_products = false, bf16_products = false;
};

// What schedules and lowering may know of a device. They read its capabilities, never its names.
struct Target {
  std::string backend, arch;
  int lanes = 1;  // Of f32, in a vector.
  int vector_registers = 16;
  int max_invocations = 1;  // In a workgroup. With 1, wider workgroups become loops.
  int subgroup_size = 1;    // With 1, each invocation is its own subgroup.
  int processors = 1;       // It takes about this many workgroups to keep the device busy.
  int64_t shared_bytes = 0;
  int cache_kib = 0;  // Of the cache that is nearest to one processor.
  std::vector<MatrixShape> matrices = {};
  bool has_fragments = false;      // Whether matrix operands are opaque.
  bool has_lane_map = false;       // Whether they are plain words, in PTX's layout.
  bool has_byte_matrices = false;  // Whether such words may hold bytes, with i32 sums.
  bool has_matrix_casts = false;   // Whether one instruction rounds floats to such a word: two halves, or a tf32.
  bool has_warpgroups = false;     // Whether four subgroups multiply together, asynchronously, from shared memory.
  bool has_async_copy = false;
  bool has_box_copies =
      false;  // Whether one invocation can copy a tile. Mbarriers and persistent grids come with that.
  bool has_dependent_launch = false;  // Whether a kernel may start while the one before it still runs.
  bool has_fma = true;
  bool has_f16_casts = true;
  bool has_bf16_casts = false;
  bool has_bf16_dot = false;  // And a quick rounding to bf16, but both may flush denormals.
  bool has_byte_dot = false;  // Whether one instruction sums four products of signed bytes.
  bool has_byte_shuffle = false;
  bool has_exact_division = true;  // Whether its f32 quotients and square roots are correctly rounded.
  int code_bits = 6;               // Of the unsigned codes that it multiplies quickly with bytes, and no sum overflows.

  // If set, an architecture with subgroups of 32 and without warpgroups, box copies or fragments. It has the same code
  // for every kernel that does not meet those differences.
  std::string plain_arch = {};

  // Choices that hold for one compilation or one kernel.
  Precision precision = Precision::Model;
  DType index_type = DType::I64;

  bool is_simt() const { return max_invocations > 1; }
};

}  // namespace rlxc
