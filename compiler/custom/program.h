#pragma once

#include "compiler/custom/definition.h"
#include "compiler/kernel/ir.h"

namespace rlxc::custom {

struct Written {
  Program program;  // It binds the outputs, and then the inputs.
  Shape scalars;
};

// Reads the kernel's body, and throws for the first thing wrong with it. Its functions are inlined.
Written write_program(const Instance& instance, const std::vector<TensorType>& inputs);

}  // namespace rlxc::custom
