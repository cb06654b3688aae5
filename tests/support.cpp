#include "tests/support.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <random>

#include "backends/registry/devices.h"
#include "compiler/graph/evaluate.h"
#include "compiler/graph/quantized.h"
#include "tests/guarded_device.h"

namespace rlxc::test {
namespace {

// A stray read or write past the end faults. The guard is never lifted, so the block is never freed.
Blob guarded_blob(size_t size) {
  constexpr size_t kPage = 4096;
  static auto& blocks = *new std::vector<Blob>;
  const Blob& block = blocks.emplace_back(Blob::allocate(size_t{2} << 20 | (size + kPage)));
  const size_t end = (size + kPage - 1) / kPage * kPage;
  mprotect(block.data() + end, kPage, PROT_NONE);
  madvise(block.data(), block.size(), MADV_NOHUGEPAGE);
  return block.slice(end - size, size);
}

void check_close(const Array& got, const Array& expected, double tolerance) {
  REQUIRE(to_string(got.type()) == to_string(expected.type()));
  for (int64_t i = 0; i < got.size(); ++i) {
    const Scalar a = got.get(i), b = expected.get(i);
    const bool close =
        std::abs(a.real - b.real) <= tolerance * std::max(1.0, std::abs(b.real)) && std::isfinite(b.real);
    if (a.integer == b.integer && (close || a.real == b.real || (std::isnan(a.real) && std::isnan(b.real)))) continue;
    FAIL_CHECK("element ", i, " of ", to_string(got.type()), " is ", a.as_real(got.dtype), ", not ",
               b.as_real(got.dtype));
    return;
  }
}

// Copies of an executable in which every dispatch has only its first variant, only its second, and so on.
std::vector<Executable> with_each_variant(const Executable& executable) {
  size_t most = 1;
  for (const Executable::Dispatch& dispatch : executable.main) most = std::max(most, dispatch.variants.size());
  std::vector<Executable> all(most, executable);
  for (size_t i = 0; i < most; ++i) {
    for (Executable::Dispatch& dispatch : all[i].main) {
      Executable::Variant forced = dispatch.variants[std::min(i, dispatch.variants.size() - 1)];
      forced.guard = 0;
      dispatch.variants = {forced};
    }
  }
  return all;
}

}  // namespace

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

const Device& device() {
  // Never destroyed: a validation layer's own statics are gone by then.
  static const Device* const opened = [] {
    const std::string target = setting("RLXC_TEST_TARGET"), index = setting("RLXC_TEST_DEVICE");
    return open_device(target.empty() ? "cpu" : target, index.empty() ? 0 : std::stoi(index)).release();
  }();
  return *opened;
}

const Backend& backend() { return find_backend(device().target()); }

double smallest_float() { return device().target() == "vulkan" ? 0x1p-126 : 0x1p-149; }

const std::vector<Target>& targets() {
  static const std::vector<Target> all = [] {
    const std::vector<std::string> archs = device().archs();
    std::vector<Target> targets = {backend().target(backend().best_of(archs))};
    for (const std::string& arch : device().is_host() ? backend().portable_archs({}) : std::vector<std::string>()) {
      Target target = backend().target(arch);
      if (target.arch == archs.front()) continue;
      if (std::ranges::count(archs, target.arch) == 0) {
        MESSAGE("skipped: this CPU cannot run ", target.arch, " code, so only its tile shapes are tested here");
        target.arch = archs.front();
        target.has_fma = targets[0].has_fma;
        target.has_f16_casts = targets[0].has_f16_casts;
      }
      targets.push_back(target);
    }
    return targets;
  }();
  return all;
}

Array array(DType dtype, const Ints& shape, const std::vector<double>& values) {
  Array result = random_array(dtype, shape);
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, Scalar::of(dtype, values[i % values.size()]));
  return result;
}

std::vector<double> values(const Array& array) {
  std::vector<double> result(array.size());
  for (int64_t i = 0; i < array.size(); ++i) result[i] = array.get(i).as_real(array.dtype);
  return result;
}

Array random_array(DType dtype, const Ints& shape) {
  static std::mt19937 random(1);
  Array result{dtype, shape, guarded_blob(TensorType{dtype, Shape::of(shape)}.bytes().offset())};
  for (int64_t i = 0; i < result.size(); ++i) {
    const double x = std::uniform_real_distribution(-1.0, 1.0)(random);
    result.set(i, is_float(dtype) ? Scalar::of(dtype, x)
                                  : Scalar::of(dtype, dtype == DType::Bool ? x > 0 : std::lround(std::floor(8 * x))));
  }
  return result;
}

Arrays random_inputs(const Graph& graph, const Bindings& bindings) {
  Arrays inputs;
  for (const Node& node : graph.nodes) {
    if (node.op == OpKind::Input)
      inputs[node.name()] = random_array(node.type.dtype, node.type.shape.evaluate(bindings));
  }
  return inputs;
}

Tensor random_weight(Graph& graph, const Ints& shape, DType dtype) {
  return graph.weight("w", {random_array(dtype, shape)});
}

// Every scale becomes finite and below 2^-7, and no FP8 code is a NaN.
void tame_scales(const QuantizedFormat& format, const Array& bytes) {
  const auto tame = [&](int64_t position, int64_t byte) {
    if (format.name.starts_with("fp8")) return position == 3 ? 0x36 + byte % 2 : (byte & 127) == 127 ? byte - 1 : byte;
    if (format.name == "mxfp4" && position == 0) return 116 + byte % 6;
    return position % 2 == 1 ? byte & 0x9f : byte;  // It may hold an f16's exponent.
  };
  for (int64_t i = 0; i < bytes.size(); ++i)
    bytes.set(i, {.integer = tame(i % format.block_bytes, bytes.get(i).integer)});
}

Tensor random_quantized(Graph& g, std::string_view name, int64_t rows, int64_t columns) {
  const QuantizedFormat& format = *find_quantized_format(name);
  const Array bytes = test::random_array(DType::U8, {rows, columns / format.block_elements * format.block_bytes});
  for (int64_t i = 0; i < bytes.size(); ++i) bytes.set(i, {.integer = (i * i / 7 + i * 37) & 0xff});
  tame_scales(format, bytes);
  return dequantize(format, g.weight("w", {bytes}), {rows, columns});
}

Model compile(const Graph& graph, const Target& target, const Device& on) {
  const Compilation compilation(graph, backend());
  return {compilation.generate(target), compilation.weights(), on};
}

// Each input has an allocation of its own, so that the simulator and the sanitizers see a read past its end.
static Context::Buffers exact_buffers(const Model& model, const Arrays& inputs, const std::vector<Array>& outputs,
                                      const Device& guarded) {
  Context::Buffers buffers;
  for (const int id : model.executable().inputs) {
    const Blob& bytes = inputs.at(model.executable().values[id].name).data;
    buffers.push_back(
        {device().allocate(std::max<int64_t>(std::ssize(bytes), 1), Place::Device), 0, std::ssize(bytes)});
    device().write({buffers.back()}, {bytes});
  }
  for (const Array& output : outputs)
    buffers.push_back(guarded.allocate_regions({std::ssize(output.data)}, Place::Device)[0]);
  return buffers;
}

void check_against_evaluator(const Graph& graph, const std::vector<Arrays>& inputs, double tolerance,
                             Precision precision) {
  std::vector<std::vector<Array>> expected(inputs.size());
  std::ranges::transform(inputs, expected.begin(), [&](const Arrays& given) { return evaluate(graph, given); });
  const Compilation compilation(graph, backend(), precision);
  for (const Target& target : targets()) {
    std::vector<Executable> executables = {compilation.generate(target)};
    if (target.is_simt() && !setting("RLXC_TEST_EVERY_VARIANT").empty())
      executables = with_each_variant(executables[0]);
    for (size_t variant = 0; variant < executables.size(); ++variant) {
      const GuardedDevice guarded(device());
      const Model model(executables[variant], compilation.weights(), guarded);
      for (size_t i = 0; i < inputs.size(); ++i) {
        INFO(target.arch, " with ", target.lanes, " lanes, variant ", variant, ", inputs ", i);
        // One run in two is in place, in buffers that end where their tensors do.
        const bool is_in_place = (i + graph.nodes.size()) % 2 == 0 || !setting("RLXC_TEST_IN_PLACE").empty();
        const Context::Buffers buffers =
            is_in_place ? exact_buffers(model, inputs[i], expected[i], guarded) : Context::Buffers();
        Context context(model);
        for (size_t output = 0; Array got : context.run(inputs[i], {}, buffers)) {
          if (is_in_place) got.data = guarded.read(buffers[model.executable().inputs.size() + output]);
          INFO("output ", graph.outputs[output].name);
          check_close(got, expected[i][output], tolerance);
          ++output;
        }
      }
      CHECK(guarded.are_guards_intact());
    }
  }
}

void check_shapes(const Graph& graph, const std::vector<Bindings>& shapes, double tolerance, Precision precision) {
  std::vector<Arrays> inputs(shapes.size());
  std::ranges::transform(shapes, inputs.begin(),
                         [&](const Bindings& bindings) { return random_inputs(graph, bindings); });
  check_against_evaluator(graph, inputs, tolerance, precision);
}

std::string error_of(const std::function<void()>& action) try { return action(), ""; } catch (const Error& error) {
  CHECK(std::strstr(error.what(), "Fix: ") != nullptr);
  return error.what();
}

std::string operators_of(const Graph& graph) {
  const Compilation compilation(graph, find_backend("cpu"));
  std::vector<OpKind> kinds;
  for (const Node& node : compilation.graph().nodes) {
    if (info(node.op).role > Role::Generated) kinds.push_back(node.op);
  }
  return join(kinds, " ");
}

std::string kernels_of(const Graph& graph) {
  const Executable executable =
      Compilation(graph, find_backend("cpu")).generate(targets().front(), Entries::Main, KernelForm::Descriptor);
  return join(executable.main, " ", [&](const Executable::Dispatch& dispatch) {
    const std::string& name = executable.kernels[dispatch.variants.back().launches[0].kernel].name;
    return name.substr(0, name.rfind('_'));
  });
}

std::string chosen_kernels(const Graph& graph, const Bindings& bindings, const std::string& profile) {
  const Backend& backend = find_backend("vulkan");
  const Executable executable =
      Compilation(graph, backend).generate(backend.target(profile), Entries::Main, KernelForm::Descriptor);
  return join(executable.main, " ", [&](const Executable::Dispatch& dispatch) {
    return join(choose_variant(dispatch, bindings).launches, "+", [&](const Executable::Launch& launch) {
      const std::string& name = executable.kernels[launch.kernel].name;
      return name.substr(0, name.rfind('_'));
    });
  });
}

TemporaryFolder::TemporaryFolder() : path(std::filesystem::temp_directory_path() / "rlxc-XXXXXX") {
  REQUIRE(mkdtemp(path.data()));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace rlxc::test
