#pragma once

#include "runtime/session/device.h"

namespace rlxc {

// One core copies more slowly than a GPU's link, so a long copy takes several.
void copy_in_parallel(const std::byte* from, int64_t size, std::byte* to);

// A large copy between staging and a device, in chunks: while one is on its way, the host copies another to or from
// memory of its own. Its recordings serve one copy after another.
class Transfer {
 public:
  static constexpr int64_t kFewestBytes = int64_t{4} << 20;  // Less is quicker as part of its job.

  // Both return when all has arrived.
  void upload(const Module& module, const std::byte* from, const Copy& copy);
  void download(const Module& module, const Copy& copy, std::byte* to);

 private:
  struct Chunk {
    int64_t offset = 0;
    Blob staged;
    std::unique_ptr<Recording> recording;
  };

  void cut(const Module& module, const Copy& copy);

  Copy last_;
  std::vector<Chunk> chunks_;
};

}  // namespace rlxc
