#pragma once

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// A row-major matrix in shared memory. Padding or swizzling keeps its rows from starting on the same banks.
//
// Swizzling permutes each row's 16-byte chunks by an exclusive or with the row's number. With 8 chunks in a row, chunk
// 0 of rows 0 to 7 lands at positions 0 to 7, so reading a column of chunks touches every bank once.
struct SharedTile {
  std::string name;
  DType dtype;
  int rows, columns;
  int padding = 0;
  bool is_swizzled = false;
  Buffer buffer = {};
  Dim start = 0;

  int stride() const { return columns + padding; }
  int chunk() const { return kWidestAccess / size_of(dtype); }
  void allocate(Indexer& w, int stages = 1) { buffer = w.k.shared(name, dtype, int64_t{stages} * rows * stride()); }
  Value index(Indexer& w, const Dim& row, const Dim& column) const;
};

// Fills a tile, step by step, from an input of a kernel's anchor. Between `begin` and `end` the loads are in flight, so
// a template computes there.
class TileLoader {
 public:
  struct Element {
    Index index;
    Value exists;  // Where it does not, the tile gets 0.
  };
  using Source = std::function<Element(const Dim& step, const Dim& row, const Dim& column)>;

  // Elements exist or not in runs of `run` columns. With `stages` above 1, steps take turns in that many tiles, or in
  // two if they must pass through registers.
  TileLoader(GroupWriter& w, SharedTile tile, size_t input, const Dim& run, int stages, Source source);

  int stages() const { return stages_; }
  bool is_async() const { return is_async_; }
  SharedTile tile(const Dim& step) const;

  void begin(const Dim& step);
  void end();

 private:
  bool can_copy_async(const Dim& run);
  void for_chunks(const std::function<void(const Dim& row, const Dim& column, Value is_real)>& body);

  GroupWriter& w_;
  SharedTile tile_;
  size_t input_;
  Source source_;
  bool is_async_;
  int lanes_, stages_;
  Dim step_;
  std::vector<Value> in_flight_;
};

// These do nothing on a target with no asynchronous copies.
void commit_copies(Indexer& w);
void await_copies(Indexer& w, int groups_left);

}  // namespace rlxc
