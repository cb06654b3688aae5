#pragma once

#include <cstring>

#include "runtime/executable/decoder_interface.h"
#include "tests/support.h"

namespace rlxc::test {

inline size_t table_row(int64_t token, int64_t position, size_t rows) { return (token + position) % rows; }

// A decoder whose logits are the very bits of the row that `table_row` names.
inline Graph table_decoder(const std::vector<std::vector<float>>& rows, int64_t context = 100) {
  const Array table = Array::zeros(DType::F32, {std::ssize(rows), std::ssize(rows[0])});
  const size_t row_bytes = rows[0].size() * sizeof(float);
  for (size_t i = 0; i < rows.size(); ++i) std::memcpy(table.data.data() + i * row_bytes, rows[i].data(), row_bytes);

  Graph g;
  const Dim tokens = g.symbol({"tokens", {1, context}});
  const Dim skipped = min(g.symbol({kSkippedSetting, {0, context}}), tokens);
  g.symbol({kCapacitySetting, {0, context}});
  const Tensor sums =
      g.input(kTokenInput, {DType::I64, {1, tokens}}) + iota(g, {1, tokens}, 1) + g.setting(kPositionSetting);
  const Tensor chosen = make(OpKind::Rem, {sums, extent(g, std::ssize(rows))});
  g.output(kLogitsOutput, gather(g.weight("table", {table}), slice(chosen, 1, skipped, tokens - skipped), 0));
  return g;
}

}  // namespace rlxc::test
