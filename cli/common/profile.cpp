#include "cli/common/profile.h"
#include "runtime/base/output_file.h"

#include <algorithm>

namespace rlxc::cli {
namespace {

constexpr size_t kSourcesShown = 3;

struct Row {
  std::string kernel;
  size_t calls = 0, launches = 0;
  double seconds = 0, flops = 0, bytes = 0;
  std::vector<std::string> sources;
};

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

Profile::Profile(const Executable& executable, Context& context, const Arrays& inputs, int runs)
    : executable_(executable), runs_(runs, std::vector<Interval>(executable.main.size())) {
  for (std::vector<Interval>& times : runs_) context.run(inputs, times);
  work_ = context.work();
}

std::string Profile::kernel_name(size_t step) const {
  return name_of(executable_, executable_.main[step], *work_[step].variant);
}

Json Profile::kernels() const {
  std::vector<Row> rows;
  for (size_t step = 0; step < executable_.main.size(); ++step) {
    const Executable::Dispatch& dispatch = executable_.main[step];
    const Context::Work& work = work_[step];
    if (work.calls == 0) continue;
    const auto known = std::ranges::find(rows, kernel_name(step), &Row::kernel);
    Row& row = known == rows.end() ? rows.emplace_back(Row{kernel_name(step)}) : *known;
    std::vector<double> seconds(runs_.size());
    std::ranges::transform(runs_, seconds.begin(),
                           [&](const auto& times) { return times[step].end - times[step].start; });
    row.calls += work.calls;
    row.launches += work.launches;
    row.seconds += median(seconds);
    row.flops += work.flops;
    row.bytes += work.bytes;
    row.sources.insert(row.sources.end(), dispatch.sources.begin(), dispatch.sources.end());
  }
  std::ranges::sort(rows, std::greater(), &Row::seconds);
  Json kernels = Json::array();
  for (const Row& row : rows) {
    const double nanoseconds = std::max(row.seconds * 1e9, 1.0);
    kernels.push_back({{"name", row.kernel},
                       {"calls", row.calls},
                       {"launches", row.launches},
                       {"ms", row.seconds * 1e3},
                       {"gflops", row.flops / nanoseconds},
                       {"gbps", row.bytes / nanoseconds},
                       {"sources", row.sources}});
  }
  return kernels;
}

std::string Profile::table() const {
  const Json rows = kernels();
  double total = 1e-9;
  for (const Json& row : rows) total += row["ms"].get<double>();
  size_t width = 20;
  for (const Json& row : rows) width = std::max(width, row["name"].get<std::string>().size());
  std::string text = fmt::format("{:<{}} {:>5} {:>9} {:>6} {:>8} {:>7}  {}\n", "kernel", width, "calls", "ms", "share",
                                 "GFLOP/s", "GB/s", "source nodes");
  for (const Json& row : rows) {
    std::vector<std::string> sources = row["sources"];
    const std::string more =
        sources.size() > kSourcesShown ? fmt::format(" and {} more", sources.size() - kSourcesShown) : "";
    sources.resize(std::min(sources.size(), kSourcesShown));
    const double ms = row["ms"], gflops = row["gflops"];
    text += fmt::format("{:<{}} {:>5} {:>9.3f} {:>5.1f}% {:>8} {:>7.1f}  {}{}\n", row["name"].get<std::string>(), width,
                        row["calls"].get<int>(), ms, 100 * ms / total, gflops > 0 ? fmt::format("{:.1f}", gflops) : "-",
                        row["gbps"].get<double>(), join(sources, " ", quote), more);
  }
  return text;
}

void Profile::write_trace(const std::string& path) const {
  Json events = Json::array();
  for (size_t step = 0; step < work_.size(); ++step) {
    if (work_[step].calls == 0) continue;
    const auto [start, end] = runs_.back()[step];
    events.push_back({{"name", kernel_name(step)},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", start * 1e6},
                      {"dur", (end - start) * 1e6},
                      {"args", {{"sources", executable_.main[step].sources}}}});
  }
  write_file(path, json_text({{"traceEvents", events}}));
}

}  // namespace rlxc::cli
