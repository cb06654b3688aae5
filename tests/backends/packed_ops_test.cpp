// The operations on words that hold several numbers, against plain arithmetic.

#include <cmath>
#include <random>

#include "tests/compiler/kernel/run_program.h"

namespace rlxc {
namespace {

using enum DType;
using Values = std::vector<double>;

Array as_words(const Array& parts) { return {U32, {static_cast<int64_t>(parts.data.size() / 4)}, parts.data}; }

Array random_bytes(DType dtype, int count) {
  std::mt19937 random(count);
  Values bytes(count);
  for (double& byte : bytes) byte = static_cast<int>(random() % 256) - (dtype == I8 ? 128 : 0);
  return test::array(dtype, {count}, bytes);
}

}  // namespace

TEST_CASE("lowering refuses what the target's capabilities do not cover") {
  const auto lower = [](const Target& target, const std::function<void(Builder&, Buffer, Buffer)>& write) {
    Builder k({32, 1, 1});
    const Buffer out = k.output("out", U32);
    write(k, out, k.shared("tile", U32, 128));
    return lower_for_emit(k.finish(), target);
  };
  const auto copy = [](Builder&, Buffer out, Buffer tile) { tile.copy_async(0, out, 0, 4); };
  const auto multiply = [](Builder& k, Buffer out, Buffer) {
    out.store(0, bitcast(multiply_matrices(out.load(0, 4), out.load(4, 2), k.literal({I32, 4}, 0), U8), U32), 4);
  };
  Target target = test::kWideTarget;
  target.has_lane_map = true;
  CHECK_FAILS_WITH(lower(target, copy), "has no such async_copy");
  CHECK_FAILS_WITH(lower(target, multiply), "has no such multiply_matrices");
  target.has_async_copy = target.has_byte_matrices = true;
  CHECK(test::count_ops(lower(target, copy).descriptor, Opcode::AsyncCopy) == 1);
  CHECK(test::count_ops(lower(target, multiply).descriptor, Opcode::MultiplyMatrices) == 1);
  CHECK_FAILS_WITH(lower(target, [](Builder&, Buffer out, Buffer tile) { tile.copy_async(0, out, 0, 8); }),
                   "types do not fit");
}

TEST_CASE("a CPU multiplies unsigned codes of any width as whole words") {
  for (const int bits : {2, 4, 7, 8}) {
    Builder k;
    const Buffer in = k.input("in", I32), out = k.output("out", I32);
    out.store(0, dot_bytes(in.load(0, 8), in.load(8, 8), in.load(16, 8), bits), 8);
    const Target cpu{.backend = "cpu", .lanes = 8};
    CHECK(test::count_ops(lower_for_emit(k.finish(), cpu).descriptor, Opcode::DotBytes) == 1);
  }
}

TEST_SUITE_BEGIN("backend");

TEST_CASE("packed bytes multiply with their signs") {
  Builder k;
  const Buffer in = k.input("in", U32), out = k.output("out", I32);
  const Value a = in.load(0), b = in.load(1), sum = bitcast(in.load(2), I32);
  out.store(0, dot_bytes(a, b, sum));
  out.store(1, dot_bytes(a, b, sum, 8));
  out.store(2, dot_bytes(a & 0x0f0f0f0f, b, sum, 4));
  const Array bytes = test::array(I8, {12}, {-128, 127, 3, -4, -128, -2, 5, 6, 100, 0, 0, 0}),
              sums = Array::zeros(I32, {3});
  test::run_program(k.finish(), {as_words(bytes), sums});
  CHECK(test::values(sums) == Values{16384 - 254 + 15 - 24 + 100, -16384 - 254 + 15 + 1512 + 100, -30 + 15 + 72 + 100});
}

TEST_CASE("either nibble of each byte picks an entry of a table") {
  ByteTable table{};
  for (int i = 0; i < 16; ++i) table.at(i) = static_cast<uint8_t>(250 - 16 * i - i % 3);
  Values bytes(256), expected(512);
  for (int i = 0; i < 256; ++i) {
    bytes[i] = i * 37 % 256;
    expected[i] = table.at(i * 37 % 16);
    expected[256 + i] = table.at(i * 37 % 256 / 16);
  }
  for (const int lanes : {1, test::targets().front().lanes}) {
    Builder k;
    const Buffer in = k.input("in", U32), out = k.output("out", U32);
    k.loop(k.constant(I32, 0), 64 / lanes, [&](Value i) {
      const Value word = bitcast(in.load(i * lanes, lanes), I32);
      for (const int bit : {0, 4}) out.store(i * lanes + 16 * bit, bitcast(look_up(word, bit, table), U32), lanes);
    });
    const Array found = Array::zeros(U8, {512});
    test::run_program(k.finish(), {as_words(test::array(U8, {256}, bytes)), as_words(found)});
    CHECK(test::values(found) == expected);
  }
}

TEST_CASE("halves unpack exactly, subnormal ones too, and pack again") {
  for (const DType half : {F16, BF16}) {
    const Values numbers = {1.5, -2, 0x1p-24, -0x3p-20, 0, -HUGE_VAL, 57344, 0x1p-14};
    Builder k({4, 1, 1});
    const Buffer in = k.input("in", U32), wide = k.output("wide", F32), packed = k.output("packed", U32);
    const Value i = k.local_id(0), pair = unpack_halves(in.load(i), half);
    wide.store(i * 2, pair, 2);
    packed.store(i, pack_halves(pair * 1.0001, half));
    const Array halves = test::array(half, {8}, numbers), floats = Array::zeros(F32, {8}),
                again = Array::zeros(half, {8});
    test::run_program(k.finish(), {as_words(halves), floats, as_words(again)});
    CHECK(test::values(floats) == numbers);
    CHECK(test::values(again) == numbers);
  }
}

TEST_CASE("casts keep the subnormals of f16") {
  Builder k;
  const Buffer in = k.input("in", F32), narrow = k.output("narrow", F16), wide = k.output("wide", F32);
  const Value halves = cast(in.load(0, 4), F16);
  narrow.store(0, halves, 4);
  wide.store(0, cast(k.input("stored", F16).load(0, 4), F32), 4);
  const Program program = k.finish();
  const Values rounded = {0x1p-24, -0x2p-24, 0x1p-14, 1.5};
  const Array given = test::array(F32, {4}, {0x1.1p-24, -0x2.8p-24, 0x3ff.cp-24, 1.5}),
              narrowed = Array::zeros(F16, {4}), widened = Array::zeros(F32, {4});
  test::run_program(program, {given, narrowed, widened, test::array(F16, {4}, rounded)});
  CHECK(test::values(narrowed) == rounded);
  CHECK(test::values(widened) == rounded);

  // Without the mode a driver may flush them, though lavapipe does not.
  const Target& target = test::targets().front();
  if (target.backend != "vulkan" || !target.has_f16_casts) return;
  CHECK_HAS(test::backend().emit_source(lower_for_emit(program, target).descriptor, target), "[4464], 4459, 16");
}

TEST_CASE("rounding to tf32 keeps 10 bits, and sends ties away from zero") {
  Builder k({6, 1, 1});
  const Value x = k.input("in", F32).load(k.local_id(0));
  k.output("out", F32).store(k.local_id(0), bitcast(round_to_tf32(x), F32));
  const Array out = Array::zeros(F32, {6});
  test::run_program(k.finish(),
                    {test::array(F32, {6}, {1 + 0x1p-11, -1 - 0x1p-11, 1 + 0x1p-12, 2 - 0x1p-23, HUGE_VAL, NAN}), out});
  Values rounded = test::values(out);
  CHECK(std::isnan(rounded.back()));
  rounded.pop_back();
  CHECK(rounded == Values{1 + 0x1p-10, -1 - 0x1p-10, 1, 2, HUGE_VAL});
}

TEST_CASE("bytes that are copied asynchronously multiply as matrices") {
  if (!test::targets().front().has_byte_matrices) return;
  for (const DType dtype : {U8, I8}) {
    Builder k({32, 1, 1});
    const Buffer a = k.input("a", dtype), b = k.input("b", U32), out = k.output("out", I32),
                 tile = k.shared("tile", I32, 128);
    const Value lane = k.local_id(0, I32);
    tile.copy_async(lane * 4, a, lane * 16, 16);
    k.commit_copies();
    k.await_copies(0);
    k.barrier(Ordering::Subgroup);
    const Value rows = tile.load_matrices(lane % 16 * 8 + lane / 16 * 4), start = lane / 4 * 8 + lane % 4;
    const Value sums =
        multiply_matrices(rows, vector_of({b.load(start), b.load(start + 4)}), k.literal({I32, 4}, 5), dtype);
    for (int i = 0; i < 4; ++i) out.store(lane * 2 + i / 2 * 64 + i % 2, lane_of(sums, i));

    const Array left = random_bytes(dtype, 16 * 32), right = random_bytes(I8, 8 * 32),
                result = Array::zeros(I32, {128});
    test::run_program(k.finish(), {left, as_words(right), result});
    const Values x = test::values(left), y = test::values(right);
    Values expected(128, 5);
    for (int i = 0; i < 128 * 32; ++i) expected[i / 32] += x[i / 256 * 32 + i % 32] * y[i % 256];
    CHECK(test::values(result) == expected);
  }
}

TEST_SUITE_END();

}  // namespace rlxc
