#pragma once

// What a run checks before any kernel relies on it. Each of these throws an error that is meant for the caller,
// or a FailedPresumption if the inputs may be valid all the same.

#include "runtime/base/array.h"
#include "runtime/executable/executable.h"

namespace rlxc {

constexpr int64_t kUnbound = -1;

// Gives the inputs' symbols, which must be kUnbound, their values.
void bind_inputs(const Executable& executable, const Arrays& inputs, Bindings& bindings);

// Of a value for a symbol that `control` sets.
void check_symbol(const Executable::Control& control, int position, int64_t value);

void check_requirements(const Executable& executable, size_t stage, const Bindings& bindings);

// `indices` are the elements of the check's value, and `limit` is its limit, evaluated.
void check_indices(const Executable& executable, const Executable::IndexCheck& check, const Blob& indices,
                   int64_t limit);

}  // namespace rlxc
