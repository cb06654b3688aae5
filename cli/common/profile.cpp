#include "cli/common/profile.h"
#include "runtime/base/output_file.h"

#include <algorithm>

namespace rlxc::cli {
namespace {

struct Row {
  std::string kernel;
  size_t calls = 0, launches = 0;
  double seconds = 0, flops = 0, bytes = 0;
  std::vector<std::string> sources, layers, shapes;
};

// Names that differ only in their numbers become one, as in "layers.*.mlp". Of other names, it counts the rest.
std::string summarize(const std::vector<std::string>& names) {
  const auto pieces_of = [](const std::string& name) {  // Numbers and what lies between them, in turn.
    std::vector<std::string> pieces(1);
    for (const char c : name) {
      if ((c >= '0' && c <= '9') == (pieces.size() % 2 == 1)) pieces.emplace_back();
      pieces.back() += c;
    }
    return pieces;
  };
  if (names.empty()) return "";
  std::vector<std::string> pattern = pieces_of(names[0]);
  int others = 0;
  for (const std::string& name : names) {
    const std::vector<std::string> pieces = pieces_of(name);
    bool fits = pieces.size() == pattern.size();
    for (size_t i = 0; fits && i < pieces.size(); i += 2) fits = pieces[i] == pattern[i];
    for (size_t i = 1; fits && i < pieces.size(); i += 2) pattern[i] = pieces[i] == pattern[i] ? pattern[i] : "*";
    others += !fits;
  }
  return join(pattern, "") + (others > 0 ? fmt::format(" and {} more", others) : "");
}

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

double percentile(std::vector<double> values, int percent) {
  std::ranges::sort(values);
  return values[(values.size() * percent + 99) / 100 - 1];
}

Profile::Profile(const Executable& executable, Context& context, const Arrays& inputs, int runs)
    : executable_(executable), runs_(runs, std::vector<Interval>(executable.main.size())) {
  for (std::vector<Interval>& times : runs_) context.run(inputs, times);
  work_ = context.work();
  bindings_ = context.bindings();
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
    if (!dispatch.sources.empty()) row.layers.push_back(dispatch.sources[0]);
    if (dispatch.results.empty()) continue;
    const TensorType& type = executable_.values[dispatch.results[0]].type;
    const std::string shape = fmt::format("{}[{}]", to_string(type.dtype), join(type.shape.evaluate(bindings_)));
    if (std::ranges::count(row.shapes, shape) == 0) row.shapes.push_back(shape);
  }
  std::ranges::sort(rows, std::greater(), &Row::seconds);
  Json kernels = Json::array();
  for (const Row& row : rows) {
    const double nanoseconds = std::max(row.seconds * 1e9, 1.0);
    kernels.push_back({{"name", row.kernel},
                       {"layer", summarize(row.layers)},
                       {"shape", join(row.shapes, " or ")},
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
  size_t name_width = 6, shape_width = 6;
  for (const Json& row : rows) {
    name_width = std::max(name_width, row["name"].get<std::string>().size());
    shape_width = std::max(shape_width, row["shape"].get<std::string>().size());
  }
  std::string text = fmt::format("{:<{}} {:>5} {:>9} {:>6} {:>8} {:>7}  {:<{}}  layer\n", "kernel", name_width, "calls",
                                 "ms", "share", "GFLOP/s", "GB/s", "result", shape_width);
  for (const Json& row : rows) {
    const double ms = row["ms"], gflops = row["gflops"];
    text += fmt::format("{:<{}} {:>5} {:>9.3f} {:>5.1f}% {:>8} {:>7.1f}  {:<{}}  {}\n", row["name"].get<std::string>(),
                        name_width, row["calls"].get<int>(), ms, 100 * ms / total,
                        gflops > 0 ? fmt::format("{:.1f}", gflops) : "-", row["gbps"].get<double>(),
                        row["shape"].get<std::string>(), shape_width, quote(row["layer"].get<std::string>()));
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
