#pragma once

#include "runtime/executable/sampler_interface.h"
#include "runtime/session/state.h"
#include "runtime/session/transfer.h"

namespace rlxc {

// One caller's memory for running a model, which must outlive it.
class Context {
 public:
  // With no `state`, it keeps its own, which grows to fit its runs.
  explicit Context(const Model& model, std::shared_ptr<const State> state = {});

  // For each input and then each output: the device's memory that holds it, if the host does not. It may be empty.
  // Those of the optional inputs come last.
  using Buffers = std::vector<Region>;

  // The outputs, in the model's order, are valid until the next run. A shape seen since the arena last grew causes no
  // allocation. `times` is empty, or receives an interval for each dispatch of `main`.
  std::span<const Array> run(const Arrays& inputs, std::span<Interval> times = {}, const Buffers& buffers = {});

  // If a presumption failed, the last run was that of an alternative, and left `times` alone.
  const Dropped& dropped() const { return dropped_; }
  Context& served() { return dropped_.empty() ? *this : *alternatives_.at(dropped_); }  // The context that it used.
  // The one that a run would use, as far as the inputs' shapes decide that. It has bound them.
  Context& choose(const Arrays& inputs);
  const Model& model() const { return model_; }

  // The runs that follow all use this draw or, with none, each a new one. The evaluator's is the default Draw.
  void fix_draw(std::optional<Draw> draw) { fixed_draw_ = draw; }

  // A run in two halves, between which the host may do other work, but none with this context. The run begins once the
  // last one of `after` has ended. Unless the device can queue it whole, it is over when `start` returns.
  void start(const Arrays& inputs, const Buffers& buffers = {}, const Context* after = nullptr);
  std::span<const Array> wait();

  // Does ahead of a run with inputs of these shapes whatever its first stage would allocate and record.
  void prepare(const Arrays& inputs, const Buffers& buffers = {});

  void drop_recordings();  // They keep alive the buffers that they were made for.

  // For the runs that follow: a setting, or a symbol that no input binds.
  void set(std::string_view name, int64_t value);
  void set(std::string_view name, std::span<const int64_t> values);  // A setting's elements, in order and repeated.

  // How the runs that follow end. With a method, the executable's sampler runs too, and its choice is the last output.
  struct Ending {
    std::optional<SamplingMethod> method = {};
    bool gives_outputs = true;   // Whether the host gets the others.
    bool checks_buffers = true;  // Whether it gets the indices that were given in a buffer, to check them.
    bool awaits_fetch = false;   // Whether large outputs stay on the device, so that only `fetch` gives their data.
    auto operator<=>(const Ending&) const = default;
  };
  void end_with(Ending ending) { key_.ending = ending; }

  // Copies an output of the last run to the caller's memory.
  void fetch(size_t output, std::byte* to);

  void bind(const Arrays& inputs);  // A run's first step: it checks the inputs' types, and reads the symbols off them.
  const Bindings& bindings() const { return key_.bindings; }  // Of the last run.

  // What a dispatch of `main` did in a timed run: nothing in a branch that was not taken, and in a loop each trip's
  // work.
  struct Work {
    const Executable::Variant* variant = nullptr;  // Of its last call.
    int64_t calls = 0, launches = 0;
    double flops = 0, bytes = 0;
  };
  const std::vector<Work>& work() const { return work_; }  // Of the last run, if it was timed.

 private:
  struct Key {
    size_t stage = 0;
    Bindings bindings;
    std::vector<uint64_t> buffers;  // Their addresses and sizes.
    Ending ending;
    auto operator<=>(const Key&) const = default;
  };

  struct Check {
    const Executable::IndexCheck* what;
    int64_t limit;
    Region indices;  // Where the host finds them, unless they are one of the caller's arrays.
  };

  // Everything that depends on a Key alone.
  struct Plan {
    std::vector<Check> checks_before, checks_after;
    std::vector<Region> settings;                   // Where the host puts each.
    std::vector<Region> inputs;                     // Where the host puts each input,
    std::vector<Region> outputs;                    // and finds each output or measure, unless a buffer holds it.
    std::vector<Array> results;                     // The outputs, as the caller sees them.
    std::map<size_t, Transfer> uploads, downloads;  // Of large inputs and outputs, by position. The job has the rest.
    // The `count` and the `extents` of the control that ends the stage, evaluated.
    int64_t count = 0;
    Ints extents;
    std::unique_ptr<Recording> recording;  // Unless there is nothing to do.
    uint64_t last_use = 0;
  };

  // A value that enters or leaves the device.
  struct Port {
    int value;
    Region buffer;
    bool is_in_place;
  };

  // The one that ends the current stage, unless that is the last.
  const Executable::Control* control() const {
    return key_.stage < executable_.controls.size() ? &executable_.controls[key_.stage] : nullptr;
  }
  std::span<const Executable::Dispatch> sampling_steps() const;  // Those that follow the current stage.
  int64_t bytes(int value) const;

  bool reserve(std::vector<Region>& regions, const Ints& sizes, Place place, bool in_use = false);
  void place_state(std::vector<Region>& regions);
  void place_settings(std::vector<Region>& regions, Plan& plan, Job& job);
  std::vector<Port> find_ports(const Buffers& buffers) const;
  std::vector<Region> place_values(const std::vector<Port>& ports);
  void plan_ports(const std::vector<Port>& ports, const std::vector<Region>& regions, Plan& plan, Job& job);
  void plan_checks(const std::vector<Port>& ports, const std::vector<Region>& regions, Plan& plan, Job& job);
  void plan_moves(const std::vector<Region>& regions, Job& job);
  Plan make_plan(const Buffers& buffers);
  Plan& plan_for(size_t stage, const Buffers& buffers);

  void serve(const Arrays& inputs, const std::function<void(Context&, const Arrays&)>& attempt);
  Buffers buffers_for(const Executable& alternative, const Buffers& buffers) const;
  void set_draw(std::optional<Draw>& draw, const Model& source);
  std::span<const Array> run_stages(const Arrays& inputs, std::span<Interval> times, const Buffers& buffers);

  void feed(Plan& plan, const Arrays& inputs);
  void apply_checks(const std::vector<Check>& checks, const Arrays& inputs = {}) const;
  void run_stage(Plan& plan, const Arrays& inputs, std::span<Interval> times, double start);
  void find_results(Plan& plan) const;
  size_t next_stage(const Plan& plan);

  const Model& model_;
  const Executable& executable_;
  const Device& device_;
  Key key_;
  Ints trips_left_;  // By control.
  Bindings free_symbols_;
  std::vector<int> settings_;
  std::vector<Ints> setting_values_;
  std::vector<Region> staged_settings_, placed_settings_;  // They lie in one block, so a run makes one copy for all.
  std::shared_ptr<const State> shared_state_;
  std::vector<Region> arena_, staging_, staged_indices_, own_state_;
  std::vector<Region> host_inputs_;  // They point at the caller's arrays.
  std::map<Key, Plan> plans_;
  Plan* last_plan_ = nullptr;
  uint64_t plan_uses_ = 0;
  std::vector<Work> work_;
  bool are_plans_stale_ = false;
  std::optional<Draw> fixed_draw_;
  Dropped dropped_;
  std::map<Dropped, std::unique_ptr<Context>> alternatives_;
};

}  // namespace rlxc
