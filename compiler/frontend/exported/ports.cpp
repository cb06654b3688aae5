#include "compiler/frontend/exported/ports.h"

#include <algorithm>

#include "compiler/frontend/onnx/import.h"
#include "compiler/ops/expressions.h"
#include "runtime/base/file_checks.h"

namespace rlxc::exported {
namespace {

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// An extent that is not the sequence's, but which the exporter has left open.
int64_t open_extent(const onnx::ValueInfo& input, size_t axis, const JsonReader& config) {
  const std::string& name = input.shape.value()[axis].symbol;
  const auto heads = [&] { return config["num_attention_heads"].positive(config["n_head"].positive(1)); };
  if (axis == 0) return contains(name, "heads") ? heads() : 1;
  if (name == "kv_cache_dim") return config["head_dim"].positive(config["hidden_size"].positive() / heads());
  if (name == "feature_size") return config["num_mel_bins"].positive();
  throw Error("its input '{}' has the extent '{}', which rlxc cannot tell", input.name, name)
      .fix("export the model with only the batch and the sequence as dynamic axes");
}

}  // namespace

Part::Part(const std::filesystem::path& path) try : path_(path), file_(Blob::map_file(path)) {
  refuse_spoiled_file(file_.view());
  const onnx::GraphProto graph = onnx::parse_model(file_.view()).graph;
  std::set<std::string_view> defaults;
  for (const std::string_view bytes : graph.initializers) defaults.insert(onnx::tensor_name(bytes));
  std::ranges::copy_if(graph.inputs, std::back_inserter(inputs_),
                       [&](const onnx::ValueInfo& input) { return !defaults.contains(input.name); });
} catch (const Error& error) {
  throw error.within("{}", path.filename().string());
}

const onnx::ValueInfo* Part::input(std::string_view name) const {
  const auto found = std::ranges::find(inputs_, name, &onnx::ValueInfo::name);
  return found == inputs_.end() ? nullptr : &*found;
}

std::vector<Graph::Output> Part::call(Graph& graph, const std::function<Tensor(const onnx::ValueInfo&)>& argument) const
    try {
  Tensors arguments;
  for (const onnx::ValueInfo& input : inputs_)
    arguments[input.name] = cast(argument(input), onnx::element_type(input.element_type));
  return inline_onnx(graph, file_, path_, arguments);
} catch (const Error& error) {
  throw error.within("{}", path_.filename().string());
}

bool is_past(const onnx::ValueInfo& input) { return input.name.starts_with("past"); }

bool is_encoder_past(const onnx::ValueInfo& input) {
  return is_past(input) && (contains(input.name, "encoder") || contains(input.name, "cross"));
}

std::string present_of(const std::string& past) {
  constexpr std::string_view kLong = "past_key_values", kShort = "past";
  return "present" + past.substr(past.starts_with(kLong) ? kLong.size() : kShort.size());
}

// The sequence's axis is the last open one that is named like it or, failing that, the last open one but the batch.
TensorType type_of(const onnx::ValueInfo& input, const Dim& length, const JsonReader& config) {
  if (!input.shape) throw Error("its input '{}' has no shape", input.name).fix("export the model with one");
  const std::vector<onnx::ValueInfo::Extent>& extents = *input.shape;
  std::optional<size_t> sequence;
  for (size_t axis = 1; axis < extents.size(); ++axis) {
    const auto is_named = [&](size_t at) { return contains(extents[at].symbol, "seq"); };
    if (extents[axis].size < 0 && (!sequence || is_named(axis) || !is_named(*sequence))) sequence = axis;
  }
  TensorType type{onnx::element_type(input.element_type)};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t size = extents[axis].size;
    type.shape.push_back(axis == sequence ? length : size >= 0 ? size : open_extent(input, axis, config));
  }
  return type;
}

Tensor Sequence::argument(const onnx::ValueInfo& input) const {
  Graph& graph = *tokens.graph;
  const Dim count = tokens.shape()[1];
  const int rank = input.shape ? static_cast<int>(input.shape->size()) : 2;
  const auto filled = [&](int64_t value, const Shape& shape) { return broadcast(extent(graph, value), shape); };
  const std::string& name = input.name;
  if (name == "input_ids" || name == "decoder_input_ids") return tokens;
  if (name == "use_cache_branch") return filled(uses_past, Shape::filled(rank, 1));
  if (name == "num_logits_to_keep" || name == "logits_to_keep") return filled(0, Shape::filled(rank, 1));  // All.
  if (name == "cache_position" || (name == "position_ids" && rank <= 2))
    return with_rank(iota(graph, {count}, 0) + past, rank);
  if (rank == 2) {
    if (name == "attention_mask" || name == "decoder_attention_mask") return filled(1, {1, past + count});
    if (name == "encoder_attention_mask") return filled(1, {1, source});
  }
  throw Error("it has the input '{}' of {} axes, for which generating has no value", name, rank)
      .fix("export a model of text alone with optimum, or run the file through rlxc.InferenceSession");
}

}  // namespace rlxc::exported
