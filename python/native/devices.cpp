#include "backends/registry/devices.h"

#include "python/native/bindings.h"

namespace rlxc::python {
namespace {

using DeviceRow = std::tuple<int, std::string, bool>;  // Its index, its description, and whether it is software.

std::vector<DeviceRow> usable_devices(const std::string& target) try {
  std::vector<DeviceRow> rows;
  const std::vector<DeviceEntry> entries = list_devices(target);
  for (int index = 0; index < std::ssize(entries); ++index) try {
      rows.emplace_back(index, entries[index].open({})->description(), entries[index].is_software);
    } catch (const DeviceError&) {
      continue;
    }
  return rows;
} catch (const DeviceError&) {
  return {};
}

}  // namespace

void bind_devices(nb::module_& module) {
  module.attr("targets") = kTargets;
  module.def("devices", usable_devices, nb::call_guard<WithoutGil>());
}

}  // namespace rlxc::python
