#include "api/runtime/support.h"

using namespace rlxc;
using namespace rlxc::api;

static_assert(static_cast<int>(DType::F64) == RLXC_F64 && static_cast<int>(DType::U8) == RLXC_U8);

namespace {

rlxc_port describe(rlxc_model& model, const std::string& name, const TensorType& type) {
  Ints& shape = model.shapes.emplace_back();
  std::vector<const char*>& extents = model.extents.emplace_back();
  for (const Dim& extent : type.shape) {
    shape.push_back(extent.is_constant() ? extent.offset() : -1);
    extents.push_back(model.texts.emplace_back(to_string(extent)).c_str());
  }
  return {name.c_str(), static_cast<rlxc_dtype>(type.dtype), shape.size(), shape.data(), extents.data()};
}

}  // namespace

rlxc_model* rlxc::api::new_model(const ModelSource& source, const Settings& settings) {
  auto model = std::make_unique<rlxc_model>();
  model->loaded = std::make_shared<const Loaded>(load_model(source, settings));
  model->warnings = *settings.warnings;
  const Executable& executable = model->loaded->model.executable();
  for (const int id : executable.inputs)
    model->inputs.push_back(describe(*model, executable.values[id].name, executable.values[id].type));
  for (const auto& [name, type, tensor] : executable.input_presumptions.optional)
    model->optional_inputs.push_back(describe(*model, name, type));
  for (const auto& [name, id] : executable.outputs)
    model->outputs.push_back(describe(*model, name, executable.values[id].type));
  return model.release();
}

rlxc_status rlxc_model_load(const char* package_path, rlxc_options options, rlxc_model** model) {
  return guard([&] {
    rlxc_model*& result = require(model, "the place for the model") = nullptr;
    const Settings settings(options);
    if (!settings.precision.empty() || !settings.dims.empty() || !settings.weights.empty() ||
        !settings.quantize.empty()) {
      throw Error("a package is compiled already").fix("leave out the precision, dim, quantize and weights options");
    }
    result =
        new_model(ModelSource::of(open_package(&require(package_path, "the path"), !settings.no_verify)), settings);
  });
}

void rlxc_model_free(rlxc_model* model) { delete model; }

const char* rlxc_model_target(const rlxc_model* model) { return model->loaded->model.executable().target.c_str(); }

const char* rlxc_model_warnings(const rlxc_model* model) { return model->warnings.c_str(); }

const rlxc_port* rlxc_model_inputs(const rlxc_model* model, size_t* count) {
  *count = model->inputs.size();
  return model->inputs.data();
}

const rlxc_port* rlxc_model_optional_inputs(const rlxc_model* model, size_t* count) {
  *count = model->optional_inputs.size();
  return model->optional_inputs.data();
}

const rlxc_port* rlxc_model_outputs(const rlxc_model* model, size_t* count) {
  *count = model->outputs.size();
  return model->outputs.data();
}
