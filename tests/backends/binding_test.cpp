// Runs on the caller's buffers.

#include "compiler/graph/control.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using Numbers = std::vector<double>;

Region floats_on_device(const Numbers& numbers) {
  const Array array = test::array(DType::F32, {std::ssize(numbers)}, numbers);
  const Region region = test::device().allocate_regions({std::ssize(array.data)}, Place::Device)[0];
  test::device().write({region}, {array.data});
  return region;
}

Numbers floats_in(const Region& region) {
  return test::values({DType::F32, {region.size / 4}, test::device().read(region)});
}

Array floats_elsewhere(int64_t count) { return {DType::F32, {count}, {}}; }

// Its outputs are x reversed, the sum of x and y, and x itself.
Model three_outputs() {
  Graph g;
  const Tensor x = g.input("x", {DType::F32, {4}}), y = g.input("y", {DType::F32, {4}});
  g.output("reversed", gather(x, g.weight("order", {test::array(DType::I32, {4}, {3, 2, 1, 0})}), 0));
  g.output("sum", x + y);
  g.output("same", x);
  return test::compile(g);
}

}  // namespace

TEST_SUITE_BEGIN("backend");

TEST_CASE("buffers may be new in every run, and misaligned") {
  const Model model = three_outputs();
  Context context(model);
  for (const int64_t offset : {0, 16, 4, 0}) {
    const double first = static_cast<double>(offset);
    const Region x = floats_on_device(Numbers(8, 9)).slice(offset, 16), around = floats_on_device(Numbers(9, 7));
    test::device().write({x}, {test::array(DType::F32, {4}, {first, 1, 2, 3}).data});
    const Arrays inputs = {{"x", floats_elsewhere(4)}, {"y", test::array(DType::F32, {4}, {10})}};
    const std::span<const Array> outputs = context.run(inputs, {}, {x, Region(), around.slice(offset, 16)});
    CHECK(test::values(outputs[1]) == Numbers{first + 10, 11, 12, 13});
    CHECK(test::values(outputs[2]) == Numbers{first, 1, 2, 3});
    Numbers expected(9, 7);
    std::ranges::copy(Numbers{3, 2, 1, first}, expected.begin() + offset / 4);
    CHECK(floats_in(around) == expected);
  }
}

TEST_CASE("an output may share its buffer with an input, wholly or in part") {
  const Model model = three_outputs();
  Context context(model);
  const Arrays inputs = {{"x", floats_elsewhere(4)}, {"y", floats_elsewhere(4)}};
  const Region x = floats_on_device({1, 2, 3, 4}), y = floats_on_device({10, 20, 30, 40});
  const Region sum = floats_on_device(Numbers(4));
  context.run(inputs, {}, {x, y, x, sum, y});
  CHECK(floats_in(x) == Numbers{4, 3, 2, 1});
  CHECK(floats_in(sum) == Numbers{11, 22, 33, 44});
  CHECK(floats_in(y) == Numbers{1, 2, 3, 4});

  const Region both = floats_on_device({1, 2, 3, 4, 5, 6});
  CHECK(test::values(context.run(inputs, {}, {both.slice(8, 16), y, both.slice(0, 16)})[1]) == Numbers{4, 6, 8, 10});
  CHECK(floats_in(both) == Numbers{6, 5, 4, 3, 5, 6});
}

TEST_CASE("a branch writes to the caller's buffer, whatever its size, and a loop's result is copied there") {
  Graph g;
  const Tensor x = g.input("x", {DType::F32, {4}});
  const Dim holds = measure(reshape(slice(x, 0, 0, 1), {}), {0, 1})[0];
  for (const bool side : {true, false}) {
    begin_loop(g, side ? holds : 1 - holds);
    assign_variable("either", side ? x * 2 : slice(x, 0, 1, 2) + 1);
    end_loop(g);
  }
  g.output("either", declare_variable(g, "either", {DType::F32, {new_symbol(g)}}));
  const Tensor grown = declare_variable(g, "grown", {DType::F32, {new_symbol(g)}});
  assign_variable("grown", slice(x, 0, 3, 1));
  begin_loop(g, 2);
  assign_variable("grown", concat({grown, grown + 1}, 0));
  end_loop(g);
  g.output("grown", grown);
  const Model model = test::compile(g);
  Context context(model);
  for (const double side : {1, 0, 1}) {
    const Region either = floats_on_device(Numbers(4, 7)), loop = floats_on_device(Numbers(4, 7));
    const Arrays inputs = {{"x", test::array(DType::F32, {4}, {side, 2, 3, 4})}};
    CHECK(context.run(inputs, {}, {Region(), either, loop})[0].shape == Ints{side == 1 ? 4 : 2});
    CHECK(floats_in(either) == (side == 1 ? Numbers{2, 4, 6, 8} : Numbers{3, 4, 7, 7}));
    CHECK(floats_in(loop) == Numbers{4, 5, 5, 6});
  }
  const Region small = floats_on_device(Numbers(4, 7));
  CHECK_FAILS_WITH(context.run({{"x", test::array(DType::F32, {4}, {1})}}, {}, {Region(), small.slice(0, 8)}),
                   "takes 16 bytes, and its buffer has 8");
  CHECK(floats_in(small) == Numbers(4, 7));
}

TEST_SUITE_END();

}  // namespace rlxc
