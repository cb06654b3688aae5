// Prints, as JSON, what the first Vulkan device's compiler reports of rlxc's kernels. It runs none of them.
//
//   rlxc-shader-statistics SUBGROUP_SIZE [FILE.spv...]

#include <sysexits.h>

#include <nlohmann/json.hpp>

#include "backends/vulkan/device/instance.h"
#include "runtime/base/blob.h"
#include "runtime/base/error.h"

namespace rlxc::vulkan {
namespace {

// What it makes lasts until the process ends.
class ShaderCompiler {
 public:
  ShaderCompiler(const Instance& vk, VkPhysicalDevice adapter) : vk_(vk) {
    const char* extensions[] = {VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME,
                                VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME};
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue{
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
    const VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, nullptr, VK_TRUE};
    const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                  .pNext = &feature,
                                  .queueCreateInfoCount = 1,
                                  .pQueueCreateInfos = &queue,
                                  .enabledExtensionCount = std::size(extensions),
                                  .ppEnabledExtensionNames = extensions};
    check(vk.CreateDevice(adapter, &info, nullptr, &device_), "open the device");

    const VkDescriptorSetLayoutBinding parameters{0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1,
                                                  VK_SHADER_STAGE_COMPUTE_BIT};
    VkDescriptorSetLayout set = create(
        vk.CreateDescriptorSetLayout,
        {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1, .pBindings = &parameters});
    layout_ =
        create(vk.CreatePipelineLayout,
               {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &set});
  }

  nlohmann::json statistics(const Blob& spirv, uint32_t subgroup_size) const {
    VkShaderModule shader = create(vk_.CreateShaderModule, {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                                            .codeSize = spirv.size(),
                                                            .pCode = reinterpret_cast<const uint32_t*>(spirv.data())});
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size{
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr, subgroup_size};
    const VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                           .flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR,
                                           .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                     .pNext = &size,
                                                     .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                     .module = shader,
                                                     .pName = "main"},
                                           .layout = layout_};
    VkPipelineExecutableInfoKHR executable{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR};
    check(vk_.CreateComputePipelines(device_, VK_NULL_HANDLE, 1, &info, nullptr, &executable.pipeline),
          "compile a kernel");

    const auto list = reinterpret_cast<PFN_vkGetPipelineExecutableStatisticsKHR>(
        vk_.GetInstanceProcAddr(vk_.handle, "vkGetPipelineExecutableStatisticsKHR"));
    const VkPipelineExecutableStatisticKHR blank{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    nlohmann::json figures;
    for (const VkPipelineExecutableStatisticKHR& figure : enumerate(blank, list, device_, &executable)) {
      if (figure.format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
        figures[&figure.name[0]] = figure.value.u64;
    }
    return figures;
  }

 private:
  template <class Info, class Handle>
  Handle create(VkResult (*function)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                const Info& info) const {
    Handle handle = VK_NULL_HANDLE;
    check(function(device_, &info, nullptr, &handle), "create an object");
    return handle;
  }

  const Instance& vk_;
  VkDevice device_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
};

int report(uint32_t subgroup_size, std::span<char*> paths) {
  const Instance& vk = *new Instance;  // It must outlast the device.
  const std::vector<VkPhysicalDevice> adapters = enumerate(VkPhysicalDevice{}, vk.EnumeratePhysicalDevices, vk.handle);
  if (adapters.empty()) return EX_UNAVAILABLE;
  VkPhysicalDeviceDriverProperties driver{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &driver};
  vk.GetPhysicalDeviceProperties2(adapters[0], &properties);

  const ShaderCompiler compiler(vk, adapters[0]);
  nlohmann::json shaders = nlohmann::json::array();
  for (const char* path : paths) shaders.push_back(compiler.statistics(Blob::map_file(path), subgroup_size));
  fmt::print("{}\n", nlohmann::json{{"driver", &driver.driverInfo[0]}, {"shaders", shaders}}.dump());
  return EX_OK;
}

}  // namespace
}  // namespace rlxc::vulkan

int main(int argc, char** argv) try {
  return argc < 2 ? EX_USAGE : rlxc::vulkan::report(std::stoi(argv[1]), {argv + 2, argv + argc});
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return argc == 2 ? EX_UNAVAILABLE : EX_SOFTWARE;  // With no files, it only asks whether there is a device.
}
