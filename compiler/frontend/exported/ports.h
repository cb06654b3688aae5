#pragma once

// What the inputs of an export's files mean, by the names that transformers and optimum give them.

#include <filesystem>

#include "compiler/frontend/onnx/proto.h"
#include "runtime/base/json.h"

namespace rlxc::exported {

using Tensors = std::map<std::string, Tensor>;

constexpr const char* kHiddenStatesInput = "encoder_hidden_states";

// One ONNX file, which is called like a function.
class Part {
 public:
  explicit Part(const std::filesystem::path& path);

  const std::vector<onnx::ValueInfo>& inputs() const { return inputs_; }  // Those that have no default.
  const onnx::ValueInfo* input(std::string_view name) const;
  // Adds it to the graph, and returns its outputs in order.
  std::vector<Graph::Output> call(Graph& graph, const std::function<Tensor(const onnx::ValueInfo&)>& argument) const;

 private:
  std::filesystem::path path_;
  Blob file_;
  std::vector<onnx::ValueInfo> inputs_;
};

bool is_past(const onnx::ValueInfo& input);
bool is_encoder_past(const onnx::ValueInfo& input);  // The keys or values of cross-attention, which never grow.
std::string present_of(const std::string& past);     // The output that goes with it.

// Of an input of a model with these settings, for one sequence of `length`.
TensorType type_of(const onnx::ValueInfo& input, const Dim& length, const JsonReader& config);

// One sequence without padding, as far as a run has got.
struct Sequence {
  Tensor tokens;          // [1, tokens]
  Dim past = 0;           // How many came before those.
  Dim source = 0;         // How many the encoder read.
  bool uses_past = true;  // Which branch of a merged file to take.

  Tensor argument(const onnx::ValueInfo& input) const;  // For any input but a past or the encoder's result.
};

}  // namespace rlxc::exported
