#include <filesystem>

#include "api/runtime/support.h"
#include "compiler/driver/compiler.h"
#include "compiler/driver/load.h"

using namespace rlxc;
using namespace rlxc::api;

rlxc_status rlxc_model_compile(const char* model_path, rlxc_options options, rlxc_model** model) {
  bool is_compiled = false;
  const rlxc_status status = guard([&] {
    rlxc_model*& result = require(model, "the place for the model") = nullptr;
    is_compiled = is_package(Blob::map_file(&require(model_path, "the path")));
    if (is_compiled) return;
    const Settings settings(options);
    Compiler compiler(load_graph(model_path, settings.dims), settings, parse_precision(settings.precision));
    result = new_model(compiler.source(), settings);
  });
  return is_compiled ? rlxc_model_load(model_path, options, model) : status;
}

rlxc_status rlxc_compile_package(const char* model_path, rlxc_options options, const char* package_path) {
  return guard([&] {
    const Settings settings(options);
    Compiler compiler(load_graph(&require(model_path, "the model's path"), settings.dims), settings,
                      parse_precision(settings.precision));
    compiler.check_output(&require(package_path, "the package's path"), model_path);
    Package package = compiler.package();
    package.name = std::filesystem::path(model_path).stem();
    write_package(package, package_path);
  });
}
