#include "runtime/generate/generator.h"

#include "python/native/runner.h"

namespace rlxc::python {
namespace {

using namespace nb::literals;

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

void make_generator(PinnedGenerator* self, const LanguageModel& model, Ints prompt, int64_t max_tokens,
                    double temperature, int64_t top_k, double top_p, std::optional<uint64_t> seed, Ints stop_tokens,
                    bool ignore_eos) {
  const GenerationOptions options{
      {temperature, top_k, top_p}, max_tokens, std::move(stop_tokens), ignore_eos, false, seed};
  blaming_input([&] { new (self) PinnedGenerator(model, std::move(prompt), options); });
}

std::optional<std::pair<int64_t, std::string>> next_step(PinnedGenerator& generator) {
  const std::optional<Generator::Step> step = generator.next();
  if (!step) return {};
  return std::pair(step->token, std::string(step->text));
}

}  // namespace

void bind_generator(nb::module_& module) {
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def("__init__", make_language_model, nb::keep_alive<1, 2>(), nb::call_guard<WithoutGil>())
      .def("encode", encode);
  nb::class_<PinnedGenerator>(module, "Generator")
      .def("__init__", make_generator, "model"_a, "prompt"_a, "max_tokens"_a, "temperature"_a, "top_k"_a, "top_p"_a,
           "seed"_a.none(), "stop_tokens"_a, "ignore_eos"_a, nb::keep_alive<1, 2>(), nb::call_guard<WithoutGil>())
      .def("next", next_step, nb::call_guard<WithoutGil>());
}

}  // namespace rlxc::python
