#include "compiler/frontend/ck/lower.h"

#include <algorithm>

#include "compiler/frontend/ck/standard.h"

namespace rlxc::ck {
namespace {

constexpr int64_t kInferenceFlag = 2;

Arena arena_of(Role role) {
  return role == Role::Weight ? Arena::Weights : role == Role::Grad ? Arena::Grads : Arena::Activations;
}

}  // namespace

void check_direction(const File& file, Mode mode) {
  for (size_t i = 0; i < file.nodes.size(); ++i) {
    const Node& node = file.nodes[i];
    const bool is_backward = signature_of(node).is_backward;
    if (!node.runs_in(mode) || is_backward == (mode == Mode::Backward)) continue;
    throw Error("{} is a {} node, which has no place in {} mode", node.label(i), is_backward ? "backward" : "forward",
                name_in(kModeNames, mode))
        .fix("write the file for that mode from the model's config.json, with --emit=ck-ir --mode");
  }
  if (std::ranges::none_of(file.nodes, [&](const Node& node) { return node.runs_in(mode); })) {
    throw Error("no node runs in {} mode", name_in(kModeNames, mode)).fix("change the nodes' conditions");
  }
}

File lower(File file, Mode mode) {
  check_direction(file, mode);
  if (!file.lowering || file.lowering->mode != mode) {
    const int64_t context = file.config.context = file.context();
    file.lowering = {mode, mode == Mode::Decode ? 1 : context, context};
  }
  std::erase_if(file.nodes, [&](const Node& node) { return !node.runs_in(mode); });
  for (Node& node : file.nodes) node.flags |= mode == Mode::Backward ? 0 : kInferenceFlag;
  return file;
}

MemoryPlan memory_plan(const File& file) {
  MemoryPlan plan;
  for (const Buffer& buffer : file.buffers) {
    MemoryPlan::Place place{arena_of(buffer.role)};
    if (file.is_enabled(buffer) && buffer.alias_of) {
      place = plan.places[*buffer.alias_of];
    } else if (file.is_enabled(buffer)) {
      int64_t& cursor = plan.totals[static_cast<size_t>(place.arena)];
      place.offset = cursor;
      place.size = file.bytes(buffer);
      cursor += (place.size + MemoryPlan::kAlignment - 1) / MemoryPlan::kAlignment * MemoryPlan::kAlignment;
    }
    plan.places.push_back(place);
  }
  return plan;
}

}  // namespace rlxc::ck
