#include "runtime/executable/executable.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/executable/sampler_interface.h"

namespace rlxc {
namespace {

using Storage = Executable::Storage;
using Control = Executable::Control;

void check(bool holds, std::string_view fault) {
  if (!holds) throw Error("the executable is invalid: {}", fault).fix("compile the model again");
}

template <class T>
const T& at(const std::vector<T>& items, int index) {
  check(index >= 0 && index < std::ssize(items), "a reference is out of range");
  return items[index];
}

void check_controls(const Executable& executable) {
  std::vector<int> open;
  for (int number = 0, position = 0; const Control& control : executable.controls) {
    check(control.position >= position && control.position <= std::ssize(executable.main), "a control is misplaced");
    check(std::ranges::all_of(control.symbols, &Dim::is_symbol), "a control sets what is not a symbol");
    if (control.kind == Control::Kind::Measure) {
      check(at(executable.values, control.value).type == TensorType{DType::I64, {control.symbols.rank()}},
            "a measure does not fit its value");
    } else {
      check(control.extents.rank() == control.symbols.rank(), "a control's extents do not fit its symbols");
      check(at(executable.controls, control.partner).partner == number, "a loop has no partner");
    }
    if (control.kind == Control::Kind::Loop) open.push_back(number);
    if (control.kind >= Control::Kind::Repeat) {
      check(control.kind == Control::Kind::Repeat && !open.empty() && open.back() == control.partner, "loops cross");
      open.pop_back();
    }
    position = control.position;
    ++number;
  }
  check(open.empty(), "a loop has no end");
}

void check_collective(const Executable& executable, const Executable::Dispatch& step) {
  const std::string_view fault = "a collective does not fit its buffers";
  check(step.results.size() == 1 && step.variants.size() == 1 && step.variants[0].launches.size() == 1, fault);
  const Executable::Launch& launch = step.variants[0].launches[0];
  const int result = step.results[0];
  check(launch.kernel == Executable::kNoKernel && launch.grid == Shape{0, 0, 0} && launch.buffers.size() == 2 &&
            launch.buffers[0] != result && launch.buffers[1] == result &&
            at(executable.values, launch.buffers[0]).type == step.collective->operand &&
            executable.values[result].type == step.collective->result(),
        fault);
  if (step.collective->ranks == ranks_of(executable)) return;
  throw Error("one collective is among {} ranks, and another among {}", ranks_of(executable), step.collective->ranks)
      .fix("give them all the same number");
}

void check_launch(const Executable& executable, const Executable::Launch& launch) {
  const Executable::Kernel& kernel = at(executable.kernels, launch.kernel);
  check(launch.grid.rank() == 3 && kernel.buffers == std::ssize(launch.buffers) &&
            kernel.scalars == launch.scalars.rank(),
        "a launch does not fit its kernel");
  for (const TensorMap& map : kernel.tensor_maps) {
    const auto is_scalar = [&](uint32_t number) { return std::cmp_less(number, kernel.scalars); };
    check(map.buffer < launch.buffers.size() && map.extents.size() == TensorMap::kRank &&
              map.strides.size() == TensorMap::kRank - 1 && map.box.size() == TensorMap::kRank &&
              std::ranges::all_of(map.extents, is_scalar) && std::ranges::all_of(map.strides, is_scalar),
          "a tensor map does not fit its kernel");
  }
}

void check_batch_axes(const Executable& executable, const Ints& axes) {
  const size_t inputs = executable.inputs.size();
  check(axes.size() == inputs + executable.outputs.size(), "an input or output has no batch axis");
  for (size_t port = 0; port < axes.size(); ++port) {
    const int id = port < inputs ? executable.inputs[port] : executable.outputs[port - inputs].value;
    const Shape& shape = at(executable.values, id).type.shape;
    check(axes[port] < 0 || (axes[port] < shape.rank() && !shape[axes[port]].is_constant()), "a batch axis is fixed");
  }
}

void check_sampler(const Executable& executable, const Executable::Sampler& sampler) {
  const auto is_state = [&](int id, const TensorType& type) {
    return at(executable.values, id).storage == Storage::State && executable.values[id].type == type;
  };
  const auto room = std::ranges::find(executable.symbols, kSampledRowsSetting, &Symbol::name);
  const Dim rows = room == executable.symbols.end() ? Dim(1) : Dim(*room);
  check(is_state(sampler.settings, Executable::Sampler::settings_type(rows)) &&
            is_state(sampler.choice, Executable::Sampler::choice_type(rows)) &&
            sampler.methods.size() == kSamplingMethods,
        "the sampler is not complete");
  for (const Executable::Dispatch& method : sampler.methods) {
    check(method.results == std::vector{sampler.choice} && !method.collective, "the sampler does not make its choice");
  }
}

// Replays the writes of each entry point, to know which values hold their contents at each read.
class Liveness {
 public:
  explicit Liveness(const Executable& executable)
      : executable_(executable), first_write_(executable.values.size(), kNever) {}

  void read(int id, bool in_init) {
    const Executable::Value& value = at(executable_.values, id);
    if (value.storage == Storage::Weight ||
        (value.storage != Storage::Derived && value.storage != Storage::Arena && !in_init))
      return;
    check(first_write_[id] != kNever, "a value is read before it is written");
    check(value.storage != Storage::Arena || occupants_[value.slot] == id, "a value is read after its slot is reused");
  }

  void run(std::span<const Executable::Dispatch> steps, bool in_init) {
    for (const Executable::Dispatch& step : steps) {
      for (const int id : step.results) {
        const Storage storage = at(executable_.values, id).storage;
        check(in_init ? storage == Storage::Derived : storage == Storage::Arena || storage == Storage::State,
              "a read-only value is written");
        write(id);
      }
      check(!step.results.empty(), "a dispatch has no result");
      check(!step.variants.empty() && step.variants.back().guard == 0, "a dispatch has no unguarded variant");
      if (step.collective) {
        check(!in_init, "init has a collective");
        check_collective(executable_, step);
      }
      for (const Executable::Variant& variant : step.variants) run(step, variant, in_init);
    }
  }

  void run_main() {
    for (; stage_ < std::ssize(executable_.controls); ++stage_) {
      run_stage();
      const Control& control = executable_.controls[stage_];
      if (control.kind == Control::Kind::Measure) read(control.value, false);
      for (const auto& [from, to] : control.moves) {
        read(from, false);
        check(at(executable_.values, to).storage == Storage::Arena, "a read-only value is written");
        write(to);
      }
      if (control.kind == Control::Kind::Repeat) read_again_from(control.partner + 1);
    }
    run_stage();
  }

 private:
  static constexpr int kNever = INT32_MAX;

  void run_stage() {
    run(executable_.stage(stage_), false);
    for (const Executable::IndexCheck& indices : executable_.index_checks) {
      if (indices.stage == stage_) read(indices.value, false);
    }
  }

  void write(int id) {
    first_write_[id] = std::min(first_write_[id], stage_);
    if (executable_.values[id].storage == Storage::Arena) occupants_[executable_.values[id].slot] = id;
  }

  // Results and workspaces hold their slots from the first launch to the last.
  void run(const Executable::Dispatch& step, const Executable::Variant& variant, bool in_init) {
    std::set<int> own(step.results.begin(), step.results.end());
    for (const int id : variant.workspaces) {
      check(at(executable_.values, id).storage == (in_init ? Storage::Derived : Storage::Arena) &&
                first_write_[id] == kNever,
            "a workspace is another value too");
      write(id);
      own.insert(id);
    }
    std::set<int> unwritten = own;
    for (const Executable::Launch& launch : variant.launches) {
      if (!step.collective) check_launch(executable_, launch);
      for (const int id : launch.writes) {
        check(own.contains(id) && std::ranges::count(launch.buffers, id) > 0, "a launch writes what is not its own");
        unwritten.erase(id);
      }
      for (const int id : launch.buffers) {
        read(id, in_init);
        check(!unwritten.contains(id) || executable_.values[id].storage == Storage::State,
              "a value is read before it is written");
      }
    }
    check(unwritten.empty(), "a variant leaves a value unwritten");
    for (const int id : variant.workspaces) first_write_[id] = kNever;
  }

  // The next trip of a loop must still find what was written before the loop.
  void read_again_from(int first) {
    for (int stage = first; stage <= stage_; ++stage) {
      for (const Executable::Dispatch& step : executable_.stage(stage)) {
        for (const Executable::Variant& variant : step.variants) {
          for (const int id : variant.buffers()) {
            if (first_write_[id] < first) read(id, false);
          }
        }
      }
    }
  }

  const Executable& executable_;
  int stage_ = 0;
  std::vector<int> first_write_;  // By value: the stage.
  std::map<int, int> occupants_;
};

std::string references(const std::vector<int>& values) {
  return join(values, ", ", [](int value) { return fmt::format("%{}", value); });
}

std::string describe(const Executable& executable, const Executable::Dispatch& step) {
  std::string text = fmt::format("  # {}\n", join(step.sources, " ", quote));
  for (const auto& [guard, workspaces, launches] : step.variants) {
    const std::string condition = guard == 0 ? "" : fmt::format(" if {} == 0", guard);
    const bool is_sequence = launches.size() > 1;
    if (is_sequence) {
      text += fmt::format("  {} = {} launches{}{}:\n", references(step.results), launches.size(),
                          workspaces.empty() ? "" : " through " + references(workspaces), condition);
    }
    for (const Executable::Launch& launch : launches) {
      text += fmt::format("  {}{} = {}({}) grid {}{}\n", is_sequence ? "  " : "", references(launch.writes),
                          step.collective ? step.collective->name() : executable.kernels[launch.kernel].name,
                          references(launch.buffers), launch.grid, is_sequence ? "" : condition);
    }
  }
  return text;
}

std::string describe(const Control& control) {
  if (control.kind == Control::Kind::Measure)
    return fmt::format("  {} = measure %{}\n", control.symbols, control.value);
  std::string text;
  for (const auto& [from, to] : control.moves) text += fmt::format("  %{} = move %{}\n", to, from);
  if (control.symbols.rank() > 0) text += fmt::format("  {} = {}\n", control.symbols, control.extents);
  return text + fmt::format("  {} {}\n", control.kind == Control::Kind::Loop ? "loop" : "repeat if", control.count);
}

}  // namespace

std::set<int> Executable::Variant::buffers() const {
  std::set<int> all;
  for (const Launch& launch : launches) all.insert(launch.buffers.begin(), launch.buffers.end());
  return all;
}

TensorType Executable::Sampler::settings_type(const Dim& rows) {
  return {DType::U8, {rows * int64_t{sizeof(SamplerSettings)}}};
}
TensorType Executable::Sampler::choice_type(const Dim& rows) {
  return {DType::U8, {rows * int64_t{sizeof(SamplerChoice)}}};
}

std::span<const Executable::Dispatch> Executable::stage(size_t number) const {
  return {main.begin() + (number == 0 ? 0 : controls[number - 1].position),
          number == controls.size() ? main.end() : main.begin() + controls[number].position};
}

void validate(const Executable& executable) {
  for (const int input : executable.inputs) {
    const Executable::Value& value = at(executable.values, input);
    check(value.storage == Storage::Input, "an input is not stored as one");
    for (const Dim& dim : value.type.shape) {
      check(dim.is_constant() || dim.is_symbol(), "an input's extent is neither a number nor a symbol");
    }
  }
  for (const Symbol& symbol : executable.symbols) check(symbol.divisor > 0, "a symbol has no divisor");
  for (const Executable::Value& value : executable.values) {
    at(executable.values, value.slot);  // No more slots than values.
    check(value.storage <= Storage::Setting, "a value has an unknown storage");
    check(value.storage != Storage::Setting || value.type.dtype == DType::I64, "a setting is not of i64");
  }
  const auto inputs = std::ranges::count(executable.values, Storage::Input, &Executable::Value::storage);
  check(inputs == std::ssize(executable.inputs), "an input is not listed");
  check_controls(executable);
  for (const Executable::IndexCheck& indices : executable.index_checks) {
    const Executable::Value& value = at(executable.values, indices.value);
    check(is_integer(value.type.dtype) && value.storage != Storage::State, "what is checked cannot be indices");
  }
  if (executable.batch_axes) check_batch_axes(executable, *executable.batch_axes);
  Liveness liveness(executable);
  liveness.run(executable.init, true);
  liveness.run_main();
  if (executable.sampler) {
    check_sampler(executable, *executable.sampler);
    liveness.run(executable.sampler->methods, false);
  }
  for (const Executable::Output& output : executable.outputs) liveness.read(output.value, false);
}

int64_t ranks_of(const Executable& executable) {
  const auto first =
      std::ranges::find_if(executable.main, [](const auto& step) { return step.collective.has_value(); });
  return first == executable.main.end() ? 1 : first->collective->ranks;
}

const Executable::Variant& choose_variant(const Executable::Dispatch& dispatch, const Bindings& bindings) {
  return *std::ranges::find_if(dispatch.variants, [&](auto& variant) { return variant.guard.evaluate(bindings) == 0; });
}

size_t count_launches(std::span<const Executable::Dispatch> steps, const Bindings& bindings) {
  size_t count = 0;
  for (const Executable::Dispatch& step : steps) count += choose_variant(step, bindings).launches.size();
  return count;
}

std::string name_of(const Executable& executable, const Executable::Dispatch& step,
                    const Executable::Variant& variant) {
  if (step.collective) return step.collective->name();
  return join(variant.launches, "+",
              [&](const Executable::Launch& launch) { return executable.kernels[launch.kernel].name; });
}

Ints slot_sizes(const Executable& executable, const Bindings& bindings, std::optional<size_t> stage) {
  std::vector<bool> is_needed(executable.values.size(), !stage);
  for (const Executable::Dispatch& step : stage ? executable.stage(*stage) : std::span(executable.main)) {
    for (const Executable::Variant& variant : step.variants) {
      for (const int id : variant.workspaces) is_needed[id] = false;
    }
    for (const int id : choose_variant(step, bindings).workspaces) is_needed[id] = true;
    for (const int id : step.results) is_needed[id] = true;
  }
  if (executable.sampler) {
    for (const Executable::Dispatch& method : executable.sampler->methods) {
      for (const int id : choose_variant(method, bindings).workspaces) is_needed[id] = false;
    }
  }
  Ints sizes;
  for (size_t id = 0; id < is_needed.size(); ++id) {
    const Executable::Value& value = executable.values[id];
    if (value.storage != Storage::Arena) continue;
    sizes.resize(std::max<size_t>(sizes.size(), value.slot + 1));
    if (is_needed[id]) sizes[value.slot] = std::max(sizes[value.slot], value.type.bytes().evaluate(bindings));
  }
  Dim total;  // It throws where an integer would overflow.
  for (const int64_t size : sizes) total = total + size + kRegionAlignment;
  return sizes;
}

std::vector<int> values_in(const Executable& executable, Storage storage) {
  std::vector<int> ids;
  for (int id = 0; id < std::ssize(executable.values); ++id) {
    if (executable.values[id].storage == storage) ids.push_back(id);
  }
  return ids;
}

int64_t arena_bytes(const Executable& executable, const Bindings& bindings) {
  int64_t total = 0;
  for (const int64_t size : slot_sizes(executable, bindings)) total += aligned_size(size);
  return total;
}

std::string to_string(const Executable& executable) {
  std::string text = fmt::format("executable {} {}\n", executable.target, executable.arch);
  for (int id = 0; const Executable::Value& value : executable.values) {
    const std::string places[] = {
        "input " + quote(value.name),       "weight " + quote(value.name), "derived",
        fmt::format("slot {}", value.slot), "state " + quote(value.name),  "setting " + quote(value.name)};
    text += fmt::format("%{} : {} {}\n", id++, value.type, places[static_cast<int>(value.storage)]);
  }
  const auto list = [&](std::span<const Executable::Dispatch> steps) {
    for (const Executable::Dispatch& step : steps) text += describe(executable, step);
  };
  text += "init:\n";
  list(executable.init);
  for (size_t stage = 0; stage <= executable.controls.size(); ++stage) {
    text += stage == 0 ? "main:\n" : describe(executable.controls[stage - 1]);
    list(executable.stage(stage));
    for (const auto& [source, its_stage, value, limit, counts_from_end] : executable.index_checks) {
      if (its_stage != static_cast<int>(stage)) continue;
      text +=
          fmt::format("  # {}\n  check {} <= %{} < {}\n", quote(source), counts_from_end ? 0 - limit : 0, value, limit);
    }
  }
  for (const auto& [name, value] : executable.outputs) text += fmt::format("output {} %{}\n", quote(name), value);
  if (!executable.sampler) return text;
  text += "sampler:\n";
  list(executable.sampler->methods);
  return text;
}

}  // namespace rlxc
