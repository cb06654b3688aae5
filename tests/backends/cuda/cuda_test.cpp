#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "backends/cuda/device/driver.h"
#include "backends/registry/devices.h"
#include "compiler/graph/control.h"
#include "compiler/graph/evaluate.h"
#include "runtime/base/difference.h"
#include "runtime/generate/generator.h"
#include "tests/compiler/kernel/run_program.h"
#include "tests/table_decoder.h"

namespace rlxc {
namespace {

using enum DType;

const bool kIsNotSimulated = test::setting("RLXC_CUDA_DRIVER").find("ptxsim") == std::string::npos;

template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(test::setting("RLXC_CUDA_DRIVER").c_str(), RTLD_NOW), name));
}

uint64_t calls_during(const char* function, const std::function<void()>& action) {
  auto* calls = driver_function<uint64_t(const char*)>("ptxsim_calls");
  const uint64_t before = calls(function);
  action();
  return calls(function) - before;
}

Graph one_layer() {
  Graph g;
  g.output("y", make(OpKind::Softmax,
                     {matmul(g.input("x", {F32, {g.symbol({"m", {2, 99}}), 16}}), test::random_weight(g, {16, 16}))}));
  return g;
}

// For what would spoil the driver for the tests that follow.
bool holds_in_child(const std::function<bool()>& claim) {
  const pid_t child = fork();
  if (child == 0) _exit(claim() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool fails_with(const std::function<void()>& action, const char* part) {
  return test::error_of(action).find(part) != std::string::npos;
}

}  // namespace

TEST_SUITE_BEGIN("cuda");

TEST_CASE("a repeated run launches one graph, and nothing else" * doctest::skip(kIsNotSimulated)) {
  const Graph g = one_layer();
  const Model model = test::compile(g);
  Context context(model);
  const auto run = [&, inputs = test::random_inputs(g, {{"m", 5}})] { context.run(inputs); };
  uint64_t dependent = 0;
  const uint64_t plain = calls_during("cuLaunchKernel", [&] { dependent = calls_during("cuLaunchKernelEx", run); });
  CHECK(plain + dependent == 2);
  CHECK(dependent == (test::targets().front().has_dependent_launch ? 1 : 0));
  CHECK(calls_during("cuGraphLaunch", run) == 1);
  for (const char* function : {"cuLaunchKernel", "cuLaunchKernelEx", "cuMemAlloc_v2", "cuMemAllocHost_v2",
                               "cuStreamCreate", "cuModuleLoadDataEx"}) {
    CHECK_MESSAGE(calls_during(function, run) == 0, std::string(function));
  }
}

TEST_CASE("a decode step is one graph, which is queued early and downloads only its choice" *
          doctest::skip(kIsNotSimulated)) {
  const Model model = test::compile(test::table_decoder({std::vector<float>(3000)}));
  const LanguageModel language(model);
  Generator generator(language, {1, 2}, {{1, 40, 0.9}});
  const auto step = [&] { generator.next(); };
  step();
  CHECK(calls_during("cuGraphLaunch", step) == 2);
  CHECK(calls_during("cuGraphLaunch", step) == 1);
  CHECK(calls_during("waits behind a graph", step) == 1);
  CHECK(calls_during("bytes downloaded", step) == sizeof(SamplerChoice));
  for (const char* function : {"cuStreamSynchronize", "cuLaunchKernel", "cuMemAlloc_v2", "cuEventCreate"}) {
    CHECK_MESSAGE(calls_during(function, step) == 0, std::string(function));
  }
  // One that is dropped waits for the step that it queued, too.
  auto dropped = std::make_unique<Generator>(language, Ints{1}, GenerationOptions());
  dropped->next();
  CHECK(calls_during("cuEventSynchronize", [&] { std::exchange(dropped, nullptr)->next(); }) == 2);
}

TEST_CASE("a replayed graph gives what plain launches give") {
  const Graph g = one_layer();
  const Model model = test::compile(g);
  Context replaying(model), plain(model);
  std::vector<Interval> times(2);  // A timed run launches each kernel by itself.
  for (const int m : {5, 5, 40, 5, 40}) {
    const Arrays inputs = test::random_inputs(g, {{"m", m}});
    CHECK(test::values(replaying.run(inputs)[0]) == test::values(plain.run(inputs, times)[0]));
  }
}

TEST_CASE("the context is current only during a call" * doctest::skip(kIsNotSimulated)) {
  test::check_shapes(one_layer(), {{{"m", 2}}});
  int before = 0;
  void* current = &before;
  CHECK(driver_function<int(void**)>("cuCtxGetCurrent")(&current) == 0);
  CHECK(current == nullptr);
}

TEST_CASE("a kernel may take more than 48 KiB of shared memory, but not more than the GPU has") {
  const auto with_words = [](int64_t count) {
    Builder k;
    const Buffer tile = k.shared("tile", U32, count);
    tile.store(count - 1, 7);
    k.barrier();
    k.output("out", U32).store(0, tile.load(count - 1));
    return k.finish();
  };
  const Array out = test::words({0});
  test::run_program(with_words(16 << 10), {out});
  CHECK(out.get(0).integer == 7);
  Target roomy = test::targets().front();
  roomy.shared_bytes = 1 << 20;
  CHECK_FAILS_WITH(test::run_program(with_words(1 << 18), {out}, {1, 1, 1}, roomy),
                   "bytes of shared memory, and the GPU has");
}

TEST_CASE("code that the driver rejects comes with its log") {
  const Executable::Kernel kernel{
      .name = "broken",
      .code = ".version 6.3\n.target sm_75\n.address_size 64\n.visible .entry kernel() {\n  frobnicate;\n}\n",
      .workgroup = {1, 1, 1}};
  CHECK_FAILS_WITH(test::device().load({}, {&kernel, 1})->record({.launches = {{}}}), "frobnicate");
}

TEST_CASE("compiled code is kept, and made again when damaged" * doctest::skip(kIsNotSimulated)) {
  const test::TemporaryFolder folder;
  const Graph g = one_layer();
  const std::unique_ptr<Device> device = open_device("cuda", {}, {.cache = {folder.path}});
  const auto run = [&] {
    const Model model = test::compile(g, test::targets().front(), *device);
    Context(model).run(test::random_inputs(g, {{"m", 5}}));
  };
  CHECK(calls_during("cuLinkComplete", run) == 3);
  CHECK(calls_during("cuLinkComplete", run) == 0);
  std::filesystem::resize_file(std::filesystem::directory_iterator(folder.path)->path(), 100);
  CHECK(calls_during("cuLinkComplete", run) == 1);
}

TEST_CASE("no graph holds a copy of memory that the caller may free" * doctest::skip(kIsNotSimulated)) {
  const Model model = test::compile(one_layer());
  const Region own = test::device().allocate_regions({132}, Place::Device)[0].slice(4, 128);
  const Context::Buffers buffers = {Region(), test::device().wrap(own.address(), own.size)};
  const Arrays inputs = test::random_inputs(one_layer(), {{"m", 2}});
  Context context(model);
  context.run(inputs, {}, buffers);
  CHECK(calls_during("cuMemcpyDtoDAsync_v2", [&] { context.run(inputs, {}, buffers); }) == 1);
  CHECK(test::device().read(own).view() == context.run(inputs)[0].data.view());
}

TEST_CASE("new shapes update one graph, and those that recur get their own" * doctest::skip(kIsNotSimulated)) {
  const Graph g = one_layer();
  const Model model = test::compile(g);
  Context context(model);
  const auto run = [&](int64_t first, int64_t last) {
    for (int64_t m = first; m <= last; ++m) {
      const Arrays inputs = test::random_inputs(g, {{"m", m}});
      CHECK(compare(context.run(inputs)[0], evaluate(g, inputs)[0]).error < 1e-4);
    }
  };
  // The second leaves the copies outside. The arena grows on the way.
  CHECK(calls_during("cuStreamBeginCapture_v2", [&] { run(40, 70); }) == 2);
  CHECK(calls_during("cuStreamBeginCapture_v2", [&] { run(41, 43); }) == 3);
  CHECK(calls_during("cuGraphExecKernelNodeSetParams", [&] { run(41, 43); }) == 0);
  run(99, 99);
  run(41, 43);
  run(40, 40);
  CHECK(calls_during("cuStreamBeginCapture_v2", [&] { run(40, 43); }) == 0);
}

TEST_CASE("a loop's trips are queued without a wait" * doctest::skip(kIsNotSimulated)) {
  Graph g;
  const Tensor sum = declare_variable(g, "sum", {F32, {4}});
  assign_variable("sum", g.input("x", {F32, {4}}));
  begin_loop(g, 50);
  assign_variable("sum", sum + 1);
  end_loop(g);
  g.output("y", sum * 2);
  const Model model = test::compile(g);
  Context context(model);
  const auto run = [&] { CHECK(context.run({{"x", test::array(F32, {4}, {3})}})[0].get(0).real == 106); };
  run();
  CHECK(calls_during("cuEventSynchronize", run) == 3);
  CHECK(calls_during("cuStreamSynchronize", run) == 0);
}

TEST_CASE("an error that the GPU has contained is sticky") {
  CHECK_FAILS_WITH(cuda::Driver().check(226, "run a job"), "restart the process");
}

TEST_CASE("running out of memory gives the size, and is not sticky") {
  CHECK_FAILS_WITH(test::device().allocate(int64_t{1} << 44, Place::Device), "allocate 17592186044416 bytes");
  test::check_shapes(one_layer(), {{{"m", 2}}});
}

TEST_CASE("a forked child gets an error, not a hang") {
  const Device& device = test::device();
  CHECK(holds_in_child([&] { return fails_with([&] { device.allocate(1, Place::Device); }, "parent process"); }));
}

TEST_CASE("after a stray access every call fails at once, with that error" * doctest::skip(kIsNotSimulated)) {
  const Target target = test::targets().front();
  CHECK(holds_in_child([&] {
    const std::unique_ptr<Device> device = open_device("cuda");
    Builder k;
    k.output("out", U32).store(1 << 19, 7);
    Program program = k.finish();
    program.checks_bounds = false;
    const KernelDescriptor stray = lower_for_emit(program, target).descriptor;
    const Executable::Kernel kernel = stored_kernel("stray", stray, test::backend().emit_code(stray, target));
    const Job job{.launches = {{.grid = {1, 1, 1}, .buffers = device->allocate_regions({4}, Place::Device)}}};
    const auto allocate = [&] { device->allocate(1, Place::Device); };
    return fails_with([&] { device->load({}, {&kernel, 1})->record(job)->run({}); }, "ILLEGAL_ADDRESS") &&
           fails_with(allocate, "ILLEGAL_ADDRESS") &&
           calls_during("cuMemAlloc_v2", [&] { test::error_of(allocate); }) == 0;
  }));
}

TEST_SUITE_END();

}  // namespace rlxc
