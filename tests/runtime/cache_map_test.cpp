#include "runtime/generate/cache_map.h"

#include <random>

#include "runtime/executable/decoder_interface.h"
#include "tests/support.h"

namespace rlxc {

// A page holds its tokens here, and a slot all those that it has seen.
TEST_CASE("whatever a cache map reuses holds the sequence's own prefix") {
  for (const int64_t slot_count : {0, 5}) {
    std::vector<Ints> pages(9, Ints(kPageTokens)), slots(slot_count);
    CacheMap map(std::ssize(pages), slot_count, 6, [&](CachePool pool, int64_t from, int64_t to) {
      std::vector<Ints>& units = pool == CachePool::Pages ? pages : slots;
      units[to] = units[from];
    });
    const auto held = [&](const CachePlace& place) {
      Ints tokens;
      for (int64_t i = 0; i < place.length; ++i) tokens.push_back(pages[place.pages[i / kPageTokens]][i % kPageTokens]);
      if (place.slot && place.length > 0) CHECK(slots[*place.slot] == tokens);
      return tokens;
    };
    std::mt19937 dice(1);  // NOLINT(cert-msc51-cpp)
    std::vector<std::pair<Ints, CachePlace>> open;
    Ints last;
    int64_t reused = 0, refused = 0;
    for (int round = 0; round < 400; ++round) {
      Ints tokens = last;
      if (tokens.size() > 150 || dice() % 2 == 0) tokens.resize(dice() % (tokens.size() + 1));
      for (uint64_t count = 1 + dice() % 70; count-- > 0;) tokens.push_back(round);
      if (std::optional<CachePlace> place = map.open(tokens, false, 0)) {
        REQUIRE(held(*place) == Ints(tokens.begin(), tokens.begin() + place->length));
        reused += place->length > 0;
        for (int64_t& i = place->length; i < std::ssize(tokens); ++i)
          pages[place->pages[i / kPageTokens]][i % kPageTokens] = tokens[i];
        if (place->slot) slots[*place->slot] = tokens;
        map.keep(*place, tokens);
        open.emplace_back(last = tokens, *place);
      } else {
        ++refused;
      }
      while (!open.empty() && (round == 399 || dice() % 2 == 0)) {
        auto& [own, place] = open.front();
        REQUIRE(held(place) == own);
        map.close(place, own);
        open.erase(open.begin());
      }
    }
    CHECK(reused > 50);
    CHECK(refused > 10);
    CHECK(map.in_use(CachePool::Pages) + map.in_use(CachePool::Slots) == 0);
  }
}

}  // namespace rlxc
