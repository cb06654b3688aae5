#pragma once

#include "compiler/frontend/ck/memory.h"

namespace rlxc::ck {

Calls calls_of(const File& file, const Node& node);
bool has_buffer(const File& file, std::string_view name);  // And it is enabled.
Tensor normalized(Tensor x, Tensor gain, const Config& config);

// One node's arguments, for its kernel. A kernel reads all of its operands before it writes a result.
class Call {
 public:
  Call(const File& file, size_t position, Memory& memory, decoder::Writer& writer);

 protected:
  bool has(std::string_view argument) const;
  Memory::Use use(std::string_view argument) const;
  Parts parts(std::string_view argument) { return memory_.read(use(argument), calls_); }
  Tensor in(std::string_view argument) { return parts(argument)[0]; }
  void out(std::string_view argument, Parts parts);
  void spoil(std::string_view argument);

  const File& file_;
  const Node& node_;
  size_t position_;
  Calls calls_;
  Memory& memory_;
  decoder::Writer& writer_;

 private:
  std::map<Memory::Storage, std::string_view> results_;
};

}  // namespace rlxc::ck
