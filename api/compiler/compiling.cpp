#include "api/runtime/support.h"
#include "compiler/driver/compiler.h"

using namespace rlxc;
using namespace rlxc::api;

namespace {

Compiler open_compiler(const char* path, const Settings& settings) {
  LoadOptions load{settings.dims, settings.weights, {}, settings.warn, settings.quantize};
  load.kernel_paths = settings.kernel_paths;
  load.kernel_texts = settings.kernel_texts;
  return {&require(path, "the model's path"), load, settings, parse_precision(settings.precision)};
}

}  // namespace

rlxc_status rlxc_model_compile(const char* model_path, rlxc_options options, rlxc_model** model) {
  bool is_compiled = false;
  const rlxc_status status = guard([&] {
    rlxc_model*& result = require(model, "the place for the model") = nullptr;
    is_compiled = is_package(&require(model_path, "the path")) && Model::is_compiled(open_package(model_path));
    if (is_compiled) return;
    const Settings settings(options);
    result = new_model(open_compiler(model_path, settings).source(), settings);
  });
  return is_compiled ? rlxc_model_load(model_path, options, model) : status;
}

rlxc_status rlxc_compile_package(const char* model_path, rlxc_options options, const char* package_path) {
  return guard(
      [&] { open_compiler(model_path, Settings(options)).write(&require(package_path, "the package's path")); });
}
