#include "runtime/mpi/mpi.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstring>

namespace rlxc {
namespace {

constexpr int kMpiThreadFunneled = 1;  // There are other threads, but they make no MPI calls.

int mpi_count(int64_t count) {
  if (count <= INT_MAX) return static_cast<int>(count);
  throw Error("a rank has {} elements to send at once, and MPI sends at most {}", count, INT_MAX)
      .fix("use smaller inputs");
}

}  // namespace

// The part of Open MPI's binary interface that rlxc uses, declared here so that building needs no MPI. A predefined
// handle is the address of an object in the library.
struct Mpi::Library {
  using Handle = void*;

  template <class Pointer = Handle>
  Pointer find(const char* name) const {
    void* symbol = file ? dlsym(file, name) : nullptr;
    if (symbol) return reinterpret_cast<Pointer>(symbol);
    throw Error("this process is a rank of a job, but Open MPI cannot be loaded ({})", dlerror())
        .fix("install Open MPI 4 or 5, or put it on the library path; to run outside the job, unset PMIX_RANK");
  }

  // What is only moved goes as words of its size.
  Handle type_of(DType dtype, bool is_combined) const {
    const size_t width = std::countr_zero(static_cast<unsigned>(size_of(dtype)));
    return is_combined && is_float(dtype) ? floats[dtype == DType::F64] : integers[width];
  }

  void* file = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);  // Global, for the plug-ins that it loads.
  Handle world = find("ompi_mpi_comm_world");
  std::array<Handle, 4> integers = {find("ompi_mpi_int8_t"), find("ompi_mpi_int16_t"), find("ompi_mpi_int32_t"),
                                    find("ompi_mpi_int64_t")};
  std::array<Handle, 2> floats = {find("ompi_mpi_float"), find("ompi_mpi_double")};
  std::array<Handle, 3> combines = {find("ompi_mpi_op_sum"), find("ompi_mpi_op_min"), find("ompi_mpi_op_max")};

  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define RLXC_MPI(name, ...) int (*name)(__VA_ARGS__) = find<int (*)(__VA_ARGS__)>("MPI_" #name)
  RLXC_MPI(Init_thread, int*, char***, int, int*);
  RLXC_MPI(Finalize, void);
  RLXC_MPI(Abort, Handle, int);
  RLXC_MPI(Comm_rank, Handle, int*);
  RLXC_MPI(Comm_size, Handle, int*);
  RLXC_MPI(Allreduce, const void*, void*, int, Handle, Handle, Handle);
  RLXC_MPI(Allgather, const void*, int, Handle, void*, int, Handle, Handle);
  RLXC_MPI(Reduce_scatter_block, const void*, void*, int, Handle, Handle, Handle);
  RLXC_MPI(Bcast, void*, int, Handle, int, Handle);
  RLXC_MPI(Gather, const void*, int, Handle, void*, int, Handle, int, Handle);
#undef RLXC_MPI
};

// Both launchers reach their processes through PMIx.
bool Mpi::was_launched() { return std::getenv("PMIX_RANK") != nullptr; }

Mpi::Mpi() : mpi_(std::make_shared<const Library>()) {
  int provided = 0;
  mpi_->Init_thread(nullptr, nullptr, kMpiThreadFunneled, &provided);
  mpi_->Comm_rank(mpi_->world, &rank);
  mpi_->Comm_size(mpi_->world, &size);

  std::string place(HOST_NAME_MAX + 1, '\0');
  gethostname(place.data(), HOST_NAME_MAX);
  const std::vector<uint64_t> hosts = checksums_of(place);
  rank_on_host = static_cast<int>(std::count(hosts.begin(), hosts.begin() + rank, hosts[rank]));
  cpu_set_t cpus = {};
  sched_getaffinity(0, sizeof cpus, &cpus);
  const std::vector<uint64_t> places = checksums_of(place.append(reinterpret_cast<const char*>(&cpus), sizeof cpus));
  ranks_on_cpus = static_cast<int>(std::ranges::count(places, places[rank]));
}

void Mpi::exchange(const Collective& collective, const void* operand, void* result, int64_t count) const {
  const DType dtype = collective.operand.dtype;
  const int elements = mpi_count(count), root = static_cast<int>(collective.root);
  Library::Handle type = mpi_->type_of(dtype, collective.reduces());
  Library::Handle combine = mpi_->combines[static_cast<int>(collective.combine)];
  switch (collective.kind) {
    case Collective::Kind::AllReduce:
      mpi_->Allreduce(operand, result, elements, type, combine, mpi_->world);
      break;
    case Collective::Kind::AllGather:
      mpi_->Allgather(operand, elements, type, result, elements, type, mpi_->world);
      break;
    case Collective::Kind::ReduceScatter:
      mpi_->Reduce_scatter_block(operand, result, elements, type, combine, mpi_->world);
      break;
    case Collective::Kind::Broadcast:
      if (rank == root) std::memcpy(result, operand, count * size_of(dtype));
      mpi_->Bcast(result, elements, type, root, mpi_->world);
      break;
  }
}

std::vector<Array> Mpi::gather(const Array& part) const {
  const int elements = mpi_count(part.size());
  const size_t bytes = part.data.size(), received = rank == 0 ? size : 0;
  const Blob all = Blob::allocate(received * bytes);
  Library::Handle type = mpi_->type_of(part.dtype, false);
  mpi_->Gather(part.data.data(), elements, type, all.data(), elements, type, 0, mpi_->world);
  std::vector<Array> parts(received, part);
  for (size_t i = 0; i < received; ++i) parts[i].data = all.slice(i * bytes, bytes);
  return parts;
}

void Mpi::leave() const { mpi_->Finalize(); }

void Mpi::end_job(int status) const { mpi_->Abort(mpi_->world, status); }

}  // namespace rlxc
