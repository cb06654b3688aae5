// A user's program: use_api MODEL PACKAGE TARGET. The model takes x, f32[n, 2], and gives x * 2 and x.

#include <cstdio>
#include <cstring>
#include <rlxc/rlxc.hpp>

#define EXPECT(claim) \
  if (!(claim)) throw std::runtime_error("line " + std::to_string(__LINE__) + ": " #claim)

namespace {

using Floats = std::vector<float>;

template <class Action>
bool fails(rlxc_status status, const char* part, Action action) try {
  action();
  return false;
} catch (const rlxc::Error& error) {
  return error.status == status && std::strstr(error.what(), part) && std::strstr(error.what(), "Fix: ");
}

Floats on_host(const rlxc_tensor& tensor) {
  const auto* first = static_cast<const float*>(tensor.data);
  return {first, first + tensor.shape[0] * tensor.shape[1]};
}

Floats on_device(const rlxc::Buffer& buffer) {
  Floats values(4);
  buffer.read(values.data(), 16);
  return values;
}

}  // namespace

int main(int argc, char** argv) try {
  EXPECT(argc == 4);
  const std::string target = argv[3];
  rlxc::compile_package(argv[1], argv[2], {"target=" + target, "arch=native", "no-fallback", "dim=n=0..9"});
  const rlxc::Model model = rlxc::Model::load(argv[2], {"target=" + target, "no-fallback"});
  const rlxc_port port = model.inputs().at(0);
  EXPECT(model.target() == target && model.warnings().empty() && model.outputs().size() == 2);
  EXPECT(port.name == std::string("x") && port.shape[0] == -1 && port.shape[1] == 2 &&
         port.extents[0] == std::string("n"));

  const Floats x = {1, 2, 3, 4};
  const int64_t shape[] = {2, 2}, too_long[] = {10, 2};
  rlxc::Context context(model);
  const auto outputs = context.run({{RLXC_F32, 2, shape, x.data(), nullptr}});
  EXPECT(on_host(outputs[0]) == (Floats{2, 4, 6, 8}) && on_host(outputs[1]) == x);

  // Each run's output is the next one's input, and never leaves the device.
  const rlxc::Buffer even(model, 16), odd(model, 16), small(model, 8);
  even.write(x.data(), 16);
  for (int step = 0; step < 3; ++step) {
    const auto both =
        context.run({{RLXC_F32, 2, shape, nullptr, (step % 2 ? odd : even).get()}}, {(step % 2 ? even : odd).get()});
    EXPECT(!both[0].data && on_host(both[1])[0] == static_cast<float>(1 << step));
  }
  EXPECT(on_device(odd) == (Floats{8, 16, 24, 32}));
  const auto double_in_place = [&] {
    context.enqueue({{RLXC_F32, 2, shape, nullptr, odd.get()}}, {odd.get()}, nullptr);
  };
  if (target == "cuda") {
    double_in_place();
    double_in_place();
    context.wait();
    EXPECT(on_device(odd) == (Floats{32, 64, 96, 128}));
  } else {
    EXPECT(fails(RLXC_BAD_INPUT, "has no streams", double_in_place));
  }
  if (target == "cpu") {
    Floats own(4);
    context.run({{RLXC_F32, 2, shape, x.data(), nullptr}},
                {rlxc::Buffer(model, reinterpret_cast<uintptr_t>(own.data()), 16).get()});
    EXPECT(own == (Floats{2, 4, 6, 8}));
  }

  EXPECT(fails(RLXC_BAD_INPUT, "its buffer has 8",
               [&] { context.run({{RLXC_F32, 2, shape, x.data(), nullptr}}, {small.get()}); }));
  EXPECT(fails(RLXC_BAD_INPUT, "n in 0..9", [&] { context.run({{RLXC_F32, 2, too_long, x.data(), nullptr}}); }));
  EXPECT(fails(RLXC_BAD_INPUT, "neither data", [&] { context.run({{RLXC_F32, 2, shape, nullptr, nullptr}}); }));
  EXPECT(fails(RLXC_BAD_INPUT, "1 inputs", [&] { context.run({}); }));
  EXPECT(fails(RLXC_BAD_INPUT, "not an option", [&] { rlxc::Model::load(argv[2], {"speed=11"}); }));
  EXPECT(fails(RLXC_NO_DEVICE, "device 7",
               [&] { rlxc::Model::load(argv[2], {"target=" + target, "device=7", "no-fallback"}); }));
  EXPECT(rlxc::Model::compile(argv[1], {"target=" + target, "device=" + std::string(target == "cpu" ? "0" : "7")})
             .warnings()
             .empty() == (target == "cpu"));

  const rlxc::Package package(argv[2]);
  const std::vector<rlxc_entry> entries = package.entries();
  EXPECT(entries.back().name == std::string("rlxc.graph") && !entries.back().scheme);
  EXPECT(package.read(entries.size() - 1).substr(0, 10) == "rlxc-graph");
  EXPECT(entries[0].scheme == std::string("f32") && entries[0].shape[0] == 2 && package.read(0).size() == 8);
  EXPECT(fails(RLXC_BAD_INPUT, "entries", [&] { package.read(entries.size()); }));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
