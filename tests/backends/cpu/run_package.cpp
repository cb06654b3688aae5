// rlxc-run-package PACKAGE FOLDER [CALLERS]: reads each input from FOLDER/NAME.npy, and writes each output likewise.
// Meanwhile that many more threads run the same model, and must get the same bytes.

#include <algorithm>
#include <future>

#include "backends/cpu/device/cpu_device.h"
#include "runtime/base/npy.h"
#include "runtime/base/output_file.h"
#include "runtime/session/context.h"

int main(int argc, char** argv) try {
  using namespace rlxc;
  if (argc < 3) return 2;
  const auto path = [&](const std::string& name) { return fmt::format("{}/{}.npy", argv[2], name); };
  const std::unique_ptr<Device> device = make_cpu_device();
  const Model model = Model::from_package(open_package(argv[1]), *device);
  const Executable& executable = model.executable();
  Arrays inputs;
  for (const int id : executable.inputs) {
    inputs[executable.values[id].name] = parse_npy(Blob::map_file(path(executable.values[id].name)));
  }
  const auto run = [&](int times) {
    Context context(model);
    while (--times > 0) context.run(inputs);
    std::vector<std::string> files(executable.outputs.size());
    std::ranges::transform(context.run(inputs), files.begin(), npy_bytes);
    return files;
  };
  std::vector<std::future<std::vector<std::string>>> others(argc > 3 ? std::stoi(argv[3]) : 0);
  for (auto& other : others) other = std::async(std::launch::async, run, 50);
  const std::vector<std::string> files = run(1);
  for (auto& other : others) {
    if (other.get() != files) throw Error("two threads disagree");
  }
  for (size_t i = 0; i < files.size(); ++i) write_file(path(executable.outputs[i].name), files[i]);
  std::puts(executable.arch.c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
