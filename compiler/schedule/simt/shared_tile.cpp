#include "compiler/schedule/simt/shared_tile.h"

#include <numeric>

namespace rlxc {
namespace {

constexpr int kChunksPerLine = 8;  // The banks of shared memory span 128 bytes.

}  // namespace

Value SharedTile::index(Indexer& w, const Dim& row, const Dim& column) const {
  if (!is_swizzled) return w.value(start + row * stride() + column);
  const int span = std::gcd(columns / chunk(), kChunksPerLine);
  const Dim position = column / chunk();
  const Dim moved = w.bind(w.value(position % span) ^ w.value(row / (kChunksPerLine / span) % span), span);
  return w.value(start + row * stride() + (position / span * span + moved) * chunk() + column % chunk());
}

TileLoader::TileLoader(GroupWriter& w, SharedTile tile, size_t input, const Dim& run, int stages, Source source)
    : w_(w),
      tile_(std::move(tile)),
      input_(input),
      source_(std::move(source)),
      is_async_(can_copy_async(run)),
      lanes_(is_async_ ? tile_.chunk() : w.lanes_along(run)),
      stages_(is_async_ ? stages : std::min(stages, 2)) {
  tile_.allocate(w, stages_);
}

bool TileLoader::can_copy_async(const Dim& run) {
  if (!w_.target.has_async_copy || run % tile_.chunk() != 0) return false;
  const auto any = [&](const Dim& limit) { return w_.bind(w_.value(0), limit); };
  const Dim step = any(INT32_MAX), row = any(tile_.rows), column = any(tile_.columns / tile_.chunk()) * tile_.chunk();
  bool can = false;
  w_.with_lanes(tile_.chunk(), [&](const Dim& lane) {
    const auto place = w_.locate(input_, source_(step, row, column + lane).index);
    can = place && place->buffer.dtype == tile_.dtype && w_.is_aligned_vector(place->offset);
  });
  return can;
}

SharedTile TileLoader::tile(const Dim& step) const {
  SharedTile stage = tile_;
  stage.start = step % stages_ * (tile_.rows * tile_.stride());
  return stage;
}

// Neighbouring threads take neighbouring chunks.
void TileLoader::for_chunks(const std::function<void(const Dim&, const Dim&, Value)>& body) {
  const int per_row = tile_.columns / lanes_, count = tile_.rows * per_row;
  for (int first = 0; first < count; first += w_.threads()) {
    const Dim chunk = w_.thread() + first;
    body(chunk / per_row, chunk % per_row * lanes_, w_.below(chunk, count));
  }
}

void TileLoader::begin(const Dim& step) {
  step_ = step;
  for_chunks([&](const Dim& row, const Dim& column, Value is_real) {
    if (is_async_) {
      return w_.k.when(is_real, [&] {
        const auto [index, exists] = source_(step, row, column);
        const auto [from, offset] = *w_.locate(input_, index);
        const Value from_index = w_.value(offset);
        tile_.buffer.copy_async(tile(step).index(w_, row, column), from, from_index, lanes_, exists);
      });
    }
    w_.with_lanes(lanes_, [&](const Dim& lane) {
      const auto [index, exists] = source_(step, row, column + lane);
      const auto place = w_.locate(input_, index);
      // Nothing touches a loaded value before `end`, not even a cast, which would wait for it.
      in_flight_.push_back(
          place ? w_.load_or_zero(place->buffer, place->offset, exists & is_real)
                : w_.guarded(exists & is_real, [&, &index = index] { return w_.input(input_, index); }, w_.number(0)));
    });
  });
}

void TileLoader::end() {
  if (is_async_) return;
  auto loaded = in_flight_.begin();
  for_chunks([&](const Dim& row, const Dim& column, Value is_real) {
    const Value x = *loaded++;
    w_.k.when(is_real, [&] { tile_.buffer.store(tile(step_).index(w_, row, column), cast(x, tile_.dtype), lanes_); });
  });
  in_flight_.clear();
}

void commit_copies(Indexer& w) {
  if (w.target.has_async_copy) w.k.commit_copies();
}

void await_copies(Indexer& w, int groups_left) {
  if (w.target.has_async_copy) w.k.await_copies(groups_left);
}

}  // namespace rlxc
