// How a Context reaches its caller's memory: in place, by a copy on the device, or through staging.

#include <algorithm>
#include <atomic>
#include <cstring>

#include "runtime/session/context.h"

namespace rlxc {
namespace {

constexpr uint64_t kGpuAlignment = 16;  // Of the widest access, and of a tensor map.
// A decoder's last output is still in use as its next input, and its caller may hold one more.
constexpr size_t kMostNewBuffers = 3;

}  // namespace

void Context::attach(Port& port, const Region& memory) const {
  if (is_host_) port.window->point_at(memory.bytes());
  port.outside = is_host_ ? Region{port.window, 0, memory.size} : memory;
}

void Context::check_room(size_t port) {
  const int id = outline_.ports[port].value;
  if (!ports_[port].outside.memory || ports_[port].outside.size >= bytes(id)) return;
  throw Error("'{}' takes {} bytes, and its buffer has {}",
              port < input_count() ? executable_.values[id].name : executable_.outputs[port - input_count()].name,
              bytes(id), ports_[port].outside.size)
      .fix("give it a larger buffer");
}

void Context::open_ports(const Arrays& inputs, const Buffers& buffers) {
  const std::span<const Region> state = std::span(homes_).subspan(outline_.slots, outline_.state.size());
  for (size_t i = 0; i < ports_.size(); ++i) {
    Port& port = ports_[i];
    const int id = outline_.ports[i].value;
    const bool is_input = i < input_count(), is_given = i < buffers.size() && (is_input || ending_.gives_outputs);
    port.is_buffer = is_given && buffers[i].memory;
    port.is_new = is_given && !is_input && buffers[i] == any_size();
    port.may_be_in_place = port.is_new || (is_input && is_host_);
    port.outside = {};
    if (port.is_buffer) {
      attach(port, buffers[i]);
      const auto holds_it = [&](const Region& region) { return region.overlaps(buffers[i]); };
      port.may_be_in_place =
          (is_host_ || buffers[i].address() % kGpuAlignment == 0) && std::ranges::none_of(state, holds_it);
    } else if (is_input && is_host_) {
      port.window->point_at(inputs.find(executable_.values[id].name)->second.data);
      port.outside = {port.window, 0, bytes(id)};
    }
    port.is_in_place = is_input && port.may_be_in_place;
    if (is_input) check_room(i);
  }
  separate_aliases();
}

// An output that shares memory is written only as the run ends.
void Context::separate_aliases() {
  for (size_t output = input_count(); output < ports_.size(); ++output) {
    Port& port = ports_[output];
    for (size_t i = 0; port.is_buffer && i < output; ++i) {
      Port& other = ports_[i];
      if (!other.outside.memory || !other.outside.shares_addresses(port.outside)) continue;
      port.may_be_in_place = false;
      if (i >= input_count() || outline_.ports[i].is_read_last) other.may_be_in_place = other.is_in_place = false;
    }
  }
}

// Fresh pages cost more than the kernels that fill them. So an output that grows gets room to spare.
void Context::give_new_buffer(Port& port, int64_t size) {
  std::vector<Region>& known = port.new_buffers;
  const auto is_free = [](const Region& buffer) { return buffer.memory.use_count() == 1; };
  const auto serves = [&](const Region& buffer) {
    return is_free(buffer) && buffer.size >= size && buffer.size / 2 <= std::max(size, kRegionAlignment);
  };
  if (const auto found = std::ranges::find_if(known, serves); found != known.end()) {
    std::atomic_thread_fence(std::memory_order_acquire);  // Another thread may have let go of it.
    std::rotate(found, found + 1, known.end());
  } else {
    const bool grows = port.last_size > 0 && size > port.last_size && size / 2 < port.last_size;
    await_queue();
    std::erase_if(known, is_free);
    if (known.size() == kMostNewBuffers) known.erase(known.begin());
    known.push_back(device_.allocate_regions({grows ? size + size / 2 : size}, Place::Device)[0]);
  }
  port.last_size = size;
  // A job must not keep it from being free.
  attach(port, is_host_ ? known.back() : device_.wrap(known.back().address(), known.back().size));
}

Region Context::new_buffer(size_t output) {
  Context& context = served();
  const size_t port = context.input_count() + output;
  return context.ports_[port].new_buffers.back().slice(0, context.bytes(context.outline_.ports[port].value));
}

// Only the stage that writes an output may know its size.
void Context::place_outputs() {
  const auto place = [&](int id, int64_t size) {
    if (outline_.values[id].port == Outline::kNone) return;
    Port& port = ports_[outline_.values[id].port];
    if (port.is_new && (!port.outside.memory || port.outside.size < size)) give_new_buffer(port, size);
    port.is_in_place = port.may_be_in_place && port.outside.size >= size;
  };
  for (const int id : stage().outputs) place(id, bytes(id));
  for (const auto& [from, to] : stage().moves) place(to, bytes(from));
  for (size_t i = input_count(); !control() && i < ports_.size(); ++i) {
    if (ports_[i].is_new && !ports_[i].outside.memory) give_new_buffer(ports_[i], bytes(outline_.ports[i].value));
    check_room(i);
  }
}

// Or they would keep the caller's memory alive.
void Context::close_ports() {
  for (Port& port : ports_) {
    port.outside = {};
    if (is_host_) port.window->host = {};
  }
}

bool Context::is_staged(size_t port) const {
  return !is_host_ && !ports_[port].is_buffer && !ports_[port].is_new &&
         (port < input_count() || ending_.gives_outputs);
}

// Whether it moves outside the job, in chunks.
bool Context::is_transferred(size_t port) {
  return is_staged(port) && (port < input_count() || ending_.awaits_fetch) &&
         bytes(outline_.ports[port].value) >= Transfer::kFewestBytes;
}

// A run that is still queued may have yet to read the staging.
void Context::feed(const Arrays& inputs) {
  for (size_t i = 0; const int id : outline_.settings) {
    await_queue();
    const Ints& values = settings_[i++];
    const Region& block = settings_upload_.from;
    std::byte* place = block.memory->host.data() + block.offset + (home(id).offset - settings_upload_.to.offset);
    const int64_t whole = bytes(id), size = std::ssize(values) * int64_t{sizeof(int64_t)};
    for (int64_t at = 0; at < whole; at += size) std::memcpy(place + at, values.data(), std::min(size, whole - at));
  }
  for (size_t i = 0; i < input_count(); ++i) {
    const int id = executable_.inputs[i];
    if (!is_staged(i) || bytes(id) == 0) continue;
    await_queue();
    const std::byte* given = inputs.find(executable_.values[id].name)->second.data.data();
    if (is_transferred(i)) {
      ports_[i].transfer.upload(model_.module(), given, {staged(i, id), locate(id)});
    } else {
      copy_in_parallel(given, bytes(id), staged(i, id).bytes().data());
    }
  }
}

void Context::find_results() {
  const auto find = [&](Array& result, size_t number, int id) {
    result.dtype = executable_.values[id].type.dtype;
    const Region place = is_host_ ? locate(id) : staged(number, id);
    result.data = is_host_ ? place.memory->host.slice(place.offset, place.size) : place.bytes();
  };
  const size_t outputs = ending_.gives_outputs ? executable_.outputs.size() : 0;
  for (size_t i = 0; i < outputs; ++i) {
    const size_t port = input_count() + i;
    const int id = outline_.ports[port].value;
    results_[i].dtype = executable_.values[id].type.dtype;
    evaluate_(outline_.ports[port].extents, results_[i].shape);
    ports_[port].download = is_transferred(port) ? Copy{locate(id), staged(port, id)} : Copy();
    if (!ports_[port].outside.memory) find(results_[i], port, id);
  }
  const std::optional<int> choice = readback();
  if (choice) {
    find(results_.back(), ports_.size(), *choice);
    results_.back().shape.assign(1, bytes(*choice));
  }
  given_ = std::span(results_).subspan(executable_.outputs.size() - outputs, outputs + choice.has_value());
}

void Context::fetch(size_t output, std::byte* to) {
  Context& context = served();
  Port& port = context.ports_.at(context.input_count() + output);
  if (port.download.from.memory) return port.transfer.download(context.model_.module(), port.download, to);
  const Blob& data = context.results_[output].data;
  if (is_host_) {  // Its threads are the caller's choice.
    std::copy_n(data.data(), data.size(), to);
  } else {
    copy_in_parallel(data.data(), std::ssize(data), to);
  }
}

}  // namespace rlxc
