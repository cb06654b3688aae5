#include "compiler/frontend/exported/rows.h"

#include "compiler/graph/build.h"

namespace rlxc::exported {
namespace {

constexpr size_t kMostPickedNodes = 128;

class RowPicker {
 public:
  explicit RowPicker(const Rows& rows) : rows_(rows) {}

  Tensor pick(Tensor x, int axis) {
    Tensor& picked = known_[{x.id, axis}];
    if (picked) return picked;
    const bool is_near = known_.size() < kMostPickedNodes && x.node().stage == x.graph->stage();
    if (is_near && rows_.looks_behind(x)) picked = from_inputs(x, axis);
    if (!picked) picked = rows_.take(x, axis);
    return picked;
  }

 private:
  // Of an operand that broadcasts to `result`.
  Tensor pick_operand(Tensor x, Tensor result, int axis) {
    const int own = axis - result.rank() + x.rank();
    const bool is_repeated = own < 0 || (x.shape()[own] == 1 && (result.shape()[axis] != 1 || x.node().is_constant));
    return is_repeated ? x : pick(x, own);
  }

  Tensor from_inputs(Tensor x, int axis) {
    using enum OpKind;
    std::vector<Tensor> inputs = x.inputs();
    const Shape shape = x.shape().with(axis, rows_.count);
    if (x.is(Broadcast) || info(x.node().op).role == Role::Elementwise) {
      for (Tensor& input : inputs) input = pick_operand(input, x, axis);
      return broadcast(x.is(Broadcast) ? inputs[0] : with_inputs(x, inputs), shape);
    }
    if (x.is(Transpose))
      return with_inputs(x, {pick(inputs[0], static_cast<int>(x.attrs<TransposeAttrs>().axes[axis]))});
    if (x.is(MatMul) && !is_routed(x.node()) && axis == x.rank() - 2)
      return with_inputs(x, {pick(inputs[0], inputs[0].rank() - 2), inputs[1]});
    if (x.is(Gather)) {
      const int own = axis - static_cast<int>(x.attrs<AxisAttrs>().axis);
      if (own >= 0 && own < inputs[1].rank()) return with_inputs(x, {inputs[0], pick(inputs[1], own)});
    }
    for (int own = x.is(Reshape) ? inputs[0].rank() : 0; own-- > 0;) {
      const Shape& from = inputs[0].shape();
      if (from[own] == x.shape()[axis] && from.slice(0, own).elements() == shape.slice(0, axis).elements())
        return reshape(pick(inputs[0], own), shape);
    }
    return {};
  }

  const Rows& rows_;
  std::map<std::pair<NodeId, int>, Tensor> known_;
};

}  // namespace

Tensor Rows::of(Tensor x, int axis) const { return RowPicker(*this).pick(x, axis); }

}  // namespace rlxc::exported
