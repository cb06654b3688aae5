// The operators whose kernels are whole algorithms.

#include "tests/support.h"

namespace rlxc {

TEST_SUITE_BEGIN("backend");

TEST_CASE("one Fourier transform serves powers of two and all other lengths") {
  Graph g;
  const Dim n = g.symbol({"n"});
  g.output("y", fourier(g.input("x", {DType::F32, {g.symbol({"rows"}), 2, n}}), n) * 0.125);
  std::vector<Bindings> shapes = {{{"rows", 0}, {"n", 5}}, {{"rows", 1}, {"n", 512}}};
  for (const int64_t length : {0, 1, 2, 8, 9, 16, 32, 100, 129}) shapes.push_back({{"rows", 3}, {"n", length}});
  test::check_shapes(g, shapes);
}

TEST_CASE("a Fourier transform of a fixed length gives the frequencies that are asked for") {
  Graph g;
  g.output("power", fourier(g.input("x", {DType::F32, {5, 2, 64}}), 33));
  g.output("prime", fourier(g.input("y", {DType::F32, {2, 37}}), 3));
  test::check_shapes(g);
}

TEST_CASE("suppression takes the boxes that no earlier one covers") {
  Graph g;
  const Dim n = g.symbol({"n"});
  const Tensor low = g.input("low", {DType::F32, {2, 9, 2}}), sides = g.input("sides", {DType::F32, {2, 9, 2}});
  const Tensor boxes = concat({low, low + make(OpKind::Abs, {sides}) * 2}, 2);
  const Tensor order = g.input("order", {DType::I64, {2, 3, n}}) + 2;  // Some repeat, and some are out of range.
  g.output("few", suppress(boxes, order, like(boxes, 0.1), 2));
  g.output("all", suppress(boxes, order, like(boxes, 1), n));
  g.output("some", suppress(boxes, order, like(boxes, 0.3), 9));
  test::check_shapes(g, {{{"n", 0}}, {{"n", 1}}, {{"n", 45}}});
}

TEST_SUITE_END();

}  // namespace rlxc
