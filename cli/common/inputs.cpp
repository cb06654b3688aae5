#include "cli/common/inputs.h"

#include <algorithm>
#include <random>

#include "cli/common/npz.h"
#include "runtime/base/file_checks.h"
#include "runtime/base/npy.h"

namespace rlxc::cli {
namespace {

constexpr int64_t kDefaultBatch = 1, kDefaultLength = 128;

Bindings choose_extents(const Executable& executable, const Options& options, const Arrays& inputs) {
  Bindings bindings;
  // The given inputs have the first say.
  for (const bool is_given : {true, false}) {
    for (const int id : executable.inputs) {
      const auto& [name, type, storage, slot] = executable.values[id];
      for (int axis = 0; inputs.contains(name) == is_given && axis < type.shape.rank(); ++axis) {
        const Dim::Atom* symbol = type.shape[axis].as_atom();
        if (!symbol || (is_given && axis >= std::ssize(inputs.at(name).shape))) continue;
        const Range range = options.dims.contains(symbol->name) ? options.dims.at(symbol->name) : symbol->range;
        const int64_t chosen = std::max(std::min(axis == 0 ? kDefaultBatch : kDefaultLength, range.max), range.min);
        bindings.emplace(symbol->name, is_given ? inputs.at(name).shape[axis] : chosen);
      }
    }
  }
  for (const Symbol& symbol : executable.symbols) bindings.emplace(symbol.name, symbol.range.min);
  return bindings;
}

// Of the tables that an input indexes, as far as their sizes are known before the run.
std::optional<int64_t> least_limit(const Executable& executable, int input, const Bindings& bindings) {
  std::optional<int64_t> least;
  for (const Executable::IndexCheck& check : executable.index_checks) {
    if (check.value != input || (check.stage > 0 && !check.limit.is_constant())) continue;
    least = std::min(least.value_or(INT64_MAX), check.limit.evaluate(bindings));
  }
  return least;
}

}  // namespace

Array read_array(const std::string& path, TensorParser parse_onnx_tensor) {
  const Blob file = Blob::map_file(path);
  try {
    refuse_failed_download(file.view());
    if (is_npy(file)) return parse_npy(file);
    if (is_npz(file))
      throw Error("it is an archive, not one array").fix("give it without NAME=, to --inputs or --expect");
    if (parse_onnx_tensor) return parse_onnx_tensor(file, path);
    throw Error("it is not a .npy file, and rlxc-run does not read ONNX tensors")
        .fix("save the array with numpy.save, or use `rlxc run`");
  } catch (const Error& error) {
    throw error.within("{}", path);
  }
}

Arrays read_inputs(const Options& options, TensorParser parse_onnx_tensor) {
  Arrays inputs;
  const auto add = [&](const std::string& name, const Array& array) {
    if (!inputs.emplace(name, array).second) throw Error("input '{}' is given twice", name).fix("give it once");
  };
  for (const std::string& path : options.input_archives) {
    for (const auto& [name, array] : read_npz(path)) add(name, array);
  }
  for (const auto& [name, path] : options.inputs) add(name, read_array(path, parse_onnx_tensor));
  return inputs;
}

void add_random_inputs(const Executable& executable, const Options& options, Arrays& inputs) {
  const Bindings bindings = choose_extents(executable, options, inputs);
  std::mt19937_64 random(1);
  std::normal_distribution<double> normal;
  for (const int id : executable.inputs) {
    const auto& [name, type, storage, slot] = executable.values[id];
    if (inputs.contains(name)) continue;
    const Array& array = inputs[name] = Array::zeros(type.dtype, type.shape.evaluate(bindings));
    const std::optional<int64_t> limit = least_limit(executable, id, bindings);
    std::uniform_int_distribution<int64_t> integer(limit ? 0 : 1, limit ? std::max<int64_t>(*limit - 1, 0) : 1);
    for (int64_t i = 0; i < array.size(); ++i) array.set(i, {normal(random), integer(random)});
  }
}

}  // namespace rlxc::cli
