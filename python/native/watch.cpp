// Notices writes to a caller's tensors that their own library does not count.

#include "python/native/tensors.h"

namespace rlxc::python {
namespace {

// Reading all of a model's weights can take as long as running it.
constexpr int64_t kSampleCount = 256, kSampleBytes = 64;

// Of all of a small tensor, and of evenly spaced pieces of a large one.
uint64_t fingerprint(const View& view) {
  const char* start = reinterpret_cast<const char*>(view.data);
  const int64_t size = view.bytes();
  if (size <= kSampleCount * kSampleBytes) return checksum({start, static_cast<size_t>(size)});
  std::array<char, kSampleCount * kSampleBytes> samples;
  for (int64_t i = 0; i < kSampleCount; ++i) {
    std::copy_n(start + (size - kSampleBytes) * i / (kSampleCount - 1), kSampleBytes, &samples[i * kSampleBytes]);
  }
  return checksum({samples.data(), samples.size()});
}

class Watch {
 public:
  explicit Watch(const std::map<std::string, nb::object>& tensors) {
    for (const auto& [name, tensor] : tensors) {
      View view = View::of(tensor);
      if (view.is_dense() && !view.cuda_ordinal) watched_.push_back({name, fingerprint(view), std::move(view)});
    }
  }

  std::vector<std::string> changed() const {
    std::vector<std::string> names;
    for (const auto& [name, original, view] : watched_) {
      if (fingerprint(view) != original) names.push_back(name);
    }
    return names;
  }

 private:
  struct Watched {
    std::string name;
    uint64_t original;
    View view;
  };

  std::vector<Watched> watched_;
};

}  // namespace

void bind_watch(nb::module_& module) {
  nb::class_<Watch>(module, "Watch")
      .def(nb::init<const std::map<std::string, nb::object>&>())
      .def("changed", &Watch::changed);
}

}  // namespace rlxc::python
