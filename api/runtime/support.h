#pragma once

// What the C API's functions share.

#include <rlxc/rlxc.h>

#include <deque>

#include "backends/choice/load_model.h"

namespace rlxc::api {

// Runs `action`, and turns what it throws into a status and this thread's last error.
rlxc_status guard(const std::function<void()>& action) noexcept;

template <class T>
T& require(T* pointer, std::string_view what) {
  if (!pointer) throw Error("{} is NULL", what).fix("pass a valid pointer");
  return *pointer;
}

struct Settings : TargetOptions {
  explicit Settings(rlxc_options options);

  std::string precision, weights;
  std::map<std::string, Range> dims;
  std::shared_ptr<std::string> warnings = std::make_shared<std::string>();
};

rlxc_model* new_model(const ModelSource& source, const Settings& settings);

}  // namespace rlxc::api

struct rlxc_model {
  std::shared_ptr<const rlxc::Loaded> loaded;
  std::string warnings;
  std::vector<rlxc_port> inputs, outputs;
  // What the ports point at.
  std::deque<rlxc::Ints> shapes;
  std::deque<std::string> texts;
  std::deque<std::vector<const char*>> extents;
};
