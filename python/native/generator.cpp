#include "runtime/generate/generator.h"

#include "python/native/runner.h"
#include "python/native/tensors.h"
#include "runtime/grammar/json_schema.h"

namespace rlxc::python {
namespace {

// nanobind would try to copy it.
struct PinnedGenerator : Generator {
  using Generator::Generator;
  PinnedGenerator(const PinnedGenerator&) = delete;
};

// The two classes keep what they were made from alive, through nanobind.
void make_language_model(LanguageModel* self, const Runner& runner) { new (self) LanguageModel(runner.model()); }

Ints encode(const LanguageModel& model, const nb::bytes& text) {
  const std::string_view bytes(text.c_str(), text.size());
  const WithoutGil unlocked;
  return blaming_input([&] { return model.encode(bytes); });
}

void make_generator(PinnedGenerator* self, const LanguageModel& model, Ints prompt, const GenerationOptions& options) {
  blaming_input([&] { new (self) PinnedGenerator(model, std::move(prompt), options); });
}

void set_schema(GenerationOptions& options, std::string_view schema) {
  options.grammar =
      blaming_input([&] { return std::make_shared<const Grammar>(json_grammar(parse_ordered_json(schema))); });
}

void set_features(GenerationOptions& options, nb::handle value) {
  const View view = View::of(value);
  if (view.cuda_ordinal) throw InputError(Error("the features are on a GPU").fix("give them on the host"));
  options.features = view.on_host();
  options.features->data = Blob::copy(options.features->data.view());
}

using Logprobs = std::vector<std::pair<int64_t, float>>;

std::optional<std::tuple<int64_t, std::string, Logprobs>> next_step(PinnedGenerator& generator) {
  const std::optional<NewToken> step = generator.next();
  if (!step) return {};
  Logprobs logprobs;
  for (const auto [token, value] : step->logprobs) logprobs.emplace_back(token, value);
  return std::tuple(step->token, std::string(step->text), logprobs);
}

void bind_generation_options(nb::module_& module) {
  nb::class_<Penalties>(module, "Penalties")
      .def_rw("repetition", &Penalties::repetition, nb::arg().none())
      .def_rw("presence", &Penalties::presence)
      .def_rw("frequency", &Penalties::frequency)
      .def_rw("bias", &Penalties::bias);
  nb::class_<GenerationOptions>(module, "GenerationOptions")
      .def(nb::init())
      .def_rw("max_tokens", &GenerationOptions::max_tokens)
      .def_rw("temperature", &GenerationOptions::temperature)
      .def_rw("top_k", &GenerationOptions::top_k)
      .def_rw("top_p", &GenerationOptions::top_p)
      .def_rw("min_p", &GenerationOptions::min_p)
      .def_rw("seed", &GenerationOptions::seed, nb::arg().none())
      .def_rw("penalties", &GenerationOptions::penalties)
      .def_rw("stop_tokens", &GenerationOptions::stop_tokens)
      .def_rw("ignore_eos", &GenerationOptions::ignore_eos)
      .def_rw("logprobs", &GenerationOptions::logprobs, nb::arg().none())
      .def("add_stop", [](GenerationOptions& self,
                          const nb::bytes& text) { self.stop_strings.emplace_back(text.c_str(), text.size()); })
      .def("set_features", set_features)
      .def("set_schema", set_schema);
}

}  // namespace

void bind_generator(nb::module_& module) {
  bind_generation_options(module);
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def("__init__", make_language_model, nb::keep_alive<1, 2>(), nb::call_guard<WithoutGil>())
      .def("encode", encode);
  nb::class_<PinnedGenerator>(module, "Generator")
      .def("__init__", make_generator, nb::keep_alive<1, 2>(), nb::call_guard<WithoutGil>())
      .def("next", next_step, nb::call_guard<WithoutGil>());
}

}  // namespace rlxc::python
