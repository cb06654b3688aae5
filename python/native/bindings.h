#pragma once

// What the parts of rlxc._native share. That module is private: python/rlxc gives it its public face.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "runtime/base/error.h"
#include "runtime/base/interrupt.h"

namespace rlxc::python {

namespace nb = nanobind;

// The caller's argument is at fault. Any other Error reaches Python as a ModelError, or a DeviceError.
struct InputError : Error {
  explicit InputError(const Error& error) : Error(error) {}
};

// Does `work`, and blames the caller for any Error but a DeviceError.
template <class Work>
auto blaming_input(Work work) try {
  return work();
} catch (const DeviceError&) {
  throw;
} catch (const Error& error) {
  throw InputError(error);
}

// While it lives, other threads run Python, and Ctrl-C unwinds this one.
class WithoutGil {
 public:
  WithoutGil() : hook_([this] { handle_signals(); }), thread_(PyEval_SaveThread()) {}
  ~WithoutGil();

 private:
  void handle_signals();

  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
  InterruptHook hook_;
  PyThreadState* thread_;
};

void warn(const std::string& text);  // As a RuntimeWarning. The GIL may be held or not.

std::string text_of(nb::handle value);  // Its `str`, with escapes for whatever is not Unicode.

// Paths arrive as os.fsencode gives them.
inline std::string path_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void bind_compiler(nb::module_& module);
void bind_cuda_tensor(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_package(nb::module_& module);
void bind_runner(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_text(nb::module_& module);
void bind_training(nb::module_& module);

}  // namespace rlxc::python
