#include "compiler/passes/pipeline.h"

#include "compiler/passes/byte_products.h"
#include "compiler/passes/layout.h"
#include "compiler/passes/propagate_nans.h"
#include "compiler/passes/recognize.h"
#include "compiler/passes/sink_into_branches.h"

namespace rlxc {
namespace {

#ifdef NDEBUG
constexpr bool kVerifyEachPass = false;
#else
constexpr bool kVerifyEachPass = true;
#endif

void verify_result(const Pass& pass, const Graph& result) try { verify(result); } catch (const Error& error) {
  throw error.within("after the pass {}", pass.name);
}

}  // namespace

// Recognition comes first, while the exporter's spelling is intact. Transposes sink before the back end prepares its
// operands, so that it sees the true layouts, and again after, to carry what it added.
std::vector<Pass> pipeline(const std::vector<Pass>& preparation) {
  std::vector<Pass> passes = {{"recognize", recognize_composites},
                              {"propagate-nans", propagate_nans},
                              {"sink-transposes", sink_transposes},
                              {"byte-products", use_byte_products}};
  passes.insert(passes.end(), preparation.begin(), preparation.end());
  passes.push_back({"sink-transposes", sink_transposes});
  passes.push_back({"sink-into-branches", sink_into_branches});
  return passes;
}

Graph run_passes(const Graph& source, const std::vector<Pass>& passes, const PassObserver& observe) {
  std::optional<Graph> latest;
  for (const Pass& pass : passes) {
    latest = pass.function(latest ? *latest : source);
    if (kVerifyEachPass || observe) verify_result(pass, *latest);
    if (observe) observe(pass, *latest);
  }
  return latest ? std::move(*latest) : Graph(source);
}

}  // namespace rlxc
