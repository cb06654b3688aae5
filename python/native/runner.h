#pragma once

#include "backends/registry/load_model.h"
#include "python/native/cuda_inputs.h"

namespace rlxc::python {

// A loaded model that any number of Python threads may run at once.
class Runner {
 public:
  using Arenas = std::vector<Blob>;  // Those that no run is using. Guarded by the GIL.

  // Runners that are given the same `arenas` take turns with that memory, on the CPU.
  explicit Runner(Loaded loaded, std::shared_ptr<Arenas> arenas = {});
  Runner(Runner&&) = default;

  const Model& model() const { return loaded_->model; }
  Model& model() { return loaded_->model; }

  using Positions = std::vector<size_t>;

  // The outputs with these positions. Those in `into` are written to the caller's tensors, and those `on_device` stay
  // on the GPU, as by default all do if any input is there. The rest are NumPy arrays. With a stream, it waits only if
  // the host needs a result.
  nb::list run(const nb::dict& feeds, const Positions& wanted, const std::map<size_t, nb::object>& into,
               const std::optional<Positions>& on_device, std::optional<uint64_t> stream);
  void synchronize();  // Waits for the runs that are queued, and throws what they failed with.

  // All the outputs as NumPy arrays, in a context that the caller keeps for its state.
  nb::list run_in(Context& context, const nb::dict& feeds) const;

 private:
  // What one thread needs for a run.
  struct Caller {
    Context context;
    std::map<std::string, CudaInput> cuda_inputs = {};
  };
  using Views = std::map<std::string, View>;

  // Where an output goes.
  struct Destination {
    enum class Kind : uint8_t { Nowhere, Numpy, Cuda, Given };
    Kind kind = Kind::Nowhere;
    View given = {};
    nb::object result = {};
  };
  using Destinations = std::vector<Destination>;

  Views read_feeds(const nb::dict& feeds, uint64_t stream = kLegacyStream) const;
  Destinations find_destinations(const Views& views, const Positions& wanted, const std::map<size_t, nb::object>& into,
                                 const std::optional<Positions>& on_device, uint64_t stream) const;
  Context::Buffers find_buffers(Caller& caller, const Views& views, const Destinations& destinations,
                                std::optional<uint64_t> stream) const;
  std::span<const Array> launch(Caller& caller, const Views& views, const Destinations& destinations,
                                std::optional<uint64_t> stream) const;
  nb::object deliver(Context& context, size_t position, const Array& output, const Destination& destination,
                     std::optional<uint64_t> stream) const;

  std::shared_ptr<Loaded> loaded_;
  std::shared_ptr<Arenas> arenas_;
  std::map<std::string, DType> input_dtypes_;
  // Guarded by the GIL. Unlike a mutex, that is never left locked in a forked child.
  std::vector<std::unique_ptr<Caller>> idle_;
};

}  // namespace rlxc::python
