#include "runtime/session/checks.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace rlxc {
namespace {

std::string describe_inputs(const Executable& executable) {
  return join(executable.inputs, ", ",
              [&](int id) { return fmt::format("'{}' {}", executable.values[id].name, executable.values[id].type); });
}

std::string describe(const Bindings& bindings) {
  return join(bindings, ", ",
              [](const auto& binding) { return fmt::format("{} = {}", binding.first, binding.second); });
}

void bind_extents(const Executable& executable, const Executable::Value& input, const Array& given,
                  Bindings& bindings) {
  const auto mismatch = [&](const std::string& detail) {
    return Error("input '{}' is {}, but the model expects {}{}", input.name, given.type(), input.type, detail);
  };
  const auto refuse_extent = [&](int64_t extent, int64_t expected, const Error& error) {
    if (std::min(extent, expected) > executable.input_presumptions.doubtful_extent.value_or(-1)) throw error;
    throw FailedPresumption(error, kUsualExtents);
  };
  if (given.dtype != input.type.dtype) throw mismatch("").fix("convert it to {}", input.type.dtype);
  if (std::ssize(given.shape) != input.type.shape.rank()) {
    throw mismatch("").fix("give it {} axes", input.type.shape.rank());
  }
  for (int axis = 0; axis < input.type.shape.rank(); ++axis) {
    const Dim& dim = input.type.shape[axis];
    const int64_t extent = given.shape[axis];
    if (dim.is_constant()) {
      if (dim != extent)
        refuse_extent(extent, dim.offset(), mismatch("").fix("make the extent of axis {} be {}", axis, dim));
      continue;
    }
    const Dim::Atom& symbol = *dim.as_atom();
    int64_t& bound = bindings.find(symbol.name)->second;
    if (bound != kUnbound && bound != extent) {
      refuse_extent(
          extent, bound,
          mismatch(fmt::format(" with {} = {}", dim, bound)).fix("give {} the same extent wherever it appears", dim));
    }
    if (extent < symbol.range.min || extent > symbol.range.max || extent % symbol.divisor != 0) {
      const std::string step = symbol.divisor == 1 ? "" : fmt::format(" and a multiple of {}", symbol.divisor);
      refuse_extent(extent, INT64_MAX,
                    mismatch(fmt::format(" with {} in {}..{}{}", dim, symbol.range.min, symbol.range.max, step))
                        .fix("{}, or widen the --dim {}=LOW..HIGH that it was compiled with, if any",
                             extent > symbol.range.max ? fmt::format("make {} at most {}", dim, symbol.range.max)
                                                       : "change the input",
                             symbol.name));
    }
    bound = extent;
  }
}

bool holds(const Requirement& requirement, const Bindings& bindings) {
  const int64_t a = requirement.left.evaluate(bindings), b = requirement.right.evaluate(bindings);
  return requirement.is_equality ? a == b : a <= b;
}

// How large the symbol may be, if the requirement fails because it is too large, as for a table of positions.
std::optional<int64_t> upper_limit(const Requirement& requirement, const std::string& symbol, Bindings bindings) {
  int64_t good = 2, bad = bindings.at(symbol);
  const auto holds_at = [&](int64_t value) { return bindings[symbol] = value, holds(requirement, bindings); };
  if (bad <= good || !holds_at(1) || !holds_at(good)) return {};
  while (bad - good > 1) {
    const int64_t middle = std::midpoint(good, bad);
    (holds_at(middle) ? good : bad) = middle;
  }
  return good;
}

// The usual types are read without a call.
// How many at the front are surely in range. Whole blocks are tested without a branch, which the compiler vectorises.
template <class T>
size_t count_sound(const Blob& indices, Range range) {
  std::array<T, 32> block{};
  size_t done = 0;
  for (; (done + block.size()) * sizeof(T) <= indices.size(); done += block.size()) {
    std::memcpy(block.data(), indices.data() + done * sizeof(T), sizeof block);
    uint64_t signs = 0;
    for (const T index : block)
      signs |= (static_cast<uint64_t>(index) - range.min) | (range.max - static_cast<uint64_t>(index));
    if (signs >> 63) break;
  }
  return done;
}

int64_t index_at(DType dtype, const std::byte* place) {
  const auto load = [&](auto index) {
    std::memcpy(&index, place, sizeof index);
    return int64_t{index};
  };
  return dtype == DType::I64   ? load(int64_t{})
         : dtype == DType::I32 ? load(int32_t{})
                               : Scalar::load(dtype, place).integer;
}

Error bad_index(const Executable::Value& value, int64_t index, size_t position, Range range) {
  if (value.storage == Executable::Storage::Input) {
    return Error("input '{}' holds {} at position {}, but indexes a table of {} entries", value.name, index, position,
                 range.max + 1)
        .fix("keep its values from {} to {}; for token ids, use the model's own tokenizer", range.min, range.max);
  }
  if (value.storage == Executable::Storage::Setting) {
    return Error("the setting '{}' is {}, and there is room only up to {}", value.name, index, range.max)
        .fix("keep it from {} to {}, or make more room", range.min, range.max);
  }
  return Error("the index {} is out of range for {} entries", index, range.max + 1)
      .fix("correct the inputs or weights that it comes from, so that it lies from {} to {}", range.min, range.max);
}

void refuse_unknown_inputs(const Executable& executable, const Arrays& inputs) {
  for (const auto& entry : inputs) {
    if (std::ranges::any_of(executable.inputs, [&](int id) { return executable.values[id].name == entry.first; })) {
      continue;
    }
    if (std::ranges::count(executable.input_presumptions.optional, entry.first, &InputPresumptions::Optional::name) >
        0) {
      throw FailedPresumption(Error("input '{}' was compiled as a constant", entry.first)
                                  .fix("leave it out, or change its initializer and compile again"),
                              kUsualDefaults);
    }
    throw Error("the model has no input '{}'", entry.first).fix("its inputs are {}", describe_inputs(executable));
  }
}

}  // namespace

void bind_inputs(const Executable& executable, const Arrays& inputs, Bindings& bindings) {
  if (inputs.size() != executable.inputs.size()) refuse_unknown_inputs(executable, inputs);
  for (const int id : executable.inputs) {
    const Executable::Value& input = executable.values[id];
    const auto given = inputs.find(input.name);
    if (given == inputs.end()) {
      refuse_unknown_inputs(executable, inputs);
      throw Error("input '{}' is missing", input.name).fix("give all of {}", describe_inputs(executable));
    }
    bind_extents(executable, input, given->second, bindings);
  }
}

void check_symbol(const Executable::Control& control, int position, int64_t value) {
  const Dim::Atom& symbol = *control.symbols[position].as_atom();
  if (value < symbol.range.min || value > symbol.range.max || value % symbol.divisor != 0) {
    throw Error("node '{}' needs a size from {} to {}, and these inputs make it {}", control.source, symbol.range.min,
                symbol.range.max, value)
        .fix("correct the values of the inputs that decide it");
  }
}

void check_requirements(const Executable& executable, size_t stage, const Bindings& bindings) {
  for (const Requirement& requirement : executable.requirements) {
    const auto& [left, right, is_equality, reason, its_stage, presumption] = requirement;
    if (its_stage != static_cast<int>(stage) || holds(requirement, bindings)) continue;
    const Error failure("{}: this needs {} {} {}, but with {} they are {} and {}", reason, left,
                        is_equality ? "==" : "<=", right, describe(bindings), left.evaluate(bindings),
                        right.evaluate(bindings));
    // Extents that differ broadcast only if one is 1.
    const bool is_mismatch =
        presumption == kUsualExtents && is_equality && left.evaluate(bindings) != 1 && right.evaluate(bindings) != 1;
    if (presumption && !is_mismatch) {
      throw FailedPresumption(failure.fix("use inputs for which that holds"), *presumption);
    }
    for (const auto& [symbol, value] : bindings) {
      if (const std::optional<int64_t> limit = upper_limit(requirement, symbol, bindings)) {
        throw failure.within("{} is {}, and may be at most {}", symbol, value, *limit)
            .fix("shorten the inputs until {} is at most {}", symbol, *limit);
      }
    }
    throw failure.fix("use input {} for which that holds", stage == 0 ? "shapes" : "shapes and values");
  }
}

void check_indices(const Executable& executable, const Executable::IndexCheck& check, const Blob& indices,
                   int64_t limit) {
  const Executable::Value& value = executable.values[check.value];
  const DType dtype = value.type.dtype;
  const Range range{check.counts_from_end && is_signed(dtype) && limit > 0 ? -limit : 0,
                    std::max<int64_t>(limit, 0) - 1};
  const size_t width = size_of(dtype), count = indices.size() / width;
  const size_t sound = dtype == DType::I64   ? count_sound<int64_t>(indices, range)
                       : dtype == DType::I32 ? count_sound<int32_t>(indices, range)
                                             : 0;
  for (size_t i = sound; i < count; ++i) {
    const int64_t index = index_at(dtype, indices.data() + i * width);
    if (index >= range.min && index <= range.max) continue;
    const Error error = bad_index(value, index, i, range);
    throw check.source.empty() ? error : error.within("node '{}'", check.source);
  }
}

}  // namespace rlxc
