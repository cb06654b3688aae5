#pragma once

#include <chrono>
#include <nlohmann/json.hpp>

#include "cli/common/commands.h"

namespace rlxc::cli {

using Json = nlohmann::ordered_json;

// Names in a model may be any bytes, which JSON text may not.
inline std::string json_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// The keys that compile, run and bench share.
inline Json summary(const Executable& executable, const Bindings& bindings, double compile_ms,
                    const CacheOutcome& cache) {
  Json json = {{"target", executable.target},
               {"cache", cache.state},
               {"compile_ms", compile_ms},
               {"dispatches", executable.main.size()},
               {"launches", count_launches(executable.main, bindings)},
               {"arena_bytes", arena_bytes(executable, bindings)},
               {"dims", bindings}};
  if (cache.state == "miss") json["cache_miss_reason"] = cache.miss_reason;
  return json;
}

}  // namespace rlxc::cli
