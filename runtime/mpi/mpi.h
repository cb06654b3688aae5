#pragma once

#include "runtime/session/world.h"

namespace rlxc {

// The job that `mpirun` or Slurm started this process in, through Open MPI. A call that fails ends the whole job.
class Mpi : public World {
 public:
  static bool was_launched();
  Mpi();  // Loads the library, and joins. A process can do so only once.

  void exchange(const Collective& collective, const void* operand, void* result, int64_t count) const override;
  std::vector<Array> gather(const Array& part) const override;

  void leave() const;  // Waits for the others.
  void end_job(int status) const;

 private:
  struct Library;

  std::shared_ptr<const Library> mpi_;
};

}  // namespace rlxc
