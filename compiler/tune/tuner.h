#pragma once

// Searches the knobs of a model's kernels on a device, one knob at a time. A kernel's speed depends on what those
// before it leave in the caches, so candidates are timed within the whole model: each round gives every kind of kernel
// one, and races the model that results against the best so far.

#include <deque>

#include "compiler/driver/compile.h"
#include "runtime/session/context.h"

namespace rlxc {

class Tuner {
 public:
  // It starts from what the compilation's records say.
  Tuner(const Compilation& compilation, const Device& device, Target target, Arrays inputs);

  bool run_round();  // False if there was nothing left to try.
  const Tuning& best() const { return best_; }
  std::pair<double, double> compare_with_defaults();  // Seconds for a run: with the defaults, and with the best.

  int tried = 0, kept = 0;
  std::vector<std::string> faults;  // Of the candidates that gave other numbers, or did not run.

 private:
  struct Kind {
    std::string key;
    const Group* group;
    std::vector<size_t> steps = {};  // Of `main`.
    std::deque<std::pair<std::string, int>> untried = {};
    std::set<std::string> seen = {};  // The launches that have been timed.
  };
  struct Candidate {
    Kind* kind;
    Knobs::Values knobs;
  };
  struct Contestant {
    Contestant(const Tuner& tuner, const Tuning& tuning);
    Model model;
    Context context{model};
  };
  using Laps = std::vector<std::vector<Interval>>;

  std::optional<std::string> describe_launch(const Kind& kind, Knobs& knobs) const;
  void offer_neighbours(Kind& kind);
  std::optional<Candidate> next_candidate(Kind& kind);
  void check_outputs(Contestant& contestant) const;
  std::pair<Laps, Laps> race(Contestant& first, Contestant& second) const;
  void try_together(std::span<const Candidate> candidates);

  const Compilation& compilation_;
  const Device& device_;
  Target target_;
  Arrays inputs_;
  Bindings bindings_;
  std::vector<Array> expected_;
  std::deque<Kind> kinds_;
  Tuning best_;
  std::unique_ptr<Contestant> leader_;
};

}  // namespace rlxc
