// The rewrites that remove or merge branches and loops.

#include <algorithm>
#include <set>

#include "compiler/kernel/rewrites.h"
#include "compiler/kernel/transform.h"

namespace rlxc {
namespace {

constexpr int64_t kMaxUnrolledTrips = 4;
constexpr size_t kMaxUnrolledOps = 64;  // Beyond this, a loop's overhead is less than the cost of compiling copies.

class CollapseControl : public Transform {
 public:
  using Transform::Transform;

 private:
  Value visit(const Body& body, const Op& op) override {
    const auto child = [&](size_t position) -> const Body& { return body.children[op.operands[position]]; };
    if (op.code == Opcode::Block) {
      copy(child(0));
      return {};
    }
    if (op.code != Opcode::If && op.code != Opcode::IfElse && op.code != Opcode::For) return keep(body, op);
    const std::optional<int64_t> first = integer(operand(op, 0));
    if (!first) return keep(body, op);
    if (op.code != Opcode::For) {
      if (*first || op.code == Opcode::IfElse) copy(child(*first ? 1 : 2));
      return {};
    }
    const std::optional<int64_t> end = integer(operand(op, 1));
    if (!end || *first < 0 || *end < 0 || !is_worth_unrolling(child(2), *end - *first)) return keep(body, op);
    for (int64_t index = *first; index < *end; ++index) {
      define(op.result, k.constant(op.type.dtype, index));
      copy(child(2));
    }
    return {};
  }

  static bool is_worth_unrolling(const Body& body, int64_t trips) {
    return trips <= 1 || (trips <= kMaxUnrolledTrips && body.children.empty() && body.ops.size() <= kMaxUnrolledOps);
  }
};

// The variables and buffers that a loop touches.
struct Footprint {
  std::set<std::pair<char, uint32_t>> touched, written;
  bool is_ordered = false;  // Whether other invocations or early exits could tell if it moved.

  Footprint(const Body& body, const Op& loop) {
    walk(body, loop, [&](const Op& op) {
      const OpcodeInfo& row = info(op.code);
      is_ordered = is_ordered || op.code == Opcode::Return || has_trait(op.code, kOrdersMemory);
      if (!row.signature.starts_with('S') && !row.signature.starts_with('R')) return;
      touched.emplace(row.signature[0], op.operands[0]);
      if (row.effect == Effect::Acts) written.emplace(row.signature[0], op.operands[0]);
    });
  }

  bool disturbs(const Footprint& other) const {
    return is_ordered || std::ranges::any_of(written, [&](const auto& place) { return other.touched.contains(place); });
  }
};

class FuseLoops : public Transform {
 public:
  using Transform::Transform;

  void copy(const Body& body) override {
    for (size_t i = 0; i < body.ops.size(); ++i) {
      if (i + 1 == body.ops.size() || !can_fuse(body, body.ops[i], body.ops[i + 1])) {
        Transform::copy(body, body.ops[i]);
        continue;
      }
      const std::span pair(&body.ops[i++], 2);
      k.loop(operand(pair[0], 0), operand(pair[0], 1), [&](Value index) {
        for (const Op& loop : pair) {
          define(loop.result, index);
          copy(body.children[loop.operands[2]]);
        }
      });
    }
  }

 private:
  static bool can_fuse(const Body& body, const Op& a, const Op& b) {
    if (a.code != Opcode::For || b.code != Opcode::For || a.operands[0] != b.operands[0] ||
        a.operands[1] != b.operands[1]) {
      return false;
    }
    const Footprint first(body, a), second(body, b);
    return !first.disturbs(second) && !second.disturbs(first);
  }
};

}  // namespace

Kernel collapse_control(const Kernel& kernel) { return run_pass<CollapseControl>(kernel); }

Kernel fuse_loops(const Kernel& kernel) { return run_pass<FuseLoops>(kernel); }

}  // namespace rlxc
