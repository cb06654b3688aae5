// How a Context hands a run to an alternative of its model. runtime/base/presumptions.h says what those are.

#include <algorithm>

#include "runtime/session/checks.h"
#include "runtime/session/context.h"

namespace rlxc {
namespace {

const Model& alternative_after(const FailedPresumption& failure, const Model& model, const Dropped& dropped) {
  const Model* found = nullptr;
  try {
    found = model.alternative(dropped);
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    throw error.within("{}; compiling for that", failure.cause());
  }
  if (found) return *found;
  throw failure.fix("{}. The package has no code for this case, so otherwise run the original model", failure.remedy());
}

}  // namespace

// The first presumption to fail is truly wrong, since all that came before it hold.
void Context::serve(const Arrays& inputs, const std::function<void(Context&, const Arrays&)>& attempt) {
  dropped_.clear();
  while (true) try {
      if (dropped_.empty()) return attempt(*this, inputs);
      return attempt(served(), served().model_.with_defaults(inputs));
    } catch (const FailedPresumption& failure) {
      Dropped more = dropped_;
      if (!model_.make_alternative || !more.insert(failure.name).second) throw;
      if (!alternatives_.contains(more)) {
        alternatives_.emplace(more, std::make_unique<Context>(alternative_after(failure, model_, more)));
      }
      dropped_ = std::move(more);
    }
}

Context& Context::choose(const Arrays& inputs) {
  serve(inputs, [this](Context& context, const Arrays& all) {
    context.bind(all);
    if (model_.make_alternative) check_requirements(context.executable_, 0, context.bindings());
  });
  return served();
}

// An alternative's inputs are the usual ones, and then those of the optional ones that it takes.
Context::Buffers Context::buffers_for(const Executable& alternative, const Buffers& buffers) const {
  const size_t inputs = executable_.inputs.size(), ports = inputs + executable_.outputs.size();
  const auto& optional = executable_.input_presumptions.optional;
  Buffers own;
  const auto take = [&](size_t position) { own.push_back(position < buffers.size() ? buffers[position] : Region()); };
  for (const int id : alternative.inputs) {
    const auto found = std::ranges::find(optional, alternative.values[id].name, &InputPresumptions::Optional::name);
    take(own.size() < inputs ? own.size() : ports + (found - optional.begin()));
  }
  for (size_t position = inputs; position < ports; ++position) take(position);
  return own;
}

void Context::release_buffers() {
  release_plans();
  for (const auto& [dropped, context] : alternatives_) context->release_buffers();
}

}  // namespace rlxc
