#include "runtime/generate/room.h"

#include <algorithm>
#include <bit>

#include "runtime/executable/decoder_interface.h"
#include "runtime/executable/sampler_interface.h"

namespace rlxc {
namespace {

// Enough rows to make the most of each weight, and few enough to keep the activations in cache.
constexpr int64_t kChunkTokens = 256;
// A GPU needs more to fill its processors, and gets them if their activations fit in this much of its memory.
constexpr int64_t kMostChunkTokens = 2048, kMostChunkBytes = 384 << 20;
// A CPU gains from longer chunks where their tokens are spread over many experts. Those models are large, so the share
// of memory that this allows is enough for them, and keeps a small model small.
constexpr int64_t kWeightsPerChunkByte = 16;
// Each sequence needs one, and may leave one from the end of its prompt and one from its own end.
constexpr int64_t kSlotsPerSequence = 3;

Bindings with_least_values(const Executable& executable, Bindings bindings) {
  for (const Symbol& symbol : executable.symbols) bindings.emplace(symbol.name, symbol.range.min);
  return bindings;
}

int64_t bytes_of(const Executable& executable, const std::vector<int>& values, const Bindings& bindings) {
  int64_t bytes = 0;
  for (const int id : values) bytes += executable.values[id].type.bytes().evaluate(bindings);
  return bytes;
}

int64_t activation_bytes(const LanguageModel& model, const Room& room) {
  const Executable& executable = model.model.executable();
  Bindings bindings = room.bindings(executable);
  bindings[kSkippedSetting] = room.chunk - 1;
  if (model.tokens.is_symbol()) bindings[model.tokens.as_atom()->name] = room.chunk;
  return arena_bytes(executable, with_least_values(executable, bindings));
}

// With the most that one sequence of that capacity takes.
Room room_for_one(const LanguageModel& model, int64_t capacity, int64_t longest_prompt, int64_t source = 0) {
  const Executable& executable = model.model.executable();
  const int64_t weights = bytes_of(executable, values_in(executable, Executable::Storage::Weight), {});
  const int64_t most =
      model.model.device().is_host() ? std::min(weights / kWeightsPerChunkByte, kMostChunkBytes) : kMostChunkBytes;
  Room room{.capacity = capacity,
            .chunk = std::min({kMostChunkTokens, longest_prompt, model.tokens.range().max}),
            .source = source};
  while (room.chunk > kChunkTokens && activation_bytes(model, room) > most) {
    room.chunk = static_cast<int64_t>(std::bit_floor<uint64_t>(room.chunk - 1));
  }
  room.pages = room.slots = 1;
  const Bindings one = with_least_values(executable, room.bindings(executable));
  room.page_bytes = bytes_of(executable, values_in_pool(executable, kPagesSetting), one);
  room.slot_bytes = bytes_of(executable, values_in_pool(executable, kSlotsSetting), one);
  room.pages = room.page_bytes > 0 ? count_pages(capacity) : 0;
  room.slots = room.slot_bytes > 0 ? 1 : 0;
  return room;
}

Room with_bytes(const LanguageModel& model, Room room) {
  const Executable& executable = model.model.executable();
  const Bindings bindings = with_least_values(executable, room.bindings(executable));
  room.bytes =
      bytes_of(executable, values_in(executable, Executable::Storage::State), bindings) + activation_bytes(model, room);
  return room;
}

}  // namespace

std::vector<int> values_in_pool(const Executable& executable, std::string_view symbol) {
  std::vector<int> values = values_in(executable, Executable::Storage::State);
  const Bindings least = with_least_values(executable, {});
  const Bindings more = with_least_values(executable, {{std::string(symbol), INT32_MAX}});
  std::erase_if(values, [&](int id) {
    const Shape& shape = executable.values[id].type.shape;
    return shape.rank() == 0 || shape[0].evaluate(least) == shape[0].evaluate(more);
  });
  return values;
}

Bindings Room::bindings(const Executable& executable) const {
  const Bindings all = {{kCapacitySetting, capacity}, {kChunkSetting, chunk},
                        {kSourceSetting, source},     {kPagesSetting, pages},
                        {kSlotsSetting, slots},       {kSampledRowsSetting, std::min(sequences, kMostSampledRows)}};
  Bindings known;
  for (const Symbol& symbol : executable.symbols) {
    if (const auto found = all.find(symbol.name); found != all.end()) known.insert(*found);
  }
  return known;
}

Room Room::for_request(const LanguageModel& model, const Sequence& first) {
  return with_bytes(model, room_for_one(model, first.request.most_cached(), first.size(), first.source.length()));
}

// Where there are both pages and slots, the slots take at most half.
Room Room::to_share(const LanguageModel& model, const Sequence& first, int64_t sequences, int64_t bytes) {
  Room room = room_for_one(model, model.context, model.context);
  if (!model.is_paged || bytes <= room.slot_bytes) return for_request(model, first);
  room.is_shared = true;
  room.sequences = std::min(sequences, model.most_sequences);
  if (room.slots > 0) {
    const int64_t share = room.pages > 0 ? bytes / 2 : bytes;
    room.slots = std::clamp<int64_t>(share / room.slot_bytes, 1, kSlotsPerSequence * room.sequences);
    room.sequences = std::min(room.sequences, room.slots);
  }
  if (room.pages > 0) {
    const int64_t affordable = (bytes - room.slots * room.slot_bytes) / room.page_bytes;
    if (affordable < count_pages(first.request.most_cached())) return for_request(model, first);
    room.pages = std::min(affordable, room.sequences * room.pages);
    room.sequences = std::min(room.sequences, room.pages);
    room.capacity = std::min(room.capacity, room.pages * kPageTokens);
    room.chunk = std::min(room.chunk, room.capacity);
  }
  return with_bytes(model, room);
}

}  // namespace rlxc
