#pragma once

// Which pages and slots of a decoder's state hold which tokens. Keys and values lie in pages, which sequences with a
// common prefix share. A slot holds state of a fixed size, such as a recurrent layer's, and so serves only the very
// length at which it was kept. What has been kept stays until its memory is needed, and the least recently used goes
// first.

#include <functional>
#include <list>
#include <optional>
#include <span>

#include "runtime/base/shape.h"

namespace rlxc {

enum class CachePool : uint8_t { Pages, Slots };

// Where a sequence lies.
struct CachePlace {
  Ints pages = {};
  std::optional<int64_t> slot = {};
  int64_t length = 0;    // Of the tokens that have been run.
  bool is_long = false;  // With LongRoPE, a long sequence has nothing in common with a short one.
};

class CacheMap {
 public:
  using Tokens = std::span<const int64_t>;
  using Copier = std::function<void(CachePool, int64_t from, int64_t to)>;

  // A count of 0 means that the model has no such state.
  CacheMap(int64_t pages, int64_t slots, size_t most_kept, Copier copy);

  // Room for the tokens, if that leaves `headroom` pages. It holds the longest prefix that was kept, short of the last.
  std::optional<CachePlace> open(Tokens tokens, bool is_long, int64_t headroom);
  bool extend(CachePlace& place, int64_t length);     // False if there is no room.
  void keep(const CachePlace& place, Tokens tokens);  // What it holds now.
  void close(CachePlace& place, Tokens tokens);       // The same as it leaves. With no tokens, nothing is kept.

  int64_t longest_match(Tokens tokens) const;  // With anything that is kept, whether or not its slot would serve.
  // Makes sure of so many unused pages and slots, which a run may write to no purpose. `spare` names one.
  bool has_spares(int64_t count);
  int64_t spare(CachePool pool, int64_t number) const { return units(pool).free.rbegin()[number]; }
  int64_t in_use(CachePool pool) const { return units(pool).in_use; }  // By sequences that are open.

 private:
  struct Units {
    explicit Units(int64_t count);
    int64_t size() const { return std::ssize(holders); }
    int64_t available() const { return size() - in_use; }
    void hold(int64_t unit, int change);
    void use(int64_t unit, int change);

    Ints free;                        // The last is taken first, so that few are ever touched.
    std::vector<int> holders, users;  // Users are the holders that are open.
    int64_t in_use = 0;
  };

  struct Kept {
    Ints tokens;
    CachePlace place;
  };

  const Units& units(CachePool pool) const { return pool == CachePool::Pages ? pages_ : slots_; }
  int64_t pages_for(int64_t length) const;
  void hold(const CachePlace& place, int change);
  void drop_oldest();
  bool make_free(Units& units, int64_t count);
  int64_t take(Units& units);
  void add_kept(CachePlace place, Tokens tokens);

  Units pages_, slots_;
  size_t most_kept_;
  Copier copy_;
  std::list<Kept> kept_;  // The oldest comes first.
};

}  // namespace rlxc
