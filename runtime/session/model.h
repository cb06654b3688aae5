#pragma once

#include "runtime/base/array.h"
#include "runtime/package/package.h"
#include "runtime/session/device.h"

namespace rlxc {

// An executable with its weights, loaded on a device, after `init`. It is immutable, so threads may share it.
class Model {
 public:
  Model(Executable executable, const Arrays& weights, const Device& device);

  // Loads the package's best executable for the device, or the one for `arch`.
  static Model from_package(const Package& package, const Device& device, std::string_view arch = {});
  static std::string sidecar_id(std::string_view target, std::string_view arch);

  const Executable& executable() const { return executable_; }
  const Module& module() const { return *module_; }
  const Blob& constant(int value) const { return constants_.at(value); }  // Empty unless a weight or derived.

 private:
  Executable executable_;
  std::unique_ptr<Module> module_;
  std::vector<Blob> constants_;
};

// The variant of `dispatch` that serves these symbol values.
const Executable::Variant& choose_variant(const Executable::Dispatch& dispatch, const Bindings& bindings);

// All of a launch but its addresses.
Launch make_launch(const Executable::Variant& variant, const Bindings& bindings);

}  // namespace rlxc
