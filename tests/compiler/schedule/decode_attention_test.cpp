#include <cmath>

#include "compiler/driver/kernel_set.h"
#include "compiler/graph/evaluate.h"
#include "runtime/base/difference.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum DType;

struct DecodeHeads {
  DType cache;
  int64_t kv_heads, sharing, key_size, value_size;
};

constexpr int64_t kCapacity = 300;

Graph attention_over_inputs(const DecodeHeads& heads, double scale) {
  Graph g;
  const auto cache = [&](const std::string& name, int64_t size) {
    return g.input(name, {heads.cache, {heads.kv_heads, 1, kCapacity, size}});
  };
  const Tensor q = g.input("q", {F32, {heads.kv_heads, heads.sharing, g.symbol({"queries", {1, 9}}), heads.key_size}});
  const Tensor k = cache("k", heads.key_size), v = cache("v", heads.value_size);
  const Tensor mask = g.input("mask", {F32, {kCapacity}});
  g.output("y", attention({q, k, v, mask, g.input("kv_length", {I64, {}})},
                          {.scale = scale, .zero_empty_rows = true, .keeps_nan = true}));
  return g;
}

// The mask hides the keys before `first`, and those from `kv_length` on are NaN.
Arrays cache_inputs(const Graph& g, int queries, int first, int kv_length) {
  Arrays inputs = test::random_inputs(g, {{"queries", queries}});
  inputs["kv_length"].set(0, {.integer = kv_length});
  for (int key = 0; key < first; ++key) inputs["mask"].set(key, {.real = -HUGE_VAL});
  for (const Array& rows : {inputs["k"], inputs["v"]}) {
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (i / rows.shape[3] % kCapacity >= kv_length) rows.set(i, {.real = NAN});
    }
  }
  return inputs;
}

// Decode attention keeps nearly all the digits of f32 queries. On matrix units, a prompt's are rounded as its cache is.
void check_decode(const Graph& g, const std::vector<Arrays>& runs) {
  const DType cache = runs[0].at("k").dtype;
  if (cache == F32 || test::targets().front().matrices.empty()) return test::check_against_evaluator(g, runs);
  test::check_against_evaluator(g, runs, cache == F16 ? 0x1p-11 : 0x1p-8);
  const Model model = test::compile(g);
  for (const Arrays& inputs : runs) {
    if (inputs.at("q").shape[2] > 1) continue;
    CHECK(compare(Context(model).run(inputs)[0], evaluate(g, inputs)[0]).error < 1e-5);
  }
}

// Llama 3 8B's heads. `position` is a setting, or else an input.
Graph cached_attention(bool is_setting, int64_t size = 128) {
  Graph g;
  const Dim tokens = g.symbol({"tokens", {1, 299}});
  const Tensor position = is_setting ? g.setting("position") : g.input("position", {I64, {}});
  const auto cache = [&](const std::string& name) {
    const Tensor rows = g.input(name, {F16, {8, 1, tokens, size}});
    return update(g.state(name, {F16, {8, 1, 4096, size}}), rows, position, 2);
  };
  const Tensor q = g.input("q", {F32, {8, 4, tokens, size}}), k = cache("k"), v = cache("v");
  g.output("y", attention({.q = q, .k = k, .v = v, .kv_length = position + extent(g, tokens)}, {.scale = 0.5}));
  return g;
}

// The launches of the last dispatch, for one token.
std::vector<std::pair<Ints, std::string>> decode_launches(const Graph& graph, const std::string& arch) {
  const Backend& backend = find_backend("cuda");
  const Executable executable = Compilation(graph, backend).generate(backend.target(arch), Entries::Main);
  std::vector<std::pair<Ints, std::string>> launches;
  for (const Executable::Launch& launch : choose_variant(executable.main.back(), {{"tokens", 1}}).launches) {
    launches.emplace_back(launch.grid.evaluate({{"tokens", 1}}), executable.kernels[launch.kernel].code);
  }
  return launches;
}

}  // namespace

TEST_CASE("decode attention has a workgroup for each K/V head and split, and fetches old keys before it waits") {
  for (const bool is_setting : {true, false}) {
    const auto launches = decode_launches(cached_attention(is_setting), "sm_90");
    REQUIRE(launches.size() == 2);
    const auto& [grid, ptx] = launches[0];
    CHECK(grid == Ints{8, 16, 1});
    CHECK_HAS(ptx, "mma.sync");
    CHECK_HAS(ptx, "griddepcontrol.wait");
    CHECK((ptx.find("cp.async.cg") < ptx.find("griddepcontrol.wait")) == is_setting);
  }
}

TEST_CASE("heads that are repeated by views share a workgroup too") {
  Graph g;
  const Dim keys = g.symbol({"tokens", {1, 128}});
  const auto repeated = [&](const std::string& name) {
    return reshape(broadcast(g.input(name, {F32, {2, 1, keys, 64}}), {2, 3, keys, 64}), {6, keys, 64});
  };
  const Tensor q = g.input("q", {F32, {6, 1, 64}}), k = repeated("k"), v = repeated("v");
  g.output("y", attention({q, k, v}, {}));
  const auto [grid, ptx] = decode_launches(g, "sm_80").at(0);
  CHECK(grid == Ints{2, 1, 1});
}

TEST_SUITE_BEGIN("backend");

TEST_CASE("a few queries attend in splits, and read no key beyond kv_length") {
  for (const DecodeHeads& heads : {DecodeHeads{F16, 2, 3, 32, 48},
                                   {F16, 1, 11, 16, 16},
                                   {F16, 2, 3, 12, 20},
                                   {BF16, 1, 2, 72, 24},
                                   {F32, 1, 1, 7, 135}}) {
    INFO("heads of ", heads.key_size);
    const Graph g = attention_over_inputs(heads, 0.7);
    check_decode(g, {cache_inputs(g, 1, 0, 1), cache_inputs(g, 1, 0, 128), cache_inputs(g, 1, 140, 259),
                     cache_inputs(g, 1, 0, 400), cache_inputs(g, 2, 2, 37), cache_inputs(g, 1, 0, 0)});
  }
}

TEST_CASE("attention caps its scores, has sinks, and reads a ring that an update wraps around") {
  for (const auto& [dtype, size] : {std::pair{F16, 16}, {F32, 12}}) {
    Graph g;
    const Dim queries = g.symbol({"queries", {1, 40}});
    const Tensor position = g.input("position", {I64, {}}), q = g.input("q", {F32, {2, 3, queries, size}});
    const auto ring = [&](const std::string& name) {
      const TensorType type = {dtype, {2, 1, 150, size}};
      return make(OpKind::Update, {g.state(name, type), g.input(name, type), position}, UpdateAttrs{2, true});
    };
    const Tensor k = ring("k"), v = ring("v"), mask = g.input("mask", {F32, {queries, 150}});
    const Tensor kv_length = g.input("kv_length", {I64, {}}), kv_start = g.input("kv_start", {I64, {}});
    const Tensor sinks = g.input("sinks", {F32, {2, 3, 1, 1}}) * 4;
    g.output("y", attention({q, k, v, mask, kv_length, kv_start, sinks}, {.scale = 2, .soft_cap = 1.5}));
    std::vector<Arrays> runs;
    for (const auto& [count, length, start] : {std::tuple{1, 140, 97}, {1, 0, 3}, {37, 131, 149}, {9, 150, -4}}) {
      Arrays& inputs = runs.emplace_back(test::random_inputs(g, {{"queries", count}}));
      inputs["position"].set(0, {.integer = 1000 + count});
      inputs["kv_length"].set(0, {.integer = length});
      inputs["kv_start"].set(0, {.integer = start});
      for (int64_t i = 0; i < inputs["v"].size(); ++i) {  // What lies outside the window must not be read.
        const int64_t key = (1000 + count + i / size - std::max(start, 0)) % 150;
        if (key >= length) inputs["v"].set(i, {.real = NAN});
      }
    }
    test::check_against_evaluator(g, runs, dtype == F16 ? 2e-3 : 1e-5);
  }
}

TEST_CASE("decode attention takes queries beyond the range of its cache, and keeps a NaN") {
  for (const DType cache : {F16, BF16}) {
    const Graph g = attention_over_inputs({cache, 1, 3, 16, 16}, 1e-9);
    const Arrays inputs = cache_inputs(g, 1, 0, 140);
    const Array& q = inputs.at("q");
    for (int64_t i = 0; i < 16; ++i) q.set(i, {.real = q.get(i).real * 1e9});
    q.set(40, {.real = NAN});
    Arrays one_bad_key = cache_inputs(g, 1, 0, 140);
    one_bad_key["k"].set(int64_t{133} * 16, {.real = NAN});
    CHECK(std::isnan(evaluate(g, one_bad_key)[0].get(0).real));
    Arrays many_queries = cache_inputs(g, 9, 0, 140);
    many_queries["q"].set(0, {.real = NAN});
    check_decode(g, {inputs, one_bad_key, many_queries});
  }
}

TEST_CASE("decode attention is right with every knob that the tuner may turn") {
  const Graph g = attention_over_inputs({F16, 1, 2, 16, 16}, 1);
  const Compilation compilation(g, test::backend());
  const Target& target = test::targets().front();
  const Group& group = compilation.groups().back();
  const Arrays inputs = cache_inputs(g, 1, 0, 290);
  const Array expected = evaluate(g, inputs)[0];
  Knobs knobs;
  test::backend().schedule(compilation.graph(), group, target, knobs);
  CHECK(knobs.offered.contains("decode_warps") == target.is_simt());
  for (const auto& [name, values] : knobs.offered) {
    for (const int value : name.starts_with("decode_") ? values : std::vector<int>()) {
      const Tuning tuning = {{tuning_key(compilation.graph(), group), {{name, value}}}};
      const Model model(compilation.build(target, tuning), {}, test::device());
      CHECK_MESSAGE(compare(Context(model).run(inputs)[0], expected).error < 1e-5, name, " = ", value);
    }
  }
}

TEST_CASE("a row with no keys gives zeros, and one with a NaN or infinite score gives NaN") {
  for (const DType dtype : {F32, F16}) {
    Graph g;
    const Dim queries = g.symbol({"queries", {1, 9}});
    const Tensor q = g.input("q", {dtype, {4, queries, 16}}), k = g.input("k", {dtype, {4, 140, 16}});
    const Tensor v = g.input("v", k.node().type), mask = g.input("mask", {dtype, {4, 1, 140}});
    g.output("y", attention({q, k, v, mask}, {.zero_empty_rows = true, .keeps_nan = true}));
    std::vector<Arrays> runs;
    for (const int count : {1, 9}) {
      // The heads have no key, a NaN key, an infinite score, and a NaN key that is hidden.
      Arrays& inputs = runs.emplace_back(test::random_inputs(g, {{"queries", count}}));
      for (int key = 0; key < 140; ++key) inputs["mask"].set(key, {.real = -HUGE_VAL});
      inputs["k"].set(int64_t{140 + 133} * 16, {.real = NAN});
      inputs["mask"].set(2 * 140 + 7, {.real = HUGE_VAL});
      inputs["k"].set(int64_t{3 * 140 + 5} * 16, {.real = NAN});
      inputs["mask"].set(3 * 140 + 5, {.real = -HUGE_VAL});
      const Array expected = evaluate(g, inputs)[0];
      const auto first_of = [&](int64_t head) { return expected.get(head * count * 16).real; };
      CHECK((first_of(0) == 0 && std::isnan(first_of(1)) && std::isnan(first_of(2)) && std::isfinite(first_of(3))));
    }
    test::check_against_evaluator(g, runs, dtype == F16 ? 2e-3 : 1e-5);
  }
}

TEST_CASE("decode attention sees the keys of earlier runs, and the new one") {
  const Graph g = cached_attention(true, 16);
  const Arrays all = test::random_inputs(g, {{"tokens", 146}});
  const auto rows = [&](int64_t first, int64_t count) {
    Arrays some;
    for (const auto& [name, whole] : all) {
      const Array& part = some[name] = Array::zeros(whole.dtype, {8, whole.shape[1], count, 16});
      for (int64_t i = 0; i < part.size(); ++i) {
        part.set(i, whole.get((i / (count * 16) * 146 + first) * 16 + i % (count * 16)));
      }
    }
    return some;
  };
  const Model model = test::compile(g);
  Context context(model);
  context.run(rows(0, 143));
  for (const int position : {143, 144, 145}) {
    context.set("position", position);
    const Array got = context.run(rows(position, 1))[0];

    Graph plain;
    Arrays inputs = rows(0, position + 1);
    inputs["q"] = rows(position, 1)["q"];
    const auto input = [&](const std::string& name) { return plain.input(name, inputs[name].type()); };
    plain.output("y", attention({input("q"), input("k"), input("v")}, {.scale = 0.5}));
    CHECK(compare(got, evaluate(plain, inputs)[0]).error < 1e-5);
  }
}

TEST_SUITE_END();

}  // namespace rlxc
