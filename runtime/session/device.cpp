#include "runtime/session/device.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/session/transfer.h"

#include "runtime/session/out_of_memory.h"

namespace rlxc {
namespace {

constexpr int64_t kStagingBytes = int64_t{16} << 20;

}  // namespace

void Recording::start_on(uint64_t /*stream*/, Recording* /*after*/) {
  throw Error("this model cannot be queued on a stream").fix("leave out the stream, which only CUDA has");
}

void Recording::wait_ignoring_errors() noexcept {
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody wants the job's results.
  }
}

void Module::record_in(std::unique_ptr<Recording>& recording, Job job) const {
  if (recording) {
    recording->job = std::move(job);
    recording->update();
  } else {
    recording = record(std::move(job));
  }
}

std::vector<Region> Device::allocate_regions(const Ints& sizes, Place place) const {
  std::vector<Region> regions;
  size_t first = 0;
  int64_t end = 0;
  const auto close_block = [&] {
    const std::shared_ptr<Allocation> memory = allocate(std::max(end, kRegionAlignment), place);
    for (; first < regions.size(); ++first) regions[first].memory = memory;
    end = 0;
  };
  for (const int64_t size : sizes) {
    if (size > largest_allocation()) {
      throw OutOfDeviceMemory(Error("a tensor takes {} bytes, and {} allocates at most {} at once", size, description(),
                                    largest_allocation())
                                  .fix("use smaller inputs, or --target=cpu"));
    }
    if (aligned_size(size) > largest_allocation() - end) close_block();
    regions.push_back({{}, end, size});
    end += aligned_size(size);
  }
  if (first < regions.size()) close_block();
  return regions;
}

Region Device::wrap(uint64_t address, int64_t size) const {
  if (is_host()) return Region::of_host(Blob::borrow(std::bit_cast<void*>(address), size));
  throw Error("{} cannot use memory from elsewhere", target()).fix("let rlxc create the buffer");
}

std::vector<Region> Device::upload(const std::vector<Blob>& contents) const {
  std::vector<Region> regions(contents.size());
  if (is_host()) {
    std::ranges::transform(contents, regions.begin(), Region::of_host);
    return regions;
  }
  Ints sizes(contents.size());
  std::ranges::transform(contents, sizes.begin(), &Blob::size);
  regions = allocate_regions(sizes, Place::Device);
  write(regions, contents);
  return regions;
}

// Through two staging blocks of bounded size, however large the model is. One is filled while the other is on its way.
void Device::write(const std::vector<Region>& regions, const std::vector<Blob>& contents) const {
  if (is_host()) {
    for (size_t i = 0; i < regions.size(); ++i)
      std::copy_n(contents[i].data(), contents[i].size(), regions[i].bytes().data());
    return;
  }
  int64_t total = 0, used = 0;
  for (const Blob& bytes : contents) total += std::ssize(bytes);
  if (total == 0) return;
  const int64_t block = std::min({total, kStagingBytes, largest_allocation()});
  std::vector<Region> staging = allocate_regions(Ints(total > block ? 2 : 1, block), Place::Staging);
  const std::unique_ptr<Module> module = load({}, {});
  std::unique_ptr<Recording> sent;
  Job job;
  const auto send = [&] {
    std::unique_ptr<Recording> next = module->record(std::exchange(job, {}));
    next->start(sent.get());
    if (sent) sent->wait();
    sent = std::move(next);
    std::swap(staging.front(), staging.back());
  };
  for (size_t i = 0; i < regions.size(); ++i) {
    for (int64_t done = 0; done < std::ssize(contents[i]);) {
      const int64_t size = std::min(std::ssize(contents[i]) - done, block - used);
      copy_in_parallel(contents[i].data() + done, size, staging[0].bytes().data() + used);
      job.uploads.push_back({staging[0].slice(used, size), regions[i].slice(done, size)});
      done += size;
      used = (used + size) % block;
      if (used == 0) send();
    }
    contents[i].release_pages();
  }
  if (used != 0) send();
  sent->wait();
}

Blob Device::read(const Region& region) const {
  if (is_host()) return region.bytes();
  const Region staging = allocate_regions({region.size}, Place::Staging)[0];
  load({}, {})->record({.downloads = {{region, staging}}})->run({});
  return staging.bytes();
}

}  // namespace rlxc
