# Each makes `#include "shaders/NAME.inc"` work in a target: as a string literal, or as a list of SPIR-V words.

function(rlxc_embed_text target shader)
  file(READ ${shader} text)
  file(CONFIGURE OUTPUT generated/${shader}.inc CONTENT "R\"glsl(@text@)glsl\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shader})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()

# When configuring, so that clang-tidy needs no build.
function(rlxc_embed_spirv target shader)
  set(output ${PROJECT_BINARY_DIR}/generated/${shader})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/shaders)
  execute_process(COMMAND ${GLSLANG_PROGRAM} --quiet --target-env vulkan1.2 -x -o ${output}.new ${PROJECT_SOURCE_DIR}/${shader}
                  COMMAND_ERROR_IS_FATAL ANY)
  file(COPY_FILE ${output}.new ${output}.inc ONLY_IF_DIFFERENT)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shader})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()
