#include <cmath>

#include "compiler/graph/evaluate.h"
#include "compiler/graph/gradients.h"
#include "compiler/schedule/common/attention_band.h"
#include "runtime/base/difference.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum DType;

constexpr int64_t kManyTokens = 1 << 16;  // Enough to have every variant with 32-bit indices.

// One head of keys and values, which `heads` heads of queries share.
struct AttentionCase {
  AttentionCase(DType dtype, int64_t heads, int64_t key_size, int64_t value_size, int64_t most_tokens = 999,
                std::optional<DType> cache = {})
      : queries(g.symbol({"queries", {0, most_tokens}})),
        keys(g.symbol({"keys", {0, most_tokens}})),
        in{g.input("q", {dtype, {heads, queries, key_size}}),
           g.input("k", {cache.value_or(dtype), {1, keys, key_size}}),
           g.input("v", {cache.value_or(dtype), {1, keys, value_size}})} {}

  Tensor query() { return iota(g, {queries, keys}, 0); }
  Tensor key() { return iota(g, {queries, keys}, 1); }
  Tensor ahead() { return key() - query() - extent(g, keys - queries); }  // The last query is level with the last key.
  Tensor number(int64_t value) { return extent(g, value); }
  Tensor causal() { return ahead() < number(1); }
  Tensor window(int64_t width) { return causal() & (number(-width) < ahead()); }

  AttentionCase& seeing(Tensor is_seen) {
    in.mask = select(is_seen, like(in.q, 0), like(in.q, -HUGE_VAL));
    return *this;
  }

  Graph& forward() {
    g.output("y", attention(in, attrs));
    return g;
  }

  Graph& backward(const std::vector<Tensor*>& wanted) {
    std::vector<Tensor> variables;
    variables.reserve(wanted.size());
    for (Tensor* x : wanted) variables.push_back(*x = variable(*x));
    const Tensor y = attention(in, attrs);
    for (const Tensor gradient : pull_back({y, g.input("gradient", y.node().type)}, variables)) {
      g.output(std::to_string(g.outputs.size()), cast(gradient, y.dtype()));
    }
    g.remove_dead_nodes();
    return g;
  }
  Graph& backward() { return backward({&in.q, &in.k, &in.v}); }

  Graph g;
  Dim queries, keys;
  AttentionInputs in;
  AttentionAttrs attrs{.scale = 0.4, .zero_empty_rows = true, .keeps_nan = true};
};

Bindings tokens(int64_t queries, int64_t keys) { return {{"queries", queries}, {"keys", keys}}; }

// Two roundings of numbers of about 1.
double tolerance_for(DType dtype) { return dtype == F32 ? 1e-5 : dtype == F16 ? 0x1p-9 : 0x1p-6; }

// lavapipe takes very long to compile those. Its wide heads are tested in f32.
bool is_too_wide(DType dtype, int size) { return test::device().target() == "vulkan" && dtype != F32 && size > 32; }

std::string bounds_of(const std::function<Tensor(AttentionCase&)>& is_seen) {
  AttentionCase c(F32, 2, 4, 4);
  const Compilation compilation(c.seeing(is_seen(c)).forward(), test::backend());
  const MaskBounds mask(compilation.graph(), compilation.groups().back());
  const auto slopes = [](const MaskBounds::Bound& bound) {
    return fmt::format("{},{}", bound.per_query, bound.per_key);
  };
  return fmt::format("{}{}", join(mask.bounds, " ", slopes), mask.is_exact ? "" : " ?");
}

}  // namespace

TEST_CASE("a mask's formula tells its band, however it is spelled") {
  using Case = AttentionCase&;
  CHECK(bounds_of([](Case c) { return c.causal(); }) == "1,-1");
  CHECK(bounds_of([](Case c) { return c.window(9); }) == "1,-1 -1,1");
  CHECK(bounds_of([](Case c) { return ~((c.query() < c.key()) | (c.key() + 9 < c.query())); }) == "1,-1 -1,1");
  CHECK(bounds_of([](Case c) { return select(c.query() < c.key(), like(c.causal(), 0), like(c.causal(), 1)); }) ==
        "1,-1");
  CHECK(bounds_of([](Case c) { return c.causal() & c.g.input("padding", {Bool, {c.keys}}); }) == "1,-1 ?");
  CHECK(bounds_of([](Case c) { return c.causal() | (c.key() < c.number(4)); }) == " ?");
  CHECK(bounds_of([](Case c) { return c.key() < c.query() * 2; }) == " ?");
  CHECK(bounds_of([](Case c) { return cast(c.key(), I8) < cast(c.query(), I8); }) == " ?");
}

TEST_CASE("attention's backward is one dispatch, which stores its gradients in their readers' order") {
  Graph g;
  const auto heads = [&](const char* name) { return move_axis(g.input(name, {F32, {64, 2, 16}}), 1, 0); };
  const Tensor q = variable(heads("q")), k = variable(heads("k")), v = variable(heads("v"));
  const Tensor y = attention({q, k, v}, {});
  for (const Tensor gradient : pull_back({y, heads("gradient")}, {q, k, v}, heads("saved"))) {
    g.output(std::to_string(g.outputs.size()), reshape(move_axis(gradient, 0, 1), {64, 32}));
  }
  g.remove_dead_nodes();
  CHECK(test::kernels_of(g) == "reduce attention_backward_queries");
}

TEST_CASE("on a GPU, the products that read a gradient of heads share one copy of it") {
  Graph g;
  const Tensor rows = reshape(move_axis(g.input("heads", {BF16, {4, 512, 64}}), 0, 1), {512, 256});
  g.output("of_inputs", matmul(rows, g.input("weights", {BF16, {256, 64}})));
  g.output("of_weights", matmul(transpose(rows, {1, 0}), g.input("inputs", {BF16, {512, 64}})));
  CHECK(Compilation(g, find_backend("vulkan")).groups().size() == 3);
}

TEST_SUITE_BEGIN("backend");

TEST_CASE("attention keeps to a band, with every size of head") {
  for (const auto& [dtype, heads, key_size, value_size, queries, keys] : {std::tuple{F16, 1, 32, 32, 200, 290},
                                                                          {BF16, 3, 8, 64, 50, 140},
                                                                          {F16, 2, 128, 128, 9, 131},
                                                                          {BF16, 1, 80, 96, 7, 70},
                                                                          {F16, 1, 256, 256, 3, 70},
                                                                          {F32, 3, 12, 20, 45, 70}}) {
    if (is_too_wide(dtype, key_size)) continue;
    INFO(to_string(dtype), " heads of ", key_size);
    AttentionCase c(dtype, heads, key_size, value_size, kManyTokens);
    test::check_shapes(c.seeing(c.window(keys * 2 / 3)).forward(), {tokens(queries, keys), tokens(5, 2)},
                       tolerance_for(dtype));
  }
}

TEST_CASE("attention reads no key that lies far outside its band") {
  for (const DType dtype : {F32, F16}) {
    AttentionCase c(dtype, 2, 8, 8);
    const Tensor lengths = c.g.input("lengths", {I64, {2, 1, 1}});
    const Graph& g = c.seeing((c.query() + 280 < c.key()) & (c.key() < c.query() + lengths)).forward();
    Arrays inputs = test::random_inputs(g, tokens(20, 640));
    inputs["lengths"] = test::array(I64, {2, 1, 1}, {290, 330});
    const Array expected = evaluate(g, inputs)[0];
    for (int64_t i = 0; i < inputs["v"].size(); ++i) {
      if (i / 8 < 128 || i / 8 >= 512) inputs["v"].set(i, {.real = NAN});
    }
    const Model model = test::compile(g);
    CHECK(compare(Context(model).run(inputs)[0], expected).error <= tolerance_for(dtype));
  }
}

TEST_CASE("f32 queries keep their range beside a 16-bit cache") {
  for (const DType cache : {F16, BF16}) {
    AttentionCase c(F32, 3, 24, 24, kManyTokens, cache);
    c.in.kv_length = extent(c.g, c.keys - 3);
    c.attrs.scale = 1e-7;
    const Graph& g = c.seeing(c.causal()).forward();
    const Arrays inputs = test::random_inputs(g, tokens(50, 70));
    const Array &q = inputs.at("q"), &v = inputs.at("v");
    for (int64_t i = 0; i < q.size(); ++i) q.set(i, {.real = q.get(i).real * (i / 24 % 2 == 0 ? 1e7 : 1e-30)});
    v.set(v.size() - 1, {.real = NAN});
    test::check_against_evaluator(g, {inputs}, tolerance_for(cache));
  }
}

TEST_CASE("a huge score takes all the weight") {
  AttentionCase c(F16, 1, 16, 16);
  const Graph& g = c.forward();
  const Arrays inputs = test::random_inputs(g, tokens(40, 140));
  for (const Array& x : {inputs.at("q"), inputs.at("k")}) {
    for (int64_t i = 0; i < x.size(); ++i) x.set(i, {.real = x.get(i).real * 65000});
  }
  test::check_against_evaluator(g, {inputs}, tolerance_for(F16));
}

TEST_CASE("attention's backward matches the evaluator, with every size of head") {
  for (const auto& [dtype, heads, key_size, value_size, queries, keys] : {std::tuple{F32, 2, 12, 7, 70, 75},
                                                                          {F16, 1, 16, 8, 131, 150},
                                                                          {BF16, 2, 64, 64, 9, 37},
                                                                          {BF16, 1, 128, 128, 35, 9},
                                                                          {F16, 1, 256, 192, 5, 7},
                                                                          {F32, 1, 264, 136, 5, 7}}) {
    if (is_too_wide(dtype, key_size)) continue;
    INFO(to_string(dtype), " heads of ", key_size);
    AttentionCase c(dtype, heads, key_size, value_size);
    c.attrs.scale = 2 / std::sqrt(key_size);
    test::check_shapes(c.seeing(c.window(60)).backward(), {tokens(queries, keys), tokens(0, 2), tokens(2, 0)},
                       2 * tolerance_for(dtype));
  }
}

TEST_CASE("attention's backward has masks, lengths, caps and sinks, and makes only what is wanted") {
  for (const auto& [dtype, wanted] : {std::pair{F32, "qkvs"}, {BF16, "qv"}, {BF16, "k"}}) {
    INFO(to_string(dtype), " for ", std::string(wanted));
    AttentionCase c(dtype, 2, 8, 8);
    c.in.mask = c.g.input("mask", {dtype, {c.queries, c.keys}});
    c.in.kv_length = extent(c.g, c.keys - 3);
    c.in.sinks = c.g.input("sinks", {F32, {2, 1, 1}});
    c.attrs.soft_cap = 0.8;
    std::vector<Tensor*> variables;
    for (const char name : std::string_view(wanted)) {
      variables.push_back(name == 'q' ? &c.in.q : name == 'k' ? &c.in.k : name == 'v' ? &c.in.v : &c.in.sinks);
    }
    const Graph& g = c.backward(variables);
    const Arrays inputs = test::random_inputs(g, tokens(37, 80));
    const Array& mask = inputs.at("mask");
    for (int64_t i = 0; i < mask.size(); ++i) {
      if (i % 80 < 64 || i / 80 == 5) mask.set(i, {.real = -HUGE_VAL});
    }
    for (const Array& x : {inputs.at("k"), inputs.at("v")}) x.set(x.size() - 1, {.real = NAN});
    test::check_against_evaluator(g, {inputs}, 2 * tolerance_for(dtype));
  }
}

TEST_SUITE_END();

}  // namespace rlxc
