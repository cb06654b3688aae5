// A model's two entry points, and the weights that they share.

#include <cstring>

#include "compiler/graph/gradients.h"
#include "python/native/runner.h"

namespace rlxc::python {
namespace {

// Its caller lets one thread in at a time.
class Training {
 public:
  // The copies free the weights from their file, and can be written to.
  Training(Runner& main, Runner& backward) : runners_{&main, &backward}, sums_(backward.model()) {
    for (Runner* runner : runners_) {
      for (auto& [name, source] : runner->model().sources) {
        if (!weights_.contains(name)) weights_[name] = {source.dtype, source.shape, Blob::copy(source.data.view())};
        source.data.release_pages();
        source = weights_[name];
      }
      runner->model().reload_weights();
    }
    has_sums_ = !weights().empty();
  }
  Training(const Training&) = delete;

  nb::dict weights() const {
    nb::dict arrays;
    for (const Executable::Output& output : runners_[1]->model().executable().outputs) {
      const auto weight = weights_.find(output.name.substr(0, output.name.rfind('.')));
      if (weight == weights_.end() || gradient_name(weight->first) != output.name) continue;
      arrays[weight->first.c_str()] = share_with_numpy(weight->second);
    }
    return arrays;
  }

  void write(const std::string& name, nb::handle value) const {
    const View view = View::of(value);
    const Array given = view.on_host(), &weight = weights_.at(name);
    if (given.type() != weight.type()) throw Error("the weight '{}' is not {}", name, given.type());
    std::memmove(weight.data.data(), given.data.data(), given.data.size());
  }

  void reload(bool is_backward) { runners_.at(is_backward)->model().reload_weights(); }

  nb::list run_backward(const nb::dict& feeds, bool accumulates) {
    if (has_sums_) sums_.set(kAccumulatesSetting, accumulates);
    sums_.fix_draw(runners_[0]->model().last_draw());  // The gradients are those of what `main` last computed.
    return runners_[1]->run_in(sums_, feeds);
  }

 private:
  std::array<Runner*, 2> runners_;
  Arrays weights_;
  Context sums_;
  bool has_sums_;  // Without weights, there are only the gradients of inputs.
};

}  // namespace

void bind_training(nb::module_& module) {
  nb::class_<Training>(module, "Training")
      .def(nb::init<Runner&, Runner&>(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def_prop_ro("weights", &Training::weights)
      .def("write", &Training::write)
      .def("reload", &Training::reload, nb::call_guard<WithoutGil>())
      .def("run_backward", &Training::run_backward);
}

}  // namespace rlxc::python
