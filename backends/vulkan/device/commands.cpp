#include "backends/vulkan/device/commands.h"

#include <cstring>
#include <utility>

namespace rlxc::vulkan {
namespace {

constexpr int64_t kParameterRange = 16384;

// One vkCmdDispatch.
struct Dispatch {
  size_t launch;
  Piece piece;
  uint32_t parameters;  // Their offset.
};

double total_work(const Job& job) {
  double work = 0;
  for (const Launch& launch : job.launches) work += launch.work;
  return work;
}

class CommandRecording final : public Recording {
 public:
  CommandRecording(const Pipelines& pipelines, Job first)
      : Recording(std::move(first)),
        pipelines_(pipelines),
        gpu_(pipelines.gpu()),
        vk(gpu_.vk),
        pool_(gpu_.create(
            vk.CreateCommandPool, vk.DestroyCommandPool,
            {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = gpu_.adapter->queue_family})),
        fence_(gpu_.create(vk.CreateFence, vk.DestroyFence, {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO})) {
    if (gpu_.trip_budget != 0) alarm_ = gpu_.allocate(sizeof(uint32_t), Place::Staging);
    update();
  }

  ~CommandRecording() override { wait_ignoring_errors(); }

  // Commands are quick to write. What takes long is to make the objects that hold them, and those serve again.
  void update() override {
    wait();
    pipelines_.compile_missing(kernels_in(job));
    barriers_ = plan_barriers(job.launches);
    verify_barriers(job.launches, barriers_);  // Validation layers cannot see through buffer addresses.
    most_work_ = gpu_.work_per_submission(total_work(job));
    if (std::exchange(buffers_in_use_, 0) > 0)
      check(vk.ResetCommandPool(gpu_.device(), pool_.get(), 0), "reset commands");
    timed_.clear();
    dispatches_.clear();
    if (!job.launches.empty()) upload_parameters(lay_out_parameters());
    plain_ = write_commands(nullptr);
  }

  void run(std::span<Interval> times) override {
    if (!times.empty() && timed_.empty()) {
      if (gpu_.adapter->timestamp_bits == 0) {
        throw DeviceError(Error("{} has no timestamps", gpu_.adapter->name()).fix("use `rlxc run` without --trace"));
      }
      stamps_ = gpu_.create(vk.CreateQueryPool, vk.DestroyQueryPool,
                            {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                             .queryType = VK_QUERY_TYPE_TIMESTAMP,
                             .queryCount = stamp_count()});
      timed_ = write_commands(stamps_.get());
    }
    submit(times.empty() ? plain_ : timed_);
    wait();
    if (!times.empty()) read_times(times);
  }

  // There is one queue, and each job's last barrier holds back the next job.
  void start(Recording* /*after*/) override { submit(plain_); }

  void wait() override {
    if (!std::exchange(is_started_, false)) return;
    gpu_.wait(fence_.get());
    if (alarm_ && *alarm_->host.data() != std::byte{}) {
      throw DeviceError(Error("{} silently ends long loops, and at this size a kernel needs more than {} trips",
                              gpu_.adapter->name(), gpu_.trip_budget)
                            .fix("use a newer Mesa, smaller inputs, or --target=cpu"));
    }
  }

 private:
  void submit(std::span<const VkCommandBuffer> commands) {
    wait();  // For its own last run, whose commands and fence these are.
    if (alarm_) *alarm_->host.data() = {};
    gpu_.submit(commands, fence_.get());
    is_started_ = true;
  }

  uint32_t stamp_count() const { return static_cast<uint32_t>(job.launches.size()) + 1; }

  // Each dispatch's uniform block: its first workgroup, a zero, the alarm, its buffers and its scalars.
  std::vector<uint64_t> lay_out_parameters() {
    const VkPhysicalDeviceLimits& limits = gpu_.adapter->limits();
    const Grid most = {limits.maxComputeWorkGroupCount[0], limits.maxComputeWorkGroupCount[1],
                       limits.maxComputeWorkGroupCount[2]};
    std::vector<uint64_t> words;
    for (size_t i = 0; i < job.launches.size(); ++i) {
      const Launch& launch = job.launches[i];
      for (const Piece& piece : split_launch(launch, most, most_work_)) {
        dispatches_.push_back({i, piece, static_cast<uint32_t>(words.size() * sizeof(uint64_t))});
        words.insert(words.end(), {static_cast<uint64_t>(piece.first[0] | piece.first[1] << 32),
                                   static_cast<uint64_t>(piece.first[2]), alarm_ ? alarm_->address : 0});
        for (const Region& buffer : launch.buffers) words.push_back(buffer.address());
        words.insert(words.end(), launch.scalars.begin(), launch.scalars.end());
        words.resize(aligned_size(std::ssize(words) * 8) / 8);
      }
    }
    words.resize(words.size() + kParameterRange / sizeof(uint64_t));  // The last block's range must fit too.
    return words;
  }

  // The queue takes the upload before the run.
  void upload_parameters(const std::vector<uint64_t>& words) {
    const int64_t size = std::ssize(words) * 8;
    if (upload_) upload_->wait();
    if (!upload_ || size > upload_->job.uploads[0].from.size) make_parameters(size);
    std::memcpy(upload_->job.uploads[0].from.bytes().data(), words.data(), size);
    upload_->start(nullptr);
  }

  void make_parameters(int64_t size) {
    upload_ = nullptr;
    const Region staged{gpu_.allocate(size, Place::Staging), 0, size};
    const Region parameters{gpu_.allocate(size, Place::Device), 0, size};
    const VkDescriptorPoolSize room{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    descriptors_ = gpu_.create(vk.CreateDescriptorPool, vk.DestroyDescriptorPool,
                               {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                .maxSets = 1,
                                .poolSizeCount = 1,
                                .pPoolSizes = &room});
    VkDescriptorSetLayout layout = gpu_.set_layout();
    const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr, descriptors_.get(),
                                           1, &layout};
    check(vk.AllocateDescriptorSets(gpu_.device(), &info, &set_), "allocate a descriptor set");
    const VkDescriptorBufferInfo range{Buffer::of(parameters), 0, kParameterRange};
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = set_,
                                     .descriptorCount = 1,
                                     .descriptorType = room.type,
                                     .pBufferInfo = &range};
    vk.UpdateDescriptorSets(gpu_.device(), 1, &write, 0, nullptr);
    upload_ = std::make_unique<CommandRecording>(pipelines_, Job{.uploads = {{staged, parameters}}});
  }

  VkCommandBuffer begin() {
    const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_.get(),
                                           VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    const VkCommandBufferBeginInfo reusable{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    if (buffers_in_use_ == buffers_.size()) {
      VkCommandBuffer fresh = VK_NULL_HANDLE;
      check(vk.AllocateCommandBuffers(gpu_.device(), &info, &fresh), "allocate a command buffer");
      buffers_.push_back(fresh);
    }
    VkCommandBuffer commands = buffers_[buffers_in_use_++];
    check(vk.BeginCommandBuffer(commands, &reusable), "begin a command buffer");
    return commands;
  }

  void barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to) {
    const bool is_between_kernels = from == to;
    const VkMemoryBarrier memory{
        VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
        is_between_kernels ? VK_ACCESS_SHADER_WRITE_BIT : VK_ACCESS_MEMORY_WRITE_BIT,
        static_cast<VkAccessFlags>(is_between_kernels ? VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT
                                                      : VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT)};
    vk.CmdPipelineBarrier(commands, from, to, 0, 1, &memory, 0, nullptr, 0, nullptr);
  }

  void copy(VkCommandBuffer commands, const std::vector<Copy>& copies) {
    for (const auto& [from, to] : copies) {
      const VkBufferCopy range{static_cast<VkDeviceSize>(from.offset), static_cast<VkDeviceSize>(to.offset),
                               static_cast<VkDeviceSize>(from.size)};
      if (from.size > 0) vk.CmdCopyBuffer(commands, Buffer::of(from), Buffer::of(to), 1, &range);
    }
  }

  // With `stamps`, launches do not overlap, so that each one's time is its own.
  std::vector<VkCommandBuffer> write_commands(VkQueryPool stamps) {
    constexpr VkPipelineStageFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                   kTransfer = VK_PIPELINE_STAGE_TRANSFER_BIT;
    std::vector<VkCommandBuffer> all = {begin()};
    const auto stamp = [&](size_t query) {
      if (stamps) vk.CmdWriteTimestamp(all.back(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, stamps, query);
    };
    if (stamps) vk.CmdResetQueryPool(all.back(), stamps, 0, stamp_count());
    copy(all.back(), job.uploads);
    barrier(all.back(), kTransfer, kCompute);
    stamp(0);
    double work = 0;
    auto next = dispatches_.begin();
    for (size_t i = 0; i < job.launches.size(); ++i) {
      if (barriers_[i] || stamps) barrier(all.back(), kCompute, kCompute);
      for (; next != dispatches_.end() && next->launch == i; ++next) {
        if (work > 0 && work + next->piece.work > most_work_) {
          all.push_back(begin());
          work = 0;
        }
        work += next->piece.work;
        vk.CmdBindPipeline(all.back(), VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_[job.launches[i].kernel]);
        vk.CmdBindDescriptorSets(all.back(), VK_PIPELINE_BIND_POINT_COMPUTE, gpu_.pipeline_layout(), 0, 1, &set_, 1,
                                 &next->parameters);
        vk.CmdDispatch(all.back(), next->piece.count[0], next->piece.count[1], next->piece.count[2]);
      }
      stamp(i + 1);
    }
    barrier(all.back(), kCompute | kTransfer, kTransfer);
    copy(all.back(), job.downloads);
    barrier(all.back(), kCompute | kTransfer, kCompute | kTransfer | VK_PIPELINE_STAGE_HOST_BIT);
    for (VkCommandBuffer commands : all) check(vk.EndCommandBuffer(commands), "record a command buffer");
    return all;
  }

  void read_times(std::span<Interval> times) {
    std::vector<uint64_t> ticks(stamp_count());
    check(vk.GetQueryPoolResults(gpu_.device(), stamps_.get(), 0, stamp_count(), ticks.size() * sizeof(uint64_t),
                                 ticks.data(), sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "read timestamps");
    const auto seconds = [&](size_t i) {
      const uint64_t elapsed = (ticks[i] - ticks[0]) & (UINT64_MAX >> (64 - gpu_.adapter->timestamp_bits));
      return static_cast<double>(elapsed) * gpu_.adapter->limits().timestampPeriod * 1e-9;
    };
    for (size_t i = 0; i < times.size(); ++i) times[i] = {seconds(i), seconds(i + 1)};
  }

  const Pipelines& pipelines_;
  const Gpu& gpu_;
  const Instance& vk;
  std::vector<bool> barriers_;
  double most_work_ = 0;  // In one submission.
  std::vector<Dispatch> dispatches_;
  std::shared_ptr<Buffer> alarm_;
  std::unique_ptr<CommandRecording> upload_;  // Of the parameters, which its job holds.
  Owned<VkDescriptorPool> descriptors_;
  VkDescriptorSet set_ = VK_NULL_HANDLE;
  Owned<VkQueryPool> stamps_;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
  std::vector<VkCommandBuffer> buffers_, plain_, timed_;  // All of the pool's, and those of each kind of run.
  size_t buffers_in_use_ = 0;
  bool is_started_ = false;
};

}  // namespace

std::unique_ptr<Recording> record_commands(const Pipelines& pipelines, Job job) {
  return std::make_unique<CommandRecording>(pipelines, std::move(job));
}

}  // namespace rlxc::vulkan
