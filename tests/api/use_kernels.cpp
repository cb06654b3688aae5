// Writes kernels with the public header, and runs them alone, in an ONNX model, and from that model's package.
// Arguments: the model, where to put its package, and a target.

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <rlxc/kernel.hpp>

namespace {

using Numbers = std::vector<int32_t>;
using Value = rlxc::Kernel::Value;

constexpr int kBins = 10, kWidth = 64;

void write_histogram(rlxc::Kernel& k) {
  const auto values = k.input("values", RLXC_I32, {"n"});
  k.attribute("bins", RLXC_I32, kBins);
  const auto counts = k.output("counts", RLXC_I32, {"bins"});
  k.launch({"n"}, {kWidth});
  const Value i = k.global_id(0);
  k.when(i >= values.length(), [&] { k.return_(); }, [&] { counts.atomic("add", values.load(i), 1); });
}

void write_prefix_sum(rlxc::Kernel& k) {
  const auto x = k.input("x", RLXC_I32, {"n"});
  const auto sums = k.output("sums", RLXC_I32, {"n"}), half = k.output("half", RLXC_F32, {});
  const auto tile = k.shared("tile", RLXC_I32, {std::to_string(kWidth)});
  k.launch({"1"}, {kWidth});
  k.function("halved", {RLXC_I32}, [&](const auto& arguments) { return -k.call("f32", arguments) * -0.5; });
  const Value self = k.local_id(0);
  const auto carry = k.var(0);
  k.loop(0, (k.extent("n") + kWidth - 1) / kWidth, [&](const Value& round) {
    const Value i = round * kWidth + self;
    tile.store(self, x.load(i));
    k.loop(0, 6, [&](const Value& step) {
      k.barrier();
      const Value left = tile.load(self - (1 << step));
      k.barrier();
      tile.store(self, tile.load(self) + left);
    });
    k.barrier();
    sums.store(i, carry.get() + tile.load(self));
    carry.set(carry.get() + tile.load(kWidth - 1));
    k.barrier();
  });
  k.when(self == 0, [&] { half.store(0, k.call("halved", {carry.get()})); });
}

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("wrong: " + what);
}

// The first output, which must be of i32, and the second, if there is one.
std::pair<Numbers, float> run(const rlxc::Model& model, const Numbers& input) {
  const auto count = static_cast<int64_t>(input.size());
  rlxc::Context context(model);
  const std::vector<rlxc_tensor> outputs = context.run({{RLXC_I32, 1, &count, input.data(), nullptr}});
  const auto* first = static_cast<const int32_t*>(outputs[0].data);
  return {{first, first + outputs[0].shape[0]}, outputs.size() > 1 ? *static_cast<const float*>(outputs[1].data) : 0};
}

std::pair<Numbers, float> summed(Numbers x) {
  std::partial_sum(x.begin(), x.end(), x.begin());
  return {x, static_cast<float>(x.back()) / 2};
}

void check(const std::string& onnx, const std::string& package, const std::string& target) {
  rlxc::Kernel histogram("local.Histogram"), prefix_sum("local.PrefixSum");
  write_histogram(histogram);
  write_prefix_sum(prefix_sum);
  Numbers values(300), counts(kBins);
  std::generate(values.begin(), values.end(), [i = 0]() mutable { return ++i * 7 % 23 % 13 - 1; });
  std::generate(counts.begin(), counts.end(),
                [&, bin = 0]() mutable { return std::count(values.begin(), values.end(), bin++); });

  const rlxc::Options device = {"target=" + target, "no-fallback", "arch=native"};
  expect(run(histogram.compile(device), values).first == counts, "the histogram");
  expect(run(prefix_sum.compile(device), values) == summed(values), "the prefix sum");
  rlxc::Options options = device;
  options.insert(options.end(), {histogram.option(), prefix_sum.option()});
  expect(run(rlxc::Model::compile(onnx, options), values) == summed(counts), "the model");
  rlxc::compile_package(onnx, package, options);
  expect(run(rlxc::Model::load(package, device), values) == summed(counts), "the package");
}

bool refuses_a_name_with_more_in_it() try {
  rlxc::Kernel("k").input("x: f32[] input y", RLXC_F32, {});
  return false;
} catch (const std::invalid_argument&) {
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  expect(argc == 4, "the arguments");
  expect(refuses_a_name_with_more_in_it(), "a bad name is taken");
  check(argv[1], argv[2], argv[3]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
