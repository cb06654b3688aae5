# The PTX simulator: a stand-in for libcuda.so.1 that shares no code with the rest of the project.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ptxsim SHARED ${sources})
set_target_properties(ptxsim PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ptxsim
  CXX_VISIBILITY_PRESET hidden LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(ptxsim PRIVATE rlxc::fmt Threads::Threads)

# It runs whole models, so it is optimised in every build type. PTX integers wrap, and each PTX operation rounds once.
target_compile_options(ptxsim PRIVATE
  -O2 -ftree-vectorize -fno-sanitize=all -U_GLIBCXX_ASSERTIONS -fwrapv -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_link_options(ptxsim PRIVATE -fno-sanitize=all -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
