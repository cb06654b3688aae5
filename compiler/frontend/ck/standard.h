#pragma once

// The buffers and nodes that CK's builder writes for every model.

#include "compiler/frontend/ck/file.h"

namespace rlxc::ck {

const Buffer* find_standard_buffer(std::string_view name);

// A kernel has the arguments that its standard node binds, and each takes the shape of its standard buffer.
struct Signature {
  struct Argument {
    std::string name;
    const Buffer* standard;
  };

  std::string op, kernel;
  bool is_backward;
  std::vector<Argument> arguments = {};

  const Argument& argument(std::string_view name) const;
};

const Signature& signature_of(const Node& node);

// Not lowered.
File standard_file(const Config& config, const Meta& meta, bool is_backward);

}  // namespace rlxc::ck
