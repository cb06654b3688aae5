#pragma once

#include "backends/registry/load_model.h"
#include "python/native/cuda_inputs.h"

namespace rlxc::python {

// A loaded model that any number of Python threads may run at once.
class Runner {
 public:
  explicit Runner(Loaded loaded) : loaded_(std::make_shared<Loaded>(std::move(loaded))) {}
  Runner(Runner&&) = default;

  const Model& model() const { return loaded_->model; }
  Model& model() { return loaded_->model; }

  // The outputs with these positions: NumPy arrays or, if any input is on the GPU, DLPack tensors that stay there.
  // On the CPU, those from position `first_lent` on may lie in the run's arena, which is not used again while they
  // live.
  nb::list run(const nb::dict& feeds, const std::vector<size_t>& wanted, size_t first_lent);

  // All the outputs as NumPy arrays, in a context that the caller keeps for its state.
  nb::list run_in(Context& context, const nb::dict& feeds) const;

 private:
  // What one thread needs for a run.
  struct Caller {
    Context context;
    std::map<std::string, CudaInput> cuda_inputs = {};
    std::weak_ptr<void> loan = {};  // Held by the arrays that lie in its arena.
  };
  using Views = std::map<std::string, View>;

  Views read_feeds(const nb::dict& feeds) const;
  std::unique_ptr<Caller> take_caller();
  nb::list run_on_host(Caller& caller, const Views& views, const std::vector<size_t>& wanted, size_t first_lent) const;
  nb::list run_on_cuda(Caller& caller, const Views& views, const std::vector<size_t>& wanted) const;

  std::shared_ptr<Loaded> loaded_;
  // Guarded by the GIL. Unlike a mutex, that is never left locked in a forked child.
  std::vector<std::unique_ptr<Caller>> idle_;
};

}  // namespace rlxc::python
