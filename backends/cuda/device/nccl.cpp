#include "backends/cuda/device/nccl.h"

#include <dlfcn.h>

#include <bit>
#include <thread>

#include "runtime/session/world.h"

namespace rlxc::cuda {
namespace {

constexpr int ncclUint8 = 1, ncclInt32 = 2, ncclInt64 = 4, ncclFloat32 = 7, ncclFloat64 = 8;
constexpr int ncclSum = 0, ncclMax = 2, ncclMin = 3;
constexpr int kNcclWithGraphs = 20900;

int nccl_type(DType dtype) {
  if (is_float(dtype)) return dtype == DType::F32 ? ncclFloat32 : ncclFloat64;
  return dtype == DType::I32 ? ncclInt32 : ncclInt64;
}

}  // namespace

Nccl::Nccl(std::shared_ptr<const Gpu> gpu) : gpu_(std::move(gpu)) {
  const auto lack = [](std::string_view detail) {
    return DeviceError(Error("ranks on CUDA need NCCL 2.9 or later ({})", detail)
                           .fix("install it, or put the folder of libnccl.so.2 on LD_LIBRARY_PATH"));
  };
  void* library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);  // Never closed, since it starts threads.
  const auto find = [&](const char* name) {
    void* symbol = library ? dlsym(library, name) : nullptr;
    if (!symbol) throw lack(dlerror());
    return symbol;
  };
#define RLXC_LOAD(result, name, ...) name = reinterpret_cast<decltype(name)>(find(#name));
  RLXC_NCCL_FUNCTIONS(RLXC_LOAD)
#undef RLXC_LOAD

  int version = 0;
  check(ncclGetVersion(&version), "report its version");
  if (version < kNcclWithGraphs) throw lack(fmt::format("its version code is {}", version));
}

void Nccl::connect() {
  if (communicator_) return;
  const Owned current = gpu_->enter();  // That is how NCCL learns which GPU is this rank's.
  const World& world = World::current();
  NcclId id = {};
  if (world.rank == 0) check(ncclGetUniqueId(&id), "make an id");
  Handle communicator = nullptr;
  check(ncclCommInitRank(&communicator, world.size, world.from_rank_zero(id), world.rank), "connect the GPUs");
  // After an error the other ranks may be in the middle of a collective, and must not be waited for.
  communicator_ = gpu_->own(communicator, [this](Handle owned) {
    return (is_lost_ || std::uncaught_exceptions() > 0 ? ncclCommAbort : ncclCommDestroy)(owned);
  });
}

int Nccl::enqueue(const Launch& launch, Handle stream) const {
  const Collective& collective = *launch.collective;
  const size_t count = launch.exchanged_elements(), bytes = count * size_of(collective.operand.dtype);
  if (count == 0) return 0;
  const auto* operand = std::bit_cast<const void*>(launch.buffers[0].address());
  auto* result = std::bit_cast<void*>(launch.buffers[1].address());
  Handle communicator = communicator_.get();
  if (collective.reduces()) {
    const int combine = std::array{ncclSum, ncclMin, ncclMax}[static_cast<int>(collective.combine)];
    const auto reduce = collective.kind == Collective::Kind::AllReduce ? ncclAllReduce : ncclReduceScatter;
    return reduce(operand, result, count, nccl_type(collective.operand.dtype), combine, communicator, stream);
  }
  return collective.kind == Collective::Kind::AllGather
             ? ncclAllGather(operand, result, bytes, ncclUint8, communicator, stream)
             : ncclBroadcast(operand, result, bytes, ncclUint8, static_cast<int>(collective.root), communicator,
                             stream);
}

// A collective whose peer is gone never ends, and only NCCL knows.
int Nccl::await(int (*query)(Handle), Handle stream_or_event) const {
  for (;; std::this_thread::yield()) {
    const int state = query(stream_or_event);
    int failure = 0;
    const int asked = is_lost_ ? 0 : ncclCommGetAsyncError(communicator_.get(), &failure);
    if (asked != 0 || failure != 0) {
      // Aborting stops the kernels at once, but may then wait for the graphs, which unwinding destroys.
      is_lost_ = true;
      abort_ = std::async(std::launch::async, [lost = std::move(communicator_)]() mutable { lost.reset(); });
      throw DeviceError(Error("NCCL has lost a rank: {}", ncclGetErrorString(asked != 0 ? asked : failure))
                            .fix("check the other ranks and the network; NCCL_DEBUG=WARN makes NCCL say more"));
    }
    if (state != CUDA_ERROR_NOT_READY) return state;
  }
}

void Nccl::check(int result, std::string_view action) const {
  if (result == 0) return;
  throw DeviceError(Error("NCCL failed to {}: {}", action, ncclGetErrorString(result))
                        .fix("give each rank a GPU of its own; NCCL_DEBUG=WARN makes NCCL say more"));
}

}  // namespace rlxc::cuda
