#include "runtime/session/context.h"

#include <algorithm>

namespace rlxc {
namespace {

using Storage = Executable::Storage;

constexpr int64_t kUnbound = -1;
constexpr size_t kMaxPlans = 64;

std::string describe_inputs(const Executable& executable) {
  return join(executable.inputs, ", ",
              [&](int id) { return fmt::format("'{}' {}", executable.values[id].name, executable.values[id].type); });
}

std::string describe(const Bindings& bindings) {
  return join(bindings, ", ",
              [](const auto& binding) { return fmt::format("{} = {}", binding.first, binding.second); });
}

void bind_extents(const Executable::Value& input, const Array& given, Bindings& bindings) {
  const auto mismatch = [&](const std::string& detail) {
    return Error("input '{}' is {}, but the model expects {}{}", input.name, given.type(), input.type, detail);
  };
  if (given.dtype != input.type.dtype) throw mismatch("").fix("convert it to {}", input.type.dtype);
  if (std::ssize(given.shape) != input.type.shape.rank()) {
    throw mismatch("").fix("give it {} axes", input.type.shape.rank());
  }
  for (int axis = 0; axis < input.type.shape.rank(); ++axis) {
    const Dim& dim = input.type.shape[axis];
    const int64_t extent = given.shape[axis];
    if (dim.is_constant()) {
      if (dim != extent) throw mismatch("").fix("make the extent of axis {} be {}", axis, dim);
      continue;
    }
    const Dim::Atom& symbol = *dim.as_atom();
    int64_t& bound = bindings.find(symbol.name)->second;
    if (bound != kUnbound && bound != extent) {
      throw mismatch(fmt::format(" with {} = {}", dim, bound)).fix("give {} the same extent wherever it appears", dim);
    }
    if (extent < symbol.range.min || extent > symbol.range.max || extent % symbol.divisor != 0) {
      const std::string step = symbol.divisor == 1 ? "" : fmt::format(" and a multiple of {}", symbol.divisor);
      throw mismatch(fmt::format(" with {} in {}..{}{}", dim, symbol.range.min, symbol.range.max, step))
          .fix("change the input, or compile with a wider --dim {}=LOW..HIGH", symbol.name);
    }
    bound = extent;
  }
}

void check_indices(const std::string& name, const Array& indices, int64_t limit) {
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t index = indices.get(i).integer;
    if (index >= -limit && index < limit) continue;
    throw Error("input '{}' holds {} at position {}, but indexes a table of {} entries", name, index, i, limit)
        .fix("keep its values below {}; for token ids, use the model's own tokenizer", limit);
  }
}

}  // namespace

Context::Context(const Model& model) : model_(model), executable_(model.executable()) {
  for (const Symbol& symbol : executable_.symbols) bindings_[symbol.name] = kUnbound;
  for (int id = 0; id < std::ssize(executable_.values); ++id) memory_.push_back(model.constant(id));
}

void Context::bind(const Arrays& inputs) {
  for (const auto& entry : inputs) {
    if (std::ranges::any_of(executable_.inputs, [&](int id) { return executable_.values[id].name == entry.first; })) {
      continue;
    }
    throw Error("the model has no input '{}'", entry.first).fix("its inputs are {}", describe_inputs(executable_));
  }
  for (auto& binding : bindings_) binding.second = kUnbound;
  for (const int id : executable_.inputs) {
    const Executable::Value& input = executable_.values[id];
    const auto given = inputs.find(input.name);
    if (given == inputs.end()) {
      throw Error("input '{}' is missing", input.name).fix("give all of {}", describe_inputs(executable_));
    }
    bind_extents(input, given->second, bindings_);
    memory_[id] = given->second.data;
  }
}

Context::Plan Context::make_plan() const {
  for (const auto& [left, right, is_equality, reason] : executable_.requirements) {
    const int64_t a = left.evaluate(bindings_), b = right.evaluate(bindings_);
    if (is_equality ? a == b : a <= b) continue;
    throw Error("{}: this needs {} {} {}, but with {} they are {} and {}", reason, left,
                is_equality ? "==" : "<=", right, describe(bindings_), a, b)
        .fix("use input shapes for which that holds");
  }
  Plan plan{lay_out_arena(executable_, bindings_)};
  for (const Executable::Value& value : executable_.values) {
    plan.index_limits.push_back(value.index_limit ? value.index_limit->evaluate(bindings_) : 0);
  }
  for (const Executable::Dispatch& dispatch : executable_.main) {
    plan.variants.push_back(&choose_variant(dispatch, bindings_));
    plan.launches.push_back(make_launch(*plan.variants.back(), bindings_));
    if (executable_.values[dispatch.result].type.bytes().evaluate(bindings_) == 0) plan.launches.back().grid[0] = 0;
  }
  for (const Executable::Output& output : executable_.outputs) {
    const TensorType& type = executable_.values[output.value].type;
    plan.outputs.push_back({type.dtype, type.shape.evaluate(bindings_), {}});
  }
  return plan;
}

std::span<const Array> Context::run(const Arrays& inputs, std::span<Interval> times) {
  bind(inputs);
  if (!plans_.contains(bindings_)) {
    Plan plan = make_plan();
    if (plans_.size() == kMaxPlans) plans_.clear();
    plans_.emplace(bindings_, std::move(plan));
  }
  plan_ = &plans_.at(bindings_);
  for (const int id : executable_.inputs) {
    const Executable::Value& input = executable_.values[id];
    if (input.index_limit) check_indices(input.name, inputs.find(input.name)->second, plan_->index_limits[id]);
  }
  if (std::ssize(arena_) < plan_->arena.bytes) {
    for (auto& entry : plans_) {
      for (Array& output : entry.second.outputs) output.data = {};  // These would keep the old arena alive.
    }
    arena_ = Blob::allocate(plan_->arena.bytes);
  }

  const auto in_arena = [&](int id) { return executable_.values[id].storage == Storage::Arena; };
  for (size_t step = 0; step < plan_->launches.size(); ++step) {
    std::ranges::transform(plan_->variants[step]->buffers, plan_->launches[step].buffers.begin(), [&](int id) {
      return in_arena(id) ? arena_.data() + plan_->arena.offsets[id] : memory_[id].data();
    });
  }
  model_.module().run(plan_->launches, times);

  for (size_t i = 0; i < plan_->outputs.size(); ++i) {
    Array& output = plan_->outputs[i];
    const int id = executable_.outputs[i].value;
    int64_t size = size_of(output.dtype);
    for (const int64_t extent : output.shape) size *= extent;
    output.data = in_arena(id) ? arena_.slice(plan_->arena.offsets[id], size) : memory_[id];
  }
  return plan_->outputs;
}

}  // namespace rlxc
