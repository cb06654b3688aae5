// The module itself, and how errors, warnings and signals cross into Python.

#include <unistd.h>

#include "cli/rlxc/compiler_commands.h"
#include "python/native/bindings.h"

namespace rlxc::python {
namespace {

// Taking the GIL may mean waiting for another thread, so it is done no oftener than a person would notice.
constexpr std::chrono::milliseconds kSignalInterval{50};

// Messages quote paths and names, which may be any bytes.
nb::object readable(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void raise_as(const char* type, const Error& error) {
  PyErr_SetObject(nb::module_::import_("rlxc._errors").attr(type).ptr(), readable(error.what()).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const DeviceError& error) {
  raise_as("DeviceError", error);
} catch (const InputError& error) {
  raise_as("InputError", error);
} catch (const Error& error) {
  raise_as("ModelError", error);
}

int command_line(const std::vector<nb::bytes>& arguments) {
  std::vector<char*> argv;
  argv.reserve(arguments.size());
  for (const nb::bytes& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  return cli::run_with_compiler(static_cast<int>(argv.size()), argv.data());
}

}  // namespace

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Python is exiting, and has called pthread_exit on this daemon thread. Unwinding would free its objects unlocked.
    while (true) pause();
  }
}

void WithoutGil::handle_signals() {
  const auto now = std::chrono::steady_clock::now();
  if (now - last_check_ < kSignalInterval) return;
  last_check_ = now;
  if (gettid() != getpid()) return;  // Python handles signals on its main thread alone.
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

std::string text_of(nb::handle value) {
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(nb::str(value).ptr(), "utf-8", "backslashreplace"));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

void warn(const std::string& text) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 2, "%U", readable(text).ptr()) != 0) throw nb::python_error();
}

}  // namespace rlxc::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace rlxc::python;
  nb::set_leak_warnings(false);  // PyTorch's caches outlive the interpreter, and hold models.
  nb::register_exception_translator(translate);
  module.attr("version") = RLXC_VERSION;
  module.def("command_line", command_line);
  for (const auto bind : {bind_tensors, bind_cuda_tensor, bind_devices, bind_graph, bind_package, bind_runner,
                          bind_generator, bind_text, bind_compiler, bind_training})
    bind(module);
}
