#pragma once

#include "compiler/graph/graph.h"
#include "runtime/base/presumptions.h"

namespace rlxc::onnx {

// Makes the presumptions of one import, except those that are dropped, and broadcasts the 1s that only a run knows.
class Presumer {
 public:
  // Thrown when an import has to start over, because a branch has turned out to decide a rank.
  struct Restart {};

  Presumer(Graph& graph, const Dropped& dropped, std::set<std::string>& rank_branches)
      : graph_(graph), dropped_(dropped), rank_branches_(rank_branches) {}

  // Whether the graph may rely on it. If not, the caller must build what is right either way.
  bool presumes(Requirement usual, const std::string& name = kUsualExtents);

  // For a condition that decides a rank, so that no one graph is right either way. Usually the two differ.
  bool decides_equal(const Dim& a, const Dim& b, const std::string& name, const std::string& reason);
  std::optional<bool> known_equal(const Dim& a, const Dim& b) const;  // If that is proved, or decided already.

  bool decides_rank(const std::string& branch) const { return rank_branches_.contains(branch); }
  [[noreturn]] void restart_deciding_rank(const std::string& branch);

  // What these extents broadcast to, if they must be stretched first. Otherwise each is 1 or must equal the others.
  std::optional<Dim> joint_extent(const Shape& extents, std::string_view op);
  Tensor stretch(Tensor x, int64_t axis, const Dim& extent);   // To `extent`, if that axis is 1 when the model runs.
  void require_stretches(const Dim& size, const Dim& extent);  // That `size` is 1 or `extent`.
  void adapt_operands(OpKind op, std::vector<Tensor>& operands, const Attributes& attributes);

 private:
  Dim either(const Dim& a, const Dim& b);
  void stretch_together(std::span<Tensor> operands, int trailing_axes, std::string_view op);
  void stretch_to(Tensor& x, const Shape& shape, std::string_view op);

  Graph& graph_;
  const Dropped& dropped_;
  std::set<std::string>& rank_branches_;
  std::map<std::string, std::map<std::string, Dim>> parts_;  // The extents that each joint one stands for, by text.
};

}  // namespace rlxc::onnx
