#include "python/native/tensors.h"
#include "runtime/package/write.h"
#include "runtime/session/model.h"

namespace rlxc::python {
namespace {

template <class Row>
std::vector<std::string> names_in(const EntryTable<Row>& table) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const Row& row : table) names.push_back(row.name);
  return names;
}

nb::bytes read_sidecar(const Package& package, std::string_view name) {
  const Blob bytes = package.sidecars.at(name).decode();
  return nb::bytes(bytes.data(), bytes.size());
}

// The values must be dense, and outlive the result.
Package with_tensors(Package package, const std::map<std::string, nb::object>& tensors) {
  for (const TensorEntry& old : std::exchange(package.tensors, EntryTable<TensorEntry>("tensor"))) {
    package.tensors.add(tensors.contains(old.name) ? TensorEntry::of(old.name, View::of(tensors.at(old.name)).on_host())
                                                   : old);
  }
  return package;
}

void write_copy(const Package& package, const nb::bytes& file) {
  const std::string path = path_of(file);
  const WithoutGil unlocked;
  write_package(package, path);
}

}  // namespace

void bind_package(nb::module_& module) {
  module.def("is_package", [](const nb::bytes& file) { return is_package(path_of(file)); });
  nb::class_<Package>(module, "Package")
      .def_static(
          "open", [](const nb::bytes& file, bool verifies) { return open_package(path_of(file), verifies); }, nb::arg(),
          nb::arg() = true)
      .def_prop_ro("is_compiled", Model::is_compiled)
      .def_prop_ro("has_backward", Model::has_backward)
      .def("with_weights", with_tensors)
      .def_prop_ro("tensors", [](const Package& package) { return names_in(package.tensors); })
      .def_prop_ro("sidecars", [](const Package& package) { return names_in(package.sidecars); })
      .def("tensor", [](const Package& package,
                        std::string_view name) { return share_with_numpy(package.tensors.at(name).array()); })
      .def("sidecar", read_sidecar)
      .def("write", write_copy);
}

}  // namespace rlxc::python
