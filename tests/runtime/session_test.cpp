#include <atomic>
#include <cstdlib>
#include <numeric>

#include "compiler/driver/package.h"
#include "compiler/frontend/decoder/writer.h"
#include "compiler/plan/memory_plan.h"
#include "runtime/executable/decoder_interface.h"
#include "runtime/generate/generator.h"
#include "runtime/package/write.h"
#include "tests/support.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

#ifdef __SANITIZE_ADDRESS__
extern "C" void __sanitizer_malloc_hook(const volatile void* /*block*/, size_t /*size*/) { ++allocations; }
#else
void* operator new(size_t size) { return ++allocations, std::malloc(size); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*size*/) noexcept { std::free(block); }
#endif

namespace rlxc {
namespace {

Graph small_model() {
  Graph g;
  const Dim rows = g.symbol({"rows", {0, 1000}});
  const Tensor x = g.input("x", {DType::F32, {rows, 8}}), ids = g.input("ids", {DType::I64, {rows}});
  const Tensor hidden = matmul(x + gather(test::random_weight(g, {10, 8}), ids, 0), test::random_weight(g, {8, 20}));
  g.output("y", make(OpKind::Softmax, {hidden}));
  return g;
}

Package package_of(const Graph& graph, const std::vector<std::string>& archs) {
  const Compilation compilation(graph, find_backend("cpu"));
  return make_package({{&compilation, archs}}, test::device());
}

// Its logits are its last output.
Model small_decoder(bool gives_hidden = false) {
  decoder::Checkpoint checkpoint;
  checkpoint.tensors["table"] = {{9, 8}, nullptr, {test::random_array(DType::F32, {9, 8})}};
  decoder::Writer w(checkpoint, 400, {});
  const Tensor table = w.shared_matrix("table", 8, 9), heads = decoder::Writer::split_heads(w.embed_tokens(table), 2);
  const Tensor mixed = decoder::Writer::join_heads(w.attend("cache", heads, heads, heads));
  if (gives_hidden) w.graph.output("hidden", mixed);
  return test::compile(w.finish(matmul(w.wanted_positions(mixed), table)));
}

Arrays token_ids(const std::vector<double>& ids) {
  return {{"input_ids", test::array(DType::I64, {1, std::ssize(ids)}, ids)}};
}

}  // namespace

TEST_CASE("a repeated run allocates nothing, even after other shapes") {
  const Graph g = small_model();
  const Model model = test::compile(g);
  Context context(model);
  const Arrays small = test::random_inputs(g, {{"rows", 1}}), large = test::random_inputs(g, {{"rows", 900}});
  const int64_t at_start = allocations;
  for (const Arrays* inputs : {&large, &small}) context.run(*inputs);
  const int64_t when_warm = allocations;

  for (const Arrays* inputs : {&small, &large, &large, &small}) context.run(*inputs);
  CHECK(allocations == when_warm);
  CHECK(when_warm > at_start);
}

TEST_CASE("large tensors go to a device and back in chunks" * doctest::test_suite("backend")) {
  constexpr int64_t kWords = Transfer::kFewestBytes / 8 + 1004;
  Graph g;
  g.output("y", g.input("x", {DType::I64, {kWords}}) + 1);
  const Model model = test::compile(g);
  const Arrays inputs = {{"x", Array::zeros(DType::I64, {kWords})}};
  const std::span x(reinterpret_cast<int64_t*>(inputs.at("x").data.data()), kWords);
  Ints y(kWords);
  Context context(model);
  for (int run = 0; run < 2; ++run) {
    std::iota(x.begin(), x.end(), run);
    context.end_with({.awaits_fetch = run > 0});
    context.run(inputs);
    context.fetch(0, reinterpret_cast<std::byte*>(y.data()));
    CHECK(std::ranges::equal(x, y, [](int64_t given, int64_t got) { return got == given + 1; }));
  }
}

TEST_CASE("each run has a new draw, and allocates nothing for it") {
  Graph g;
  for (const std::string_view name : {kRunSetting, kEntropySetting}) {
    g.output(std::string(name), g.setting(std::string(name)) + 1);
  }
  const Model model = test::compile(g);
  Context first(model), second(model);
  const Arrays none;
  const int64_t entropy = first.run(none)[1].get(0).integer;
  second.run(none);
  const int64_t when_warm = allocations;
  const std::span<const Array> third = first.run(none);
  CHECK(allocations == when_warm);
  CHECK(third[0].get(0).integer == 3);
  CHECK(third[1].get(0).integer != entropy);
}

TEST_CASE("a new shape allocates nothing, and shapes that grow seldom move the arena") {
  const Graph g = small_model();
  const Model model = test::compile(g);
  Context context(model);
  const auto allocates = [&](int64_t rows) {
    const Arrays inputs = test::random_inputs(g, {{"rows", rows}});
    const int64_t before = allocations;
    context.run(inputs);
    return allocations != before;
  };
  int count = 0;
  for (int64_t rows = 100; rows < 900; rows += 4) count += allocates(rows);
  CHECK(count <= 8);
  for (int64_t rows = 101; rows < 900; rows += 40) CHECK(!allocates(rows));
}

TEST_CASE("one context may decode what another has prefilled") {
  const Model model = small_decoder();
  const auto state = std::make_shared<const State>(model, Bindings{{"capacity", 20}});
  Context prefill(model, state), decode(model, state), alone(model);
  for (Context* context : {&prefill, &decode, &alone}) context->set("capacity", 20);
  for (Context* context : {&prefill, &alone}) context->run(token_ids({1, 2, 3}));
  for (Context* context : {&decode, &alone}) context->set("position", 3);
  CHECK(test::values(decode.run(token_ids({4}))[0]) == test::values(alone.run(token_ids({4}))[0]));

  CHECK((*state)["cache.keys"].size == kPageTokens * 8 * 4);
  CHECK_FAILS_WITH((*state)["cache"], "no state");
  decode.set("capacity", 65);
  CHECK_FAILS_WITH(decode.run(token_ids({4})), "[1, 2, 64, 4], and this run needs [2, 2, 64, 4]");
  CHECK_FAILS_WITH(Context(small_decoder(), state), "another model");
}

TEST_CASE("a decoder with two outputs generates from the one that is named logits") {
  const Model model = small_decoder(true);
  const LanguageModel language(model);
  Generator generator(language, {1, 2, 3}, {.wants_logits = true});
  const std::span<const float> logits = generator.next().value_or(NewToken()).logits;
  const std::vector<double> all = test::values(Context(model).run(token_ids({1, 2, 3}))[1]);
  REQUIRE(logits.size() == 9);
  for (size_t i = 0; i < logits.size(); ++i) CHECK(logits[i] == doctest::Approx(all[18 + i]));
}

TEST_CASE("no decode step allocates") {
  const Model model = small_decoder();
  const LanguageModel language(model);
  Generator generator(language, {1, 2, 3}, {{.temperature = 1, .top_k = 5, .top_p = 0.9}, 300});

  generator.next();
  const int64_t when_warm = allocations;
  int steps = 1;
  while (generator.next()) ++steps;
  CHECK(allocations == when_warm);
  CHECK(steps == 300);
}

TEST_CASE("a wrong input says what was expected") {
  const Graph g = small_model();
  const Model model = test::compile(g);
  Context context(model);
  const auto run_with = [&](const std::string& name, const Array& array) {
    Arrays inputs = test::random_inputs(g, {{"rows", 3}});
    inputs[name] = array;
    context.run(inputs);
  };
  CHECK_FAILS_WITH(context.run({}), "input 'x' is missing");
  CHECK_FAILS_WITH(run_with("z", {}), "its inputs are 'x' f32[rows, 8], 'ids' i64[rows]");
  CHECK_FAILS_WITH(run_with("x", Array::zeros(DType::F64, {3, 8})), "is f64[3, 8], but the model expects f32[rows, 8]");
  CHECK_FAILS_WITH(run_with("x", Array::zeros(DType::F32, {24})), "give it 2 axes");
  CHECK_FAILS_WITH(run_with("x", Array::zeros(DType::F32, {3, 9})), "axis 1 be 8");
  CHECK_FAILS_WITH(run_with("x", Array::zeros(DType::F32, {4, 8})), "with rows = 4");
  CHECK_FAILS_WITH(run_with("x", Array::zeros(DType::F32, {1001, 8})), "rows in 0..1000");
  CHECK_FAILS_WITH(run_with("ids", test::array(DType::I64, {3}, {0, 10})), "holds 10 at position 1");
}

TEST_CASE("an equality that could not be proved is checked when the model runs") {
  Graph g;
  const Dim seq = g.symbol({"seq"});
  g.source = "positions";
  g.output("y", g.input("x", {DType::F32, {seq}}) + slice(test::random_weight(g, {16}), 0, 0, min(seq, 16)));
  test::check_shapes(g, {{{"seq", 16}}});
  const Model model = test::compile(g);
  CHECK_FAILS_WITH(Context(model).run(test::random_inputs(g, {{"seq", 17}})), "add 'positions'");
}

TEST_CASE("a package holds the results of init, and runs as the model does") {
  const test::TemporaryFolder folder;
  const std::string path = folder.path + "/model.rlxp";
  const Graph g = small_model();
  write_package(package_of(g, find_backend("cpu").portable_archs({})), path);
  const Package package = open_package(path);
  CHECK(package.tensors.size() == 2);
  for (const TensorEntry& tensor : package.tensors) CHECK(reinterpret_cast<uintptr_t>(tensor.view().data()) % 256 == 0);

  const Model loaded = Model::from_package(package, test::device()), direct = test::compile(g);
  CHECK(loaded.executable().init.empty());
  const Arrays inputs = test::random_inputs(g, {{"rows", 5}});
  CHECK(test::values(Context(loaded).run(inputs)[0]) == test::values(Context(direct).run(inputs)[0]));
}

TEST_CASE("a cut package is an error, and damaged code is never loaded") {
  const test::TemporaryFolder folder;
  const std::string path = folder.path + "/model.rlxp";
  Package package = package_of(small_model(), {test::targets().front().arch});
  write_package(package, path);
  const Blob file = Blob::map_file(path);
  for (size_t size = 0; size < file.size(); size += 97) CHECK_FAILS_WITH(read_package(file.slice(0, size)), "Fix:");

  const Blob& code = package.sidecars.at(Model::sidecar_id("cpu", test::targets().front().arch)).stored;
  for (size_t position = 0; position < code.size(); position += 53) {
    code.data()[position] ^= std::byte{4};
    CHECK_FAILS_WITH(Model::from_package(package, test::device()), "the executable");
    code.data()[position] ^= std::byte{4};
  }
  package.tensors = Package().tensors;
  CHECK_FAILS_WITH(Model::from_package(package, test::device()), "there is no weight");
}

TEST_CASE("validation catches a plan that is wrong") {
  const Executable sound = test::compile(small_model()).executable();
  const auto validate_after = [&](const std::function<void(Executable&)>& change) {
    Executable executable = sound;
    change(executable);
    return test::error_of([&] { validate(executable); });
  };
  CHECK(validate_after([](Executable&) {}).empty());
  CHECK_HAS(validate_after([](Executable& e) { std::swap(e.main[0], e.main[1]); }), "read before it is written");
  CHECK_HAS(
      validate_after([](Executable& e) { e.values[e.main[1].results[0]].slot = e.values[e.main[0].results[0]].slot; }),
      "slot is reused");
  CHECK_HAS(validate_after([](Executable& e) { e.main[0].variants[0].launches[0].kernel = 99; }), "out of range");
  CHECK_HAS(validate_after([](Executable& e) { e.main[0].variants[0].launches[0].buffers.pop_back(); }),
            "does not fit its kernel");
}

TEST_CASE("a workspace lives within its variant, and takes memory only when that is chosen") {
  using Storage = Executable::Storage;
  const Symbol n{"n", {1, 100}};
  const TensorType small{DType::U8, {256}}, large{DType::U8, {4096}};
  const auto copy = [](int to, int from) { return Executable::Launch{0, {1, 1, 1}, {to, from}, {to}}; };
  const Executable::Variant staged{Dim(n) / 2, {3}, {copy(3, 0), copy(1, 3), copy(2, 3)}},
      direct{0, {}, {copy(1, 0), copy(2, 0)}};
  Executable sound{.symbols = {n},
                   .values = {{"x", small, Storage::Input}, {"a", small}, {"b", small}, {"w", large}, {"y", small}},
                   .inputs = {0},
                   .outputs = {{"a", 1}, {"y", 4}},
                   .kernels = {{.name = "copy", .buffers = 2}},
                   .main = {{{}, {1, 2}, 0, 0, {staged, direct}}, {{}, {4}, 0, 0, {{0, {}, {copy(4, 2)}}}}}};
  plan_memory(sound);
  sound = deserialize_executable(Blob::copy(serialize(sound)));
  CHECK(arena_bytes(sound, {{"n", 1}}) == 3 * 256 + 4096);
  CHECK(arena_bytes(sound, {{"n", 2}}) == 3 * 256);
  CHECK(count_launches(sound.main, {{"n", 1}}) == 4);
  CHECK_HAS(to_string(sound), "%1, %2 = 3 launches through %3 if div(n, 2) == 0:\n    %3 = copy(%3, %0)");

  const auto fault_of = [&](size_t step, const std::vector<Executable::Launch>& launches) {
    Executable executable = sound;
    executable.main[step].variants[0].launches = launches;
    return test::error_of([&] { validate(executable); });
  };
  CHECK_HAS(fault_of(0, {copy(1, 3), copy(3, 0), copy(2, 3)}), "read before it is written");
  CHECK_HAS(fault_of(0, {copy(3, 0), copy(1, 3)}), "leaves a value unwritten");
  CHECK_HAS(fault_of(1, {copy(4, 3)}), "read before it is written");
  CHECK_HAS(fault_of(1, {copy(4, 2), copy(1, 2)}), "writes what is not its own");
  sound.values[3].slot = sound.values[2].slot;
  CHECK_FAILS_WITH(validate(sound), "slot is reused");
}

}  // namespace rlxc
