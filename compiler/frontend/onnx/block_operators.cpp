// ONNX Runtime's operators on weights of a few bits, which have a scale for each block.

#include <array>

#include "compiler/frontend/onnx/operator.h"
#include "compiler/graph/quantized.h"

namespace rlxc::onnx {
namespace {

// The values that bitsandbytes' codes stand for: FP4, and then NF4.
constexpr std::array<std::array<float, 16>, 2> kFourBitLevels = {{
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F,
     -1.0F / 6, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0, 0.0795803F, 0.1609302F,
     0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
}};

// MatMulNBits' weights as [depth, columns], where the depth is made up to whole blocks.
Tensor blocked_weights(Call& c) {
  const int64_t bits = c.integer("bits", 4), block = c.integer("block_size"), columns = c.integer("N");
  c.need((bits == 2 || bits == 4 || bits == 8) && block >= 16 && block % 16 == 0 && c[1].dtype() == DType::U8,
         "bytes that hold 2, 4 or 8 bits to a weight, in blocks of a multiple of 16");
  c.need(!c.has(4) && c.integer("weight_prepacked", 0) == 0, "no g_idx, and weights that are not prepacked");
  const int width = static_cast<int>(bits), middle = 1 << (width - 1);
  const Dim blocks = ceil_div(c.integer("K"), block), depth = blocks * block;
  const Tensor codes = split_bytes(reshape(c[1], {columns, blocks, Dim(block) * bits / 8}), width);
  const Tensor scales = reshape(c[2], {columns, blocks, 1});
  Tensor zeros = c.optional(3);
  if (zeros && zeros.dtype() == DType::U8) {
    zeros = slice(split_bytes(reshape(zeros, {columns, ceil_div(blocks * bits, 8)}), width), 1, 0, blocks);
  }
  if (zeros) zeros = reshape(cast(zeros, DType::F32), scales.shape());
  if (depth % kBlockSize != 0) {
    const Tensor centred = zeros ? cast(codes, DType::F32) - zeros : cast(codes, DType::F32) - middle;
    return swap_last(reshape(centred * widen(scales), {columns, depth}));
  }
  const auto quads = [](Tensor bytes) { return from_bytes(bytes, DType::I32); };
  const int high_bits = std::max(width - static_cast<int>(kLowBits), 0);
  return unpack({.low = quads(high_bits ? codes & 15 : codes),
                 .scale = scales,
                 .high = high_bits ? quads(codes >> kLowBits) : Tensor(),
                 .min = zeros ? -zeros * widen(scales) : Tensor(),
                 .high_bits = high_bits,
                 .attrs = {.zero_point = zeros ? 0 : middle}});
}

Results blocked_matmul(Call& c) {
  constexpr int64_t kAllowsBytes = 4;  // The accuracy_level at which the activations may be quantized too.
  c.need(c[0].rank() >= 1, "an input that is not a scalar");
  c.need_equal(c[0].shape()[-1], c.integer("K"), "rows of K elements");
  const Tensor weights = blocked_weights(c), x = with_rank(widen(c[0]), 2);
  const Tensor y = matmul(pad_axis(x, x.rank() - 1, 0, weights.shape()[0]), weights,
                          {.is_exact = c.integer("accuracy_level", 0) != kAllowsBytes});
  return c.plus(cast(reshape(y, c[0].shape().with(-1, y.shape()[-1])), c[0].dtype()), 5);
}

// The blocks run through the whole of a matrix of [N, K], and a byte's high code comes first.
Results four_bit_matmul(Call& c) {
  c.ignore({"training_mode"});
  const int64_t type = c.integer("quant_type"), block = c.integer("block_size");
  const Dim depth = c.integer("K"), columns = c.integer("N");
  c.need((type == 0 || type == 1) && block > 0 && c[1].dtype() == DType::U8, "bytes of FP4 or NF4, in blocks");
  const Array levels = Array::zeros(DType::F32, {16});
  for (int code = 0; code < 16; ++code) levels.set(code, {.real = kFourBitLevels.at(type).at(code)});
  const Tensor table = c.graph.weight(fmt::format("onnx.bnb4.{}", type), {.array = levels, .is_table = true});
  const auto first = [&](Tensor x) { return slice(reshape(x, {x.shape().elements()}), 0, 0, depth * columns); };
  const Tensor codes = first(reversed(split_bytes(along(c[1], 0, 2), 4), 1));
  const Tensor values = gather(table, codes, 0) * first(repeat_each(along(widen(c[2]), 0, 1), 0, block));
  const Tensor weights = reshape(cast(values, c[0].dtype()), {columns, depth});
  return product(c, c[0], c.integer("transB", 1) ? swap_last(weights) : weights);
}

// Only the rows that are looked up are widened.
Results blocked_gather(Call& c) {
  c.narrow_result = nullptr;
  const int rank = c[0].rank();
  const int64_t axis = c.axis(c.integer("gather_axis", 0), rank), blocked = c.axis(c.integer("quantize_axis", 1), rank);
  const int64_t bits = c.integer("bits", 4), block = c.integer("block_size", 128);
  const bool is_packed = !c.narrow_type(0);
  c.need(is_integer(c[0].dtype()) && block > 0 && c[2].rank() == rank && (!c.has(3) || c[3].rank() == rank),
         "integers, with parameters for each block");
  c.need(!is_packed || (c[0].dtype() == DType::U8 && (bits == 2 || bits == 4 || bits == 8) && axis + 1 < rank),
         "4-bit integers, or bytes that pack 2, 4 or 8 bits along an axis that is not gathered");
  const Tensor indices = c.checked_indices(c[1], c[0].shape()[axis]);
  const auto fields = [&](Tensor x) { return is_packed ? split_bytes(x, static_cast<int>(bits)) : x; };
  const Tensor codes = cast(fields(gather(c[0], indices, axis)), DType::F32);
  const auto spread = [&](Tensor parameter) {
    if (axis == blocked)
      return gather(slice(repeat_each(parameter, axis, block), axis, 0, c[0].shape()[axis]), indices, axis);
    const int64_t moved = blocked < axis ? blocked : blocked + indices.rank() - 1;
    return slice(repeat_each(gather(parameter, indices, axis), moved, block), moved, 0, codes.shape()[moved]);
  };
  Tensor zeros = like(codes, is_packed ? 1 << (bits - 1) : 0);
  if (c.has(3)) zeros = cast(spread(slice(fields(c[3]), rank - 1, 0, c[2].shape()[-1])), DType::F32);
  return cast((codes - zeros) * widen(spread(c[2])), c[2].dtype());
}

}  // namespace

Operators block_operators() {
  return {
      {"com.microsoft.GatherBlockQuantized", blocked_gather},
      {"com.microsoft.MatMulBnb4", four_bit_matmul},
      {"com.microsoft.MatMulNBits", blocked_matmul},
  };
}

}  // namespace rlxc::onnx
