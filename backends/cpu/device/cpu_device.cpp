#include "backends/cpu/device/cpu_device.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "runtime/base/interrupt.h"
#include "runtime/base/thread_pool.h"

namespace rlxc {
namespace {

// One run of a job's launches.
class Launches final : public Steps {
 public:
  struct Call {
    CpuKernel kernel;
    const uint64_t* addresses;
    const int64_t* scalars;
    int64_t width, height;
  };

  Launches(std::span<const int64_t> starts, std::span<const Call> calls, std::span<Interval> times)
      : Steps(starts), calls_(calls), times_(times) {}

  void run(size_t step, int64_t task) const noexcept override {
    const auto& [kernel, addresses, scalars, width, height] = calls_[step];
    kernel(addresses, scalars, task % width, task / width % height, task / width / height);
  }

  void reach(size_t step) override {
    InterruptHook::poll();
    note_time(step);
  }

  void note_time(size_t step) {
    if (times_.empty()) return;
    const double now = std::chrono::duration<double>(Clock::now() - start_).count();
    if (step > 0) times_[step - 1].end = now;
    if (step < size()) times_[step].start = now;
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::span<const Call> calls_;
  std::span<Interval> times_;
  Clock::time_point start_ = times_.empty() ? Clock::time_point() : Clock::now();
};

class CpuRecording final : public Recording {
 public:
  CpuRecording(Job first, std::span<const CpuKernel> entries, int threads)
      : Recording(std::move(first)), entries_(entries), threads_(threads) {
    update();
  }

  void update() override {
    size_t buffers = 0;
    for (const Launch& launch : job.launches) buffers += launch.buffers.size();
    addresses_.resize(buffers);
    starts_.assign(1, 0);
    calls_.clear();
    for (const uint64_t* next = addresses_.data(); const Launch& launch : job.launches) {
      const int64_t width = launch.grid[0], height = launch.grid[1];
      starts_.push_back(starts_.back() + width * height * launch.grid[2]);
      calls_.push_back({entries_[launch.kernel], next, launch.scalars.data(), width, height});
      next += launch.buffers.size();
    }
  }

  void run(std::span<Interval> times) override {
    Launches launches(starts_, calls_, times);
    copy(job.uploads);
    look_up_addresses();
    run_steps(threads_, launches);
    launches.note_time(launches.size());
    copy(job.downloads);
  }

 private:
  static void copy(const std::vector<Copy>& copies) {
    for (const auto& [from, to] : copies) {
      std::copy_n(from.memory->host.data() + from.offset, from.size, to.memory->host.data() + to.offset);
    }
  }

  // In every run, since inputs are read where the caller has them. Those that are unchanged stay in the workers'
  // caches.
  void look_up_addresses() {
    auto next = addresses_.begin();
    for (const Launch& launch : job.launches) {
      for (const Region& buffer : launch.buffers) {
        if (const uint64_t address = buffer.address(); *next != address) *next = address;
        ++next;
      }
    }
  }

  std::span<const CpuKernel> entries_;
  int threads_;
  std::vector<uint64_t> addresses_;
  std::vector<int64_t> starts_;
  std::vector<Launches::Call> calls_;
};

class CpuModule : public Module {
 public:
  CpuModule(std::span<const Executable::Kernel> kernels, int threads) : threads_(threads) {
    const auto padded = [](const std::string& code) {
      return (code.size() / kCpuImageAlignment + 1) * kCpuImageAlignment;
    };
    size_t size = kCpuImageAlignment;
    for (const Executable::Kernel& kernel : kernels) size += padded(kernel.code);
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw cannot_load();
    pages_ = {pages, [size](void* start) { munmap(start, size); }};

    char* next = static_cast<char*>(pages);
    for (const Executable::Kernel& kernel : kernels) {
      std::ranges::copy(kernel.code, next);
      entries_.push_back(reinterpret_cast<CpuKernel>(next));
      next += padded(kernel.code);
    }
    // The pages are never writable and executable at once.
    if (mprotect(pages, size, PROT_READ | PROT_EXEC) != 0) throw cannot_load();
    __builtin___clear_cache(static_cast<char*>(pages), next);
  }

  std::unique_ptr<Recording> record(Job job) const override {
    return std::make_unique<CpuRecording>(std::move(job), entries_, threads_);
  }

 private:
  static Error cannot_load() {
    return Error("cannot map the kernels' code: {}", std::strerror(errno))
        .fix("allow this process to make memory executable (SELinux: execmem; systemd: MemoryDenyWriteExecute=no)");
  }

  int threads_;
  std::shared_ptr<void> pages_;
  std::vector<CpuKernel> entries_;
};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads > 0 ? threads : available_threads()) {}

  std::string target() const override { return "cpu"; }

  std::string description() const override { return fmt::format("{} thread{}", threads_, threads_ == 1 ? "" : "s"); }

  std::vector<std::string> archs() const override {
#ifdef __aarch64__
    std::vector<std::string> archs;
    const bool has_dot = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    if (has_dot && (getauxval(AT_HWCAP2) & HWCAP2_BF16)) archs.emplace_back("aarch64+bf16");
    if (has_dot) archs.emplace_back("aarch64+dot");
    archs.emplace_back("aarch64");
    return archs;
#else
    // These checks include the operating system's support for the wider registers.
    const bool v2 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
    const bool v3 = v2 && __builtin_cpu_supports("x86-64-v3");
    const bool v4 = v3 && __builtin_cpu_supports("x86-64-v4");
    std::vector<std::string> archs;
    const bool vnni = v4 && __builtin_cpu_supports("avx512vnni");
    if (vnni && __builtin_cpu_supports("avx512bf16")) archs.emplace_back("x86-64-v4+bf16");
    if (vnni) archs.emplace_back("x86-64-v4+vnni");
    if (v4) archs.emplace_back("x86-64-v4");
    if (v3 && __builtin_cpu_supports("avxvnni")) archs.emplace_back("x86-64-v3+vnni");
    if (v3) archs.emplace_back("x86-64-v3");
    if (v2) archs.emplace_back("x86-64-v2");
    return archs;
#endif
  }

  bool is_host() const override { return true; }

  std::shared_ptr<Allocation> allocate(int64_t bytes, Place /*place*/) const override {
    return Region::of_host(Blob::allocate(bytes)).memory;
  }

  std::unique_ptr<Module> load(std::string_view /*arch*/, std::span<const Executable::Kernel> kernels) const override {
    return std::make_unique<CpuModule>(kernels, threads_);
  }

 private:
  int threads_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace rlxc
