#include "compiler/schedule/common/attention.h"

namespace rlxc {

Dim kv_length(GroupWriter& w) {
  const Dim& keys = w.input_shape(kKeys)[-2];
  const auto& attrs = w.anchor().attrs<AttentionAttrs>();
  if (!attrs.has_kv_length) return keys;
  return w.bind(cast(larger(smaller(w.input(attrs.kv_length_input(), {}), w.argument(keys)), 0), w.target.index_type),
                keys + 1);
}

bool may_decode(const Graph& graph, const Node& attention) {
  const Shape &result = attention.type.shape, &keys = graph[attention.inputs[kKeys]].type.shape;
  return keys[-2] != result[-2] && keys[-1] != 0 && result[-1] != 0 && attention.type.dtype != DType::F64;
}

}  // namespace rlxc
