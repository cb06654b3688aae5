#include "python/native/runner.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/device/cuda_device.h"
#include "python/native/cuda_tensor.h"

namespace rlxc::python {
namespace {

constexpr int64_t kFewestLentBytes = 4096;  // Fewer are copied, so that their buffer serves the next run.

// A name, a NumPy dtype, and for each axis a number or an expression.
nb::tuple describe_port(const std::string& name, const TensorType& type) {
  nb::list shape;
  for (const Dim& extent : type.shape) {
    const std::string text = extent.is_symbol() ? extent.as_atom()->name : to_string(extent);
    shape.append(extent.is_constant() ? nb::cast(extent.offset()) : nb::cast(text));
  }
  return nb::make_tuple(name, numpy_dtype(type.dtype), nb::tuple(shape));
}

nb::list describe_inputs(const Runner& runner) {
  const Executable& executable = runner.model().executable();
  nb::list ports;
  for (const int id : executable.inputs)
    ports.append(describe_port(executable.values[id].name, executable.values[id].type));
  return ports;
}

nb::list describe_optional_inputs(const Runner& runner) {
  nb::list ports;
  for (const auto& [name, type, tensor] : runner.model().executable().input_presumptions.optional)
    ports.append(describe_port(name, type));
  return ports;
}

nb::list describe_outputs(const Runner& runner) {
  const Executable& executable = runner.model().executable();
  nb::list ports;
  for (const auto& [name, id] : executable.outputs) ports.append(describe_port(name, executable.values[id].type));
  return ports;
}

void check_reachable(const View& view, const Device& device) {
  if (!view.cuda_ordinal || (device.target() == "cuda" && cuda_ordinal(device) == *view.cuda_ordinal)) return;
  throw Error("it is on CUDA device {}, and the model is on {} ({})", *view.cuda_ordinal, device.target(),
              device.description())
      .fix(R"(move it to the host, or compile with target="cuda" and device={})", *view.cuda_ordinal);
}

}  // namespace

Runner::Runner(Loaded loaded, std::shared_ptr<Arenas> arenas)
    : loaded_(std::make_shared<Loaded>(std::move(loaded))), arenas_(std::move(arenas)) {
  const Executable& executable = model().executable();
  for (const int id : executable.inputs) input_dtypes_[executable.values[id].name] = executable.values[id].type.dtype;
  for (const auto& input : executable.input_presumptions.optional) input_dtypes_.emplace(input.name, input.type.dtype);
}

Runner::Views Runner::read_feeds(const nb::dict& feeds, uint64_t stream) const {
  Views views;
  for (const auto [key, value] : feeds) {
    const std::string name = text_of(key);
    const auto dtype = input_dtypes_.find(name);
    try {
      // The context reports a name that is unknown.
      View view = dtype != input_dtypes_.end() ? View::of(value, dtype->second, stream) : View::of(nb::int_(0));
      check_reachable(view, model().device());
      views.insert_or_assign(name, std::move(view));
    } catch (const Error& error) {
      throw error.within("input '{}'", name);
    }
  }
  return views;
}

nb::list Runner::run_in(Context& context, const nb::dict& feeds) const {
  return blaming_input([&] {
    const Views views = read_feeds(feeds);
    Arrays inputs;
    for (const auto& [name, view] : views) {
      if (view.cuda_ordinal) throw Error("input '{}' is on a CUDA device", name).fix("move it to the host");
      inputs[name] = view.on_host();
    }
    std::optional<WithoutGil> unlocked(std::in_place);
    const std::span<const Array> outputs = context.run(inputs);
    unlocked.reset();
    nb::list results;
    for (const Array& output : outputs) results.append(copy_to_numpy(output));
    return results;
  });
}

Runner::Destinations Runner::find_destinations(const Views& views, const Positions& wanted,
                                               const std::map<size_t, nb::object>& into,
                                               const std::optional<Positions>& on_device, uint64_t stream) const {
  const Executable& executable = model().executable();
  Destinations destinations(executable.outputs.size());
  const auto at = [&](size_t position) -> Destination& {
    if (position >= destinations.size()) throw Error("there is no output {}", position).fix("name one of the model's");
    return destinations[position];
  };
  const bool stays =
      !on_device && std::ranges::any_of(views, [](auto& entry) { return entry.second.cuda_ordinal.has_value(); });
  for (const size_t position : wanted) at(position).kind = stays ? Destination::Kind::Cuda : Destination::Kind::Numpy;
  for (const size_t position : on_device.value_or(Positions())) {
    if (executable.target != "cuda") {
      throw Error("an output cannot stay on a CUDA device, since the model is on {}", executable.target)
          .fix(R"(take it on the host, or compile with target="cuda")");
    }
    at(position).kind = Destination::Kind::Cuda;
  }
  for (const auto& [position, tensor] : into) {
    Destination& destination = at(position);
    const auto& [name, id] = executable.outputs[position];
    try {
      destination = {Destination::Kind::Given, View::to_write(tensor, stream), tensor};
      check_reachable(destination.given, model().device());
      if (const DType dtype = executable.values[id].type.dtype; destination.given.dtype != dtype) {
        throw Error("it is of {}, not {}", destination.given.dtype, dtype).fix("pass one of {}", dtype);
      }
    } catch (const Error& error) {
      throw error.within("the tensor for output '{}'", name);
    }
  }
  return destinations;
}

Context::Buffers Runner::find_buffers(Caller& caller, const Views& views, const Destinations& destinations,
                                      std::optional<uint64_t> stream) const {
  const Executable& executable = model().executable();
  const Device& device = model().device();
  Context::Buffers buffers;
  const auto add_input = [&](const std::string& name) {
    const auto view = device.is_host() ? views.end() : views.find(name);
    const bool is_there = view != views.end() && view->second.cuda_ordinal;
    if (is_there && !view->second.is_dense()) caller.context.wait();  // A queued run may be reading the last copy.
    buffers.push_back(is_there ? caller.cuda_inputs[name].dense(view->second, device, stream) : Region());
  };
  for (const int id : executable.inputs) add_input(executable.values[id].name);
  for (const auto& [kind, given, result] : destinations) {
    using enum Destination::Kind;
    if (kind == Given && (given.cuda_ordinal || device.is_host())) {
      buffers.push_back(device.wrap(std::bit_cast<uint64_t>(given.data), given.bytes()));
    } else {
      buffers.push_back(kind == Cuda || (kind == Numpy && device.is_host()) ? Context::any_size() : Region());
    }
  }
  for (const auto& input : executable.input_presumptions.optional) add_input(input.name);
  return buffers;
}

std::span<const Array> Runner::launch(Caller& caller, const Views& views, const Destinations& destinations,
                                      std::optional<uint64_t> stream) const {
  const WithoutGil unlocked;
  Arrays inputs;
  bool touches_cuda = false, needs_results = !stream;
  for (const auto& [name, view] : views) {
    inputs.emplace_hint(inputs.end(), name, view.cuda_ordinal ? Array{view.dtype, view.shape, {}} : view.on_host());
    touches_cuda = touches_cuda || view.cuda_ordinal;
  }
  for (const auto& [kind, given, result] : destinations) {
    const bool is_on_cuda = kind == Destination::Kind::Cuda || given.cuda_ordinal;
    touches_cuda = touches_cuda || is_on_cuda;
    needs_results = needs_results || (kind != Destination::Kind::Nowhere && !is_on_cuda);
  }
  // DLPack has had the tensors' makers order their work before the default stream.
  if (touches_cuda && !stream) await_stream(model().device());
  caller.context.end_with({.awaits_fetch = true});
  caller.context.use_stream(stream);
  const std::span<const Array> outputs =
      caller.context.start(inputs, find_buffers(caller, views, destinations, stream));
  return needs_results ? caller.context.wait() : outputs;
}

nb::object Runner::deliver(Context& context, size_t position, const Array& output, const Destination& destination,
                           std::optional<uint64_t> stream) const {
  const Device& device = model().device();
  const auto fetch = [&](std::byte* to) { context.fetch(position, to); };
  if (destination.kind == Destination::Kind::Cuda) {
    return nb::cast(CudaTensor{output.dtype, output.shape, cuda_ordinal(device), context.new_buffer(position), stream});
  }
  if (destination.kind == Destination::Kind::Numpy) {
    if (!device.is_host()) return fill_numpy(output, fetch);
    const Array own{output.dtype, output.shape, context.new_buffer(position).bytes()};
    return std::ssize(own.data) < kFewestLentBytes ? copy_to_numpy(own) : lend_to_numpy(own);
  }
  if (destination.given.shape != output.shape) {
    throw Error("output '{}' is {}, and the tensor for it has the shape [{}]",
                model().executable().outputs[position].name, output.type(), join(destination.given.shape))
        .fix("pass one of the output's shape");
  }
  if (nb::isinstance<CudaTensor>(destination.result)) nb::cast<CudaTensor&>(destination.result).stream = stream;
  if (!device.is_host() && !destination.given.cuda_ordinal) {
    const WithoutGil unlocked;
    fetch(destination.given.data);
  }
  return destination.result;
}

nb::list Runner::run(const nb::dict& feeds, const Positions& wanted, const std::map<size_t, nb::object>& into,
                     const std::optional<Positions>& on_device, std::optional<uint64_t> stream) {
  return blaming_input([&] {
    if (stream && model().executable().target != "cuda") {
      throw Error("the model is on {}, which has no streams", model().executable().target).fix("leave out the stream");
    }
    const Views views = read_feeds(feeds, stream.value_or(kLegacyStream));
    Destinations destinations = find_destinations(views, wanted, into, on_device, stream.value_or(kLegacyStream));
    if (idle_.empty()) idle_.push_back(std::make_unique<Caller>(Context(model())));
    std::unique_ptr<Caller> caller = std::move(idle_.back());  // A run that fails takes it along.
    idle_.pop_back();
    Blob arena;
    if (arenas_) caller->context.borrow_arena(arena);
    if (arenas_ && !arenas_->empty()) {
      arena = std::move(arenas_->back());
      arenas_->pop_back();
    }
    const std::span<const Array> outputs = launch(*caller, views, destinations, stream);
    for (size_t position = 0; Destination & destination : destinations) {
      if (destination.kind != Destination::Kind::Nowhere) {
        destination.result = deliver(caller->context, position, outputs[position], destination, stream);
      }
      ++position;
    }
    idle_.push_back(std::move(caller));
    if (arenas_) arenas_->push_back(std::move(arena));
    nb::list results;
    for (const size_t position : wanted) results.append(destinations[position].result);
    return results;
  });
}

void Runner::synchronize() {
  std::vector<std::unique_ptr<Caller>> callers = std::exchange(idle_, {});
  blaming_input([&] {
    const WithoutGil unlocked;
    for (const std::unique_ptr<Caller>& caller : callers) caller->context.wait();
  });
  std::ranges::move(callers, std::back_inserter(idle_));
}

void bind_runner(nb::module_& module) {
  nb::class_<Runner>(module, "Runner")
      .def_prop_ro("target", [](const Runner& runner) { return runner.model().executable().target; })
      .def_prop_ro("inputs", describe_inputs)
      .def_prop_ro("optional_inputs", describe_optional_inputs)
      .def_prop_ro("outputs", describe_outputs)
      .def("run", &Runner::run, nb::arg(), nb::arg(), nb::kw_only(), nb::arg("into") = nb::dict(),
           nb::arg("on_device") = nb::none(), nb::arg("stream") = nb::none())
      .def("synchronize", &Runner::synchronize);
}

}  // namespace rlxc::python
