#pragma once

#include <chrono>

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
  // Those of the optional inputs come last. Kernels use a buffer where it lies, unless it is misaligned or an output
  // shares it with another port: then it takes a copy. A run that fails may leave anything in its outputs' buffers.
  using Buffers = std::vector<Region>;
  // In place of an output's buffer, this has the run make one, which `new_buffer` then gives. Not for Vulkan.
  static Region any_size() { return {.size = -1}; }
  Region new_buffer(size_t output);  // Of the last run. Its memory is the caller's for as long as that holds it.

  // The outputs, in the model's order, are valid until the next run. Once its shapes recur, a context no longer
  // allocates. `times` is empty, or receives an interval for each dispatch of `main`.
  std::span<const Array> run(const Arrays& inputs, std::span<Interval> times = {}, const Buffers& buffers = {});

  // If a presumption failed, the last run was that of an alternative, and left `times` alone.
  const Dropped& dropped() const { return dropped_; }
  Context& served() { return dropped_.empty() ? *this : *alternatives_.at(dropped_); }  // The context that it used.
  // The one that a run would use, as far as the inputs' shapes decide that. It has bound them.
  Context& choose(const Arrays& inputs);
  const Model& model() const { return model_; }

  // The runs that follow all use this draw or, with none, each a new one. The evaluator's is the default Draw.
  void fix_draw(std::optional<Draw> draw) { fixed_draw_ = draw; }

  // A run in two halves, between which the host may do other work. The run begins once the last one of `after` has
  // ended. `start` waits only for what the host needs from a stage, and its outputs have no valid data yet.
  // Another start may follow at once, and waits if it has the host's data to pass or this run's indices to check.
  std::span<const Array> start(const Arrays& inputs, const Buffers& buffers = {}, const Context* after = nullptr);
  std::span<const Array> wait();
  // The runs that follow are queued on this CUDA stream of the caller's or, with none, on the context's own.
  void use_stream(std::optional<uint64_t> stream) { stream_ = stream; }

  // Does ahead of a run with inputs of these shapes whatever its first stage would allocate and record.
  void prepare(const Arrays& inputs, const Buffers& buffers = {});

  // On a CPU, the runs of one stage that follow keep their arena in `memory`, which they enlarge if need be. Contexts
  // that take turns may share it, but outputs then last only until the next one's run.
  void borrow_arena(Blob& memory) { borrowed_arena_ = is_host_ && executable_.controls.empty() ? &memory : nullptr; }

  void release_buffers();  // Its plans keep alive those that they were last used with.

  // For the runs that follow: a setting, or a symbol that no input binds.
  void set(std::string_view name, int64_t value);
  void set(std::string_view name, std::span<const int64_t> values);  // A setting's elements, in order and repeated.

  // How the runs that follow end. With a method, the executable's sampler runs too, and its choice is the last output.
  struct Ending {
    std::optional<SamplingMethod> method = {};
    bool gives_outputs = true;   // Whether the host gets the others.
    bool checks_buffers = true;  // Whether it gets the indices that were given in a buffer, to check them.
    bool awaits_fetch = false;   // Whether large outputs stay on the device, so that only `fetch` gives their data.
  };
  void end_with(Ending ending) { ending_ = ending; }

  // Copies an output of the last run to the caller's memory.
  void fetch(size_t output, std::byte* to);

  void bind(const Arrays& inputs);  // A run's first step: it checks the inputs' types, and reads the symbols off them.
  Bindings bindings() const;        // Of the last run.

  // What a dispatch of `main` did in a timed run: nothing in a branch that was not taken, and in a loop each trip's
  // work.
  struct Work {
    const Executable::Variant* variant = nullptr;  // Of its last call.
    int64_t calls = 0, launches = 0;
    double flops = 0, bytes = 0;
  };
  const std::vector<Work>& work() const { return work_; }  // Of the last run, if it was timed.

 private:
  // The caller's side of an input or an output.
  struct Port {
    Region outside;  // Its memory in this run, if the device can reach that.
    bool is_buffer = false, is_new = false;
    bool may_be_in_place = false, is_in_place = false;
    // The CPU looks addresses up as it runs. So its jobs name this, and it is pointed at the caller's memory.
    std::shared_ptr<Allocation> window;
    std::vector<Region> new_buffers;  // The latest is last. Those that the caller has let go of serve again.
    int64_t last_size = 0;
    Transfer transfer;
    Copy download;  // What `fetch` has left to do for a large output.
  };

  // A stage's job for one Key.
  struct Plan {
    Ints key;                              // The symbols that it depends on, how the ports are bound, and the ending.
    Ints addresses;                        // Of the ports' buffers. New ones need only an update.
    std::vector<size_t> variants;          // By step. An update is quick if they stay the same.
    std::unique_ptr<Recording> recording;  // Unless there is nothing to do.
    bool is_stale = true, has_recurred = false;
    uint64_t last_use = 0;
  };
  struct Plans {
    std::vector<Plan> all;
    std::vector<uint64_t> overwritten;  // The hashes of the latest keys whose plans went to others.
  };

  struct Check {
    size_t number;
    int64_t limit;
    Blob indices;
  };
  enum class When : uint8_t { Never, Before, After };

  const Outline::Stage& stage() const { return outline_.stages[stage_]; }
  // The one that ends the current stage, unless that is the last.
  const Executable::Control* control() const {
    return stage_ < executable_.controls.size() ? &executable_.controls[stage_] : nullptr;
  }
  std::span<const Recipe> sampling_steps() const;  // Those that follow the current stage.
  std::optional<int> readback() const;             // The value that is measured or chosen as it ends.
  int64_t bytes(int value) { return evaluate_(outline_.values[value].bytes); }
  size_t input_count() const { return executable_.inputs.size(); }

  // context_ports.cpp: the caller's memory.
  void open_ports(const Arrays& inputs, const Buffers& buffers);
  void attach(Port& port, const Region& memory) const;
  void separate_aliases();
  void check_room(size_t port);
  void give_new_buffer(Port& port, int64_t size);
  void place_outputs();
  void close_ports();
  bool is_staged(size_t port) const;
  bool is_transferred(size_t port);
  Region staged(size_t number, int value) { return staging_[number].slice(0, bytes(value)); }
  void feed(const Arrays& inputs);
  void find_results();

  // context_plans.cpp: the context's own memory, and the jobs.
  bool reserve(std::span<Region> regions, std::span<const int64_t> sizes, Place place, bool in_use = false);
  void place_state();
  void place_settings();
  void make_room();
  const Region& home(int value) const;
  void locate(int value, Region& region);
  Region locate(int value);
  When when(const Outline::Check& check) const;
  void plan_copies(Job& job);
  bool plan_moves(Job& job);
  void fill(Plan& plan);
  Plan& plan_to_overwrite();
  Plan& current_plan();
  void release_plans();

  // context_alternatives.cpp
  void serve(const Arrays& inputs, const std::function<void(Context&, const Arrays&)>& attempt);
  Buffers buffers_for(const Executable& alternative, const Buffers& buffers) const;

  void begin(const Arrays& inputs, std::span<Interval> times, const Buffers& buffers, const Context* after);
  void set_draw(std::optional<Draw>& draw, const Model& source);
  void enter_first_stage(const Arrays& inputs, const Buffers& buffers);
  void run_stages(const Arrays& inputs, std::span<Interval> times, const Buffers& buffers, Recording* after);
  void run_stage(Recording* recording, const Arrays& inputs, std::span<Interval> times, Recording* after);
  void queue(Recording& recording, Recording* after);
  void time_stage(Recording& recording, std::span<Interval> times);
  size_t next_stage();
  void await_queue();
  void finish();

  const Model& model_;
  const Executable& executable_;
  const Outline& outline_;
  const Device& device_;
  bool is_host_;

  Calculator evaluate_;
  Ints free_symbols_;  // By number: the value with which a run starts, or kUnbound if an input binds it.
  Bindings input_symbols_;
  std::vector<int> input_numbers_;  // Of those, in their order.
  std::vector<Ints> settings_;
  Ending ending_;
  std::optional<uint64_t> stream_;
  std::optional<Draw> fixed_draw_;
  Blob* borrowed_arena_ = nullptr;

  std::vector<Region> homes_;                     // As the Outline lists them.
  std::vector<Region> staging_, staged_indices_;  // By port and then for the readback; and by check.
  Copy settings_upload_;                          // They lie in one block, so a run makes one copy for all.
  int64_t settings_bytes_ = 0;
  std::shared_ptr<const State> shared_state_;
  std::optional<Ints> state_key_;  // The symbols for which the state was last placed.
  std::vector<Port> ports_;
  std::vector<Plans> plans_;  // By stage.
  uint64_t plan_uses_ = 0;
  Ints key_, addresses_, sizes_;  // Scratch.
  std::vector<size_t> variants_;

  size_t stage_ = 0;
  Ints trips_left_;                // By control.
  std::vector<Recording*> queue_;  // Started and not yet waited for. The latest is last.
  std::vector<Check> due_checks_;  // For when those have ended.
  std::vector<Array> results_;     // The outputs, and then the sampler's choice.
  std::span<const Array> given_;   // Those of them that the last run gave.
  std::chrono::steady_clock::time_point run_start_;
  std::vector<Work> work_;

  Dropped dropped_;
  std::map<Dropped, std::unique_ptr<Context>> alternatives_;
};

}  // namespace rlxc
