// Places are percentages, so the plot fills any width while its text keeps its size.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "cli/report/figures.h"
#include "cli/report/html.h"

namespace rlxc::cli {
namespace {

// A briefer kernel's rates are mostly the clock's noise, or those of a dispatch that had nothing to do.
constexpr double kLeastMillisecondsForRoof = 0.01;

// A logarithmic axis over whole powers of ten, with some room at both ends.
struct Axis {
  explicit Axis(const std::vector<double>& values)
      : low(static_cast<int>(std::floor(std::log10(std::ranges::min(values) / 1.3)))),
        high(static_cast<int>(std::ceil(std::log10(std::ranges::max(values) * 1.3)))) {}

  double percent(double value) const { return 100 * (std::log10(value) - low) / (high - low); }

  int low, high;
};

Ceilings best_rates(const std::vector<TimedKernel>& kernels) {
  const auto best = [&](double TimedKernel::* rate) {
    double most = 0;
    for (const TimedKernel& kernel : kernels) {
      if (kernel.ms >= kLeastMillisecondsForRoof * kernel.calls || most == 0) most = std::max(most, kernel.*rate);
    }
    return most;
  };
  return {best(&TimedKernel::gflops), best(&TimedKernel::gbps)};
}

std::string grid_lines(const Axis& x, const Axis& y) {
  std::string svg;
  for (int power = x.low; power <= x.high; ++power) {
    svg += fmt::format(R"(<line class="grid" x1="{0:.2f}%" x2="{0:.2f}%" y2="100%"/>)"
                       R"(<text x="{0:.2f}%" y="100%" dy="16" text-anchor="middle">{1:g}</text>)",
                       x.percent(std::pow(10, power)), std::pow(10, power));
  }
  for (int power = y.low; power <= y.high; ++power) {
    svg += fmt::format(R"(<line class="grid" y1="{0:.2f}%" y2="{0:.2f}%" x2="100%"/>)"
                       R"(<text y="{0:.2f}%" dx="-6" dy="4" text-anchor="end">{1:g}</text>)",
                       100 - y.percent(std::pow(10, power)), std::pow(10, power));
  }
  return svg + R"(<text y="-14" x="-40">GFLOP/s</text>)"
               R"(<text x="50%" y="100%" dy="36" text-anchor="middle">operations per byte</text>)";
}

std::string roof_lines(const Ceilings& roof, const char* style, const Axis& x, const Axis& y) {
  const double start = std::max(std::pow(10, x.low), std::pow(10, y.low) / roof.gbps);
  return fmt::format(R"(<line class="{0}" x1="{1:.2f}%" y1="{2:.2f}%" x2="{3:.2f}%" y2="{4:.2f}%"/>)"
                     R"(<line class="{0}" x1="{3:.2f}%" y1="{4:.2f}%" x2="100%" y2="{4:.2f}%"/>)",
                     style, x.percent(start), 100 - y.percent(start * roof.gbps), x.percent(roof.gflops / roof.gbps),
                     100 - y.percent(roof.gflops));
}

std::string dot(const TimedKernel& kernel, const Axis& x, const Axis& y) {
  const double intensity = kernel.gflops / kernel.gbps;
  const bool is_numbered = kernel.rank <= TimedKernel::kColours;
  const double left = x.percent(intensity), top = 100 - y.percent(kernel.gflops);
  return fmt::format(
      R"(<a href="#{}" class="{}"><title>{}: {:.1f}% of the time, {} GFLOP/s, {} operations per byte</title>)"
      R"(<circle cx="{:.2f}%" cy="{:.2f}%" r="{:.1f}"/>{}</a>)",
      kernel.anchor(), kernel.colour(), escaped(kernel.name), 100 * kernel.share, figure_text(kernel.gflops),
      figure_text(intensity), left, top, std::max(is_numbered ? 7.0 : 3.5, 18 * std::sqrt(kernel.share)),
      is_numbered ? fmt::format(R"(<text x="{:.2f}%" y="{:.2f}%" dy="4">{}</text>)", left, top, kernel.rank) : "");
}

}  // namespace

std::string roofline_figure(const std::vector<TimedKernel>& kernels, const std::optional<Ceilings>& given) {
  std::vector<TimedKernel> plotted;
  std::ranges::copy_if(kernels, std::back_inserter(plotted), [](auto& one) { return one.gflops > 0 && one.gbps > 0; });
  constexpr const char* kCounted = "Operations are counted only in matmuls, convolutions and attention";
  if (plotted.empty())
    return fmt::format("<p>{}, and this model has none. The table has each kernel's GB/s.</p>", kCounted);

  const Ceilings roof = given.value_or(best_rates(kernels));
  std::vector<double> intensities = {roof.gflops / roof.gbps}, rates = {roof.gflops};
  double share = 0;
  for (const TimedKernel& kernel : plotted) {
    intensities.push_back(kernel.gflops / kernel.gbps);
    rates.push_back(kernel.gflops);
    share += kernel.share;
  }
  const Axis x(intensities), y(rates);
  const std::string origin =
      given ? "as given with <code>--ceilings</code>. rlxc has not checked them."
            : "the best rates that kernels reached here, leaving out any under 10&nbsp;&micro;s a call. <b>They are "
              "not the "
              "hardware's limits</b>, which may be far higher. Give those with <code>--ceilings GFLOPS,GBPS</code>.";
  return fmt::format(
      R"(<figure><div class="plot"><svg role="img" aria-label="Roofline plot">{}{}{}</svg></div><figcaption>)"
      "<p>The roof is at {} GFLOP/s and {} GB/s: {}</p><p>Dots are numbered as in the table, and larger ones take more "
      "time. {}, so {} of {} kernels are here, with {:.0f}% of the time. Bytes count each buffer once, whether it came "
      "from memory or a cache.</p></figcaption></figure>",
      grid_lines(x, y), roof_lines(roof, given ? "roof" : "roof reached", x, y),
      join(plotted | std::views::reverse, "\n", [&](const TimedKernel& kernel) { return dot(kernel, x, y); }),
      figure_text(roof.gflops), figure_text(roof.gbps), origin, kCounted, plotted.size(), kernels.size(), 100 * share);
}

}  // namespace rlxc::cli
