#include <algorithm>
#include <cmath>

#include "compiler/driver/kernel_set.h"
#include "compiler/graph/evaluate.h"
#include "compiler/kernel/warpgroup.h"
#include "runtime/base/difference.h"
#include "tests/compiler/kernel/run_program.h"
#include "tests/guarded_device.h"

namespace rlxc {
namespace {

using enum DType;

Executable with_knobs(const Compilation& compilation, const Target& target, const Knobs::Values& knobs,
                      KernelForm form = KernelForm::Code) {
  Tuning tuning;
  for (const Group& group : compilation.groups()) tuning[tuning_key(compilation.graph(), group)] = knobs;
  return compilation.build(target, tuning, Entries::Both, form);
}

std::string launched_kernels(const Executable& executable, const Bindings& bindings) {
  return join(executable.main, " ", [&](const Executable::Dispatch& dispatch) {
    return join(choose_variant(dispatch, bindings).launches, "+", [&](const Executable::Launch& launch) {
      const std::string& name = executable.kernels[launch.kernel].name;
      return name.substr(0, name.rfind('_'));
    });
  });
}

bool lacks_warpgroups() {
  if (!test::targets().front().has_warpgroups) MESSAGE("skipped: ", test::targets().front().arch, " has no warpgroups");
  return !test::targets().front().has_warpgroups;
}

// Runs the graph with each setting of the knobs, which must give kernels whose names start as listed.
void check_knobs(const Graph& graph, const Bindings& bindings, double tolerance,
                 const std::vector<std::pair<Knobs::Values, std::string>>& settings,
                 Precision precision = Precision::Model) {
  const Compilation compilation(graph, test::backend(), precision);
  const Arrays inputs = test::random_inputs(graph, bindings);
  const std::vector<Array> expected = evaluate(graph, inputs);
  for (const auto& [knobs, kernels] : settings) {
    INFO(kernels);
    const Executable executable = with_knobs(compilation, test::targets().front(), knobs);
    CHECK(launched_kernels(executable, bindings) == kernels);
    const test::GuardedDevice guarded(test::device());
    const Model model(executable, compilation.weights(), guarded);
    Context context(model);
    for (size_t i = 0; const Array& got : context.run(inputs)) CHECK(compare(got, expected[i++]).error < tolerance);
    CHECK(guarded.are_guards_intact());
  }
}

Knobs::Values tile(int rows, int columns, int splits = 1, bool has_boxes = true) {
  return {{"tile_rows", rows}, {"tile_columns", columns}, {"tile_splits", splits}, {"box_copies", has_boxes}};
}

}  // namespace

TEST_CASE("warpgroups fill the GPU, whatever the number of rows") {
  Graph g;
  const Tensor x = g.input("x", {F16, {g.symbol({"m", {2, 1 << 16}}), 4096}});
  g.output("y", matmul(x, g.input("w", {F16, {4096, 4096}})));
  const Backend& cuda = find_backend("cuda");
  const Executable executable = with_knobs(Compilation(g, cuda), cuda.target("sm_90a"), {}, KernelForm::Descriptor);
  CHECK(executable.main[0].variants.size() <= 4);
  CHECK(launched_kernels(executable, {{"m", 4096}}) == "matmul128x256_boxes");
  for (int64_t m = 64; m <= 4096; m *= 2) {
    const Shape& grid = choose_variant(executable.main[0], {{"m", m}}).launches[0].grid;
    CHECK_MESSAGE(grid.elements().evaluate({{"m", m}}) >= 100, m, " rows");
  }
}

TEST_SUITE_BEGIN("backend");

TEST_CASE("a warpgroup multiplies tf32s from registers, and adds or not as it is told") {
  if (lacks_warpgroups()) return;
  Builder k({kWarpgroupThreads, 1, 1});
  const Buffer out = k.output("out", F32), tile = k.shared("tile", F32, 64);
  const Value thread = k.local_id(0, I32), one = k.constant(F32, 1);
  // Two small matrices of 8 rows and 4 values of k, with row n full of n.
  k.when(thread < 64, [&] { tile.store(thread, cast(thread / 4 % 8, F32)); });
  fence_proxy(k);
  k.barrier();
  const Value warp = bitcast(cast(thread / kWarpThreads + 1, F32), U32), a = vector_of({warp, warp, warp, warp});
  const std::array sums = {k.var(one, 2), k.var(one, 2)};
  const Value b = describe_matrix(tile, k.constant(I32, 0), {128, 256, 0}), adds = k.group_id(0) > 0;
  fence_products(k);
  multiply_in_warpgroup({a, b, adds, F32}, sums);
  commit_products(k);
  await_products(k, 0);
  out.store(k.global_id(0), lane_of(sums[1].get(), 1));
  const Array got = Array::zeros(F32, {2, kWarpgroupThreads});
  test::run_program(k.finish(), {got}, {2, 1, 1});
  for (int i = 0; i < got.size(); ++i) CHECK(got.get(i).real == 8 * (i / 32 % 4 + 1) * (i % 4 * 2 + 1) + i / 128);
}

TEST_CASE("every tile of warpgroups takes ragged shapes, more steps than slots, and an epilogue") {
  if (lacks_warpgroups()) return;
  Graph g;
  const Dim m = g.symbol({"m", {40, 9999}});
  const Tensor y = matmul(g.input("x", {F16, {m, 584}}), g.input("w", {F16, {584, 264}}));
  g.output("y", y + g.input("bias", {F16, {264}}) + g.input("residual", {F16, {m, 264}}) +
                    concat({g.input("left", {F16, {m, 3}}), g.input("right", {F16, {m, 261}})}, 1));
  check_knobs(g, {{"m", 131}}, 2e-3,
              {{tile(64, 32), "matmul64x32"},
               {tile(64, 64, 4), "matmul64x64+combine_splits"},
               {tile(128, 64), "matmul128x64_boxes"},
               {tile(128, 128, 2), "matmul128x128+combine_splits"},
               {tile(128, 192), "matmul128x192_boxes"},
               {tile(128, 256), "matmul128x256_boxes"},
               {tile(128, 256, 1, false), "matmul128x256"}});
}

TEST_CASE("warpgroups read operands that are transposed, batched, sliced or in panels where they lie") {
  if (lacks_warpgroups()) return;
  Graph g;
  const Dim m = g.symbol({"m", {1, 999}}), k = g.symbol({"k", {0, 999}, 8});
  const Tensor a = g.input("a", {BF16, {2, k, 72}}), b = g.input("b", {BF16, {2, 40, k}});
  g.output("transposed", matmul(transpose(a, {0, 2, 1}), transpose(b, {0, 2, 1})));
  const Tensor heads = transpose(slice(g.input("heads", {BF16, {m, 3, 80}}), 2, 8, 72), {1, 0, 2});
  g.output("heads", matmul(heads, g.input("v", {BF16, {3, 72, 24}})));
  g.output("panels", matmul(g.input("x", {BF16, {m, 136}}), test::random_weight(g, {136, 76}, BF16)));
  for (const int64_t depth : {0, 136}) {
    check_knobs(g, {{"m", 70}, {"k", depth}}, 1e-2,
                {{tile(128, 64), "matmul128x64_boxes matmul128x64_boxes matmul128x64_boxes"},
                 {tile(64, 32), "matmul64x32 matmul64x32 matmul64x32"}});
  }
}

TEST_CASE("warpgroups take convolutions, and operands that pass through registers") {
  if (lacks_warpgroups()) return;
  Graph g;
  const Tensor image = g.input("image", {F16, {g.symbol({"n", {1, 99}}), 7, 7, 24}});
  const auto convolve = [&](int64_t side, int64_t start) {
    return conv(
        image, test::random_weight(g, {1, side * side * 24, 72}, F16),
        {.shape = {7, 7}, .starts = {start, start}, .steps = {1, 1}, .window = {side, side}, .dilations = {1, 1}});
  };
  g.output("3x3", convolve(3, -1));
  g.output("1x1", convolve(1, 0));
  g.output("shifted", convolve(1, -1));
  g.output("odd", matmul(g.input("a", {F16, {70, 267}}), g.input("b", {F16, {267, 67}})));
  check_knobs(g, {{"n", 3}}, 2e-3,
              {{tile(128, 128), "conv128x128 conv128x128_boxes conv128x128 matmul128x128"},
               {tile(64, 64, 2),
                "conv64x64+combine_splits conv64x64+combine_splits conv64x64+combine_splits "
                "matmul64x64+combine_splits"}});
}

TEST_CASE("blocks go down bands, of which the last is short") {
  if (lacks_warpgroups()) return;
  Graph g;
  g.output("y", matmul(g.input("x", {F16, {g.symbol({"m", {2, 9999}}), 8}}), g.input("w", {F16, {8, 72}})));
  check_knobs(g, {{"m", 17 * 128 + 1}}, 2e-3,
              {{tile(128, 64), "matmul128x64_boxes"}, {tile(128, 64, 1, false), "matmul128x64"}});
}

TEST_CASE("f32s cut into pieces are at most twice as far off as on scalar units, whatever their size") {
  if (lacks_warpgroups()) return;
  constexpr int64_t kRows = 48, kDepth = 256, kColumns = 40;
  Graph g;
  g.output("y", matmul(g.input("a", {F32, {kRows, kDepth}}), g.input("b", {F32, {kDepth, kColumns}})));
  const auto compile = [&](Precision precision, const char* kernel) {
    const Compilation compilation(g, test::backend(), precision);
    const Executable executable = with_knobs(compilation, test::targets().front(), {{"fewest_large_blocks", 0}});
    CHECK(launched_kernels(executable, {}) == kernel);
    return Model(executable, compilation.weights(), test::device());
  };
  const Model pieces = compile(Precision::Model, "matmul128x64_pieces"),
              scalar = compile(Precision::F32, "matmul128x64");

  struct Case {
    double a_scale, b_scale, offset = 0, odd_one = 0;
  };
  // Sums of one sign are the worst for a unit that cuts them short. 1e-41 is subnormal.
  for (const Case& c : {Case{1, 1},
                        {1, 1, 1},
                        {1e-41, 1e30},
                        {1e-34, 1e3, 1},
                        {1e-21, 1e-21},
                        {3e38, 1e-9},
                        {1e18, 1e18},
                        {1e11, 1e11, 1},
                        {1, 1, 0, NAN},
                        {1, 1, 0, -HUGE_VAL},
                        {1, 0.5, 0, 3.4e38}}) {
    INFO("scales ", c.a_scale, " and ", c.b_scale, ", offset ", c.offset, ", one element of ", c.odd_one);
    const Arrays inputs = test::random_inputs(g);
    for (const auto& [name, array] : inputs) {
      for (int64_t i = 0; i < array.size(); ++i)
        array.set(i, {.real = (array.get(i).real + c.offset) * (name == "a" ? c.a_scale : c.b_scale)});
    }
    if (c.odd_one != 0) inputs.at("a").set(17 * kDepth + 5, {.real = c.odd_one});
    const std::vector<double> a = test::values(inputs.at("a")), b = test::values(inputs.at("b"));
    // Each row counts by its own size.
    const auto error_of = [&](const Model& model) {
      const std::vector<double> got = test::values(Context(model).run(inputs)[0]);
      double total = 0;
      for (int64_t row = 0; row < kRows; ++row) {
        double errors = 0, sizes = 0;
        for (int64_t column = 0; column < kColumns; ++column) {
          double exact = 0;
          for (int64_t k = 0; k < kDepth; ++k) exact += a[row * kDepth + k] * b[k * kColumns + column];
          const double y = got[row * kColumns + column];
          if (y == exact || (std::isnan(y) && std::isnan(exact))) continue;
          errors += (y - exact) * (y - exact);
          sizes += exact * exact;
        }
        total += errors == 0 ? 0 : errors / sizes;
      }
      return std::sqrt(total / kRows);
    };
    const double allowed = 2 * error_of(scalar);
    REQUIRE(std::isfinite(allowed));
    CHECK(error_of(pieces) <= allowed);
  }
}

TEST_SUITE_END();

}  // namespace rlxc
