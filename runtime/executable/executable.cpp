#include "runtime/executable/executable.h"

#include <algorithm>
#include <map>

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
  const Executable::Variant& variant = step.variants.back();
  check(step.variants.size() == 1 && variant.kernel == Executable::kNoKernel && variant.grid == Shape{0, 0, 0} &&
            variant.buffers.size() == 2 && variant.buffers[0] != step.result && variant.buffers[1] == step.result &&
            at(executable.values, variant.buffers[0]).type == step.collective->operand &&
            executable.values[step.result].type == step.collective->result(),
        "a collective does not fit its buffers");
  if (step.collective->ranks == ranks_of(executable)) return;
  throw Error("one collective is among {} ranks, and another among {}", ranks_of(executable), step.collective->ranks)
      .fix("give them all the same number");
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
      const Executable::Value& result = at(executable_.values, step.result);
      check(in_init ? result.storage == Storage::Derived
                    : result.storage == Storage::Arena || result.storage == Storage::State,
            "a read-only value is written");
      write(step.result);
      check(!step.variants.empty() && step.variants.back().guard == 0, "a dispatch has no unguarded variant");
      if (step.collective) {
        check(!in_init, "init has a collective");
        check_collective(executable_, step);
        read(step.variants[0].buffers[0], in_init);
        continue;
      }
      for (const Executable::Variant& variant : step.variants) {
        const Executable::Kernel& kernel = at(executable_.kernels, variant.kernel);
        check(variant.grid.rank() == 3 && kernel.buffers == std::ssize(variant.buffers) &&
                  kernel.scalars == variant.scalars.rank() && std::ranges::count(variant.buffers, step.result) > 0,
              "a dispatch does not fit its kernel");
        for (const int buffer : variant.buffers) read(buffer, in_init);
      }
    }
  }

  void run_main() {
    for (; stage_ < std::ssize(executable_.controls); ++stage_) {
      run(executable_.stage(stage_), false);
      const Control& control = executable_.controls[stage_];
      if (control.kind == Control::Kind::Measure) read(control.value, false);
      for (const auto& [from, to] : control.moves) {
        read(from, false);
        check(at(executable_.values, to).storage == Storage::Arena, "a read-only value is written");
        write(to);
      }
      if (control.kind == Control::Kind::Repeat) read_again_from(control.partner + 1);
    }
    run(executable_.stage(stage_), false);
  }

 private:
  static constexpr int kNever = INT32_MAX;

  void write(int id) {
    first_write_[id] = std::min(first_write_[id], stage_);
    if (executable_.values[id].storage == Storage::Arena) occupants_[executable_.values[id].slot] = id;
  }

  // The next trip of a loop must still find what was written before the loop.
  void read_again_from(int first) {
    for (int stage = first; stage <= stage_; ++stage) {
      for (const Executable::Dispatch& step : executable_.stage(stage)) {
        for (const Executable::Variant& variant : step.variants) {
          for (const int id : variant.buffers) {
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

std::string describe(const Control& control) {
  if (control.kind == Control::Kind::Measure)
    return fmt::format("  {} = measure %{}\n", control.symbols, control.value);
  std::string text;
  for (const auto& [from, to] : control.moves) text += fmt::format("  %{} = move %{}\n", to, from);
  if (control.symbols.rank() > 0) text += fmt::format("  {} = {}\n", control.symbols, control.extents);
  return text + fmt::format("  {} {}\n", control.kind == Control::Kind::Loop ? "loop" : "repeat if", control.count);
}

}  // namespace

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
    check(value.storage != Storage::Setting || value.type == TensorType{DType::I64}, "a setting is not an i64");
  }
  const auto inputs = std::ranges::count(executable.values, Storage::Input, &Executable::Value::storage);
  check(inputs == std::ssize(executable.inputs), "an input is not listed");
  check_controls(executable);
  if (executable.batch_axes) check_batch_axes(executable, *executable.batch_axes);
  Liveness liveness(executable);
  liveness.run(executable.init, true);
  liveness.run_main();
  for (const Executable::Output& output : executable.outputs) liveness.read(output.value, false);
}

int64_t ranks_of(const Executable& executable) {
  const auto first =
      std::ranges::find_if(executable.main, [](const auto& step) { return step.collective.has_value(); });
  return first == executable.main.end() ? 1 : first->collective->ranks;
}

const std::string& name_of(const Executable& executable, const Executable::Dispatch& step,
                           const Executable::Variant& variant) {
  return step.collective ? step.collective->name() : executable.kernels[variant.kernel].name;
}

Ints slot_sizes(const Executable& executable, const Bindings& bindings, std::optional<size_t> stage) {
  Ints sizes;
  const auto fit = [&](const Executable::Value& value, bool is_needed) {
    if (value.storage != Storage::Arena) return;
    sizes.resize(std::max<size_t>(sizes.size(), value.slot + 1));
    if (is_needed) sizes[value.slot] = std::max(sizes[value.slot], value.type.bytes().evaluate(bindings));
  };
  for (const Executable::Value& value : executable.values) fit(value, !stage);
  if (stage) {
    for (const Executable::Dispatch& step : executable.stage(*stage)) fit(executable.values[step.result], true);
  }
  Dim total;  // It throws where an integer would overflow.
  for (const int64_t size : sizes) total = total + size + kRegionAlignment;
  return sizes;
}

int64_t arena_bytes(const Executable& executable, const Bindings& bindings) {
  int64_t total = 0;
  for (const int64_t size : slot_sizes(executable, bindings)) total += aligned_size(size);
  return total;
}

std::string to_string(const Executable& executable) {
  const auto reference = [](int value) { return fmt::format("%{}", value); };
  std::string text = fmt::format("executable {} {}\n", executable.target, executable.arch);
  for (int id = 0; const Executable::Value& value : executable.values) {
    const std::string places[] = {
        "input " + quote(value.name),       "weight " + quote(value.name), "derived",
        fmt::format("slot {}", value.slot), "state " + quote(value.name),  "setting " + quote(value.name)};
    text += fmt::format("%{} : {} {}\n", id++, value.type, places[static_cast<int>(value.storage)]);
  }
  const auto list = [&](std::span<const Executable::Dispatch> steps) {
    for (const Executable::Dispatch& step : steps) {
      text += fmt::format("  # {}\n", join(step.sources, " ", quote));
      for (const Executable::Variant& variant : step.variants) {
        text += fmt::format("  %{} = {}({}) grid {}{}\n", step.result, name_of(executable, step, variant),
                            join(variant.buffers, ", ", reference), variant.grid,
                            variant.guard == 0 ? "" : fmt::format(" if {} == 0", variant.guard));
      }
    }
  };
  text += "init:\n";
  list(executable.init);
  for (size_t stage = 0; stage <= executable.controls.size(); ++stage) {
    text += stage == 0 ? "main:\n" : describe(executable.controls[stage - 1]);
    list(executable.stage(stage));
  }
  for (const auto& [name, value] : executable.outputs) text += fmt::format("output {} %{}\n", quote(name), value);
  return text;
}

}  // namespace rlxc
