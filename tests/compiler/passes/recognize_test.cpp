#include <cmath>

#include "tests/support.h"

namespace rlxc {
namespace {

using enum OpKind;
using Spelling = std::function<Tensor(Tensor)>;

void check_becomes(const Spelling& spelling, const std::string& operators) {
  Graph g;
  g.output("y", spelling(g.input("x", {DType::F32, {3, 20}})));
  CHECK(test::operators_of(g) == operators);
  test::check_shapes(g);
}

Tensor erf(Tensor x) { return make(Erf, {x}); }
Tensor pow(Tensor x, double exponent) { return make(Pow, {x, like(x, exponent)}); }

struct Heads {
  Graph g;
  Dim seq = g.symbol({"seq"});
  Tensor q = g.input("q", {DType::F32, {2, 4, seq, 8}}), k = g.input("k", q.node().type),
         v = g.input("v", q.node().type);
  Tensor visible = make(LessEqual, {iota(g, {seq, seq}, 1), iota(g, {seq, seq}, 0)}) &
                   g.input("keep", {DType::Bool, {2, 1, 1, seq}});

  static Tensor swapped(Tensor x) { return move_axis(x, 3, 2); }
  Tensor hide(Tensor scores, double with) const { return select(visible, scores, like(q, with)); }
  void check(Tensor weights, const std::string& kernels) {
    g.output("y", matmul(weights, v));
    CHECK(test::kernels_of(g) == kernels);
    test::check_shapes(g, {{{"seq", 1}}, {{"seq", 37}}});
  }
};

Tensor softmax(Tensor x) { return make(Softmax, {x}); }

}  // namespace

TEST_CASE("activations are recognised however they are spelled") {
  check_becomes([](Tensor x) { return x * (erf(x / like(x, std::sqrt(2))) + 1) * 0.5; }, "gelu");
  check_becomes([](Tensor x) { return x * 0.5 + x * 0.5 * erf(x * 0.70710678); }, "gelu");
  check_becomes([](Tensor x) { return x * 0.5 * (make(Tanh, {(x + pow(x, 3) * 0.044715) * 0.7978845608}) + 1); },
                "gelu_tanh");
  check_becomes([](Tensor x) { return x * 0.5 * (make(Tanh, {x * 0.7978845608 * (x * x * 0.044715 + 1)}) + 1); },
                "gelu_tanh");
  check_becomes([](Tensor x) { return make(Sigmoid, {x}) * x; }, "silu");
  check_becomes([](Tensor x) { return x / (exp(-x) + 1); }, "silu");
  check_becomes([](Tensor x) { return x * make(Sigmoid, {x * 1.702}); }, "mul sigmoid mul");
  check_becomes([](Tensor x) { return like(x, 1) / (like(x, 1) + exp(x * -1)); }, "sigmoid");
  check_becomes([](Tensor x) { return make(Tanh, {x * 0.5}) * 0.5 + 0.5; }, "sigmoid");
  check_becomes([](Tensor x) { return x / like(x, 2) * (make(Tanh, {x * (x * x * 0.035677408 + 0.79788456)}) + 1); },
                "gelu_tanh");
}

TEST_CASE("GELU is recognised with its constants rounded to 16 bits") {
  for (const DType dtype : {DType::F16, DType::BF16}) {
    Graph g;
    const Tensor x = g.input("x", {dtype, {20}});
    g.output("exact", x * (erf(x / like(x, std::sqrt(2))) + 1) * 0.5);
    g.output("tanh", x * 0.5 * (make(Tanh, {(x + x * x * x * 0.044715) * 0.7978845608}) + 1));
    CHECK(test::operators_of(g) == "gelu gelu_tanh");
  }
}

TEST_CASE("what is only close to an activation is left alone") {
  const auto sigmoid = [](Tensor x) { return make(Sigmoid, {x}); };
  check_becomes([&](Tensor x) { return sigmoid(x) + 1e-30; }, "sigmoid add");
  check_becomes([&](Tensor x) { return sigmoid(x) * (1 - 0x1p-24); }, "sigmoid mul");
  check_becomes([&](Tensor x) { return sigmoid(x) + 1 + -1; }, "sigmoid add add");
  check_becomes([&](Tensor x) { return x * sigmoid(x * (1 + 0x1p-23)); }, "mul sigmoid mul");
  check_becomes([&](Tensor x) { return x * sigmoid(x + 1e-9); }, "add sigmoid mul");
  check_becomes([](Tensor x) { return x * (erf(x * 0.707106) + 1) * 0.5; }, "mul erf add mul mul");
  check_becomes([](Tensor x) { return x * (erf(x * 0.70710678) + 1 + 1e-20) * 0.5; }, "mul erf add add mul mul");
}

TEST_CASE("norms, softmax and rope are recognised, and near misses are left alone") {
  const auto centred = [](Tensor x, int64_t axis) { return x - mean(x, {axis}); };
  const auto spread = [](Tensor x, int64_t axis) { return mean(pow(x, 2), {axis}) + 1e-5; };
  check_becomes([&](Tensor x) { return centred(x, 1) / sqrt(spread(centred(x, 1), 1)); }, "layer_norm");
  check_becomes([&](Tensor x) { return centred(x, 0) / sqrt(spread(centred(x, 0), 0)); },
                "transpose layer_norm transpose");
  check_becomes([&](Tensor x) { return pow(spread(x, 1), -0.5) * x; }, "rms_norm");
  check_becomes([&](Tensor x) { return centred(x, 0) / sqrt(spread(centred(x, 0), 1)); }, "reduce div sub rms_norm");
  check_becomes([](Tensor x) { return x / sqrt(reduce(x * x, Add, {1}) + 1e-5); }, "mul reduce add sqrt div");
  check_becomes([](Tensor x) { return x / sqrt(reduce(x * x, Add, {1}) * 0.05 + 1e-5); }, "rms_norm");
  check_becomes([](Tensor x) { return x / sqrt(reduce(x * x, Add, {1}) * 0.05000002 + 1e-5); },
                "mul reduce mul add sqrt div");
  check_becomes(
      [](Tensor x) {
        const Tensor e = exp(x - reduce(x, Max, {1}));
        return e / reduce(e, Add, {1});
      },
      "softmax");
  check_becomes(
      [](Tensor x) {
        const Tensor rotated = concat({-slice(x, 1, 10, 10), slice(x, 1, 0, 10)}, 1);
        return rotated * test::random_weight(*x.graph, {20}) + test::random_weight(*x.graph, {20}) * x;
      },
      "rope");
}

TEST_CASE_FIXTURE(Heads, "attention: queries and keys scaled apart, and NaN rows zeroed") {
  const Tensor weights = softmax(matmul(q * 0.6, swapped(k * 0.6)) + hide(like(q, 0), -HUGE_VAL));
  check(select(is_nan(weights), like(q, 0), weights), "attention");
}

TEST_CASE("attention: zeros for empty rows and zeros for NaN stay different") {
  for (const bool zeroes_nan : {false, true}) {
    Heads h;
    const Tensor scores = h.hide(matmul(h.q, Heads::swapped(h.k)), -HUGE_VAL), weights = softmax(scores);
    h.check(zeroes_nan ? select(is_nan(weights), like(weights, 0), weights) : softmax_or_zeros(scores), "attention");
    const Arrays inputs = test::random_inputs(h.g, {{"seq", 5}});
    inputs.at("keep").set(0, {.integer = 1});
    inputs.at("k").set(0, {.real = NAN});
    test::check_against_evaluator(h.g, {inputs});
  }
}

TEST_CASE_FIXTURE(Heads, "attention: a row that a Where hides wholly stays NaN") {
  check(softmax(hide(matmul(q, swapped(k)) / like(q, 3), -HUGE_VAL)), "attention");
}

TEST_CASE_FIXTURE(Heads, "attention: a row hidden by the lowest float is a plain mean") {
  check(softmax(hide(matmul(q, swapped(k)), -3.4e38) * 0.5), "attention");
}

TEST_CASE_FIXTURE(Heads, "attention: a Where with a moderate value is not an addend") {
  check(softmax(hide(matmul(q, swapped(k)), -2)), "elementwise elementwise pack matmul softmax pack matmul");
}

TEST_CASE_FIXTURE(Heads, "attention: a softmax in fewer bits is not looked through") {
  g.output("y", matmul(cast(softmax(cast(matmul(q, swapped(k)), DType::F16)), DType::F32), v));
  CHECK(test::operators_of(g).find("attention") == std::string::npos);
}

TEST_CASE_FIXTURE(Heads, "attention: an extreme factor stays where it keeps the products in range") {
  g.output("y", matmul(softmax(matmul(q * 1e-25, swapped(k))), v));
  CHECK(test::operators_of(g) == "mul attention");
}

TEST_CASE_FIXTURE(Heads, "attention: key heads that Expand repeats are not copied") {
  const Tensor shared = g.input("shared", {DType::F32, {2, 2, 1, seq, 8}});
  check(softmax(matmul(q, swapped(reshape(broadcast(shared, {2, 2, 2, seq, 8}), q.shape())))), "attention");
}

TEST_CASE_FIXTURE(Heads, "attention: heads folded into the batch around the mask") {
  const Tensor scores = matmul(reshape(q, {8, seq, 8}), reshape(swapped(k), {8, 8, seq}));
  v = reshape(v, {8, seq, 8});
  check(softmax(reshape(hide(reshape(scores, {2, 4, seq, seq}), -3.4e38), {8, seq, seq})), "attention");
}

}  // namespace rlxc
