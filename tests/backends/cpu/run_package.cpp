// rlxc-run-package PACKAGE FOLDER: reads each input from FOLDER/NAME.npy, and writes each output likewise.

#include "backends/cpu/device/cpu_device.h"
#include "runtime/base/npy.h"
#include "runtime/session/context.h"

int main(int argc, char** argv) try {
  using namespace rlxc;
  if (argc != 3) return 2;
  const auto path = [&](const std::string& name) { return fmt::format("{}/{}.npy", argv[2], name); };
  const std::unique_ptr<Device> device = make_cpu_device();
  const Model model = Model::from_package(open_package(argv[1]), *device);
  const Executable& executable = model.executable();
  Arrays inputs;
  for (const int id : executable.inputs) {
    inputs[executable.values[id].name] = parse_npy(Blob::map_file(path(executable.values[id].name)));
  }
  Context context(model);
  for (size_t i = 0; const Array& output : context.run(inputs)) {
    write_file(path(executable.outputs[i++].name), npy_bytes(output));
  }
  std::puts(executable.arch.c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
