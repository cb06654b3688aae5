#include "compiler/frontend/exported/import.h"

#include <algorithm>

#include "compiler/frontend/decoder/generation.h"
#include "compiler/frontend/decoder/tokenizer_files.h"
#include "compiler/frontend/exported/cache.h"
#include "compiler/frontend/exported/files.h"
#include "compiler/frontend/exported/padding.h"
#include "compiler/frontend/exported/ports.h"
#include "compiler/frontend/exported/start_tokens.h"
#include "compiler/graph/build.h"
#include "compiler/passes/recognize.h"
#include "runtime/executable/decoder_interface.h"

namespace rlxc::exported {
namespace {

using onnx::ValueInfo;

// For a model whose positions have no limit. A request's cache is only as large as it needs.
constexpr int64_t kOpenContext = 1 << 15;

int64_t read_context(const JsonReader& config) {
  const JsonReader text = config["text_config"].absent() ? config : config["text_config"];
  if (!text["relative_attention_num_buckets"].absent()) return kOpenContext;
  for (const char* key : {"max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len"}) {
    if (!text[key].absent()) return text[key].integer({2, INT32_MAX});
  }
  return kOpenContext;
}

Tensor token_input(Graph& graph, const Dim& count) { return graph.input(kTokenInput, {DType::I64, {1, count}}); }

NodeId find_output(const std::vector<Graph::Output>& outputs, const std::string& name) {
  const auto found = std::ranges::find(outputs, name, &Graph::Output::name);
  if (found != outputs.end()) return found->node;
  throw Error("its decoder has no output '{}'", name).fix("export the model for generating, with optimum");
}

// A step has no alternatives, so what it presumes must hold. This tries a few lengths.
const Requirement* find_broken_requirement(const Graph& step) {
  for (const auto& [tokens, total] : {std::pair(1, 1), {1, 5}, {3, 3}, {3, 7}}) {
    Bindings sample;
    for (const Symbol& symbol : step.symbols) {
      const int64_t wanted = symbol.name == kCapacitySetting ? total : tokens;
      sample[symbol.name] = std::clamp(wanted, symbol.range.min, symbol.range.max);
    }
    for (const Requirement& fact : step.requirements) {
      if (fact.stage > 0) continue;
      const int64_t left = fact.left.evaluate(sample), right = fact.right.evaluate(sample);
      if (fact.is_equality ? left != right : left > right) return &fact;
    }
  }
  return nullptr;
}

class FolderImport {
 public:
  FolderImport(const JsonReader& config, const Files& files)
      : config_(config), files_(files), context_(read_context(config)), step_(files.step) {
    if (std::ranges::none_of(step_.inputs(), [](const ValueInfo& input) { return is_past(input); })) {
      throw Error("'{}' takes no past, so it cannot generate", files.step.filename().string())
          .fix("export the model with a task that ends in -with-past, or give that file to run it as it is");
    }
  }

  Graph run() {
    if (files_.encoder.empty()) return past_to_state(import_decoder());
    import_encoder();
    Graph graph = past_to_state(import_step(1));
    std::erase_if(encoder_.outputs, [&](const Graph::Output& output) {
      const auto is_its_state = [&](const Node& node) {
        return node.op == OpKind::State && node.name() == output.name;
      };
      return std::ranges::none_of(graph.nodes, is_its_state);
    });
    encoder_.remove_dead_nodes();
    verify(encoder_);
    graph.encoder = std::make_shared<const Graph>(std::move(encoder_));
    return graph;
  }

 private:
  // A step that leaves prompts to another graph was perhaps traced on one token, and may be right for no more.
  Graph import_decoder() const {
    const ValueInfo* ids = step_.input(kTokenInput);
    if (ids && ids->shape && ids->shape->size() == 2 && ids->shape->back().size < 0) try {
        Graph step = import_step(context_);
        const bool takes_prompts = !step_.input("use_cache_branch") && files_.step.stem().string().starts_with("model");
        if (takes_prompts || hides_later_tokens(step)) return step;
      } catch (const Error&) {
        return import_step(1);
      }
    return import_step(1);
  }

  // Its outputs are all that the steps read of the source, under the names of their inputs.
  void import_encoder() {
    const Part encoder(files_.encoder), first_step(files_.first_step);
    Graph& graph = encoder_;
    const bool reads_text = encoder.input(kTokenInput) != nullptr;
    const Dim length = graph.symbol({kSourceSetting, {1, reads_text ? context_ : INT32_MAX}});
    const Sequence text{reads_text ? token_input(graph, length) : Tensor()};
    const auto encoded = encoder.call(graph, [&](const ValueInfo& input) {
      return reads_text ? text.argument(input) : features(input, encoder.inputs().size(), length);
    });
    const Tensor hidden = {&graph, encoded.at(0).node};
    if (hidden.rank() != 3) throw Error("its encoder gives {}", hidden.node().type).fix("export it with optimum");
    source_ = hidden.shape()[1];
    graph.output(kHiddenStatesInput, hidden);

    const Sequence start{broadcast(extent(graph, 0), {1, 1}), 0, source_, false};
    const auto presents = first_step.call(graph, [&](const ValueInfo& input) {
      if (input.name == kHiddenStatesInput) return hidden;
      if (!is_past(input)) return start.argument(input);
      return broadcast(extent(graph, 0), type_of(input, 0, config_).shape);
    });
    for (const ValueInfo& input : step_.inputs()) {
      if (is_encoder_past(input)) graph.output(input.name, {&graph, find_output(presents, present_of(input.name))});
    }
  }

  Tensor features(const ValueInfo& input, size_t inputs, const Dim& length) {
    if (inputs > 1) throw Error("its encoder takes {} inputs, and no text", inputs).fix("use a model that takes one");
    // Whisper's encoder has a position for every second frame, and takes no fewer.
    const Dim frames =
        config_["model_type"].text("") == "whisper" ? 2 * config_["max_source_positions"].positive() : length;
    return encoder_.input(kFeaturesInput, {DType::F32, type_of(input, frames, config_).shape});
  }

  // As past_to_state takes it.
  Graph import_step(int64_t most_tokens) const {
    Graph graph;
    graph.symbols = encoder_.symbols;
    const Dim tokens = graph.symbol({"tokens", {1, most_tokens}});
    const Dim past = max(graph.symbol({kCapacitySetting, {0, context_}}), tokens) - tokens;
    const Sequence sequence{token_input(graph, tokens), past, source_};
    graph.outputs = step_.call(graph, [&](const ValueInfo& input) {
      const auto encoded = std::ranges::find(encoder_.outputs, input.name, &Graph::Output::name);
      if (encoded != encoder_.outputs.end()) return graph.state(input.name, encoder_[encoded->node].type);
      if (!is_past(input)) return sequence.argument(input);
      const TensorType type = type_of(input, past, config_);
      if (grows(type.shape)) return graph.state(input.name, type);
      throw Error("its past '{}' has a fixed size, so it is no cache of keys and values", input.name)
          .fix("give the model's safetensors or GGUF file, or export it with the past's length as a dynamic axis");
    });
    const NodeId logits = find_output(graph.outputs, kLogitsOutput);
    const Shape& shape = graph[logits].type.shape;
    if (shape.rank() != 3 || shape.drop_back(1) != sequence.tokens.shape() || !shape[2].is_constant()) {
      throw Error("its logits are {}", graph[logits].type).fix("export the model with a row of logits for each token");
    }
    std::ranges::stable_partition(graph.outputs, [](const Graph::Output& each) { return each.name == kLogitsOutput; });
    if (const Requirement* broken = find_broken_requirement(graph)) {
      throw Error("its decoder does not take a past of any length, because of {}", broken->reason)
          .fix("export it with the past's length as a dynamic axis");
    }
    return recognize_composites(graph);
  }

  const JsonReader& config_;
  const Files& files_;
  int64_t context_;
  Part step_;
  Graph encoder_;
  Dim source_;  // The length of its result.
};

}  // namespace

Graph import_folder(const std::filesystem::path& folder, const std::filesystem::path& chosen) {
  const JsonReader config = read_config(folder);
  const Files files = find_files(folder, chosen, config["is_encoder_decoder"].flag(false));
  decoder::Generation generation = decoder::Generation::of_folder(folder, config);
  if (!files.encoder.empty()) read_start_tokens(folder, config, generation);
  Graph graph = FolderImport(config, files).run();
  verify(graph);
  graph.sidecars = decoder::read_folder_tokenizer(folder, config);
  graph.sidecars[kGenerationSidecar] = generation.sidecar();
  return graph;
}

}  // namespace rlxc::exported
