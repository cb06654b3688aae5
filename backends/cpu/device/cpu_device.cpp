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

class CpuRecording final : public Recording {
 public:
  CpuRecording(Job first, std::span<const CpuKernel> entries, int threads)
      : Recording(std::move(first)), entries_(entries), threads_(threads) {
    update();
  }

  void update() override {
    for (const Launch& launch : job.launches) addresses_.resize(std::max(addresses_.size(), launch.buffers.size()));
  }

  void run(std::span<Interval> times) override {
    using Clock = std::chrono::steady_clock;
    const auto now = [start = times.empty() ? Clock::time_point() : Clock::now()] {
      return std::chrono::duration<double>(Clock::now() - start).count();
    };
    copy(job.uploads);
    for (size_t i = 0; i < job.launches.size(); ++i) {
      InterruptHook::poll();
      if (!times.empty()) times[i].start = now();
      dispatch(job.launches[i]);
      if (!times.empty()) times[i].end = now();
    }
    copy(job.downloads);
  }

 private:
  static void copy(const std::vector<Copy>& copies) {
    for (const auto& [from, to] : copies) {
      std::copy_n(from.memory->host.data() + from.offset, from.size, to.memory->host.data() + to.offset);
    }
  }

  // Addresses are looked up in every run, since inputs are read where the caller has them.
  void dispatch(const Launch& launch) {
    std::ranges::transform(launch.buffers, addresses_.begin(), &Region::address);
    const int64_t width = launch.grid[0], height = launch.grid[1];
    parallel_for(threads_, width * height * launch.grid[2], [&, kernel = entries_[launch.kernel]](int64_t task) {
      kernel(addresses_.data(), launch.scalars.data(), task % width, task / width % height, task / width / height);
    });
  }

  std::span<const CpuKernel> entries_;
  int threads_;
  std::vector<uint64_t> addresses_;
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
