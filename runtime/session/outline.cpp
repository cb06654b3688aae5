#include "runtime/session/outline.h"

#include <map>
#include <set>

namespace rlxc {
namespace {

// The stages that touch a value, and the first step to do so. Being moved into does not count.
struct Life {
  size_t first_stage = SIZE_MAX, last_stage = 0, first_step = SIZE_MAX;
  int moves_from = 0;
};

class Outliner {
 public:
  Outliner(const Executable& executable, Outline& outline)
      : executable_(executable), outline_(outline), lives_(executable.values.size()) {}

  void run() {
    add_values();
    add_stages();
    for (size_t stage = 0; stage < outline_.stages.size(); ++stage) trace_lives(stage);
    add_ports();
    for (size_t stage = 0; stage < executable_.controls.size(); ++stage) elide_moves(stage);
    for (size_t stage = 0; stage < outline_.stages.size(); ++stage) find_dependencies(stage);
  }

 private:
  using Storage = Executable::Storage;
  using Control = Executable::Control;

  void add_values() {
    for (const Executable::Value& value : executable_.values) {
      outline_.values.push_back({outline_.formulas.add_bytes(value.type)});
      if (value.storage != Storage::Arena) continue;
      outline_.values.back().home = value.slot;
      sharers_.resize(std::max<size_t>(sharers_.size(), value.slot + 1));
      ++sharers_[value.slot];
    }
    outline_.slots = sharers_.size() + executable_.inputs.size();
    outline_.state = values_in(executable_, Storage::State);
    outline_.settings = values_in(executable_, Storage::Setting);
    int next = static_cast<int>(sharers_.size());
    for (const std::vector<int>& ids : {executable_.inputs, outline_.state, outline_.settings}) {
      for (const int id : ids) outline_.values[id].home = next++;
    }
    std::vector<Formula> sizes;
    sizes.reserve(outline_.state.size());
    for (const int id : outline_.state) sizes.push_back(outline_.values[id].bytes);
    outline_.state_symbols = outline_.formulas.symbols_in(sizes);
  }

  void add_stages() {
    Formulas& formulas = outline_.formulas;
    outline_.stages.resize(executable_.controls.size() + 1);
    for (size_t number = 0; Outline::Stage & stage : outline_.stages) {
      stage.steps.reserve(executable_.stage(number).size());
      for (const Executable::Dispatch& dispatch : executable_.stage(number++))
        stage.steps.emplace_back(dispatch, formulas);
    }
    for (size_t number = 0; const Control& control : executable_.controls) {
      Outline::Stage& stage = outline_.stages[number++];
      stage.count = formulas.add(control.count);
      stage.extents = formulas.add(control.extents);
      for (const Dim& symbol : control.symbols) stage.set_symbols.push_back(formulas.number_of(symbol.as_atom()->name));
    }
    for (const Requirement& requirement : executable_.requirements) {
      if (!is_stage(requirement.stage)) continue;
      outline_.stages[requirement.stage].requirements.push_back(
          {formulas.add(requirement.left), formulas.add(requirement.right), requirement.is_equality});
    }
    for (size_t number = 0; number < executable_.index_checks.size(); ++number) {
      const Executable::IndexCheck& check = executable_.index_checks[number];
      if (is_stage(check.stage)) outline_.stages[check.stage].checks.push_back({number, formulas.add(check.limit)});
    }
    if (!executable_.sampler) return;
    for (const Executable::Dispatch& method : executable_.sampler->methods)
      outline_.samplers.emplace_back(method, formulas);
  }

  bool is_stage(int number) const { return number >= 0 && number < std::ssize(outline_.stages); }
  bool is_last(size_t stage) const { return stage == executable_.controls.size(); }

  template <class Visit>
  void for_calls(std::span<const Recipe> steps, const Visit& visit) const {
    for (size_t step = 0; step < steps.size(); ++step) {
      for (const Recipe::Variant& variant : steps[step].variants) {
        for (const Recipe::Call& call : variant.calls) visit(call, step);
      }
    }
  }

  // Each value that a stage reads or that its launches write, with the number of the step in that stage.
  template <class Visit>
  void for_touches(size_t number, const Visit& visit) const {
    const Outline::Stage& stage = outline_.stages[number];
    const size_t end = stage.steps.size();
    for_calls(stage.steps, [&](const Recipe::Call& call, size_t step) {
      for (const int id : call.buffers) visit(id, step);
    });
    for (const Outline::Check& check : stage.checks) visit(executable_.index_checks[check.number].value, end);
    if (is_last(number)) {
      for (const Executable::Output& output : executable_.outputs) visit(output.value, end);
      return for_calls(outline_.samplers, [&](const Recipe::Call& call, size_t /*step*/) {
        for (const int id : call.buffers) visit(id, end);
      });
    }
    const Control& control = executable_.controls[number];
    if (control.kind == Control::Kind::Measure) visit(control.value, end);
    for (const Control::Move& move : control.moves) visit(move.from, end);
  }

  void trace_lives(size_t stage) {
    for_touches(stage, [&](int id, size_t step) {
      Life& life = lives_[id];
      if (life.first_stage == SIZE_MAX) life.first_stage = stage, life.first_step = step;
      life.last_stage = stage;
    });
    if (is_last(stage)) return;
    for (const auto& [from, to] : executable_.controls[stage].moves) {
      ++lives_[from].moves_from;
      variables_.insert(to);
      if (lives_[to].first_stage <= stage) carried_.insert(to);
    }
  }

  // An output's place is chosen when it is written. What a loop carries may grow and must survive that, so it stays in
  // the arena.
  void add_ports() {
    for (const int id : executable_.inputs) {
      outline_.values[id].port = static_cast<int>(outline_.ports.size());
      outline_.ports.push_back({id});
    }
    const auto read_last = [&](int id) {
      if (executable_.values[id].storage == Storage::Input)
        outline_.ports[outline_.values[id].port].is_read_last = true;
    };
    for (const Executable::IndexCheck& check : executable_.index_checks) read_last(check.value);
    for (const auto& [name, id] : executable_.outputs) {
      read_last(id);
      if (executable_.values[id].storage == Storage::Arena && outline_.values[id].port == Outline::kNone &&
          !carried_.contains(id)) {
        outline_.values[id].port = static_cast<int>(outline_.ports.size());
      }
      outline_.ports.push_back({id, outline_.formulas.add(executable_.values[id].type.shape)});
    }
  }

  // A value that is made only to be moved is written straight into its variable, if the stage has finished with that.
  void elide_moves(size_t number) {
    const std::vector<Control::Move>& moves = executable_.controls[number].moves;
    if (moves.empty()) return;
    std::map<int, size_t> last_touch;
    for_touches(number, [&](int id, size_t step) { last_touch[id] = step; });
    for (const auto& [from, to] : moves) {
      const Life& life = lives_[from];
      Outline::Value &source = outline_.values[from], &variable = outline_.values[to];
      const bool is_only_moved = executable_.values[from].storage == Storage::Arena && !variables_.contains(from) &&
                                 source.port == Outline::kNone && life.first_stage == number &&
                                 life.last_stage == number && life.moves_from == 1;
      // A slot that grows loses its contents.
      const bool is_free =
          !last_touch.contains(to) || (last_touch[to] < life.first_step && source.bytes == variable.bytes);
      if (is_only_moved && is_free && sharers_[variable.home] == 1 &&
          std::ranges::count(moves, to, &Control::Move::to) == 1) {
        source.home = variable.home;
        source.port = variable.port;
      } else {
        outline_.stages[number].moves.push_back({from, to});
      }
    }
  }

  void find_dependencies(size_t number) {
    Outline::Stage& stage = outline_.stages[number];
    std::vector<Formula> formulas;
    std::set<int> ports, outputs;
    const auto depend_on = [&](int id) {
      formulas.push_back(outline_.values[id].bytes);
      if (outline_.values[id].port != Outline::kNone) ports.insert(outline_.values[id].port);
    };
    for_touches(number, [&](int id, size_t /*step*/) { depend_on(id); });
    std::ranges::for_each(outline_.settings, depend_on);  // Each one's place depends on the others' sizes.
    if (number == 0) std::ranges::for_each(executable_.inputs, depend_on);
    for (size_t port = executable_.inputs.size(); is_last(number) && port < outline_.ports.size(); ++port) {
      ports.insert(static_cast<int>(port));
    }
    for (const auto steps : {std::span(stage.steps), is_last(number) ? outline_.samplers : std::span<Recipe>()}) {
      for (const Recipe& step : steps) {
        formulas.insert(formulas.end(), {step.flops, step.bytes});
        for (const Recipe::Variant& variant : step.variants) formulas.push_back(variant.guard);
      }
      for_calls(steps, [&](const Recipe::Call& call, size_t /*step*/) {
        formulas.insert(formulas.end(), call.grid.begin(), call.grid.end());
        formulas.insert(formulas.end(), call.scalars.begin(), call.scalars.end());
        for (const int id : call.writes) {
          if (outline_.values[id].port != Outline::kNone) outputs.insert(id);
        }
      });
    }
    for (const Outline::Comparison& needed : stage.requirements)
      formulas.insert(formulas.end(), {needed.left, needed.right});
    for (const Control::Move& move : stage.moves) {
      if (outline_.values[move.to].port != Outline::kNone) ports.insert(outline_.values[move.to].port);
    }
    stage.symbols = outline_.formulas.symbols_in(std::move(formulas));
    stage.ports.assign(ports.begin(), ports.end());
    stage.outputs.assign(outputs.begin(), outputs.end());
  }

  const Executable& executable_;
  Outline& outline_;
  std::vector<Life> lives_;   // By value.
  std::vector<int> sharers_;  // By slot: how many values have it.
  std::set<int> variables_;
  std::set<int> carried_;  // The variables that are moved into after they have been touched.
};

}  // namespace

Outline::Outline(const Executable& executable) : formulas(executable.symbols) { Outliner(executable, *this).run(); }

}  // namespace rlxc
