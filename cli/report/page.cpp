#include "cli/report/page.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "cli/report/figures.h"
#include "cli/report/html.h"
#include "cli/report/style.h"

namespace rlxc::cli {
namespace {

std::vector<TimedKernel> timed_kernels(const Json& rows) {
  double total = 1e-9;
  for (const Json& row : rows) total += row["ms"].get<double>();
  std::vector<TimedKernel> kernels;
  for (const Json& row : rows) {
    TimedKernel kernel{row["name"],
                       static_cast<int>(kernels.size()) + 1,
                       row["calls"],
                       row["ms"],
                       row["ms"].get<double>() / total,
                       row["gflops"],
                       row["gbps"],
                       {}};
    std::set<std::string> seen = {""};
    for (const Json& source : row["sources"]) {
      if (seen.insert(source.get<std::string>()).second) kernel.sources.push_back(source);
    }
    kernels.push_back(std::move(kernel));
  }
  return kernels;
}

std::string overview(const Benchmark& benchmark, size_t kernels) {
  const Json& results = benchmark.results;
  const auto fact = [](const std::string& label, const auto& value) {
    return fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", label, value);
  };
  const auto input = [](const auto& entry) {
    return fmt::format("<code>{}: {}</code>", escaped(entry.first), entry.second.type());
  };
  const Executable& executable = benchmark.executable;
  return fmt::format(
      "<p>{}: {}</p><p>{}</p><dl>{}{}{}{}{}{}</dl>", escaped(executable.target + " " + executable.arch),
      escaped(results["device"].get<std::string>()), join(benchmark.inputs, ", ", input),
      fact(fmt::format("median run of {}", results["runs"].get<int>()), figure_text(results["median_ms"]) + " ms"),
      fact("best run", figure_text(results["min_ms"]) + " ms"), fact("dispatches", executable.main.size()),
      fact("launches", results["launches"].get<int>()), fact("kernels", kernels),
      fact("arena", bytes_text(results["arena_bytes"])));
}

std::string listing(const std::string& name, const Benchmark& benchmark) {
  if (benchmark.sources.contains(name)) return "<pre>" + escaped(benchmark.sources.at(name)) + "</pre>";
  const Executable& executable = benchmark.executable;
  const auto kernel = std::ranges::find(executable.kernels, name, &Executable::Kernel::name);
  if (kernel == executable.kernels.end()) return "<p>It is a collective, which MPI or NCCL carries out.</p>";
  const std::string& code = kernel->code;
  if (executable.target == "cuda") return "<pre>" + escaped(code) + "</pre>";
  const bool is_cpu = executable.target == "cpu";
  return fmt::format(
      "<p>The package holds {} of {} for it, and no text. A report on the original model has its {}.</p>",
      bytes_text(code.size()), is_cpu ? "machine code" : "SPIR-V", is_cpu ? "assembly" : "GLSL");
}

// A row that stands for several launches has their kernels' names, joined by '+'.
std::string listings(const std::string& names, const Benchmark& benchmark) {
  if (names.find('+') == std::string::npos) return listing(names, benchmark);
  std::string html;
  std::istringstream stream(names);
  for (std::string name; std::getline(stream, name, '+');) {
    html += fmt::format("<p><code>{}</code></p>{}", escaped(name), listing(name, benchmark));
  }
  return html;
}

std::string kernel_table(const std::vector<TimedKernel>& kernels, const Benchmark& benchmark) {
  std::string html =
      R"(<div class="row heads"><span></span><span>kernel</span><span></span><span>share</span><span>ms</span>)"
      "<span>calls</span><span>GFLOP/s</span><span>GB/s</span></div>\n";
  for (const TimedKernel& kernel : kernels) {
    html += fmt::format(
        R"(<details id="{}" class="{}"><summary class="row"><span class="rank">{}</span><span class="name">{}</span>)"
        R"(<span class="bar" style="width:{:.1f}%"></span><span>{:.1f}%</span><span>{:.3f}</span><span>{}</span>)"
        R"(<span>{}</span><span>{}</span></summary><h3>Source nodes ({})</h3><ul class="nodes">{}</ul><h3>Code</h3>{})"
        "</details>\n",
        kernel.anchor(), kernel.colour(), kernel.rank, escaped(kernel.name),
        100 * kernel.ms / std::max(kernels[0].ms, 1e-9), 100 * kernel.share, kernel.ms, kernel.calls,
        kernel.gflops > 0 ? figure_text(kernel.gflops) : "-", figure_text(kernel.gbps), kernel.sources.size(),
        join(kernel.sources, "", [](const std::string& source) { return "<li>" + escaped(source) + "</li>"; }),
        listings(kernel.name, benchmark));
  }
  return html;
}

}  // namespace

std::string report_page(const Benchmark& benchmark) {
  const std::vector<TimedKernel> kernels = timed_kernels(benchmark.results["kernels"]);
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}: rlxc bench</title>
<style>{1}</style>
</head>
<body>
<h1>{0}</h1>
{2}
<nav><a href="#time">Time by kernel</a><a href="#roofline">Roofline</a><a href="#memory">Memory plan</a></nav>
<h2 id="time">Time by kernel</h2>
<p>Dispatches are timed in separate runs, so they need not add up to a whole one. Open a row for its source nodes and code.</p>
<div>{3}</div>
<h2 id="roofline">Roofline</h2>
{4}
<h2 id="memory">Memory plan</h2>
{5}
</body>
</html>
)",
                     escaped(benchmark.model), kPageStyle, overview(benchmark, kernels.size()),
                     kernel_table(kernels, benchmark), roofline_figure(kernels, benchmark.ceilings),
                     memory_figure(kernels, benchmark));
}

}  // namespace rlxc::cli
