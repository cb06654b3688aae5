// A lane holds four neighbouring codes of one column, and meets four broadcast activations, so no sum crosses lanes.
// With a = s * q for the activations of a block, and w = scale * code + offset for its weights,
//
//   sum(a * w) = s * scale * sum(q * code) + offset * sum(a)
//
// of which only the first sum has to be worked out for each pair of a row and a column. Where the offset is
// -zero_point * scale, that is offset * (sum(a) - s * sum(q * code) / zero_point).

#include "compiler/schedule/simd/byte_product.h"

#include <bit>

#include "compiler/schedule/common/int8_blocks.h"
#include "compiler/schedule/common/unpacker.h"

namespace rlxc {
namespace {

constexpr int kHalfBlock = kBlockSize / 2;
constexpr int64_t kBlocksAhead = 8;

// The weights of a tile's columns, as the products take them. They are decoded at each use, until `keep` is called.
class TileWeights {
 public:
  TileWeights(GroupWriter& w, std::vector<Dim> columns)
      : fields(w, w.input_node(1)),
        codes_per_scale(static_cast<int>(fields.codes_per_scale())),
        w_(w),
        columns_(std::move(columns)),
        depth_(w.input_shape(1)[0].offset()) {}

  Unpacker fields;
  int codes_per_scale;

  // Whether the offset is just the scale times a power of two, so that the products need only the offset. That saves a
  // multiplication for each sum, and costs an addition unless the processor's byte products add to a sum anyway.
  bool is_centred() const {
    return !fields.has_minimum() && std::has_single_bit(static_cast<uint64_t>(fields.zero_point())) &&
           fields.zero_point() <= UINT8_MAX && w_.target.code_bits == kByteBits;
  }
  int64_t kept_bytes() const { return (depth_ + depth_ / codes_per_scale * (is_centred() ? 4 : 8)) * w_.target.lanes; }

  Value quad(const Dim& k, int vector) {
    return quads_ ? quads_->load(place(k / 4, vector), w_.lanes()) : fields.quad({k, columns_[vector]});
  }
  Value nibbles(int first, const Dim& k, int vector) {
    return quads_ ? quad(k, vector) >> first & 0x0f0f0f0f : fields.nibbles(first, {k, columns_[vector]});
  }
  Value scale(const Dim& k, int vector) {
    return scales_ ? scales_->load(place(k / codes_per_scale, vector), w_.lanes())
                   : fields.scale({k, columns_[vector]});
  }
  Value offset(const Dim& k, int vector) {
    return offsets_ ? offsets_->load(place(k / codes_per_scale, vector), w_.lanes())
                    : fields.offset({k, columns_[vector]});
  }

  // Decodes them all if `is_first`, for this tile and those below it.
  void keep(Value is_first) {
    const int64_t width = std::ssize(columns_) * w_.lanes();
    const Buffer quads = w_.k.shared("quads", DType::I32, depth_ / 4 * width);
    const Buffer offsets = w_.k.shared("offsets", DType::F32, depth_ / codes_per_scale * width);
    std::optional<Buffer> scales;
    if (!is_centred()) scales = w_.k.shared("scales", DType::F32, depth_ / codes_per_scale * width);
    const auto decode = [&](const Dim& start, int vector) {
      for (int i = 0; i < kBlockSize; i += 4) {
        const Dim k = start + i, group = k / codes_per_scale;
        quads.store(place(k / 4, vector), quad(k, vector), w_.lanes());
        if (i % codes_per_scale != 0) continue;
        offsets.store(place(group, vector), offset(k, vector), w_.lanes());
        if (scales) scales->store(place(group, vector), scale(k, vector), w_.lanes());
      }
    };
    w_.k.when(is_first, [&] {
      w_.for_range(depth_ / kBlockSize, [&](const Dim& block) {
        for (int vector = 0; vector < std::ssize(columns_); ++vector) {
          if (vector * w_.lanes() % kPanelWidth == 0) prefetch(block, vector);
          decode(block * kBlockSize, vector);
        }
      });
    });
    quads_ = quads;
    scales_ = scales;
    offsets_ = offsets;
  }

  // Decoding fills the processor's window long before it has asked memory for enough. A field's panels follow one
  // another, so looking ahead runs on into the next.
  void prefetch(const Dim& block, int vector) { prefetch_at(columns_[vector] / kPanelWidth, block + kBlocksAhead); }

  // Once they are decoded, memory would lie idle. So the first tiles each fetch a panel of the next columns.
  void prefetch_next(const Dim& block, const Dim& turn) {
    const Dim panels = ceil_div(std::ssize(columns_) * w_.lanes(), kPanelWidth);
    w_.k.when(w_.below(turn, panels), [&] { prefetch_at(columns_[0] / kPanelWidth + panels + turn, block); });
  }

 private:
  void prefetch_at(const Dim& panel, const Dim& block) {
    const int64_t blocks = depth_ / kBlockSize;
    for (const NodeId id : w_.input_node(1).inputs) {
      const Node& field = w_.graph()[id];
      if (field.op != OpKind::Pack) continue;
      const Dim per_block = field.type.shape[0] * kPanelWidth / blocks;
      const Dim ahead = (panel * blocks + block) * per_block;
      for (int64_t offset = 0; offset < per_block.offset(); offset += kLineBytes / size_of(field.type.dtype)) {
        w_.buffer(id).prefetch(w_.value(ahead + offset));
      }
    }
  }

  Value place(const Dim& row, int vector) { return w_.value((row * std::ssize(columns_) + vector) * w_.lanes()); }

  GroupWriter& w_;
  std::vector<Dim> columns_;
  int64_t depth_;
  std::optional<Buffer> quads_, scales_, offsets_;
};

class BlockProduct {
 public:
  BlockProduct(GroupWriter& w, TileWeights& weights, const std::vector<Index>& rows, int vectors, const Dim& block)
      : w_(w), weights_(weights), vectors_(vectors), start_(block * kBlockSize) {
    for (const Index& row : rows) inputs_.push_back(*w.locate(0, row.with(-1, start_)));
  }

  void add_to(const Tile& tile) {
    const int size = weights_.codes_per_scale;
    const bool is_centred = weights_.is_centred();
    // An integer sum that starts from this float's bits ends as that float plus sum / zero_point.
    const float bias = is_centred ? 0x1.8p23F / static_cast<float>(weights_.fields.zero_point()) : 0;
    for (int first = 0; first < kBlockSize; first += size) {
      const std::vector<Value> dots = dot(tile, first, std::bit_cast<uint32_t>(bias));
      auto next = dots.begin();
      tile.for_accumulators([&](int row, int vector) {
        const Dim k = start_ + first;
        const Value input_sum = real(row, size == kBlockSize ? kBlockSum : kBlockHalfSums + first / kHalfBlock);
        const Value input_scale = real(row, kBlockScale), sum = *next++;
        const Var& accumulator = tile.accumulator(row, vector);
        Value factor = input_sum;
        if (is_centred) {
          factor = fma(bias - bitcast(sum, DType::F32), input_scale, input_sum);
        } else {
          const Value scale = weights_.scale(k, vector) * input_scale;
          accumulator.set(fma(cast(sum, DType::F32), scale, accumulator));
        }
        accumulator.set(fma(weights_.offset(k, vector), factor, accumulator));
      });
    }
  }

 private:
  Value word(int row, int position) { return w_.load(inputs_[row].buffer, inputs_[row].offset + position); }
  Value real(int row, int position) { return bitcast(word(row, position), DType::F32); }

  // The sums start from `initial`, whose lowest 4 bits are 0.
  std::vector<Value> dot(const Tile& tile, int first, uint32_t initial) {
    const int bits = weights_.fields.code_bits();
    const bool has_two_digits = bits > w_.target.code_bits;
    std::vector<Value> dots(inputs_.size() * vectors_,
                            w_.k.literal({DType::I32, w_.lanes()}, has_two_digits ? initial >> kLowBits : initial));
    const auto add_digit = [&](int digit_bits, const std::function<Value(const Dim&, int)>& codes) {
      // Quads that lie half a block apart share a word.
      for (int near = first; near < first + kHalfBlock; near += 4) {
        for (int k = near; k < first + weights_.codes_per_scale; k += kHalfBlock) {
          std::vector<Value> quads(vectors_);
          for (int vector = 0; vector < vectors_; ++vector) quads[vector] = codes(start_ + k, vector);
          auto next = dots.begin();
          tile.for_accumulators([&](int row, int vector) {
            const Value input = word(row, kBlockCodes + k / 4);
            *next = dot_bytes(quads[vector], input, *next, digit_bits);
            ++next;
          });
        }
      }
    };

    if (has_two_digits) {
      add_digit(bits - kLowBits, [&](const Dim& k, int vector) { return weights_.nibbles(kLowBits, k, vector); });
      for (Value& sum : dots) sum = sum << kLowBits;
      add_digit(kLowBits, [&](const Dim& k, int vector) { return weights_.nibbles(0, k, vector); });
    } else {
      add_digit(bits, [&](const Dim& k, int vector) { return weights_.quad(k, vector); });
    }
    return dots;
  }

  GroupWriter& w_;
  TileWeights& weights_;
  int vectors_;
  Dim start_;
  std::vector<GroupWriter::Place> inputs_;
};

void quantize_block(GroupWriter& w, const Index& first, const Dim& place) {
  std::array<Value, 2> halves;
  w.with_lanes(kHalfBlock, [&](const Dim& lane) {
    for (int half = 0; half < 2; ++half) {
      halves.at(half) = w.k.var(w.input(0, first.with(-1, first[-1] + half * kHalfBlock + lane)), kHalfBlock).get();
    }
  });
  const auto higher = [](Value a, Value b) { return larger(a, b); };
  const BlockScale rounding(reduce_lanes(higher(unary(Opcode::Abs, halves[0]), unary(Opcode::Abs, halves[1])), higher));

  const Buffer result = w.result();
  const auto store_real = [&](int position, Value x) {
    result.store(w.value(place + position), bitcast(x, DType::I32));
  };
  std::array<Value, 2> sums;
  for (int half = 0; half < 2; ++half) {
    const Value rounded = rounding.biased(halves.at(half)), bytes = cast(bitcast(rounded, DType::I32), DType::I8);
    const Type words{DType::I32, kHalfBlock / 4};
    result.store(w.value(place + kBlockCodes + half * words.lanes), regroup_bits(bytes, words), words.lanes);
    sums.at(half) = reduce_lanes(BlockScale::code(rounded), std::plus<>()) * rounding.scale;
    store_real(kBlockHalfSums + half, sums.at(half));
  }
  store_real(kBlockScale, rounding.scale);
  store_real(kBlockSum, sums[0] + sums[1]);
}

}  // namespace

Scheduled schedule_quantize(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group, target);
  const Shape rows = w.shape().drop_back(1);
  const Dim blocks = w.shape()[-1] / kBlockSize;
  w.for_rows(rows, w.shape()[-1], [&](const Index& row) {
    w.for_range(blocks, [&](const Dim& block) {
      quantize_block(w, row.append({block * kBlockSize}), (rows.flatten(row) * blocks + block) * kBlockWords);
    });
  });
  return w.finish("quantize");
}

int64_t decoded_bytes(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group, target);
  return TileWeights(w, {}).kept_bytes();
}

void add_byte_products(GroupWriter& w, const Tile& tile, const std::vector<Index>& rows,
                       const std::vector<Dim>& columns, const std::optional<Dim>& turn) {
  TileWeights weights(w, columns);
  if (turn) weights.keep(w.below(*turn, 1));
  w.for_range(w.input_shape(0)[-1] / kBlockSize, [&](const Dim& block) {
    turn ? weights.prefetch_next(block, *turn) : weights.prefetch(block, 0);
    BlockProduct(w, weights, rows, static_cast<int>(columns.size()), block).add_to(tile);
  });
}

}  // namespace rlxc
