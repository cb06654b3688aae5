#pragma once

// What each primitive means, one result element at a time. Slow and plain on purpose: it is the oracle for every back
// end, so it shares no index arithmetic with the schedules.

#include "compiler/graph/graph.h"

namespace rlxc {

// A tensor whose floats are all f64.
struct ExactArray {
  DType dtype = DType::F32;
  Ints shape;
  std::vector<Scalar> elements;
  std::vector<double> slack = {};  // By element, or empty. Only compiler/check/slack.h gives it any.

  // `index` may have more axes than this array, and broadcasts over those of extent 1.
  Scalar at(const Ints& index) const;
};

// One node with its inputs and symbols known.
struct Evaluation {
  Evaluation(const Node& node, const Bindings& bindings);

  Attributes attributes;  // Each of its Dims is a number.
  DType dtype;
  Ints shape;
  std::vector<const ExactArray*> inputs;

  template <class T>
  const T& attrs() const {
    return attributes.as<T>();
  }
  const ExactArray& operator[](size_t input) const { return *inputs[input]; }
};

Scalar convert(Scalar value, DType from, DType to);

void for_each_index(const Ints& shape, const std::function<void(const Ints&)>& body);

using Reference = Scalar(const Evaluation&, const Ints& index);
Reference eval_constant, eval_extent, eval_iota, eval_cast, eval_select, eval_reshape, eval_transpose, eval_broadcast,
    eval_slice, eval_pad, eval_concat, eval_gather, eval_reduce, eval_scan, eval_matmul, eval_conv, eval_pool,
    eval_to_tiles, eval_from_tiles, eval_update, eval_from_bytes, eval_unpack, eval_quantize, eval_bitcast,
    eval_scatter, eval_sort, eval_suppress, eval_fourier, eval_check_indices;

}  // namespace rlxc
