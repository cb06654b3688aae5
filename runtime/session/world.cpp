#include "runtime/session/world.h"

#include <cstring>

namespace rlxc {
namespace {

constinit const World* joined_world = nullptr;

}  // namespace

const World& World::current() {
  static const World alone;
  return joined_world ? *joined_world : alone;
}

void World::make_current(const World& world) { joined_world = &world; }

void World::exchange(const Collective& collective, const void* operand, void* result, int64_t count) const {
  std::memcpy(result, operand, count * size_of(collective.operand.dtype));
}

std::vector<uint64_t> World::checksums_of(std::string_view text) const {
  const uint64_t own = checksum(text);
  std::vector<uint64_t> all(size);
  exchange({Collective::Kind::AllGather, {DType::U64}}, &own, all.data(), 1);
  return all;
}

void World::check_size(int64_t ranks) const {
  if (ranks == size) return;
  const Error mismatch("the model is for a world of {} rank{}, but this job has {}", ranks, ranks == 1 ? "" : "s",
                       size);
  if (size == 1) throw mismatch.fix("start `rlxc run`, `bench` or `generate` with Open MPI's `mpirun -n {}`", ranks);
  throw mismatch.fix("use `mpirun -n {}`, or split the original model with --tensor-parallel {}", ranks, size);
}

}  // namespace rlxc
