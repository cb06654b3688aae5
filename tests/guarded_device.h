#pragma once

#include "runtime/session/device.h"

namespace rlxc::test {

// Hands out memory that is full of NaN, with a band of guard bytes on both sides of each region.
class GuardedDevice : public Device {
 public:
  explicit GuardedDevice(const Device& real) : real_(real) {}

  std::string target() const override { return real_.target(); }
  std::string description() const override { return real_.description(); }
  std::vector<std::string> archs() const override { return real_.archs(); }
  bool is_host() const override { return real_.is_host(); }
  std::unique_ptr<Module> load(std::string_view arch, std::span<const Executable::Kernel> kernels) const override {
    return real_.load(arch, kernels);
  }
  std::shared_ptr<Allocation> allocate(int64_t bytes, Place place) const override {
    return real_.allocate(bytes, place);
  }

  std::vector<Region> allocate_regions(const Ints& sizes, Place place) const override {
    if (place == Place::Staging) return real_.allocate_regions(sizes, place);
    Ints padded;
    std::vector<Blob> poison;
    for (const int64_t size : sizes) {
      padded.push_back(size + 2 * kGuard);
      poison.push_back(Blob::copy(std::string(padded.back(), kPoison)));
    }
    std::vector<Region> regions = real_.allocate_regions(padded, place);
    real_.write(regions, poison);
    for (Region& region : regions) {
      guards_.insert(guards_.end(), {region.slice(0, kGuard), region.slice(region.size - kGuard, kGuard)});
      region = region.slice(kGuard, region.size - 2 * kGuard);
    }
    return regions;
  }

  bool are_guards_intact() const {
    const Region all = real_.allocate_regions({std::ssize(guards_) * kGuard}, Place::Staging)[0];
    Job job;
    for (const Region& guard : guards_)
      job.downloads.push_back({guard, all.slice(std::ssize(job.downloads) * kGuard, kGuard)});
    real_.load({}, {})->record(job)->run({});
    return all.bytes().view().find_first_not_of(kPoison) == std::string_view::npos;
  }

 private:
  static constexpr int64_t kGuard = kRegionAlignment;
  static constexpr char kPoison = '\xff';

  const Device& real_;
  mutable std::vector<Region> guards_;
};

}  // namespace rlxc::test
