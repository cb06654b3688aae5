#pragma once

#include "compiler/frontend/ck/weights.h"

namespace rlxc::ck {

// The calls in which something happens. Only a file that is not lowered tells the two apart.
struct Calls {
  bool prefill = true, decode = true;
};

// What each buffer holds, as tensors of the graph, while the nodes are followed in order.
class Memory {
 public:
  // A buffer of one layer, as an argument that expects the shape of `standard`.
  struct Use {
    size_t buffer;
    int64_t layer;
    const Buffer* standard;
  };
  using Storage = std::pair<size_t, int64_t>;  // The buffer that owns it, and the layer.

  Memory(const File& file, decoder::Description& model, decoder::Writer& writer);

  Use named(std::string_view name, int64_t layer = 0) const;  // A standard buffer that the file must have.
  Storage storage_of(const Use& use) const;

  bool holds(const Use& use) { return !contents_[storage_of(use)].parts.empty(); }  // Whether a node has written it.
  Parts read(const Use& use, Calls calls = {});
  void write(const Use& use, Parts parts, Calls calls = {});  // With no parts, it leaves nothing worth reading.

 private:
  struct Contents {
    Parts parts;
    std::string layout;
    Calls valid = {};
  };

  void check_shape(const Buffer& buffer, const Buffer& standard) const;
  void check_alias(const Buffer& alias, const Buffer& target) const;
  std::string layout_of(const Buffer& standard) const;
  Contents load(const Buffer& buffer, int64_t layer);

  const File& file_;
  decoder::Writer& writer_;
  Weights weights_;
  size_t embedded_, input_, output_;
  std::map<Storage, Contents> contents_;
};

}  // namespace rlxc::ck
