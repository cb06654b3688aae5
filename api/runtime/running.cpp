#include <algorithm>
#include <bit>
#include <set>

#include "api/runtime/support.h"
#include "runtime/session/context.h"

using namespace rlxc;
using namespace rlxc::api;

struct rlxc_buffer {
  std::shared_ptr<const Loaded> loaded;
  Region region;
  std::shared_ptr<const bool> life = {};  // Only if rlxc owns the memory.
};

struct rlxc_context {
  std::shared_ptr<const Loaded> loaded;
  Context context{loaded->model};
  Arrays inputs = {};  // These are kept between runs, which then allocate nothing.
  Context::Buffers buffers = {};
  std::set<std::weak_ptr<const bool>, std::owner_less<>> lives = {};  // Of the buffers that its recordings may hold.
};

namespace {

Region first_bytes(const rlxc_buffer* buffer, size_t size) {
  const Region& region = require(buffer, "the buffer").region;
  if (size <= static_cast<size_t>(region.size)) return region.slice(0, static_cast<int64_t>(size));
  throw Error("the buffer has {} bytes, not {}", region.size, size).fix("create a larger one");
}

Region region_for(rlxc_context& context, const rlxc_buffer* buffer) {
  if (buffer && buffer->life && !context.lives.contains(buffer->life)) context.lives.insert(buffer->life);
  if (!buffer || buffer->loaded == context.loaded) return buffer ? buffer->region : Region();
  throw Error("a buffer belongs to another model").fix("create it for this one; on CUDA, both may wrap one address");
}

void take_input(const rlxc_tensor& tensor, const std::string& name, Array& array) {
  const auto invalid = [&](const char* why) {
    return Error("input '{}' {}", name, why).fix("fill in its rlxc_tensor as rlxc.h says");
  };
  if (static_cast<unsigned>(tensor.dtype) > RLXC_F64) throw invalid("has an unknown dtype");
  if (tensor.rank > kMaxRank || (tensor.rank > 0 && !tensor.shape)) throw invalid("has no valid shape");
  array.dtype = static_cast<DType>(tensor.dtype);
  array.shape.assign(tensor.shape, tensor.shape + tensor.rank);
  int64_t size = size_of(array.dtype);
  for (const int64_t extent : array.shape) {
    if (extent < 0 || __builtin_mul_overflow(size, extent, &size)) throw invalid("has no valid shape");
  }
  if (!tensor.buffer && !tensor.data && size > 0) throw invalid("has neither data nor a buffer");
  array.data = tensor.buffer ? Blob() : Blob::borrow(const_cast<void*>(tensor.data), size);
}

void start_run(rlxc_context* context, const rlxc_tensor* inputs, size_t input_count, rlxc_tensor* outputs,
               size_t output_count, std::optional<uint64_t> stream) {
  const Executable& executable = require(context, "the context").loaded->model.executable();
  const auto& optional = executable.input_presumptions.optional;
  const size_t required = executable.inputs.size();
  if (input_count < required || input_count > required + optional.size() || output_count != executable.outputs.size()) {
    throw Error("the model has {} inputs and {} outputs, not {} and {}", executable.inputs.size(),
                executable.outputs.size(), input_count, output_count)
        .fix("pass one tensor for each");
  }
  if (stream && executable.target != "cuda") {
    throw Error("the model is on {}, which has no streams", executable.target).fix("use rlxc_context_run");
  }
  if (std::erase_if(context->lives, [](const auto& life) { return life.expired(); }) > 0)
    context->context.release_buffers();
  context->buffers.clear();
  for (size_t i = 0; i < required; ++i) {
    const std::string& name = executable.values[executable.inputs[i]].name;
    take_input((&require(inputs, "the list of inputs"))[i], name, context->inputs[name]);
    context->buffers.push_back(region_for(*context, inputs[i].buffer));
  }
  for (size_t i = 0; i < output_count; ++i)
    context->buffers.push_back(region_for(*context, (&require(outputs, "the list of outputs"))[i].buffer));
  if (context->inputs.size() > required) {
    for (const auto& input : optional) context->inputs.erase(input.name);
  }
  for (size_t i = required; i < input_count; ++i) {
    const rlxc_tensor& tensor = (&require(inputs, "the list of inputs"))[i];
    const std::string& name = optional[i - required].name;
    if (tensor.rank > 0 || tensor.data || tensor.buffer) take_input(tensor, name, context->inputs[name]);
    context->buffers.push_back(region_for(*context, tensor.buffer));
  }
  context->context.use_stream(stream);
  for (rlxc_tensor* output = outputs; const Array& result : context->context.start(context->inputs, context->buffers)) {
    *output = {static_cast<rlxc_dtype>(result.dtype), result.shape.size(), result.shape.data(), result.data.data(),
               output->buffer};
    ++output;
  }
}

}  // namespace

rlxc_status rlxc_buffer_create(const rlxc_model* model, size_t size, rlxc_buffer** buffer) {
  return guard([&] {
    rlxc_buffer*& result = require(buffer, "the place for the buffer") = nullptr;
    const auto& loaded = require(model, "the model").loaded;
    const auto bytes = static_cast<int64_t>(std::min<size_t>(size, size_t{1} << 62));
    result = new rlxc_buffer{loaded, loaded->device->allocate_regions({bytes}, Place::Device)[0],
                             std::make_shared<const bool>()};
  });
}

rlxc_status rlxc_buffer_wrap(const rlxc_model* model, uint64_t address, size_t size, rlxc_buffer** buffer) {
  return guard([&] {
    rlxc_buffer*& result = require(buffer, "the place for the buffer") = nullptr;
    const auto& loaded = require(model, "the model").loaded;
    require(std::bit_cast<char*>(address), "the address");
    result = new rlxc_buffer{loaded, loaded->device->wrap(address, static_cast<int64_t>(size))};
  });
}

void rlxc_buffer_free(rlxc_buffer* buffer) { delete buffer; }

rlxc_status rlxc_buffer_write(rlxc_buffer* buffer, const void* data, size_t size) {
  return guard([&] {
    const Region region = first_bytes(buffer, size);
    if (size > 0) require(static_cast<const char*>(data), "the data");
    buffer->loaded->device->write({region}, {Blob::borrow(const_cast<void*>(data), size)});
  });
}

rlxc_status rlxc_buffer_read(const rlxc_buffer* buffer, void* data, size_t size) {
  return guard([&] {
    const Region region = first_bytes(buffer, size);
    if (size > 0)
      std::copy_n(buffer->loaded->device->read(region).data(), size,
                  &require(static_cast<std::byte*>(data), "the data"));
  });
}

rlxc_status rlxc_context_create(const rlxc_model* model, rlxc_context** context) {
  return guard([&] {
    rlxc_context*& result = require(context, "the place for the context") = nullptr;
    result = new rlxc_context{require(model, "the model").loaded};
  });
}

void rlxc_context_free(rlxc_context* context) { delete context; }

rlxc_status rlxc_context_run(rlxc_context* context, const rlxc_tensor* inputs, size_t input_count, rlxc_tensor* outputs,
                             size_t output_count) {
  const auto run = [&] {
    start_run(context, inputs, input_count, outputs, output_count, {});
    context->context.wait();
  };
  return guard(std::cref(run));
}

rlxc_status rlxc_context_enqueue(rlxc_context* context, const rlxc_tensor* inputs, size_t input_count,
                                 rlxc_tensor* outputs, size_t output_count, void* stream) {
  const auto start = [&] {
    start_run(context, inputs, input_count, outputs, output_count, std::bit_cast<uint64_t>(stream));
  };
  return guard(std::cref(start));
}

rlxc_status rlxc_context_wait(rlxc_context* context) {
  return guard([&] { require(context, "the context").context.wait(); });
}
