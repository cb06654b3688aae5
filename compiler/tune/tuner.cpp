#include "compiler/tune/tuner.h"

#include <algorithm>
#include <chrono>

#include "compiler/check/slack.h"
#include "compiler/driver/kernel_set.h"
#include "compiler/kernel/lower.h"
#include "runtime/base/difference.h"

namespace rlxc {
namespace {

constexpr size_t kFewestLaps = 7, kMostLaps = 200;
constexpr std::chrono::milliseconds kRaceTime{400};
// A candidate must be this much quicker in three laps of four, so that noise seldom crowns one.
constexpr double kWinningRatio = 0.98, kWinningShare = 0.75;

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size()))];
}

double seconds_in(const std::vector<Interval>& lap, const std::vector<size_t>& steps) {
  double total = 0;
  for (const size_t step : steps) total += lap[step].end - lap[step].start;
  return total;
}

}  // namespace

Tuner::Contestant::Contestant(const Tuner& tuner, const Tuning& tuning)
    : model(tuner.compilation_.build(tuner.target_, tuning), tuner.compilation_.weights(), tuner.device_) {
  context.fix_draw(Draw());
}

Tuner::Tuner(const Compilation& compilation, const Device& device, Target target, Arrays inputs)
    : compilation_(compilation),
      device_(device),
      target_(std::move(target)),
      inputs_(std::move(inputs)),
      best_(compilation.tuning_for(target_)),
      leader_(std::make_unique<Contestant>(*this, Tuning())) {
  target_.precision = compilation.precision();
  for (const Array& output : leader_->context.run(inputs_)) {
    expected_.push_back({output.dtype, output.shape, Blob::copy(output.data.view())});
  }
  bindings_ = leader_->context.bindings();
  if (!best_.empty()) leader_.reset();

  std::map<std::string, Kind*> known;
  for (size_t step = 0; const Group& group : compilation.groups()) {
    if (group.is_init) continue;
    const auto [entry, is_new] = known.try_emplace(tuning_key(compilation.graph(), group));
    if (is_new) offer_neighbours(*(entry->second = &kinds_.emplace_back(Kind{entry->first, &group})));
    entry->second->steps.push_back(step++);
  }
}

// Knobs that give equal text make no difference for these inputs. Those that do not fit the device give none.
std::optional<std::string> Tuner::describe_launch(const Kind& kind, Knobs& knobs) const try {
  std::string text;
  std::set<const Program*> lowered;
  const std::vector<Variant> variants =
      compilation_.backend().schedule(compilation_.graph(), *kind.group, target_, knobs);
  for (const Variant& variant : variants) {
    const bool is_chosen = text.empty() && variant.when.holds(bindings_);
    for (const Scheduled& launch : variant.launches) {
      if (lowered.insert(launch.program.get()).second) lower_for_emit(*launch.program, target_);
      if (!is_chosen) continue;
      text += fmt::format("{} {} {}\n", content_hash(*launch.program), join(launch.grid.evaluate(bindings_)),
                          join(launch.scalars.evaluate(bindings_)));
    }
  }
  return text;
} catch (const Error&) {
  return {};
}

void Tuner::offer_neighbours(Kind& kind) {
  Knobs knobs{best_.contains(kind.key) ? best_[kind.key] : Knobs::Values()};
  kind.seen.insert(describe_launch(kind, knobs).value_or(""));
  for (const auto& [name, options] : knobs.offered) {
    for (const int value : options) kind.untried.emplace_back(name, value);
  }
}

std::optional<Tuner::Candidate> Tuner::next_candidate(Kind& kind) {
  for (; !kind.untried.empty(); kind.untried.pop_front()) {
    Knobs knobs{best_.contains(kind.key) ? best_[kind.key] : Knobs::Values()};
    knobs.wanted[kind.untried.front().first] = kind.untried.front().second;
    const std::optional<std::string> launch = describe_launch(kind, knobs);
    if (launch && kind.seen.insert(*launch).second) return Candidate{&kind, knobs.wanted};
  }
  return {};
}

void Tuner::check_outputs(Contestant& contestant) const {
  const double tolerance = Arithmetic(compilation_.graph(), target_).tolerance();
  for (size_t i = 0; const Array& output : contestant.context.run(inputs_)) {
    const Difference difference = compare(output, expected_[i++]);
    if (difference.error > tolerance) throw Error("{}", difference.detail).fix("nothing: the candidate is dropped");
  }
}

std::pair<Tuner::Laps, Tuner::Laps> Tuner::race(Contestant& first, Contestant& second) const {
  std::pair<Laps, Laps> laps;
  const size_t steps = first.model.executable().main.size();
  const auto end = std::chrono::steady_clock::now() + kRaceTime;
  while (laps.first.size() < kFewestLaps || (laps.first.size() < kMostLaps && std::chrono::steady_clock::now() < end)) {
    first.context.run(inputs_, laps.first.emplace_back(steps));
    second.context.run(inputs_, laps.second.emplace_back(steps));
  }
  return laps;
}

void Tuner::try_together(std::span<const Candidate> candidates) {
  Tuning tuning = best_;
  for (const auto& [kind, knobs] : candidates) tuning[kind->key] = knobs;
  std::unique_ptr<Contestant> challenger;
  try {
    challenger = std::make_unique<Contestant>(*this, tuning);
    check_outputs(*challenger);
  } catch (const Error& error) {
    challenger.reset();
    if (candidates.size() > 1) {
      try_together(candidates.first(candidates.size() / 2));
      return try_together(candidates.subspan(candidates.size() / 2));
    }
    const std::string_view cause = error.what();
    faults.push_back(fmt::format("a candidate for '{}' was dropped: {}",
                                 compilation_.graph()[candidates[0].kind->group->root()].source,
                                 cause.substr(0, cause.find('\n'))));
    return;
  }
  if (!leader_) leader_ = std::make_unique<Contestant>(*this, best_);
  const auto [old_laps, new_laps] = race(*leader_, *challenger);
  for (const auto& [kind, knobs] : candidates) {
    std::vector<double> ratios(old_laps.size());
    for (size_t i = 0; i < ratios.size(); ++i) {
      ratios[i] = (seconds_in(new_laps[i], kind->steps) + 1e-9) / (seconds_in(old_laps[i], kind->steps) + 1e-9);
    }
    if (quantile(ratios, kWinningShare) > kWinningRatio) continue;
    ++kept;
    best_[kind->key] = knobs;
    offer_neighbours(*kind);
    leader_.reset();
  }
}

bool Tuner::run_round() {
  std::vector<Candidate> candidates;
  for (Kind& kind : kinds_) {
    if (const std::optional<Candidate> candidate = next_candidate(kind)) candidates.push_back(*candidate);
  }
  tried += static_cast<int>(candidates.size());
  if (!candidates.empty()) try_together(candidates);
  return !candidates.empty();
}

std::pair<double, double> Tuner::compare_with_defaults() {
  if (!leader_) leader_ = std::make_unique<Contestant>(*this, best_);
  Contestant defaults(*this, {});
  const auto median = [](const Laps& laps) {
    std::vector<double> totals(laps.size());
    for (size_t i = 0; i < laps.size(); ++i) {
      for (const auto& [start, end] : laps[i]) totals[i] += end - start;
    }
    return quantile(totals, 0.5);
  };
  const auto [plain, tuned] = race(defaults, *leader_);
  return {median(plain), median(tuned)};
}

}  // namespace rlxc
