#pragma once

#include <doctest/doctest.h>

#include "compiler/driver/compile.h"
#include "compiler/graph/build.h"
#include "runtime/session/context.h"

namespace rlxc::test {

const Device& device();

// Every architecture that this machine runs. The tile shapes of the others are tested too, in this machine's code.
const std::vector<Target>& targets();

Array array(DType dtype, const Ints& shape, const std::vector<double>& values);
std::vector<double> values(const Array& array);

// Floats in [-1, 1) and integers in [-8, 8). The bytes after the array are unreadable.
Array random_array(DType dtype, const Ints& shape);
Arrays random_inputs(const Graph& graph, const Bindings& bindings = {});
Tensor random_weight(Graph& graph, const Ints& shape, DType dtype = DType::F32);

Model compile(const Graph& graph, const Target& target = targets().front());

// On every target, with NaN in the arena beforehand. Each element must lie within `tolerance` times the larger of 1 and
// its expected size; NaN and infinities must be the same.
void check_against_evaluator(const Graph& graph, const std::vector<Arrays>& inputs, double tolerance = 1e-5);
void check_shapes(const Graph& graph, const std::vector<Bindings>& shapes = {{}}, double tolerance = 1e-5);

// The message of the Error that `action` throws, or "".
std::string error_of(const std::function<void()>& action);

// The operators that the compiler's passes leave, and the kernels of each dispatch of `main`, separated by spaces.
std::string operators_of(const Graph& graph);
std::string kernels_of(const Graph& graph);

struct TemporaryFolder {
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();
  std::string path;
};

}  // namespace rlxc::test

#define CHECK_HAS(text, part)                                    \
  do {                                                           \
    const std::string whole = (text);                            \
    CHECK_MESSAGE(whole.find(part) != std::string::npos, whole); \
  } while (false)

#define CHECK_FAILS_WITH(action, part) CHECK_HAS(rlxc::test::error_of([&] { action; }), part)
