#include "compiler/graph/pages.h"

#include "tests/support.h"

namespace rlxc {

TEST_SUITE_BEGIN("backend");

TEST_CASE("sequences write their own pages of a pool, and read one that they share") {
  constexpr int64_t kRows = 2;  // Of a page.
  Graph g;
  const Dim batch = g.symbol({"batch", {1, 2}});
  const Tensor x = g.input("x", {DType::F32, {batch, g.symbol({"tokens", {1, 4}}), 1}});
  const Tensor table = g.setting("table", {batch, 2}), pool = g.state("pool", {DType::F32, {5, kRows, 1}});
  const Tensor written = update_pages(pool, table, x, g.setting("position", {batch}), {.axis = 1});
  g.output("y", paged(written, table, 1) + 0.5);
  const Model model = test::compile(g);
  Context context(model);
  const auto run = [&](Ints pages, const Ints& positions, const std::vector<double>& values) {
    for (size_t entry = 0; entry < pages.size(); ++entry) pages[entry] -= static_cast<int64_t>(entry);
    context.set("table", pages);
    context.set("position", positions);
    const int64_t sequences = std::ssize(positions);
    const Array given = test::array(DType::F32, {sequences, std::ssize(values) / sequences, 1}, values);
    return test::values(context.run({{"x", given}})[0]);
  };
  CHECK(run({3, 0}, {0}, {1, 2, 3, 4}) == std::vector{1.5, 2.5, 3.5, 4.5});
  CHECK(run({3, 4, 3, 1}, {2, 2}, {5, 6, 7, 8}) == std::vector{1.5, 2.5, 5.5, 6.5, 1.5, 2.5, 7.5, 8.5});
  CHECK(run({3, 1, 0, 99}, {3, 0}, {9, 10}) == std::vector{1.5, 2.5, 7.5, 9.5, 10.5, 4.5, 5.5, 6.5});
}

TEST_SUITE_END();

}  // namespace rlxc
