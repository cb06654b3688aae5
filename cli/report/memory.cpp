#include <algorithm>

#include "cli/report/figures.h"
#include "cli/report/html.h"
#include "runtime/session/model.h"

namespace rlxc::cli {
namespace {

// In pixels.
constexpr double kHighestSlot = 90, kLowestSlot = 24, kLowestBar = 3, kNarrowestDispatch = 1.5;

struct Lifetime {
  size_t first, last;  // Dispatches.
};

std::map<int, Lifetime> arena_lifetimes(const Executable& executable, const Bindings& bindings) {
  std::map<int, Lifetime> lifetimes;
  for (size_t step = 0; step < executable.main.size(); ++step) {
    for (const int id : choose_variant(executable.main[step], bindings).buffers()) {
      if (executable.values[id].storage != Executable::Storage::Arena) continue;
      lifetimes.try_emplace(id, Lifetime{step, step}).first->second.last = step;
    }
  }
  for (const auto& [name, id] : executable.outputs) {
    if (lifetimes.contains(id)) lifetimes[id].last = executable.main.size() - 1;
  }
  return lifetimes;
}

std::string dispatch_axis(size_t steps) {
  size_t stride = 1;
  for (int i = 0; steps > 8 * stride; ++i) stride = i % 3 == 1 ? stride / 2 * 5 : stride * 2;
  std::string ticks;
  for (size_t step = 0; step < steps && (step == 0 || step + stride / 3 < steps); step += stride) {
    ticks += fmt::format(R"(<line class="tick" x1="{0:.2f}%" x2="{0:.2f}%" y2="16"/>)"
                         R"(<text x="{0:.2f}%" y="15" dx="3">{1}</text>)",
                         100.0 * step / steps, step);
  }
  return fmt::format(R"(<div><span>dispatch</span><svg height="20">{}</svg></div>)", ticks);
}

}  // namespace

std::string memory_figure(const std::vector<TimedKernel>& kernels, const Benchmark& benchmark) {
  const Executable& executable = benchmark.executable;
  const int64_t arena = arena_bytes(executable, benchmark.bindings);
  if (arena == 0) return "<p>This model needs no arena.</p>";
  const Ints slots = slot_sizes(executable, benchmark.bindings);
  const size_t steps = executable.main.size();
  const int64_t largest = std::ranges::max(slots);
  const auto height_of = [&](int slot) { return kLowestSlot + (kHighestSlot - kLowestSlot) * slots[slot] / largest; };

  std::vector<std::string> bars(slots.size());
  Ints live(steps);
  for (const auto& [id, life] : arena_lifetimes(executable, benchmark.bindings)) {
    const Executable::Value& value = executable.values[id];
    const int64_t bytes = value.type.bytes().evaluate(benchmark.bindings);
    for (size_t step = life.first; step <= life.last; ++step) live[step] += bytes;
    if (bytes == 0) continue;
    const Executable::Dispatch& writer = executable.main[life.first];
    const std::string name = name_of(executable, writer, choose_variant(writer, benchmark.bindings));
    const TimedKernel& kernel = *std::ranges::find(kernels, name, &TimedKernel::name);
    const double height = std::max(height_of(value.slot) * bytes / slots[value.slot], kLowestBar);
    bars[value.slot] +=
        fmt::format(R"(<a href="#{}" class="{}"><title>{}[{}], {}, in dispatches {} to {}&#10;{} for {}</title>)"
                    R"(<rect x="{:.3f}%" width="{:.3f}%" y="{:.1f}" height="{:.1f}"/></a>)"
                    "\n",
                    kernel.anchor(), kernel.colour(), value.type.dtype,
                    join(value.type.shape.evaluate(benchmark.bindings)), bytes_text(bytes), life.first, life.last,
                    escaped(name), escaped(writer.sources.empty() ? "" : writer.sources[0]), 100.0 * life.first / steps,
                    100.0 * (life.last - life.first + 0.85) / steps, height_of(value.slot) - height, height);
  }
  std::string rows;
  for (int slot = 0; slot < std::ssize(slots); ++slot) {
    rows += fmt::format(R"(<div><span>{}</span><svg class="slot" height="{:.1f}">{}</svg></div>)",
                        bytes_text(slots[slot]), height_of(slot), bars[slot]);
  }
  return fmt::format(
      R"(<figure><div class="scroll" tabindex="0"><div class="arena" style="min-width:{:.0f}px">{}{}</div></div><figcaption>)"
      "<p>The arena takes {} in {} slots. At most {} of it is live, in dispatch {}. Weights, inputs and state lie "
      "outside it.</p><p>A row is a slot, with its size beside it; heights are not to scale. A bar is a value, from "
      "the dispatch that "
      "writes it to the last that reads it. It has its kernel's colour, and the part of the row's height that it "
      "fills.</p></figcaption></figure>",
      kNarrowestDispatch * steps, rows, dispatch_axis(steps), bytes_text(arena), slots.size(),
      bytes_text(std::ranges::max(live)), std::ranges::max_element(live) - live.begin());
}

}  // namespace rlxc::cli
