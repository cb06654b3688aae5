#pragma once

#include "compiler/frontend/ck/file.h"

namespace rlxc::ck {

// Throws unless the mode keeps some nodes, and those all go in its direction.
void check_direction(const File& file, Mode mode);

File lower(File file, Mode mode);

enum class Arena : uint8_t { Weights, Activations, Grads };
constexpr auto kArenaNames = std::to_array<std::string_view>({"weights", "activations", "grads"});

// What a lowered file must say. It counts a layer's buffers once and has no cache, so nothing can be allocated from it.
struct MemoryPlan {
  static constexpr int64_t kAlignment = 64;

  struct Place {
    Arena arena;
    int64_t offset = 0, size = 0;
  };

  std::vector<Place> places;  // One for each buffer.
  std::array<int64_t, kArenaNames.size()> totals = {};
};

MemoryPlan memory_plan(const File& file);

}  // namespace rlxc::ck
