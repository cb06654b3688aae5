#include "compiler/check/slack.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/graph/evaluate.h"
#include "compiler/graph/quantized.h"

namespace rlxc {
namespace {

constexpr double kByteSlack = 2.0 / 127;  // Of the largest size in a block: two steps.
constexpr double kWinogradSlack = 1e-5;   // Of a tensor's largest size.

double underflow_of(DType dtype) { return dtype == DType::F16 ? 0x1p-23 : dtype == DType::F64 ? 0x1p-1021 : 0x1p-125; }

bool is_product(OpKind op) { return op == OpKind::MatMul || op == OpKind::Conv || op == OpKind::DepthwiseConv; }

double size_at(const ExactArray& x, size_t i) {
  const double size = std::abs(x.elements[i].as_real(x.dtype));
  return std::isfinite(size) ? size : 0;
}

double slack_at(const ExactArray& x, size_t i) { return x.slack.empty() ? 0 : x.slack[i]; }

double largest_size(const ExactArray& x, size_t first, size_t end) {
  double largest = 0;
  for (size_t i = first; i < end; ++i) largest = std::max(largest, size_at(x, i));
  return largest;
}

// What rounding to bytes adds, in blocks along each row.
std::vector<double> slack_of_bytes(const ExactArray& x) {
  std::vector<double> slack(x.elements.size());
  for (size_t first = 0, end = 0; first < slack.size(); first = end) {
    const size_t row = x.shape.back();
    end = std::min<size_t>(first + kBlockSize, (first / row + 1) * row);
    std::fill(slack.data() + first, slack.data() + end, kByteSlack * largest_size(x, first, end));
  }
  return slack;
}

template <class Function>
ExactArray squares_like(const ExactArray& x, Function root) {
  ExactArray squares{DType::F64, x.shape, std::vector<Scalar>(x.elements.size())};
  for (size_t i = 0; i < x.elements.size(); ++i) squares.elements[i].real = std::pow(root(i), 2);
  return squares;
}

// The slack of one node's result.
class Propagation {
 public:
  Propagation(const Graph& graph, const Node& node, const Evaluation& e, const ExactArray& y,
              const Arithmetic& arithmetic)
      : graph_(graph), node_(node), e_(e), y_(y), arithmetic_(arithmetic), slack_(y.elements.size()) {}

  std::vector<double> finish() {
    using enum OpKind;
    if (slack_.empty() || node_.op == Equal || node_.op == Sort || node_.op == Suppress || e_.attributes.is_paired() ||
        e_.attributes.has_quads())
      return {};
    if (is_product(node_.op)) {
      multiply();
    } else if (is_combining(node_.op) && e_.attributes.combine() == Add) {
      sum();
    } else if (node_.has_layout<Int8Blocks>()) {
      add([&, bytes = slack_of_bytes(e_[0])](size_t i) { return std::hypot(bytes[i], slack_at(e_[0], i)); });
    } else if (node_.op == Fourier) {
      share_within_signals();
    } else if (node_.op == ToTiles || node_.op == FromTiles) {
      share_within_tiles(e_[0]);
    } else {
      probe();
    }
    if (rounds(graph_, node_)) add([&](size_t i) { return own_rounding(size_at(y_, i)); });
    return std::ranges::all_of(slack_, [](double slack) { return slack == 0; }) ? std::vector<double>()
                                                                                : std::move(slack_);
  }

 private:
  // Independent errors add as squares. A NaN or an infinity must be matched exactly.
  template <class Function>
  void add(const Function& more) {
    for (size_t i = 0; i < slack_.size(); ++i) {
      if (std::isfinite(y_.elements[i].real))
        slack_[i] = std::hypot(slack_[i], std::isnan(more(i)) ? HUGE_VAL : more(i));
    }
  }

  double own_rounding(double size) const {
    if (size == 0) return 0;
    const double growth = node_.op == OpKind::Pow ? 1 + std::abs(std::log(size)) : 1;
    return size * growth * rounding_of(y_.dtype) + underflow_of(y_.dtype);
  }

  // Of adding up so many terms, as a share of their size. Sums are at least f32.
  double accumulation(double terms) const {
    return is_float(y_.dtype) ? std::sqrt(terms) * rounding_of(is_half(y_.dtype) ? DType::F32 : y_.dtype) / 4 : 0;
  }

  bool is_index(size_t input) const {
    if (node_.overwritten()) return input >= 2;
    return (node_.op == OpKind::Gather || node_.op == OpKind::Paged || node_.op == OpKind::Scatter) && input == 1;
  }

  // The operator, in f64, on other operands.
  ExactArray applied_to(const std::vector<ExactArray>& operands) const {
    Evaluation e = e_;
    e.dtype = DType::F64;
    for (size_t i = 0; i < operands.size(); ++i) e.inputs[i] = &operands[i];
    return evaluate_primitive(node_.op, e);
  }

  void add_roots(const ExactArray& squares) {
    add([&](size_t i) { return std::sqrt(squares.elements[i].real); });
  }

  void share_within_tiles(const ExactArray& x) {
    add([shared = kWinogradSlack * largest_size(x, 0, x.elements.size())](size_t /*i*/) { return shared; });
  }

  // Every frequency takes in all of its signal, which each of the passes rounds.
  void share_within_signals() {
    const ExactArray& x = e_[0];
    const size_t length = 2 * x.shape.back(), bins = 2 * y_.shape.back();
    const double in_passes = accumulation(std::log2(length)) * 4;
    std::vector<double> shared(slack_.size() / bins);
    for (size_t i = 0; i < x.elements.size(); ++i) {
      shared[i / length] = std::hypot(shared[i / length], slack_at(x, i), in_passes * size_at(x, i));
    }
    add([&](size_t i) { return shared[i / bins]; });
  }

  void multiply() {
    const ExactArray &a = e_[0], &b = e_[1];
    const double in_sum = accumulation(static_cast<double>(b.shape[b.shape.size() - 2]));
    const bool is_real = is_float(y_.dtype);
    const double in_term = in_sum + (is_real ? 2 * rounding_of(arithmetic_.operands) : 0);
    const bool is_quantized =
        is_real && arithmetic_.quantizes && node_.op == OpKind::MatMul && graph_[node_.inputs[1]].is_constant;
    const std::vector<double> bytes = is_quantized ? slack_of_bytes(a) : std::vector<double>(a.elements.size());
    add_roots(applied_to(
        {squares_like(a, [&](size_t i) { return std::hypot(slack_at(a, i), bytes[i], in_term * size_at(a, i)); }),
         squares_like(b, [&](size_t i) { return size_at(b, i) + slack_at(b, i); })}));
    if (!b.slack.empty()) {
      add_roots(applied_to({squares_like(a, [&](size_t i) { return size_at(a, i); }),
                            squares_like(b, [&](size_t i) { return b.slack[i]; })}));
    }
    add([&](size_t i) { return in_sum * size_at(y_, i); });
    if (is_real && arithmetic_.uses_winograd && node_.op == OpKind::Conv && e_.attributes.window().window == Ints{3, 3})
      share_within_tiles(y_);
  }

  void sum() {
    const auto sum_of_squares = [&](double (*root)(const ExactArray&, size_t)) {
      std::vector<ExactArray> operands;
      operands.reserve(e_.inputs.size());
      for (const ExactArray* x : e_.inputs)
        operands.push_back(is_index(operands.size()) ? *x : squares_like(*x, [&](size_t i) { return root(*x, i); }));
      return applied_to(operands);
    };
    add_roots(sum_of_squares(slack_at));
    const ExactArray sizes = sum_of_squares(size_at),
                     counts = sum_of_squares([](const ExactArray&, size_t) { return 1.0; });
    add([&](size_t i) {
      return accumulation(counts.elements[i].real) * (std::sqrt(sizes.elements[i].real) + size_at(y_, i));
    });
  }

  // An operand at one end of its slack. The factors of a product all grow, or all shrink.
  ExactArray shifted(ExactArray x, int side) const {
    const bool by_size = is_combining(node_.op) && e_.attributes.combine() == OpKind::Mul;
    for (size_t i = 0; i < x.elements.size(); ++i) {
      Scalar& element = x.elements[i];
      if (is_float(x.dtype)) {
        element.real += side * (by_size ? std::copysign(x.slack[i], element.real) : x.slack[i]);
      } else if (x.slack[i] > 0) {
        const auto step = static_cast<uint64_t>(std::min(std::ceil(x.slack[i]), 0x1p62));
        element = x.dtype == DType::Bool ? Scalar{.integer = side > 0}
                                         : Scalar::of(x.dtype, static_cast<int64_t>(element.integer + side * step));
      }
    }
    return x;
  }

  // What moves or picks elements, or maps each by itself, strays furthest at the ends of each operand's slack.
  void probe() {
    std::set<const ExactArray*> probed;
    for (size_t input = 0; input < e_.inputs.size(); ++input) {
      const ExactArray* x = e_.inputs[input];
      if (x->slack.empty() || is_index(input) || !probed.insert(x).second) continue;
      std::vector<double> furthest(slack_.size());
      for (const int side : {-1, 1}) {
        const ExactArray end = shifted(*x, side);
        Evaluation e = e_;
        std::ranges::replace(e.inputs, x, &end);
        const ExactArray there = evaluate_primitive(node_.op, e);
        // A NaN, such as the root of a square that has been shifted below 0, is passed over.
        for (size_t i = 0; i < furthest.size(); ++i)
          furthest[i] =
              std::fmax(furthest[i], std::abs(there.elements[i].as_real(y_.dtype) - y_.elements[i].as_real(y_.dtype)));
      }
      add([&](size_t i) { return furthest[i]; });
    }
  }

  const Graph& graph_;
  const Node& node_;
  const Evaluation& e_;
  const ExactArray& y_;
  const Arithmetic& arithmetic_;
  std::vector<double> slack_;
};

}  // namespace

std::vector<ExactArray> evaluate_with_slack(const Graph& graph, const Arrays& inputs, const Arithmetic& arithmetic) {
  return evaluate_exactly(graph, inputs,
                          [&](const Graph& decomposed, const Node& node, const Evaluation& e, ExactArray& y) {
                            y.slack = Propagation(decomposed, node, e, y, arithmetic).finish();
                          });
}

}  // namespace rlxc
