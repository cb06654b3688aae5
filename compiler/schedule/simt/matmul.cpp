#include "compiler/schedule/simt/matmul.h"

#include <algorithm>

#include "compiler/graph/quantized.h"
#include "compiler/schedule/common/routed_rows.h"
#include "compiler/schedule/simt/block_writer.h"
#include "compiler/schedule/simt/pipeline.h"
#include "compiler/schedule/simt/warpgroup_mma.h"
#include "compiler/schedule/simt/weight_layout.h"

namespace rlxc {
namespace {

using Method = BlockMatmulSchedule::Method;

// Beside the sums of a block this wide, the epilogue needs more registers than an equal share leaves it.
constexpr int kWideBlock = 192, kProducerRegisters = 40;
// A sum of scaled pieces that is larger may have overflowed on the way.
constexpr double kLargestScaledSum = 0x1p120;

// A or B of one batch. Its outer axis is M or N.
struct Factor {
  size_t input;
  Dim outer, k;
  Dim outer_run, k_run;  // Along each axis, elements exist or not in runs of so many.
  std::function<TileLoader::Element(const Dim& outer, const Dim& k)> at;
  bool lies_along_k;  // Whether the rows of its tiles do.

  // Between an outer position and a k, and a tile's row and column.
  std::pair<Dim, Dim> ordered(const Dim& x, const Dim& y) const {
    return lies_along_k ? std::pair(x, y) : std::pair(y, x);
  }
};

class BlockMatmulTemplate {
 public:
  BlockMatmulTemplate(const Graph& graph, const Group& group, const Target& target, const BlockMatmulSchedule& schedule,
                      const ReductionSplit& splits)
      : w_(splits.writer(graph, group, target)),
        schedule_(schedule),
        block_(schedule.block),
        splits_(splits),
        sizes_(graph, w_.anchor()),
        layers_(sizes_.batch.append({splits.count})),
        down_(ceil_div(sizes_.m(), block_.m)),
        across_(ceil_div(sizes_.n, block_.n)),
        steps_(ceil_div(sizes_.k(), schedule.k * splits.count)) {}

  Scheduled build() {
    if (schedule_.method == Method::Producer) {
      produce_and_consume();
    } else {
      w_.use_threads(block_.threads(w_.target));
      take_own_block();
      schedule_.method == Method::Pieces ? multiply_pieces() : copy_and_multiply();
    }
    constexpr const char* kSuffixes[] = {"", "_boxes", "_pieces"};
    return w_.finish(
        fmt::format("{}{}x{}{}", w_.anchor().op, block_.m, block_.n, kSuffixes[static_cast<int>(schedule_.method)]));
  }

  OperandPath operand_path() {
    w_.use_threads(block_.threads(w_.target));
    take_own_block();
    const std::unique_ptr<TileMma> product = make_product();
    const std::array tiles = {product->a_tile(schedule_.k), product->b_tile(schedule_.k)};
    const auto is_plain = [&](const Factor& factor) {
      const std::optional<PlainMatrix> matrix = plain(factor);
      return matrix && matrix->buffer.dtype == tiles[factor.input].dtype;
    };
    if (sizes_.taps.elements() == 1 && !sizes_.block && std::ranges::all_of(factors_, is_plain))
      return OperandPath::BoxCopies;
    if (!loader(factors_[1], tiles[1]).is_async()) return OperandPath::Registers;
    return loader(factors_[0], tiles[0]).is_async() ? OperandPath::AsyncCopies : OperandPath::RegistersForA;
  }

 private:
  void take_own_block() {
    const Dim layer = w_.group(2, layers_.elements());
    take_block(w_, sizes_, block_.m);
    if (schedule_.band > 0 && !sizes_.block) return move_to(layer, w_.group(0, down_ * across_));
    const Dim row = sizes_.block ? 0 : w_.group(1, down_);
    move_to(layer, row, w_.group(0, across_));
  }

  void move_to(const Dim& layer, const Dim& number) {
    const int band = schedule_.band;
    if (proves_at_most(down_, band)) return move_to(layer, number % down_, w_.bounded(number / down_, across_));
    const Dim first = number / (band * across_) * band, rest = number % (band * across_);
    const Dim height = down_ % band == 0 ? band : w_.bind(w_.value(min(down_ - first, band)), band + 1);
    move_to(layer, in_register(first + rest % height, down_), in_register(rest / height, across_));
  }

  void move_to(const Dim& layer, const Dim& row, const Dim& column) {
    const Index at = layers_.unflatten(layer);
    batch_ = at.drop_back(1);
    split_ = at[-1];
    first_row_ = row * block_.m;
    first_column_ = column * block_.n;
    factors_ = {left_factor(), right_factor()};
    block_.is_a_transposed = !factors_[0].lies_along_k;
  }

  Dim in_register(const Dim& index, const Dim& limit) { return limit == 1 ? 0 : w_.bind(w_.value(index), limit); }
  Dim first_outer(const Factor& factor) const { return factor.input == 0 ? first_row_ : first_column_; }
  Dim first_k(const Dim& step) const { return (split_ * steps_ + step) * schedule_.k; }

  TileLoader::Element a_at(const Dim& row, const Dim& k) {
    const Index place = sizes_.taps.append({sizes_.channels}).unflatten(w_.bounded(k, sizes_.k()));
    const Index pixel = sizes_.row_index(w_.bounded(row, sizes_.m()));
    Index index = sizes_.a_index(batch_, pixel, place.drop_back(1), place[-1]);
    Value exists = w_.below(row, sizes_.m()) & w_.below(k, sizes_.k());
    for (int axis = 1; axis <= sizes_.taps.rank(); ++axis) {
      exists = exists & w_.within(index[axis], w_.input_shape(0)[axis]);
      index[axis] = w_.bounded(index[axis], w_.input_shape(0)[axis]);
    }
    return {index, exists};
  }

  Factor left_factor() {
    const auto at = [this](const Dim& row, const Dim& k) { return a_at(row, k); };
    Factor a{0, sizes_.m(), sizes_.k(), sizes_.m(), sizes_.channels, at, true};
    if (is_half(w_.input_node(0).type.dtype) && is_half(w_.input_node(1).type.dtype) && sizes_.taps.rank() == 0 &&
        !sizes_.block)
      a.lies_along_k = !is_contiguous(a, false) || is_contiguous(a, true);
    return a;
  }

  Factor right_factor() {
    const Planes planes = planes_of(w_.graph(), w_.anchor().inputs[1]);
    const Panels* panels = std::get_if<Panels>(&w_.graph()[planes.at(Field::Low)].layout);
    // Packed weights go on, as zeros, to the end of their last panel and piece.
    const auto [width, depth] = w_.input_node(1).op == OpKind::Pack ? *panels : Panels{1, 1};
    const Dim rows = ceil_div(sizes_.k(), depth) * depth,
              columns = sizes_.block ? sizes_.n : ceil_div(sizes_.n, width) * width;
    const auto at = [=, this](const Dim& n, const Dim& k) -> TileLoader::Element {
      return {sizes_.b_index(batch_, w_.bounded(k, rows), w_.bounded(n, columns)),
              w_.below(k, rows) & w_.below(n, columns)};
    };
    Factor b{1, columns, rows, columns, rows, at, panels && panels->depth > 1};
    if (!panels && is_half(w_.input_node(1).type.dtype))
      b.lies_along_k = is_contiguous(b, true) && !is_contiguous(b, false);
    return b;
  }

  bool is_contiguous(const Factor& factor, bool along_k) {
    const Dim outer = w_.any_index(factor.outer), k = w_.any_index(factor.k), &along = along_k ? k : outer;
    const auto place = w_.locate(factor.input, factor.at(outer, k).index);
    return place && along.is_symbol() && w_.expand(place->offset).stride_of(along) == 1;
  }

  // A convolution's pixels are plain only if its window never leaves the image.
  std::optional<PlainMatrix> plain(const Factor& factor) {
    if (factor.input == 0 && sizes_.taps.rank() > 0) {
      const WindowAttrs& window = w_.anchor().attributes.window();
      const bool keeps_pixels = window.starts == Shape::filled(sizes_.taps.rank(), 0) &&
                                std::ranges::count(window.steps, 1) == sizes_.taps.rank();
      if (!keeps_pixels || sizes_.m_axes != w_.input_shape(0).drop_back(1)) return {};
    }
    const auto [rows, columns] = factor.ordered(factor.outer, factor.k);
    return PlainMatrix::find(w_, factor.input, rows, columns, [&](const Dim& row, const Dim& column) {
      const auto [outer, k] = factor.ordered(row, column);
      return factor.at(outer, k).index;
    });
  }

  TileLoader loader(const Factor& factor, const SharedTile& tile, int held = 0) {
    const auto source = [&, this](const Dim& step, const Dim& row, const Dim& column) {
      const auto [outer, k] = factor.ordered(row, column);
      return factor.at(first_outer(factor) + outer, first_k(step) + k);
    };
    return {w_,
            tile,
            factor.input,
            factor.lies_along_k ? factor.k_run : factor.outer_run,
            steps_ == 1 ? 1 : schedule_.stages,
            source,
            held};
  }

  std::unique_ptr<TileMma> make_product() { return TileMma::make(w_, block_, factors_[1].lies_along_k); }

  Index result_index(const Dim& row, const Dim& column) const {
    return sizes_.result_index(batch_, sizes_.row_index(row), column);
  }
  BlockWriter writer_for(const TileMma& product) {
    const auto index = [this](const Dim& row, const Dim& column) { return result_index(row, column); };
    return {w_, product, {first_row_, first_column_, sizes_.m(), sizes_.n, index, splits_, split_}};
  }

  // A warpgroup's product goes on across the next step's barrier, and holds its slot so long.
  void copy_and_multiply() {
    const std::unique_ptr<TileMma> product = make_product();
    const int held = block_.has_warpgroups;
    TileLoader a = loader(factors_[0], product->a_tile(schedule_.k), held);
    TileLoader b = loader(factors_[1], product->b_tile(schedule_.k), held);
    CopyPipeline pipeline(w_, steps_, {a.feed(), b.feed()}, block_.has_warpgroups);
    BlockWriter writer = writer_for(*product);
    writer.preload();
    product->start();
    pipeline.run([&](const CopyPipeline::Turn& turn) {
      if (!block_.has_warpgroups) turn.fetch();
      product->add(a.tile(turn.slots[0]), b.tile(turn.slots[1]));
      if (block_.has_warpgroups) turn.fetch();
      turn.land();
      product->await(held);
    });
    product->settle();
    w_.k.when(w_.below(w_.thread(), w_.threads() / block_.split_k), [&] { writer.write(); });
  }

  // The producer runs on into the next block while the consumers write this one out.
  void produce_and_consume() {
    ProducerPipeline pipeline(w_, schedule_.stages, block_.threads(w_.target),
                              block_.n < kWideBlock ? 0 : kProducerRegisters);
    const Dim blocks = down_ * across_, count = layers_.elements() * blocks;
    w_.grid[0] = count;
    const Value first = w_.k.group_id(0, DType::I32), stride = group_count(w_.k);
    const auto for_own_blocks = [&](const Builder::Block& body) {
      w_.k.loop(0, (w_.value(count - 1) - first) / stride + 1, [&](Value round) {
        const Dim number = count == 1 ? 0 : w_.bind(first + round * stride, count);
        move_to(w_.bounded(number / blocks, layers_.elements()), number % blocks);
        body();
      });
    };
    std::vector<SharedTile> tiles;
    const auto consume = [&] {
      for_own_blocks([&] {
        const std::unique_ptr<TileMma> product = make_product();
        tiles = {product->a_tile(schedule_.k), product->b_tile(schedule_.k)};
        for (const Factor& factor : factors_) {
          tiles[factor.input].order = plain(factor).value().order;
          tiles[factor.input].allocate(w_, schedule_.stages);
        }
        consume_block(pipeline, *product, tiles);
      });
    };
    pipeline.run([&] { for_own_blocks([&] { produce_block(pipeline, tiles); }); }, consume);
  }

  void produce_block(ProducerPipeline& pipeline, const std::vector<SharedTile>& tiles) {
    w_.for_range(steps_, [&](const Dim& step) {
      const ProducerPipeline::Turn turn = pipeline.current();
      pipeline.reserve(turn, tiles[0].bytes() + tiles[1].bytes());
      for (const Factor& factor : factors_) {
        const auto [row, column] = factor.ordered(first_outer(factor), first_k(step));
        pipeline.copy(turn, plain(factor).value(), row, column, tiles[factor.input].in_slot(turn.slot));
      }
      pipeline.advance();
    });
  }

  void consume_block(ProducerPipeline& pipeline, TileMma& product, const std::vector<SharedTile>& tiles) {
    const auto release_previous = [&](const Dim& steps_done) {
      w_.k.when(w_.below(0, steps_done), [&] { pipeline.release(pipeline.previous(pipeline.current())); });
    };
    product.start();
    w_.for_range(steps_, [&](const Dim& step) {
      const ProducerPipeline::Turn turn = pipeline.current();
      pipeline.acquire(turn);
      product.add(tiles[0].in_slot(turn.slot), tiles[1].in_slot(turn.slot));
      product.await(1);
      release_previous(step);
      pipeline.advance();
    });
    product.settle();
    release_previous(steps_);
    writer_for(product).write();
  }

  // Of the nine products of pieces, the six largest are enough. A matrix unit cuts its sums short where it should round
  // them, so each step starts afresh, takes its small products first, and is then added to the totals.
  void multiply_pieces() {
    WarpgroupMma totals(w_, block_, factors_[1].lies_along_k), sums(w_, block_, factors_[1].lies_along_k);
    std::array tiles = {sums.a_tile(schedule_.k), sums.b_tile(schedule_.k)};
    for (SharedTile& tile : tiles) tile.pieces = kSinglePieces;
    TileLoader a = loader(factors_[0], tiles[0]), b = loader(factors_[1], tiles[1]);
    CopyPipeline pipeline(w_, steps_, {a.feed(), b.feed()}, true);
    totals.start();
    pipeline.run([&](const CopyPipeline::Turn& turn) {
      std::vector<std::pair<SharedTile, SharedTile>> products;
      for (int order = kSinglePieces - 1; order >= 0; --order) {
        for (int i = 0; i <= order; ++i)
          products.emplace_back(a.tile(turn.slots[0]).piece(i), b.tile(turn.slots[1]).piece(order - i));
      }
      turn.fetch();
      w_.k.barrier(Ordering::Subgroup);  // Or the assembler would put off the loads until they are needed.
      sums.start_for_add();
      sums.add_all(products);
      // Without a branch, it would wait for the loads before it has started all the products.
      w_.k.when(w_.below(turn.step + 1, steps_), turn.land);
      sums.settle();
      sums.for_accumulators(
          [&](int i, int j) { totals.accumulator(i, j).set(totals.accumulator(i, j) + sums.accumulator(i, j)); });
    });

    Value is_sound = w_.k.constant(DType::Bool, 1);
    totals.for_accumulators([&](int i, int j) {
      const Value total = totals.accumulator(i, j).get();
      is_sound = is_sound & (unary(Opcode::Abs, total) < kLargestScaledSum);
      totals.accumulator(i, j).set(total * (1 / (kPieceScale * kPieceScale)));
    });
    const Value is_unsound = ~reduce_lanes(is_sound, std::bit_and<>());
    w_.k.when(
        equal(w_.k.emit(Opcode::SubgroupBallot, {DType::U32}, {is_unsound.id}), 0), [&] { writer_for(totals).write(); },
        [&] { multiply_one_by_one(totals.grid()); });
  }

  // For a warp that has met a NaN, an infinity or a huge value, which pieces cannot stand for.
  void multiply_one_by_one(const TileMma::Grid& grid) {
    w_.for_each({grid.rows, grid.vectors, grid.lanes}, [&](const Index& own) {
      const Dim row = first_row_ + grid.first_row + own[0] * grid.row_step;
      const Dim column = first_column_ + grid.first_column + own[1] * grid.column_step + own[2];
      w_.k.when(w_.below(row, sizes_.m()) & w_.below(column, sizes_.n), [&] {
        const Var sum = w_.k.var(w_.number(0));
        w_.for_range(sizes_.k(), [&](const Dim& k) {
          const auto read = [&](const Factor& factor, const Dim& outer) {
            const TileLoader::Element element = factor.at(outer, k);
            return w_.guarded(element.exists, [&] { return w_.input(factor.input, element.index); }, w_.number(0));
          };
          const Value left = read(factors_[0], row);
          sum.set(fma(left, read(factors_[1], column), sum));
        });
        w_.output(result_index(w_.bounded(row, sizes_.m()), w_.bounded(column, sizes_.n)), sum.get());
      });
    });
  }

  GroupWriter w_;
  const BlockMatmulSchedule& schedule_;
  BlockShape block_;
  const ReductionSplit& splits_;
  Contraction sizes_;
  Shape layers_;  // The batches, and the splits of K.
  Dim down_, across_, steps_;

  // Of the block at hand.
  Index batch_;
  Dim split_, first_row_, first_column_;
  std::vector<Factor> factors_;
};

}  // namespace

OperandPath operand_path(const Graph& graph, const Group& group, const Target& target, DType dtype) {
  const BlockMatmulSchedule any{warpgroup_block(kWarpgroupRows, kWarpgroupRows, dtype), kWarpgroupRows};
  return BlockMatmulTemplate(graph, group, target, any, {}).operand_path();
}

Scheduled schedule_block_matmul(const Graph& graph, const Group& group, const Target& target,
                                const BlockMatmulSchedule& schedule, const ReductionSplit& splits) {
  return BlockMatmulTemplate(graph, group, target, schedule, splits).build();
}

// One row reads each weight once, so shared memory would gain nothing. A team splits K for each few columns.
Scheduled schedule_gemv(const Graph& graph, const Group& group, const Target& target, const ReductionSplit& splits) {
  GroupWriter w = splits.writer(graph, group, target);
  const Contraction sizes(graph, w.anchor());
  const Shape rows = sizes.batch.append(sizes.m_axes);
  // Quantized weights share their words and scales, so a thread takes a whole block of them.
  const int64_t block = w.input_node(1).op == OpKind::Unpack ? kBlockSize : 1;
  const Dim split = w.form_split_teams(sizes.batch.append({sizes.n}), {sizes.channels, 1}, splits.count);
  w.for_elements(rows, sizes.n, 0, [&](const Index& at, const Dim& column) {
    const Index batch = at.slice(0, sizes.batch.rank()), row = at.drop_front(sizes.batch.rank());
    const Var accumulator = w.k.var(w.number(0), w.lanes());
    w.for_reduction({sizes.channels / block, 1}, [&](const Index& position) {
      for (int64_t i = 0; i < block; ++i) {
        const Dim k = position[0] * block + i;
        const Value left = w.input(0, sizes.a_index(batch, row, {}, k));
        const Value right = w.input(1, sizes.b_index(batch, k, column));
        accumulator.set(multiply_add(left, right, accumulator.get(), integers_in_words(w.anchor())));
      }
    });
    const Value total = w.reduce_team(accumulator.get(), std::plus<>());
    w.once_per_team([&] { splits.output(w, split, sizes.result_index(batch, row, column), total); });
  });
  return w.finish("gemv");
}

}  // namespace rlxc
