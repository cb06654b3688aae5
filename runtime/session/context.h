#pragma once

#include "runtime/session/model.h"

namespace rlxc {

// One caller's memory for running a model, which must outlive it.
class Context {
 public:
  explicit Context(const Model& model);

  // For each input and then each output: the device's memory that holds it, if the host does not. It may be empty.
  using Buffers = std::vector<Region>;

  // The outputs, in the model's order, are valid until the next run. A shape seen since the arena last grew causes no
  // allocation. `times` is empty, or receives an interval for each dispatch of `main`.
  std::span<const Array> run(const Arrays& inputs, std::span<Interval> times = {}, const Buffers& buffers = {});

  // Does ahead of a run with inputs of these shapes whatever it would allocate and record.
  void prepare(const Arrays& inputs) { plan_for(inputs, {}); }

  // For the runs that follow: a setting, or a symbol that no input binds.
  void set(std::string_view name, int64_t value);

  void bind(const Arrays& inputs);  // A run's first step: it checks the inputs' types, and reads the symbols off them.
  void check_requirements() const;  // Of those symbols.
  const Bindings& bindings() const { return key_.first; }  // Of the last run.

 private:
  // Everything that depends on the symbols' values and the caller's buffers alone.
  struct Plan {
    std::vector<Range> indices;   // By input.
    std::vector<Region> inlets;   // Where the host puts each input,
    std::vector<Region> outlets;  // and finds each output, unless a buffer holds it.
    std::vector<Array> outputs;
    std::unique_ptr<Recording> recording;
  };

  void reserve(std::vector<Region>& regions, Ints sizes, Place place);
  void place_lasting_values(std::vector<Region>& regions, Job& job);
  Plan make_plan(const Buffers& buffers);
  Plan& plan_for(const Arrays& inputs, const Buffers& buffers);

  const Model& model_;
  const Executable& executable_;
  const Device& device_;
  using Key = std::pair<Bindings, std::vector<uint64_t>>;  // The addresses and sizes of the buffers.
  Key key_;
  Bindings free_symbols_;
  std::map<std::string, Region, std::less<>> settings_;  // Where the host writes each.
  std::vector<Region> arena_, staging_, lasting_;
  std::map<Key, Plan> plans_;
};

}  // namespace rlxc
