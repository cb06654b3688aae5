#pragma once

// The operators and built-in functions of kernel text, with their rules for types.

#include "compiler/custom/definition.h"
#include "compiler/kernel/builder.h"

namespace rlxc::custom {

// A buffer as a kernel names it. Elements of 16-bit floats are read and written as f32.
struct NamedBuffer {
  Buffer buffer;
  Value length;
  bool is_writable, is_scalar;

  DType value_type() const { return is_half(buffer.dtype) ? DType::F32 : buffer.dtype; }
};

// What an expression gives: a value, a number that has no type yet, an array, or nothing.
struct Term {
  Value value = {};
  Number number = {};
  const NamedBuffer* array = nullptr;
};

// Errors name the line that `at` has reached.
class Operations {
 public:
  Operations(Builder& builder, const Tokens& at) : k(builder), at_(at) {}

  // `name` is a function's, or an operator's sign.
  Term call(const std::string& name, const std::vector<Term>& arguments);

  Value value(const Term& term);  // A bare number is an i32 or an f32.
  Value value(const Term& term, DType dtype, std::string_view role);
  std::vector<Value> alike(std::string_view name, const std::vector<Term>& terms);
  Value load(const NamedBuffer& array, const Term& index);
  void store(const NamedBuffer& array, const Term& index, const Term& x);

  void check_count(std::string_view name, const std::vector<Term>& arguments, size_t count) const;

 private:
  Value position(const Term& index);
  const NamedBuffer& array(const Term& term) const;
  void check_writable(const NamedBuffer& array) const;
  Value atomic(const std::string& name, Opcode combine, const std::vector<Term>& arguments);
  Value convert(const Term& term, DType dtype);
  Value reinterpret(const Term& term, DType dtype);
  std::optional<Value> cooperate(const std::string& name, const std::vector<Term>& arguments);

  Builder& k;
  const Tokens& at_;
};

}  // namespace rlxc::custom
