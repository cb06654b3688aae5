#include "compiler/graph/gradients.h"

#include <cmath>
#include <numeric>

#include "compiler/graph/evaluate.h"
#include "compiler/passes/backward.h"
#include "runtime/base/difference.h"
#include "tests/support.h"

namespace rlxc {
namespace {

// A function of float inputs of these shapes.
struct Differentiable {
  std::string name;
  std::vector<Ints> shapes;
  std::function<Tensor(const std::vector<Tensor>&)> build;

  Graph graph(DType dtype) const {
    Graph g;
    std::vector<Tensor> x;
    x.reserve(shapes.size());
    for (const Ints& shape : shapes) x.push_back(g.input(std::to_string(x.size()), {dtype, Shape::of(shape)}));
    g.output("y", build(x));
    g.remove_dead_nodes();
    return g;
  }
};

// -1, 2, -2, 1, 4, 0...: they repeat, and reach beyond small tables at both ends.
Tensor scattered_rows(Tensor x, const Shape& shape) {
  const Tensor count = iota(*x.graph, {shape.elements()}, 0);
  return reshape(make(OpKind::Rem, {count * 3 + 1, like(count, 7)}) + -2, shape);
}

std::vector<Differentiable> differentiables() {
  using enum OpKind;
  using X = const std::vector<Tensor>&;
  std::vector<Differentiable> all;
  const auto plain = [&](OpKind op, const std::vector<Ints>& shapes, const Attributes& attributes = {}) {
    all.push_back({fmt::format("{} {}", op, all.size()), shapes, [=](X x) { return make(op, x, attributes); }});
  };
  for (const OpKind op : {Neg, Abs, Exp, Tanh, Erf, Sin, Cos, Sigmoid, Silu, Gelu, GeluTanh, Softmax})
    plain(op, {{2, 5}});
  for (const OpKind op : {Add, Sub, Mul, Div, Rem, Min, Max}) plain(op, {{2, 1, 3}, {4, 1}});
  for (const OpKind op : {LayerNorm, RmsNorm}) plain(op, {{2, 5}}, NormAttrs{0.1});
  for (const OpKind op : {Sqrt, Log})
    all.push_back({to_string(op), {{5}}, [=](X x) { return make(op, {x[0] + 1.5}); }});
  for (const OpKind op : {Floor, Round}) all.push_back({to_string(op), {{5}}, [=](X x) { return make(op, x) * x[0]; }});
  all.push_back({"pow", {{2, 3}, {3}}, [](X x) { return make(Pow, {x[0] + 1.5, x[1] * 3}); }});
  all.push_back({"relu", {{9}}, [](X x) { return maximum(x[0], like(x[0], 0)); }});
  all.push_back(
      {"a NaN that is not chosen", {{9}, {}}, [](X x) { return select(x[0] < like(x[0], 0), x[1], sqrt(x[0])); }});

  plain(Reshape, {{2, 6}}, ShapeAttrs{{3, 4}});
  plain(Transpose, {{2, 3, 4}}, TransposeAttrs{{1, 2, 0}});
  plain(Broadcast, {{3, 1}}, ShapeAttrs{{2, 3, 4}});
  plain(Slice, {{7, 8, 2}}, SliceAttrs{.shape = {3, 3, 2}, .starts = {1, 7, 1}, .steps = {2, -3, -1}});
  plain(Pad, {{3, 4}, {}}, PadAttrs{.shape = {6, 2}, .starts = {-2, 1}});
  plain(Concat, {{2, 3}, {2, 1}, {2, 2}}, AxisAttrs{1});
  plain(Pack, {{2, 3}}, PackAttrs{{16}});
  plain(Rope, {{2, 3, 4}, {3, 4}, {3, 1}});
  plain(Rope, {{3, 4}, {4}, {3, 4}});
  all.push_back({"gather", {{2, 3, 2}}, [](X x) { return gather(x[0], scattered_rows(x[0], {2, 4}), 1); }});
  for (const OpKind op : {Add, Update, Min, Max}) {
    all.push_back({"scatter " + to_string(op), {{2, 4, 3}, {2, 9, 3}}, [=](X x) {
                     return scatter(x[0], scattered_rows(x[0], {1, 9, 3}), x[1], op);
                   }});
  }

  for (const OpKind op : {Add, Mul, Min, Max}) plain(Reduce, {{2, 3, 2}}, ReduceAttrs{{0, 2}, op});
  for (const OpKind op : {Add, Mul}) plain(Scan, {{2, 5, 2}}, ScanAttrs{1, op});
  plain(Fourier, {{3, 2, 5}}, CountAttrs{3});
  plain(MatMul, {{2, 3, 4}, {4, 17}});
  plain(MatMul, {{2, 1, 3, 17}, {3, 17, 2}});
  all.push_back({"linear", {{2, 3, 4}, {19, 4}}, [](X x) { return matmul(x[0], transpose(x[1], {1, 0})); }});
  plain(Attention, {{2, 2, 3, 4}, {2, 1, 5, 4}, {2, 1, 5, 2}, {3, 5}}, AttentionAttrs{.scale = 0.7, .has_mask = true});
  plain(Attention, {{2, 3, 4}, {2, 5, 4}, {2, 5, 2}, {2, 1, 1}}, AttentionAttrs{.has_sinks = true, .soft_cap = 0.8});
  all.push_back({"attention that hides keys", {{3, 4}, {5, 4}, {5, 2}}, [](X x) {
                   Graph& g = *x[0].graph;
                   const Tensor mask =
                       select(iota(g, {3, 5}, 1) < iota(g, {3, 5}, 0) * 3, like(x[0], 0), like(x[0], -HUGE_VAL));
                   return attention({x[0], x[1], x[2], mask, extent(g, 4)}, {.scale = 0.7, .zero_empty_rows = true});
                 }});

  for (const int64_t step : {1, 2}) {
    const WindowAttrs window{
        .shape = {3, 4}, .starts = {-1, -2}, .steps = {step, 1}, .window = {2, 3}, .dilations = {1, 2}};
    plain(Conv, {{2, 4, 5, 4}, {2, 12, 3}}, ConvAttrs{window});
    plain(DepthwiseConv, {{2, 4, 5, 3}, {6, 3}}, window);
    for (const OpKind op : {Add, Min, Max}) plain(Pool, {{2, 4, 5, 2}}, PoolAttrs{window, op});
  }
  return all;
}

// Compares `backward` with central differences of the output's sum, weighted by the gradient that it is given.
void check_by_differences(const Graph& model, Arrays inputs, double step = 1e-6, double tolerance = 1e-6) {
  const std::shared_ptr<const Graph> backward = backward_of(model);
  inputs.merge(test::random_inputs(*backward));
  const std::vector<double> weights = test::values(inputs.at("y.grad"));
  const auto loss_with = [&](const Array& x, int64_t i, double value) {
    x.set(i, {.real = value});
    const std::vector<double> y = test::values(evaluate(model, inputs)[0]);
    return std::inner_product(y.begin(), y.end(), weights.begin(), 0.0);
  };
  const std::vector<Array> gradients = evaluate(*backward, inputs);
  REQUIRE(gradients.size() + 1 == inputs.size());
  for (size_t position = 0; position < gradients.size(); ++position) {
    const Array& x = inputs.at(std::to_string(position));
    REQUIRE(gradients[position].shape == x.shape);
    double worst = 0;
    for (int64_t i = 0; i < x.size(); ++i) {
      const double at = x.get(i).real, above = loss_with(x, i, at + step), below = loss_with(x, i, at - step);
      x.set(i, {.real = at});
      const double slope = (above - below) / (2 * step);
      const double error = std::abs(gradients[position].get(i).real - slope) / std::max(std::abs(slope), 1.0);
      worst = std::isnan(worst) || worst > error ? worst : error;
    }
    CHECK_MESSAGE(worst <= tolerance, "input ", position);
  }
}

}  // namespace

TEST_CASE("every derivative agrees with finite differences") {
  std::set<OpKind> seen = {OpKind::Cast};
  for (const Differentiable& function : differentiables()) {
    INFO(function.name);
    const Graph model = function.graph(DType::F64);
    for (const Node& node : model.nodes) seen.insert(node.op);
    check_by_differences(model, {});
  }
  const Differentiable narrowing{"cast", {{5}}, [](auto& x) { return cast(x[0] * 3, DType::F32); }};
  check_by_differences(narrowing.graph(DType::F64), {}, 0.5);
  for (int op = 0; op <= static_cast<int>(OpKind::Custom); ++op) {
    const auto kind = static_cast<OpKind>(op);
    CHECK_MESSAGE((!info(kind).derivative || seen.contains(kind)), to_string(kind), " has a rule and no test");
  }
}

TEST_CASE("the derivative of a product divides by no zero") {
  for (const OpKind op : {OpKind::Reduce, OpKind::Scan}) {
    const Differentiable product{"", {{3, 4}}, [=](auto& x) {
                                   return op == OpKind::Scan ? scan(x[0], OpKind::Mul, 1)
                                                             : reduce(x[0], OpKind::Mul, {1});
                                 }};
    check_by_differences(product.graph(DType::F64),
                         {{"0", test::array(DType::F64, {3, 4}, {2, 0, 3, 4, 0, 2, 0, 5, 2, 3, 4, 0})}});
  }
}

TEST_CASE("the kernels of the derivatives that move, sum or slide agree with the evaluator") {
  for (const Differentiable& function : differentiables()) {
    const Graph model = function.graph(DType::F32);
    if (info(model[model.outputs[0].node].op).role == Role::Elementwise) continue;
    INFO(function.name);
    const std::shared_ptr<const Graph> backward = backward_of(model);
    const Arrays inputs = test::random_inputs(*backward);
    const Model compiled = test::compile(*backward);
    Context context(compiled);
    const std::span<const Array> got = context.run(inputs);
    for (size_t i = 0; const Array& expected : evaluate(*backward, inputs))
      CHECK(compare(got[i++], expected).error <= 1e-5);
  }
}

TEST_CASE("an operator with no derivative is named, unless no gradient passes through it") {
  Graph g;
  const Tensor x = g.input("x", {DType::F32, {4}});
  const auto running_maximum = [&](Tensor of) { return scan(of, OpKind::Max, 0); };
  g.source = "peaks";
  g.output("y", x * running_maximum(cast(iota(g, {4}, 0), DType::F32)));
  CHECK(backward_of(g)->outputs.size() == 1);
  g.output("z", running_maximum(x));
  CHECK_FAILS_WITH(backward_of(g), "scan 'peaks': it has no derivative");
}

}  // namespace rlxc
