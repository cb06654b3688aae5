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

void check_indices(const std::string& name, const Array& indices, Range range) {
  const int64_t limit = range.max + 1;
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t index = indices.get(i).integer;
    if (index >= range.min && index < limit) continue;
    throw Error("input '{}' holds {} at position {}, but indexes a table of {} entries", name, index, i, limit)
        .fix("keep its values from {} to {}; for token ids, use the model's own tokenizer", range.min, range.max);
  }
}

}  // namespace

Context::Context(const Model& model) : model_(model), executable_(model.executable()), device_(model.device()) {
  for (const Symbol& symbol : executable_.symbols) {
    key_.first[symbol.name] = kUnbound;
    const auto binds = [&](int input) { return std::ranges::count(executable_.values[input].type.shape, Dim(symbol)); };
    if (std::ranges::none_of(executable_.inputs, binds)) free_symbols_[symbol.name] = symbol.range.min;
  }
  for (const Executable::Value& value : executable_.values) {
    if (value.storage != Storage::Setting) continue;
    settings_[value.name] = device_.allocate_regions({sizeof(int64_t)}, Place::Staging)[0];
    set(value.name, 0);
  }
}

void Context::set(std::string_view name, int64_t value) {
  if (const auto setting = settings_.find(name); setting != settings_.end()) {
    return Scalar{.integer = value}.store(DType::I64, setting->second.bytes().data());
  }
  const auto symbol = std::ranges::find(executable_.symbols, name, &Symbol::name);
  if (!free_symbols_.contains(name) || value < symbol->range.min || value > symbol->range.max ||
      value % symbol->divisor != 0) {
    throw Error("the model has no setting '{}' that can be {}", name, value).fix("compile from the original model");
  }
  free_symbols_.find(name)->second = value;
}

void Context::bind(const Arrays& inputs) {
  for (const auto& entry : inputs) {
    if (std::ranges::any_of(executable_.inputs, [&](int id) { return executable_.values[id].name == entry.first; })) {
      continue;
    }
    throw Error("the model has no input '{}'", entry.first).fix("its inputs are {}", describe_inputs(executable_));
  }
  for (auto& [name, value] : key_.first) value = free_symbols_.contains(name) ? free_symbols_.at(name) : kUnbound;
  for (const int id : executable_.inputs) {
    const Executable::Value& input = executable_.values[id];
    const auto given = inputs.find(input.name);
    if (given == inputs.end()) {
      throw Error("input '{}' is missing", input.name).fix("give all of {}", describe_inputs(executable_));
    }
    bind_extents(input, given->second, key_.first);
  }
}

void Context::check_requirements() const {
  for (const auto& [left, right, is_equality, reason] : executable_.requirements) {
    const int64_t a = left.evaluate(bindings()), b = right.evaluate(bindings());
    if (is_equality ? a == b : a <= b) continue;
    throw Error("{}: this needs {} {} {}, but with {} they are {} and {}", reason, left,
                is_equality ? "==" : "<=", right, describe(bindings()), a, b)
        .fix("use input shapes for which that holds");
  }
}

// Regions only grow. When they do, they move, and every recording is out of date.
void Context::reserve(std::vector<Region>& regions, Ints sizes, Place place) {
  const auto holds = [](const Region& region, int64_t size) { return region.size >= size; };
  if (std::ranges::equal(regions, sizes, holds)) return;
  for (size_t i = 0; i < regions.size(); ++i) sizes[i] = std::max(sizes[i], regions[i].size);
  plans_.clear();
  regions.clear();  // First, so that the old and the new need not fit together.
  regions = device_.allocate_regions(sizes, place);
}

void Context::place_lasting_values(std::vector<Region>& regions, Job& job) {
  std::vector<size_t> ids;
  Ints sizes;
  for (size_t id = 0; id < regions.size(); ++id) {
    const Executable::Value& value = executable_.values[id];
    if (value.storage != Storage::State && value.storage != Storage::Setting) continue;
    ids.push_back(id);
    sizes.push_back(value.type.bytes().evaluate(bindings()));
  }
  reserve(lasting_, sizes, Place::Device);
  for (size_t i = 0; i < ids.size(); ++i) {
    const Executable::Value& value = executable_.values[ids[i]];
    regions[ids[i]] = lasting_[i].slice(0, sizes[i]);
    if (value.storage == Storage::Setting) job.uploads.push_back({settings_.at(value.name), regions[ids[i]]});
  }
}

Context::Plan Context::make_plan(const Buffers& buffers) {
  check_requirements();
  const auto bytes = [&](int id) { return executable_.values[id].type.bytes().evaluate(bindings()); };
  std::vector<int> ports = executable_.inputs;
  for (const Executable::Output& output : executable_.outputs) ports.push_back(output.value);
  const auto is_buffered = [&](size_t port) { return port < buffers.size() && buffers[port].memory; };
  Ints arena_sizes = slot_sizes(executable_, bindings()), staged_sizes;
  const size_t slots = arena_sizes.size(), inputs = executable_.inputs.size();
  for (size_t port = 0; port < ports.size(); ++port) {
    const bool is_in_place = device_.is_host() && !is_buffered(port);
    if (port < inputs) arena_sizes.push_back(is_in_place ? 0 : bytes(ports[port]));
    staged_sizes.push_back(is_in_place || is_buffered(port) ? 0 : bytes(ports[port]));
    if (!is_buffered(port) || buffers[port].size >= bytes(ports[port])) continue;
    throw Error("'{}' takes {} bytes, and its buffer has {}",
                port < inputs ? executable_.values[ports[port]].name : executable_.outputs[port - inputs].name,
                bytes(ports[port]), buffers[port].size)
        .fix("give it a larger buffer");
  }
  reserve(arena_, arena_sizes, Place::Device);
  reserve(staging_, staged_sizes, Place::Staging);

  std::vector<Region> regions = model_.constants();
  for (int id = 0; const Executable::Value& value : executable_.values) {
    if (value.storage == Storage::Arena) regions[id] = arena_[value.slot].slice(0, bytes(id));
    ++id;
  }
  Plan plan;
  Job job;
  place_lasting_values(regions, job);
  for (size_t port = 0; port < ports.size(); ++port) {
    const int id = ports[port];
    const Executable::Value& value = executable_.values[id];
    const bool is_in_place = device_.is_host() && !is_buffered(port);
    if (port < inputs) regions[id] = (is_in_place ? Region::of_host({}) : arena_[slots + port]).slice(0, bytes(id));
    const Region outside =
        is_in_place ? regions[id] : (is_buffered(port) ? buffers : staging_)[port].slice(0, bytes(id));
    (port < inputs ? plan.inlets : plan.outlets).push_back(is_buffered(port) ? Region() : outside);
    if (port < inputs) {
      const Dim limit = value.index_limit.value_or(0);
      plan.indices.push_back(
          {value.least_index.value_or(0 - limit).evaluate(bindings()), limit.evaluate(bindings()) - 1});
      if (!is_in_place) job.uploads.push_back({outside, regions[id]});
    } else {
      plan.outputs.push_back({value.type.dtype, value.type.shape.evaluate(bindings()), {}});
      if (!is_in_place) job.downloads.push_back({regions[id], outside});
    }
  }
  job.launches = make_launches(executable_.main, bindings(), regions);
  plan.recording = model_.module().record(std::move(job));
  return plan;
}

Context::Plan& Context::plan_for(const Arrays& inputs, const Buffers& buffers) {
  bind(inputs);
  key_.second.clear();
  for (const Region& buffer : buffers)
    key_.second.insert(key_.second.end(), {buffer.memory ? buffer.address() : 0, static_cast<uint64_t>(buffer.size)});
  if (!plans_.contains(key_)) {
    if (plans_.size() == kMaxPlans) plans_.clear();
    Plan plan = make_plan(buffers);
    plans_.emplace(key_, std::move(plan));
  }
  return plans_.at(key_);
}

std::span<const Array> Context::run(const Arrays& inputs, std::span<Interval> times, const Buffers& buffers) {
  Plan& plan = plan_for(inputs, buffers);
  for (size_t i = 0; i < plan.inlets.size(); ++i) {
    const Region& inlet = plan.inlets[i];
    if (!inlet.memory) continue;
    const Executable::Value& input = executable_.values[executable_.inputs[i]];
    const Array& given = inputs.find(input.name)->second;
    if (input.index_limit) check_indices(input.name, given, plan.indices[i]);
    if (device_.is_host()) {
      inlet.memory->point_at(given.data);
    } else {
      std::copy_n(given.data.data(), inlet.size, inlet.bytes().data());
    }
  }
  plan.recording->run(times);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const Region& outlet = plan.outlets[i];
    if (outlet.memory)
      plan.outputs[i].data = device_.is_host() ? outlet.memory->host.slice(outlet.offset, outlet.size) : outlet.bytes();
  }
  // Or each plan would keep its last inputs alive.
  for (const Region& inlet : plan.inlets) {
    if (device_.is_host() && inlet.memory) inlet.memory->host = {};
  }
  return plan.outputs;
}

}  // namespace rlxc
