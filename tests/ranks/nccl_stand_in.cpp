// A libnccl.so.2 for the PTX simulator, written against NVIDIA's nccl.h. As in NCCL, a collective is work on a stream,
// which a graph can capture. That work fetches every rank's operand through the MPI that rlxc has loaded.
#include <dlfcn.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "backends/cuda/device/nccl.h"

extern "C" {
int cuCtxGetCurrent(void**);
int cuDevicePrimaryCtxRetain(void**, int);
int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, void*);
int cuMemcpyHtoDAsync_v2(void*, const void*, size_t, void*);
int cuLaunchHostFunc(void*, void (*)(void*), void*);
}

// rlxc declares the functions for itself. Its arguments must have the sizes that the header gives them.
template <class T>
constexpr size_t passed_as() {
  using Pointee = std::remove_pointer_t<T>;
  if constexpr (!std::is_pointer_v<T>)
    return sizeof(T);
  else if constexpr (requires { sizeof(Pointee); })
    return 1000 + sizeof(Pointee);
  else
    return 1000;
}

template <class Result, class... Arguments>
constexpr auto signature(Result (*)(Arguments...)) {
  return std::array{passed_as<Result>(), passed_as<Arguments>()...};
}

using rlxc::cuda::Handle, rlxc::cuda::NcclId;
#define CHECK(result, name, ...) static_assert(signature(name) == signature(std::add_pointer_t<result(__VA_ARGS__)>()));
RLXC_NCCL_FUNCTIONS(CHECK)

namespace {

using Bytes = std::vector<char>;
using Finish = std::function<void(const Bytes& all, Bytes& result)>;

struct Work {
  ncclComm_t comm;
  Bytes operand, result;
  Finish finish;
};

struct Communicator {
  int ranks, rank;
  void* context;
  std::list<Work> work;
};

Communicator& state(ncclComm_t comm) { return *reinterpret_cast<Communicator*>(comm); }

Bytes from_all(const Bytes& own, int ranks) {
  const auto mpi = [](const char* name) { return dlsym(RTLD_DEFAULT, name); };
  const auto gather =
      reinterpret_cast<int (*)(const void*, int, void*, void*, int, void*, void*)>(mpi("MPI_Allgather"));
  Bytes all(own.size() * ranks);
  gather(own.data(), own.size(), mpi("ompi_mpi_byte"), all.data(), own.size(), mpi("ompi_mpi_byte"),
         mpi("ompi_mpi_comm_world"));
  return all;
}

void* current_context() {
  void* context = nullptr;
  cuCtxGetCurrent(&context);
  return context;
}

// A line for each call, if the test asks. With NCCL_STAND_IN_FAILS, the call of that name fails.
bool record(const char* name) {
  if (const char* path = std::getenv("NCCL_STAND_IN_LOG")) {
    std::FILE* log = std::fopen(path, "a");
    std::fprintf(log, "%s\n", name);
    std::fclose(log);
  }
  const char* failing = std::getenv("NCCL_STAND_IN_FAILS");
  return !failing || std::strcmp(failing, name) != 0;
}

size_t size_of(ncclDataType_t type) {
  if (type == ncclInt8 || type == ncclUint8) return 1;
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  return type == ncclInt64 || type == ncclUint64 || type == ncclFloat64 ? 8 : 4;
}

template <class T>
void combine_as(const Bytes& all, Bytes& result, size_t offset, int ranks, ncclRedOp_t op) {
  for (size_t i = 0; i < result.size() / sizeof(T); ++i) {
    T& total = reinterpret_cast<T*>(result.data())[i];
    for (int rank = 0; rank < ranks; ++rank) {
      const T x = reinterpret_cast<const T*>(&all[all.size() / ranks * rank + offset])[i];
      total = rank == 0       ? x
              : op == ncclSum ? total + x
              : op == ncclMin ? std::min(total, x)
              : op == ncclMax ? std::max(total, x)
                              : total * x;
    }
  }
}

Finish combine(ncclDataType_t type, ncclRedOp_t op, size_t offset, int ranks) {
  const auto function = type == ncclFloat32   ? combine_as<float>
                        : type == ncclFloat64 ? combine_as<double>
                        : type == ncclInt32   ? combine_as<int32_t>
                        : type == ncclInt64   ? combine_as<int64_t>
                                              : nullptr;
  if (!function) return nullptr;
  return [=](const Bytes& all, Bytes& result) { function(all, result, offset, ranks, op); };
}

ncclResult_t enqueue(const void* operand, size_t sent, void* result, size_t received, ncclComm_t comm,
                     cudaStream_t stream, Finish finish, const char* name = __builtin_FUNCTION()) {
  if (!record(name)) return ncclSystemError;
  if (!finish || !stream || current_context() != state(comm).context) return ncclInvalidArgument;
  Work& work = state(comm).work.emplace_back(comm, Bytes(sent), Bytes(received), std::move(finish));
  const auto exchange = [](void* argument) {
    Work& work = *static_cast<Work*>(argument);
    work.finish(from_all(work.operand, state(work.comm).ranks), work.result);
  };
  const bool failed = cuMemcpyDtoHAsync_v2(work.operand.data(), operand, sent, stream) ||
                      cuLaunchHostFunc(stream, exchange, &work) ||
                      cuMemcpyHtoDAsync_v2(result, work.result.data(), received, stream);
  return failed ? ncclUnhandledCudaError : ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) { return result == ncclInvalidUsage ? "invalid usage" : "error"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  record(__func__);
  std::memset(id->internal, getpid() | 1, sizeof id->internal);
  return ncclSuccess;
}

// Every rank must have the one id, a number of its own and a GPU of its own.
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  record(__func__);
  char device = 0;
  for (void* primary = nullptr; cuDevicePrimaryCtxRetain(&primary, device) == 0 && primary != current_context();)
    ++device;
  if (!current_context()) return ncclUnhandledCudaError;
  const Bytes ids = from_all({id.internal, std::end(id.internal)}, ranks);
  if (ids[0] == 0 || ids != Bytes(ids.size(), ids[0]) || from_all({char(rank)}, ranks)[rank] != rank) {
    return ncclInvalidArgument;
  }
  if (std::ranges::count(from_all({device}, ranks), device) > 1) return ncclInvalidUsage;
  *comm = reinterpret_cast<ncclComm_t>(new Communicator{ranks, rank, current_context(), {}});
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  record(__func__);
  delete &state(comm);
  return ncclSuccess;
}

// With NCCL_STAND_IN_LOSES, a peer has gone.
ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* error) {
  *error = std::getenv("NCCL_STAND_IN_LOSES") ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  record(__func__);
  delete &state(comm);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* operand, void* result, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = count * size_of(type);
  return enqueue(operand, bytes, result, bytes, comm, stream, combine(type, op, 0, state(comm).ranks));
}

ncclResult_t ncclReduceScatter(const void* operand, void* result, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = count * size_of(type);
  const int ranks = state(comm).ranks;
  return enqueue(operand, bytes * ranks, result, bytes, comm, stream,
                 combine(type, op, bytes * state(comm).rank, ranks));
}

ncclResult_t ncclAllGather(const void* operand, void* result, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t bytes = count * size_of(type);
  return enqueue(operand, bytes, result, bytes * state(comm).ranks, comm, stream,
                 [](const Bytes& all, Bytes& out) { std::ranges::copy(all, out.begin()); });
}

ncclResult_t ncclBroadcast(const void* operand, void* result, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = count * size_of(type);
  return enqueue(operand, bytes, result, bytes, comm, stream,
                 [=](const Bytes& all, Bytes& out) { std::copy_n(&all[bytes * root], bytes, out.begin()); });
}
