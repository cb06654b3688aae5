#include "backends/registry/devices.h"
#include "cli/common/commands.h"
#include "cli/common/output.h"

namespace rlxc::cli {

void devices(const Options& options) {
  Json list = Json::array();
  std::string text;
  const auto add_unavailable = [&](const std::string& target, const Error& error) {
    list.push_back({{"target", target}, {"available", false}, {"reason", error.cause()}, {"fix", error.remedy()}});
    text += fmt::format("{:<8} unavailable: {}\n{:<8} Fix: {}\n", target, error.cause(), "", error.remedy());
  };
  for (const std::string target : {"cpu", "cuda", "vulkan"}) try {
      for (int index = 0; const DeviceEntry& entry : list_devices(target)) {
        try {
          const std::unique_ptr<Device> device = entry.open({});
          list.push_back({{"target", target},
                          {"available", true},
                          {"device", index},
                          {"description", device->description()},
                          {"software", device->is_software()},
                          {"archs", device->archs()}});
          text += fmt::format("{:<6} {} {}{}; runs {}\n", target, index, device->description(),
                              device->is_software() ? " (software)" : "", join(device->archs()));
        } catch (const DeviceError& error) {
          add_unavailable(target, error);
        }
        ++index;
      }
    } catch (const DeviceError& error) {
      add_unavailable(target, error);
    }
  fmt::print("{}", options.json ? json_text({{"devices", list}}) : text);
}

}  // namespace rlxc::cli
