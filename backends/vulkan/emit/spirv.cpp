#include "backends/vulkan/emit/spirv.h"

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <glslang/build_info.h>

#include <memory>
#include <spirv-tools/libspirv.hpp>

#include "runtime/base/error.h"
#include "runtime/executable/vulkan_profile.h"

namespace rlxc {
namespace {

constexpr bool kHasCooperativeMatrices = GLSLANG_VERSION_MAJOR >= 13;
constexpr int kProcessors = 64;  // Between a laptop's GPU and the largest.

std::vector<uint32_t> compile(const std::string& source) {
  [[maybe_unused]] static const int initialised = glslang_initialize_process();
  const glslang_input_t input{.language = GLSLANG_SOURCE_GLSL,
                              .stage = GLSLANG_STAGE_COMPUTE,
                              .client = GLSLANG_CLIENT_VULKAN,
                              .client_version = GLSLANG_TARGET_VULKAN_1_2,
                              .target_language = GLSLANG_TARGET_SPV,
                              .target_language_version = GLSLANG_TARGET_SPV_1_5,
                              .code = source.c_str(),
                              .default_version = 450,
                              .default_profile = GLSLANG_NO_PROFILE,
                              .resource = glslang_default_resource()};
  const std::unique_ptr<glslang_shader_t, void (*)(glslang_shader_t*)> shader(glslang_shader_create(&input),
                                                                              glslang_shader_delete);
  if (!glslang_shader_preprocess(shader.get(), &input) || !glslang_shader_parse(shader.get(), &input)) {
    throw Error("glslang rejects a kernel: {}", glslang_shader_get_info_log(shader.get()));
  }
  const std::unique_ptr<glslang_program_t, void (*)(glslang_program_t*)> program(glslang_program_create(),
                                                                                 glslang_program_delete);
  glslang_program_add_shader(program.get(), shader.get());
  if (!glslang_program_link(program.get(), GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT)) {
    throw Error("glslang cannot link a kernel: {}", glslang_program_get_info_log(program.get()));
  }
  glslang_spv_options_t options{.disable_optimizer = true};  // Every driver runs its own.
  glslang_program_SPIRV_generate_with_options(program.get(), GLSLANG_STAGE_COMPUTE, &options);
  const uint32_t* words = glslang_program_SPIRV_get_ptr(program.get());
  return {words, words + glslang_program_SPIRV_get_size(program.get())};
}

void validate(const std::vector<uint32_t>& words) {
  spvtools::SpirvTools tools(SPV_ENV_VULKAN_1_2);
  std::string problems;
  tools.SetMessageConsumer([&](auto, auto, auto&, const char* message) { problems += message; });
  spvtools::ValidatorOptions options;
  options.SetFriendlyNames(false);
  if (!tools.Validate(words.data(), words.size(), options)) throw Error("a kernel's SPIR-V is invalid: {}", problems);
}

}  // namespace

Target vulkan_target(const std::string& arch) {
  const std::optional<VulkanProfile> profile = VulkanProfile::parse(arch);
  if (!profile) {
    throw Error("'{}' is not a Vulkan profile", arch)
        .fix("use --arch with native, portable, or a name such as subgroup32 or subgroup32-mma16x16x16");
  }
  if (profile->has_matrices() && !kHasCooperativeMatrices) {
    throw Error("{} needs cooperative matrices, and rlxc was built with glslang {}, which has none", arch,
                GLSLANG_VERSION_MAJOR)
        .fix("build rlxc with glslang 13 or later, or leave out the profile's -mma part");
  }
  Target target{.backend = "vulkan",
                .arch = arch,
                .lanes = 4,
                .max_invocations = profile->invocations(),
                .subgroup_size = profile->subgroup_size,
                .processors = kProcessors,
                .shared_bytes = profile->shared_bytes(),
                .has_fragments = profile->has_matrices(),
                .has_f16_casts = profile->subgroup_size > 1,
                .has_byte_dot = profile->subgroup_size > 1,
                .has_exact_division = false};
  if (profile->has_matrices()) target.matrices = {{DType::F16, profile->rows, profile->columns, profile->depth}};
  return target;
}

std::vector<std::string> vulkan_archs(SpecialWork work) {
  std::vector<std::string> archs = {"subgroup32", "subgroup64", "portable"};
  if (work.half_products && kHasCooperativeMatrices) archs.insert(archs.begin(), "subgroup32-mma16x16x16");
  return archs;
}

std::string emit_spirv(const KernelDescriptor& descriptor, const Target& target) {
  const std::vector<uint32_t> words = compile(emit_glsl(descriptor, target));
  validate(words);
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)};
}

}  // namespace rlxc
