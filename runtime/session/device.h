#pragma once

#include <functional>

#include "runtime/base/disk_cache.h"
#include "runtime/executable/executable.h"
#include "runtime/session/job.h"

namespace rlxc {

// When a launch ran, in seconds from the start of its run.
struct Interval {
  double start = 0, end = 0;
};

// A job, ready to be run any number of times by one thread at a time.
class Recording {
 public:
  explicit Recording(Job job) : job(std::move(job)) {}
  virtual ~Recording() = default;

  // After a change to it, `update` must succeed before the next run. If the kernels are the same, that is quicker than
  // recording anew. A run that has started keeps the old job, whose memory the caller must keep alive.
  Job job;
  virtual void update() = 0;

  // Returns when the job is done. `times` is empty, or receives an interval for each launch.
  virtual void run(std::span<Interval> times) = 0;

  // The same in two halves, which a device that cannot queue jobs need not have. The job begins once that of `after`,
  // if there is one, has ended. To start again without a wait, `after` must follow the last start. The destructor
  // waits.
  virtual void start(Recording* /*after*/) { run({}); }
  virtual void wait() {}
  // Starts it on a stream of the caller's, for a device that has those.
  virtual void start_on(uint64_t stream, Recording* after);
  void wait_ignoring_errors() noexcept;
};

// An executable's kernels on a device. It must outlive its recordings.
class Module {
 public:
  virtual ~Module() = default;
  virtual std::unique_ptr<Recording> record(Job job) const = 0;
  void record_in(std::unique_ptr<Recording>& recording, Job job) const;  // By updating it, if there is one.
  // Readies it to run collectives between devices. False if it has no way to, and leaves them to the host.
  virtual bool open_transport() { return false; }
};

enum class Place : uint8_t {
  Device,
  Staging,  // The host reads and writes it, and the device copies to and from it.
};

// Threads may share a device. It must outlive the models that are loaded on it.
class Device {
 public:
  virtual ~Device() = default;
  virtual std::string target() const = 0;
  virtual std::string description() const = 0;
  virtual std::vector<std::string> archs() const = 0;  // Those that it can run, best first.
  virtual bool is_host() const { return false; }       // Whether kernels address host memory, so nothing is staged.
  virtual bool is_software() const { return false; }   // Whether it only imitates a GPU.
  virtual std::unique_ptr<Module> load(std::string_view arch, std::span<const Executable::Kernel> kernels) const = 0;

  virtual int64_t largest_allocation() const { return INT64_MAX; }
  virtual std::shared_ptr<Allocation> allocate(int64_t bytes, Place place) const = 0;
  // A region of each size, packed into as few allocations as the device allows.
  virtual std::vector<Region> allocate_regions(const Ints& sizes, Place place) const;

  // Memory that the caller owns, at an address that means something outside rlxc.
  virtual Region wrap(uint64_t address, int64_t size) const;

  // New regions that hold these bytes. On the host they are the bytes themselves.
  std::vector<Region> upload(const std::vector<Blob>& contents) const;
  void write(const std::vector<Region>& regions, const std::vector<Blob>& contents) const;
  Blob read(const Region& region) const;
};

struct DeviceOptions {
  int threads = 0;  // For the CPU. With 0, all that the process may use.
  DiskCache cache;  // For what a driver compiles.
};

// A device that a back end knows of. Opening it throws a DeviceError if it cannot be used.
struct DeviceEntry {
  std::string name;
  bool is_software = false;
  std::function<std::unique_ptr<Device>(const DeviceOptions&)> open;
  bool is_discrete = true;
};

}  // namespace rlxc
