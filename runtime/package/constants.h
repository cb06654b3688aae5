#pragma once

#include "runtime/package/package.h"

namespace rlxc {

// Which tensors are made ready when a graph is loaded.
enum class Materialize : uint8_t { Mappable, All, None };

// The bytes for a graph's empty constants, each of which is named after a tensor. What the mode leaves out can be
// bound later. The package must outlive it.
class ConstantBytes {
 public:
  explicit ConstantBytes(const Package& package, Materialize mode = Materialize::Mappable);

  const Blobs& filled() const { return filled_; }
  const Blob& fill(std::string_view name);
  void fill_rest();

  // For a constant of `size` bytes that is about to be compiled: an error if it is unfilled or of another size.
  const Blob& require(std::string_view name, uint64_t size) const;

 private:
  const Package* package_;
  Blobs filled_;
};

}  // namespace rlxc
