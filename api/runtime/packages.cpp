#include <mutex>

#include "api/runtime/support.h"

using namespace rlxc;
using namespace rlxc::api;

struct rlxc_package {
  Package package;
  std::vector<rlxc_entry> entries = {};
  std::vector<const Entry*> rows = {};
  std::mutex mutex = {};
  std::map<size_t, Blob> decoded = {};
};

rlxc_status rlxc_package_open(const char* path, rlxc_package** package) {
  return guard([&] {
    rlxc_package*& result = require(package, "the place for the package") = nullptr;
    auto opened = std::make_unique<rlxc_package>(open_package(&require(path, "the path")));
    for (const TensorEntry& tensor : opened->package.tensors) {
      opened->entries.push_back({tensor.name.c_str(), tensor.scheme.c_str(), tensor.shape.size(), tensor.shape.data()});
      opened->rows.push_back(&tensor);
    }
    for (const SidecarEntry& sidecar : opened->package.sidecars) {
      opened->entries.push_back({sidecar.name.c_str(), nullptr, 0, nullptr});
      opened->rows.push_back(&sidecar);
    }
    result = opened.release();
  });
}

void rlxc_package_free(rlxc_package* package) { delete package; }

const rlxc_entry* rlxc_package_entries(const rlxc_package* package, size_t* count) {
  *count = package->entries.size();
  return package->entries.data();
}

rlxc_status rlxc_package_read(rlxc_package* package, size_t entry, const void** data, size_t* size) {
  return guard([&] {
    const std::scoped_lock lock(require(package, "the package").mutex);
    if (entry >= package->rows.size()) {
      throw Error("the package has {} entries, so none has the number {}", package->rows.size(), entry)
          .fix("count from 0");
    }
    FileWatch(package->rows[entry]->stored).check();
    if (!package->decoded.contains(entry)) package->decoded.emplace(entry, package->rows[entry]->decode());
    require(data, "the place for the data") = package->decoded.at(entry).data();
    require(size, "the place for the size") = package->decoded.at(entry).size();
  });
}
