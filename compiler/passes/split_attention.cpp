#include "compiler/passes/split_attention.h"

#include "compiler/graph/build.h"

namespace rlxc {

Tensor with_attention_parts(Tensor attention, int64_t part_keys) {
  std::vector<Tensor> inputs = attention.inputs();
  const Dim queries = attention.shape()[-2], keys = inputs[kKeys].shape()[-2];
  const bool may_be_alone = queries.range().min <= 1 && queries.range().max >= 1;
  if (!may_be_alone || keys == queries || inputs.size() > kParts || attention.dtype() == DType::F64) return {};

  AttentionAttrs attrs = attention.attrs<AttentionAttrs>();
  if (!std::exchange(attrs.has_mask, true)) inputs.insert(inputs.begin() + kMask, like(attention, 0));
  if (!std::exchange(attrs.has_kv_length, true)) inputs.push_back(extent(*attention.graph, keys));
  const Dim parts = ceil_div(keys, part_keys) * min(queries, max(2 - queries, 0));
  inputs.push_back(
      make(OpKind::AttentionParts, inputs, AttentionAttrs{attrs.scale, false, true, true, parts, part_keys}));
  return make(OpKind::Attention, inputs, attrs);
}

}  // namespace rlxc
