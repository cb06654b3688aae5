#include "runtime/session/state.h"

namespace rlxc {

State::State(const Model& model, Bindings capacity) : model_(model), capacity_(std::move(capacity)) {
  const Executable& executable = model.executable();
  for (const Symbol& symbol : executable.symbols) capacity_.emplace(symbol.name, symbol.range.min);
  const std::vector<int> ids = values_in(executable, Executable::Storage::State);
  Ints sizes;
  for (const int id : ids) sizes.push_back(executable.values[id].type.bytes().evaluate(capacity_));
  for (size_t i = 0; const Region& region : model.device().allocate_regions(sizes, Place::Device)) {
    regions_[ids[i++]] = region;
  }
}

Region State::operator[](std::string_view name) const {
  for (const auto& [id, region] : regions_) {
    if (model_.executable().values[id].name == name) return region;
  }
  throw Error("the model has no state {}", quote(name)).fix("compile from the original model");
}

Region State::region(int value, const Bindings& bindings) const {
  const Executable::Value& declared = model_.executable().values[value];
  const Ints held = declared.type.shape.evaluate(capacity_), needed = declared.type.shape.evaluate(bindings);
  if (held == needed) return regions_.at(value);
  throw Error("the state {} has the extents [{}], and this run needs [{}]", quote(declared.name), join(held),
              join(needed))
      .fix("run with the batch and the capacity that the state was made for");
}

}  // namespace rlxc
