# Defines rlxc::runtime and, where it is installed, rlxc::compiler, which includes the runtime.
include(${CMAKE_CURRENT_LIST_DIR}/runtime-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/compiler-targets.cmake OPTIONAL)
