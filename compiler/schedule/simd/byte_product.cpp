// A lane holds four neighbouring codes of one column, and meets four broadcast activations, so no sum crosses lanes.
// With a = s * q for the activations of a block, and w = scale * code + offset for its weights,
//
//   sum(a * w) = s * scale * sum(q * code) + offset * sum(a)
//
// of which only the first sum has to be worked out for each pair of a row and a column.

#include "compiler/schedule/simd/byte_product.h"

#include "compiler/schedule/common/int8_blocks.h"
#include "compiler/schedule/common/unpacker.h"

namespace rlxc {
namespace {

constexpr int kHalfBlock = kBlockSize / 2;
constexpr int64_t kBlocksAhead = 8, kLineBytes = 64;

class BlockProduct {
 public:
  BlockProduct(GroupWriter& w, const std::vector<Index>& rows, const std::vector<Dim>& columns, const Dim& block)
      : w_(w), weights_(w, w.input_node(1)), columns_(columns), start_(block * kBlockSize) {
    for (const Index& row : rows) inputs_.push_back(*w.locate(0, row.with(-1, start_)));
  }

  void add_to(const Tile& tile) {
    const int size = static_cast<int>(weights_.codes_per_scale());
    for (int first = 0; first < kBlockSize; first += size) {
      const std::vector<Value> dots = dot(tile, first, size);
      auto next = dots.begin();
      tile.for_accumulators([&](int row, int vector) {
        const Index at = {start_ + first, columns_[vector]};
        const Value input_sum = real(row, size == kBlockSize ? kBlockSum : kBlockHalfSums + first / kHalfBlock);
        const Var& accumulator = tile.accumulator(row, vector);
        accumulator.set(fma(cast(*next++, DType::F32), weights_.scale(at) * real(row, kBlockScale), accumulator));
        accumulator.set(fma(weights_.offset(at), input_sum, accumulator));
      });
    }
  }

  // Decoding fills the processor's window long before it has asked memory for enough. A field's panels follow one
  // another, so looking ahead runs on into the next.
  void prefetch_panel() {
    const Node& unpack = w_.input_node(1);
    const Dim blocks = unpack.type.shape[0] / kBlockSize;
    for (const NodeId id : unpack.inputs) {
      const Node& field = w_.graph()[id];
      if (field.op != OpKind::Pack) continue;
      const Dim per_block = field.type.shape[0] * kPanelWidth / blocks;
      const Dim ahead = (columns_[0] / kPanelWidth * blocks + start_ / kBlockSize + kBlocksAhead) * per_block;
      for (int64_t offset = 0; offset < per_block.offset(); offset += kLineBytes / size_of(field.type.dtype)) {
        w_.buffer(id).prefetch(w_.value(ahead + offset));
      }
    }
  }

 private:
  Value word(int row, int position) { return w_.load(inputs_[row].buffer, inputs_[row].offset + position); }
  Value real(int row, int position) { return bitcast(word(row, position), DType::F32); }

  std::vector<Value> dot(const Tile& tile, int first, int size) {
    std::vector<Value> dots(inputs_.size() * columns_.size(), w_.k.literal({DType::I32, w_.lanes()}, 0));
    const auto add_digit = [&](int bits, const std::function<Value(const Index&)>& codes) {
      // Quads that lie half a block apart share a word.
      for (int near = first; near < first + kHalfBlock; near += 4) {
        for (int k = near; k < first + size; k += kHalfBlock) {
          std::vector<Value> quads(columns_.size());
          for (size_t i = 0; i < quads.size(); ++i) quads[i] = codes({start_ + k, columns_[i]});
          auto next = dots.begin();
          tile.for_accumulators([&](int row, int vector) {
            const Value input = word(row, kBlockCodes + k / 4);
            *next = dot_bytes(quads[vector], input, *next, bits);
            ++next;
          });
        }
      }
    };

    const int high_bits = weights_.code_bits() - static_cast<int>(kLowBits);
    if (kLowBits + high_bits <= w_.target.code_bits) {
      add_digit(kLowBits + high_bits, [&](const Index& at) { return weights_.quad(at); });
    } else {
      add_digit(high_bits, [&](const Index& at) { return weights_.nibbles(kLowBits, at); });
      for (Value& sum : dots) sum = sum << kLowBits;
      add_digit(kLowBits, [&](const Index& at) { return weights_.nibbles(0, at); });
    }
    return dots;
  }

  GroupWriter& w_;
  Unpacker weights_;
  const std::vector<Dim>& columns_;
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

void add_byte_products(GroupWriter& w, const Tile& tile, const std::vector<Index>& rows,
                       const std::vector<Dim>& columns) {
  w.for_range(w.input_shape(0)[-1] / kBlockSize, [&](const Dim& block) {
    BlockProduct product(w, rows, columns, block);
    if (rows.size() == 1) product.prefetch_panel();
    product.add_to(tile);
  });
}

}  // namespace rlxc
