#include "runtime/executable/executable.h"

#include <algorithm>
#include <map>

namespace rlxc {
namespace {

using Storage = Executable::Storage;

void check(bool holds, std::string_view fault) {
  if (!holds) throw Error("the executable is invalid: {}", fault).fix("compile the model again");
}

template <class T>
const T& at(const std::vector<T>& items, int index) {
  check(index >= 0 && index < std::ssize(items), "a reference is out of range");
  return items[index];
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
  explicit Liveness(const Executable& executable) : executable_(executable), written_(executable.values.size()) {}

  void read(int id, bool in_init) {
    const Executable::Value& value = at(executable_.values, id);
    if (value.storage == Storage::Weight ||
        (value.storage != Storage::Derived && value.storage != Storage::Arena && !in_init))
      return;
    check(written_[id], "a value is read before it is written");
    check(value.storage != Storage::Arena || occupants_[value.slot] == id, "a value is read after its slot is reused");
  }

  void run(const std::vector<Executable::Dispatch>& steps, bool in_init) {
    occupants_.clear();
    for (const Executable::Dispatch& step : steps) {
      const Executable::Value& result = at(executable_.values, step.result);
      check(in_init ? result.storage == Storage::Derived
                    : result.storage == Storage::Arena || result.storage == Storage::State,
            "a read-only value is written");
      written_[step.result] = true;
      if (result.storage == Storage::Arena) occupants_[result.slot] = step.result;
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

 private:
  const Executable& executable_;
  std::vector<bool> written_;
  std::map<int, int> occupants_;
};

}  // namespace

void validate(const Executable& executable) {
  for (const int input : executable.inputs) {
    const Executable::Value& value = at(executable.values, input);
    check(value.storage == Storage::Input, "an input is not stored as one");
    for (const Dim& dim : value.type.shape) {
      check(dim.is_constant() || (dim.as_atom() && dim.as_atom()->kind == Dim::Atom::Kind::Symbol),
            "an input's extent is neither a number nor a symbol");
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
  if (executable.batch_axes) check_batch_axes(executable, *executable.batch_axes);
  Liveness liveness(executable);
  liveness.run(executable.init, true);
  liveness.run(executable.main, false);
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

Ints slot_sizes(const Executable& executable, const Bindings& bindings) {
  Ints sizes;
  for (const Executable::Value& value : executable.values) {
    if (value.storage != Storage::Arena) continue;
    sizes.resize(std::max<size_t>(sizes.size(), value.slot + 1));
    sizes[value.slot] = std::max(sizes[value.slot], value.type.bytes().evaluate(bindings));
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
  for (const auto& [name, steps] : {std::pair{"init", &executable.init}, {"main", &executable.main}}) {
    text += fmt::format("{}:\n", name);
    for (const Executable::Dispatch& step : *steps) {
      text += fmt::format("  # {}\n", join(step.sources, " ", quote));
      for (const Executable::Variant& variant : step.variants) {
        text += fmt::format("  %{} = {}({}) grid {}{}\n", step.result, name_of(executable, step, variant),
                            join(variant.buffers, ", ", reference), variant.grid,
                            variant.guard == 0 ? "" : fmt::format(" if {} == 0", variant.guard));
      }
    }
  }
  for (const auto& [name, value] : executable.outputs) text += fmt::format("output {} %{}\n", quote(name), value);
  return text;
}

}  // namespace rlxc
