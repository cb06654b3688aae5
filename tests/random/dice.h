#pragma once

#include <random>

#include "runtime/base/array.h"

namespace rlxc::trials {

// The standard's distributions differ between libraries, so only its engine is used.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  int64_t between(int64_t least, int64_t most) { return least + below(most - least + 1); }
  bool chance(int percent) { return below(100) < percent; }
  double uniform(double size) { return size * (static_cast<double>(below(1LL << 53)) * 0x1p-52 - 1); }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  Ints permutation(int64_t count);

  // Plain numbers, or many ties, or sizes far apart, or plain numbers among NaNs, infinities and the type's limits.
  enum class Mix : uint8_t { Plain, Ties, Wide, Edges };
  Mix mix() { return chance(55) ? Mix::Plain : one_of({Mix::Ties, Mix::Wide, Mix::Edges}); }
  Scalar scalar(DType dtype, Mix mix);
  Array array(DType dtype, const Ints& shape, Mix mix);

 private:
  std::mt19937_64 engine_;
};

}  // namespace rlxc::trials
