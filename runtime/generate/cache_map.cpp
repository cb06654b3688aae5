#include "runtime/generate/cache_map.h"

#include <algorithm>
#include <numeric>

#include "runtime/executable/decoder_interface.h"

namespace rlxc {
namespace {

int64_t common_length(CacheMap::Tokens a, CacheMap::Tokens b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

}  // namespace

CacheMap::Units::Units(int64_t count) : free(count), holders(count), users(count) {
  std::iota(free.rbegin(), free.rend(), 0);
}

void CacheMap::Units::hold(int64_t unit, int change) {
  holders[unit] += change;
  if (holders[unit] == 0) free.push_back(unit);
}

void CacheMap::Units::use(int64_t unit, int change) {
  in_use += (users[unit] == 0) - (users[unit] + change == 0);
  users[unit] += change;
  hold(unit, change);
}

CacheMap::CacheMap(int64_t pages, int64_t slots, size_t most_kept, Copier copy)
    : pages_(pages), slots_(slots), most_kept_(most_kept), copy_(std::move(copy)) {}

int64_t CacheMap::pages_for(int64_t length) const { return pages_.size() == 0 ? 0 : count_pages(length); }

void CacheMap::hold(const CachePlace& place, int change) {
  for (const int64_t page : place.pages) pages_.hold(page, change);
  if (place.slot) slots_.hold(*place.slot, change);
}

void CacheMap::drop_oldest() {
  hold(kept_.front().place, -1);
  kept_.pop_front();
}

bool CacheMap::make_free(Units& units, int64_t count) {
  if (units.available() < count) return false;
  while (std::ssize(units.free) < count) drop_oldest();
  return true;
}

int64_t CacheMap::take(Units& units) {
  make_free(units, 1);
  const int64_t unit = units.free.back();
  units.free.pop_back();
  units.use(unit, 1);
  return unit;
}

std::optional<CachePlace> CacheMap::open(Tokens tokens, bool is_long, int64_t headroom) {
  CachePlace place{.is_long = is_long};
  auto best = kept_.end();
  for (auto kept = kept_.begin(); kept != kept_.end(); ++kept) {
    const int64_t common = common_length(kept->tokens, tokens.first(tokens.size() - 1));
    const bool serves = kept->place.is_long == is_long && (!kept->place.slot || common == kept->place.length);
    if (!serves || common <= place.length) continue;
    best = kept;
    place.length = common;
  }
  const CachePlace source = best == kept_.end() ? CachePlace() : best->place;
  if (best != kept_.end()) kept_.splice(kept_.end(), kept_, best);

  const int64_t whole = pages_.size() == 0 ? 0 : place.length / kPageTokens;
  place.pages.assign(source.pages.begin(), source.pages.begin() + whole);
  for (const int64_t page : place.pages) pages_.use(page, 1);
  const int64_t wanted = pages_.size() == 0 ? 0 : pages_for(std::ssize(tokens)) - whole + headroom;
  if (pages_.available() < wanted || slots_.available() < std::min<int64_t>(slots_.size(), 1)) {
    close(place, {});
    return {};
  }
  // Taking may drop the source, but nothing writes to its memory before the copies.
  extend(place, std::ssize(tokens));
  if (slots_.size() > 0) place.slot = take(slots_);
  if (pages_for(place.length) > whole) copy_(CachePool::Pages, source.pages[whole], place.pages[whole]);
  if (source.slot && place.slot) copy_(CachePool::Slots, *source.slot, *place.slot);
  return place;
}

bool CacheMap::extend(CachePlace& place, int64_t length) {
  if (pages_.available() < pages_for(length) - std::ssize(place.pages)) return false;
  while (std::ssize(place.pages) < pages_for(length)) place.pages.push_back(take(pages_));
  return true;
}

// Without slots, a sequence stands in for all its prefixes.
void CacheMap::add_kept(CachePlace place, Tokens tokens) {
  place.pages.resize(pages_for(place.length));
  hold(place, 1);
  const auto added = kept_.insert(kept_.end(), {{tokens.begin(), tokens.begin() + place.length}, std::move(place)});
  for (auto other = kept_.begin(); other != added;) {
    const bool is_covered = other->place.is_long == added->place.is_long &&
                            common_length(other->tokens, added->tokens) == other->place.length &&
                            (!other->place.slot || other->place.length == added->place.length);
    if (is_covered) hold(other->place, -1);
    other = is_covered ? kept_.erase(other) : std::next(other);
  }
  if (kept_.size() > most_kept_) drop_oldest();
}

void CacheMap::keep(const CachePlace& place, Tokens tokens) {
  if (most_kept_ == 0 || (place.slot && slots_.available() == 0)) return;
  if (!place.slot) return add_kept(place, tokens);
  CachePlace copy = place;
  const int64_t slot = copy.slot.emplace(take(slots_));
  copy_(CachePool::Slots, *place.slot, slot);
  add_kept(std::move(copy), tokens);
  slots_.use(slot, -1);
}

void CacheMap::close(CachePlace& place, Tokens tokens) {
  if (most_kept_ > 0 && place.length > 0 && !tokens.empty()) add_kept(place, tokens);
  for (const int64_t page : place.pages) pages_.use(page, -1);
  if (place.slot) slots_.use(*place.slot, -1);
  place = {};
}

int64_t CacheMap::longest_match(Tokens tokens) const {
  int64_t longest = 0;
  for (const Kept& kept : kept_) longest = std::max(longest, common_length(kept.tokens, tokens));
  return longest;
}

bool CacheMap::has_spares(int64_t count) {
  return (pages_.size() == 0 || make_free(pages_, count)) && (slots_.size() == 0 || make_free(slots_, count));
}

}  // namespace rlxc
