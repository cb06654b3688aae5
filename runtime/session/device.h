#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/executable/executable.h"

namespace rlxc {

// The one dispatch ABI: a grid, buffer addresses and integer scalars.
struct Launch {
  int kernel = 0;
  Ints grid;
  std::vector<std::byte*> buffers;
  Ints scalars;
};

// When a launch ran, in seconds from the start of its run.
struct Interval {
  double start = 0, end = 0;
};

// An executable's kernels, ready on a device.
class Module {
 public:
  virtual ~Module() = default;
  // Runs the launches in order and waits for them. `times` is empty, or receives an interval for each.
  virtual void run(std::span<const Launch> launches, std::span<Interval> times) const = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual std::string target() const = 0;
  virtual std::string description() const = 0;
  virtual std::vector<std::string> archs() const = 0;  // Those that it can run, best first.
  virtual std::unique_ptr<Module> load(std::span<const Executable::Kernel> kernels) const = 0;
};

}  // namespace rlxc
