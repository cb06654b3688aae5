// With RLXC_TEST_TARGET, it runs the suite that all back ends share, and that back end's own, on its device. Without,
// it runs everything that needs no GPU back end on the CPU.

#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <string>

int main(int argc, char** argv) {
  doctest::Context context(argc, argv);
  if (const char* target = std::getenv("RLXC_TEST_TARGET")) {
    context.addFilter("test-suite", (std::string("backend,") + target).c_str());
  } else {
    context.addFilter("test-suite-exclude", "vulkan,cuda");
  }
  return context.run();
}
