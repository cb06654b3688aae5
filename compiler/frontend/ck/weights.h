#pragma once

#include "compiler/frontend/ck/file.h"
#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/writer.h"

namespace rlxc::ck {

// What a buffer holds, with no padding. `w1`, `b1` and `fc1_out` have two parts, the gate and then the rest, which
// stay apart so that no weights need joining. All others have one.
using Parts = std::vector<Tensor>;

// Fills the standard weight buffers from a model's tensors, in the types that the buffers declare.
class Weights {
 public:
  // It changes the model's tensors, which must be those that `writer` reads.
  Weights(const File& file, decoder::Description& model, decoder::Writer& writer);

  // Matrices come as [in, out], and a bias that the model lacks as zeros.
  Parts load(const Buffer& buffer, int64_t layer);

 private:
  Tensor matrix(const std::string& stem, Element element, int64_t in, int64_t out, decoder::MatrixForm form = {});
  Tensor vector(const std::string& name, Element element, int64_t size, decoder::MatrixForm form = {});
  Tensor positions(Element element);
  void convert(const std::string& name, Element element);

  const File& file_;
  decoder::Description& model_;
  decoder::Writer& writer_;
  bool is_tied_ = false;
};

}  // namespace rlxc::ck
