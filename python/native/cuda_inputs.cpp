#include "python/native/cuda_inputs.h"

#include <bit>

#include "compiler/driver/compile.h"
#include "compiler/graph/build.h"

namespace rlxc::python {
namespace {

// The first and last elements in memory, counted from element 0, which negative strides put in between.
Range reach_of(const View& view) {
  Range reach{0, 0};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const int64_t distance = (view.shape[axis] - 1) * view.strides[axis] / size_of(view.dtype);
    (distance < 0 ? reach.min : reach.max) += distance;
  }
  return reach;
}

Model compile_gather(const View& view, const Range& reach, const Device& device) {
  Graph graph;
  const Shape shape = Shape::of(view.shape);
  Tensor position = extent(graph, -reach.min);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    position = position + iota(graph, shape, axis) * extent(graph, view.strides[axis] / size_of(view.dtype));
  }
  const Tensor memory = graph.input("memory", {view.dtype, {reach.max - reach.min + 1}});
  graph.output("dense", gather(memory, broadcast(position, shape), 0));
  const Backend& backend = find_backend(device.target());
  return {Compilation(graph, backend).generate(backend.target(backend.best_of(device.archs()))), {}, device};
}

}  // namespace

Region CudaInput::dense(const View& view, const Device& device, std::optional<uint64_t> stream) {
  if (view.is_dense()) return device.wrap(std::bit_cast<uint64_t>(view.data), view.bytes());
  const Range reach = reach_of(view);
  if (!gatherer_ || gatherer_->shape != view.shape || gatherer_->strides != view.strides) {
    gatherer_ =
        std::make_unique<Gatherer>(view.shape, view.strides, device.allocate_regions({view.bytes()}, Place::Device)[0],
                                   compile_gather(view, reach, device));
  }
  const int64_t count = reach.max - reach.min + 1, width = size_of(view.dtype);
  const Region memory = device.wrap(std::bit_cast<uint64_t>(view.data) + reach.min * width, count * width);
  gatherer_->context.use_stream(stream);
  gatherer_->context.start({{"memory", {view.dtype, {count}, {}}}}, {memory, gatherer_->result});
  if (!stream) gatherer_->context.wait();
  return gatherer_->result;
}

}  // namespace rlxc::python
