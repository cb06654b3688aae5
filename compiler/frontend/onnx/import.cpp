#include "compiler/frontend/onnx/import.h"

#include <algorithm>

#include "compiler/frontend/onnx/branch_reads.h"
#include "compiler/frontend/onnx/custom_operator.h"
#include "compiler/frontend/onnx/exact_halves.h"
#include "compiler/frontend/onnx/operator.h"
#include "compiler/frontend/onnx/parameters.h"
#include "compiler/graph/alternatives.h"
#include "compiler/graph/control.h"
#include "runtime/base/draw.h"

namespace rlxc {
namespace onnx {
namespace {

constexpr int64_t kOldestOpset = 7, kNewestOpset = 29;
constexpr int64_t kFirstVersionWithDefaults = 4;  // Before it, every initializer had to be listed as an input.
constexpr int kMaxNesting = 64, kMostRankGuesses = 32;
constexpr int64_t kMaxNodes = 2'000'000;
constexpr size_t kLongestExtentText = 600;

// Operators that are left out on purpose, and why.
constexpr std::pair<std::string_view, std::string_view> kRefusals[] = {
    {"RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer", "it works on text"},
    {"ImageDecoder", "it decodes images"},
    {"Adagrad Adam Gradient Momentum", "it is for training"},
};

std::string full_name(const NodeProto& node) { return node.domain.empty() ? node.op : node.domain + "." + node.op; }

std::string name_and_reason(const NodeProto& node) {
  for (const auto& [names, reason] : kRefusals) {
    if (fmt::format(" {} ", names).find(" " + node.op + " ") == std::string::npos) continue;
    return fmt::format("{} ({})", full_name(node), reason);
  }
  return full_name(node);
}

const FunctionProto* find_function(const ModelProto& model, const NodeProto& node) {
  const auto found = std::ranges::find_if(model.functions, [&](const FunctionProto& function) {
    return function.signature.op == node.op && function.signature.domain == node.domain &&
           function.signature.overload == node.overload;
  });
  return found == model.functions.end() ? nullptr : &*found;
}

void check_nesting(int depth) {
  if (depth > kMaxNesting) {
    throw Error("functions and branches nest more than {} deep", kMaxNesting)
        .fix("inline some, or remove the recursion");
  }
}

int64_t checked_opset(int64_t opset) {
  if (opset >= kOldestOpset && opset <= kNewestOpset) return opset;
  throw Error("it uses opset {}, and rlxc knows {} to {}", opset, kOldestOpset, kNewestOpset)
      .fix("convert it with onnx.version_converter");
}

void check_operators(const ModelProto& model, const GraphProto& graph, Kernels kernels) {
  std::map<std::string, std::vector<std::string>> missing;
  std::set<const FunctionProto*> seen;
  const std::function<void(const std::vector<NodeProto>&, int)> scan = [&](const std::vector<NodeProto>& nodes,
                                                                           int depth) {
    check_nesting(depth);
    for (const NodeProto& node : nodes) {
      if (find_kernel(kernels, node)) continue;
      if (const FunctionProto* function = find_function(model, node)) {
        if (seen.insert(function).second) scan(function->nodes, depth + 1);
      } else if (!operators().contains(full_name(node))) {
        missing[name_and_reason(node)].push_back("'" + node.name + "'");
      }
      for (const Attribute& attribute : node.attributes) scan(parse_graph(attribute.graph).nodes, depth + 1);
    }
  };
  scan(graph.nodes, 0);
  if (missing.empty()) return;
  throw Error(
      "it uses operators that rlxc does not support:{}",
      join(missing, "", [](const auto& entry) { return fmt::format("\n    {}: {}", entry.first, join(entry.second)); }))
      .fix("export the model without them, or give a --kernel for each; docs/operators.md lists the supported ones");
}

// What all the imports of one model share.
struct ModelFile {
  ModelProto model;
  TensorReader tensors;  // It keeps alive the bytes that `model` points into.
  DimRanges ranges;
  std::vector<custom::Definition> kernels;
  bool is_trained;
  Arrays defaults = {};
  std::vector<std::string> optional = {};  // The inputs that have them, in the model's order.
  // A run may give a placeholder for an input that it does not read. So one that only some branches read shares no
  // symbol with the others. By input and name, this has the name that it takes instead.
  std::map<std::pair<std::string, std::string>, std::string> own_names = {};
  std::set<std::string> common_names = {};  // Those of the inputs that every run reads.
};

class Importer {
 public:
  Importer(ModelFile& file, Graph& graph, Presumer& presumer)
      : file_(file),
        model_(file.model),
        kernels_(file.kernels),
        tensors_(file.tensors),
        graph_(graph),
        folder_(graph),
        presumer_(presumer),
        is_trained_(file.is_trained) {}

  // The inputs that are `overridden` follow the others, and take the place of their initializers.
  // Those that are `given` become no inputs of the graph.
  void run(std::span<const std::string> overridden, const std::function<Dim(const std::string&)>& symbol,
           const std::map<std::string, Tensor>& given = {}) {
    const GraphProto& main = model_.graph;
    graph_.adapt_operands = std::bind_front(&Presumer::adapt_operands, &presumer_);
    for (const std::string_view name : {kRunSetting, kEntropySetting})
      graph_.setting(std::string(name));  // In no loop.
    Scope scope{.opset = checked_opset(model_.opset.value_or(0))};
    load_initializers(main, scope);
    for (const auto& [name, x] : given) scope.values[name] = {x};
    for (const ValueInfo& input : main.inputs) {
      if (scope.values.contains(input.name)) continue;
      scope.values[input.name] = declare_input(input, symbol);
    }
    for (const std::string& name : overridden) {
      const ValueInfo& input = *std::ranges::find(main.inputs, name, &ValueInfo::name);
      Tensor& x = scope.values[name].tensor;
      x = graph_.input(name, input.shape ? input_type(input, symbol) : x.node().type);
    }
    run_nodes(main.nodes, scope);
    for (const ValueInfo& output : main.outputs) {
      const auto [y, narrow, sequence] = scope.find(output.name);
      if (y) graph_.output(output.name, narrow ? encode(*narrow, y) : y);
      for (size_t i = 0; sequence && i < sequence->size(); ++i) {
        graph_.output(fmt::format("{}.{}", output.name, i), (*sequence)[i]);
      }
    }
    graph_.adapt_operands = {};
  }

 private:
  struct Scope {
    const Scope* outer = nullptr;  // A branch sees the values around it; a function does not.
    int64_t opset = 0;
    int depth = 0;
    std::string prefix = {};
    std::vector<Attribute> arguments = {};
    std::string place = {};  // That of the node that it belongs to.
    std::vector<Tensor> counters = {};
    std::unordered_map<std::string, Value> values = {};

    std::string place_of(const NodeProto& node) const { return place + '/' + join(node.outputs); }

    Value find(const std::string& name) const {
      if (name.empty()) return {};
      if (const auto found = values.find(name); found != values.end()) return found->second;
      if (outer) return outer->find(name);
      throw Error("'{}' is used before any node makes it", name)
          .fix("sort the nodes, and check the model with onnx.checker");
    }
  };

  static TensorType input_type(const ValueInfo& input, const std::function<Dim(const std::string&)>& symbol) try {
    if (!input.shape) {
      throw Error("it is not a tensor of known rank")
          .fix("export the model with a shape for each input; extents may be names");
    }
    const NarrowType* narrow = find_narrow_type(input.element_type);
    TensorType type{!narrow                     ? element_type(input.element_type)
                    : is_float(narrow->carrier) ? DType::U8
                                                : narrow->carrier};
    for (const auto& [size, name] : *input.shape) {
      const bool is_named = !name.empty() && name != "?";
      type.shape.push_back(size >= 0 ? size
                                     : symbol(is_named ? name : fmt::format("{}_{}", input.name, type.shape.rank())));
    }
    return type;
  } catch (const Error& error) {
    throw error.within("input '{}'", input.name);
  }

  Value declare_input(const ValueInfo& input, const std::function<Dim(const std::string&)>& symbol) {
    const auto own = [&](const std::string& name) {
      const auto found = file_.own_names.find({input.name, name});
      return symbol(found == file_.own_names.end() ? name : found->second);
    };
    const auto common = [&](const std::string& name) {
      return file_.common_names.contains(name) ? symbol(name) : own(name);
    };
    const NarrowType* narrow = find_narrow_type(input.element_type);
    const Tensor given = graph_.input(input.name, input_type(input, own)), x = narrow ? decode(*narrow, given) : given;
    if (const Shape shape = input_type(input, common).shape; shape != x.shape()) declared_shapes_[x.id] = shape;
    return {x, narrow};
  }

  // Where an input is read, its extents must be those that the model names.
  Value read(const Scope& scope, const std::string& name) {
    Value value = scope.find(name);
    const auto declared = declared_shapes_.find(value.tensor.id);
    if (declared == declared_shapes_.end()) return value;
    Tensor& x = value.tensor;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Dim& size = declared->second[axis];
      const std::string reason = fmt::format("axis {} of input '{}'", axis, name);
      if (!graph_.require({size, x.shape()[axis], true, reason})) {
        throw Error("{} is {}, and should be {}", reason, x.shape()[axis], size).fix("make them equal");
      }
      if (size != x.shape()[axis]) x = slice(x, axis, 0, size);
    }
    return value;
  }

  void load_initializers(const GraphProto& graph, Scope& scope) {
    for (const std::string_view bytes : graph.initializers) {
      const StoredTensor stored = tensors_.read(bytes);
      const bool is_learned = is_trained_ && may_be_parameter(stored);
      const Tensor x =
          is_learned ? graph_.weight(stored.name, stored.weight) : import_tensor(graph_, stored.name, stored);
      scope.values[stored.name] = {x, stored.narrow_type};
    }
  }

  void run_nodes(const std::vector<NodeProto>& nodes, Scope& scope) {
    check_nesting(scope.depth);
    for (NodeProto node : nodes) {
      count_node();
      node.name.insert(0, scope.prefix);
      try {
        bind_attributes(node, scope);
        const Values results = run_node(node, scope);
        for (size_t i = 0; i < node.outputs.size(); ++i) {
          if (node.outputs[i].empty()) continue;
          if (i >= results.size()) {
            throw Error("its output {} is not supported", i).fix("export the model for inference");
          }
          Value& value = scope.values[node.outputs[i]] = results[i];
          value.tensor = as_scalar_if_known(with_short_extents(value.tensor));
        }
      } catch (const Error& error) {
        throw scope.depth == 0 ? error.within("{} node '{}'", node.op, node.name) : error;
      }
    }
  }

  static void bind_attributes(NodeProto& node, const Scope& scope) {
    for (Attribute& attribute : node.attributes) {
      const auto given = std::ranges::find(scope.arguments, attribute.reference, &Attribute::name);
      if (attribute.reference.empty() || given == scope.arguments.end()) continue;
      const std::string name = std::exchange(attribute, *given).name;
      attribute.name = name;
    }
    std::erase_if(node.attributes, [](const Attribute& attribute) { return !attribute.reference.empty(); });
  }

  Values run_node(const NodeProto& node, const Scope& scope) {
    const custom::Definition* kernel = find_kernel(kernels_, node);
    const FunctionProto* function = kernel ? nullptr : find_function(model_, node);
    if (function) return run_function(*function, node, scope);
    graph_.source = node.name;
    Call call{graph_, folder_, presumer_, tensors_, node, scope.opset, {}};
    call.place = scope.place_of(node);
    call.counters = scope.counters;
    call.is_trained = is_trained_;
    for (const std::string& name : node.inputs) {
      const Value& input = call.operands.emplace_back(read(scope, name));
      call.inputs.push_back(is_trained_ ? as_operand(node, call.inputs.size(), input.tensor) : input.tensor);
      call.narrow_types.push_back(input.narrow_type);
    }
    call.narrow_result = kernel ? nullptr : call.narrow_type(0);
    call.run_graph = [&](const GraphProto& body, const Values& inputs, Tensor counter) {
      return run_subgraph(body, inputs, counter, call, scope);
    };
    const Results results = kernel ? run_kernel(*kernel, call) : operators().at(full_name(node))(call);
    for (const Attribute& attribute : node.attributes) {
      if (call.attributes_read.contains(attribute.name)) continue;
      throw Error("its attribute '{}' is not supported", attribute.name).fix("export the model without it");
    }
    if (call.given) return *call.given;
    call.need(std::ranges::none_of(call.operands, [](const Value& input) { return input.sequence.has_value(); }),
              "tensors");
    Values values;
    for (const Tensor y : results) {
      const NarrowType* narrow = call.narrow_result;
      values.push_back({y, y && narrow && y.dtype() == narrow->carrier ? narrow : nullptr});
    }
    return values;
  }

  Values run_function(const FunctionProto& function, const NodeProto& node, const Scope& caller) {
    const NodeProto& signature = function.signature;
    Scope scope{nullptr,          checked_opset(function.opset.value_or(caller.opset)),
                caller.depth + 1, node.name + "/",
                node.attributes,  caller.place_of(node),
                caller.counters};
    scope.arguments.insert(scope.arguments.end(), signature.attributes.begin(), signature.attributes.end());
    for (size_t i = 0; i < signature.inputs.size(); ++i) {
      scope.values[signature.inputs[i]] = caller.find(i < node.inputs.size() ? node.inputs[i] : "");
    }
    run_nodes(function.nodes, scope);
    Values results(signature.outputs.size());
    std::ranges::transform(signature.outputs, results.begin(),
                           [&](const std::string& name) { return scope.find(name); });
    return results;
  }

  Values run_subgraph(const GraphProto& body, const Values& inputs, Tensor counter, const Call& call,
                      const Scope& outer) {
    constexpr std::string_view kPlainValues = "no 8-bit floats or narrower types among its body's inputs and outputs";
    call.need(body.inputs.size() == inputs.size(), fmt::format("a body with {} inputs", inputs.size()));
    call.need(std::ranges::none_of(call.narrow_types, std::identity()), kPlainValues);
    count_node();  // Even an empty body takes time.
    Scope scope{&outer, outer.opset, outer.depth + 1, outer.prefix, outer.arguments, call.place, outer.counters};
    if (counter) scope.counters.push_back(counter);
    if (const auto trip = counter ? constant_value(counter) : std::nullopt) scope.place += fmt::format("#{}", *trip);
    load_initializers(body, scope);
    for (size_t i = 0; i < inputs.size(); ++i) scope.values[body.inputs[i].name] = inputs[i];
    run_nodes(body.nodes, scope);
    graph_.source = call.node.name;
    Values results;
    for (const ValueInfo& output : body.outputs) {
      call.need(!results.emplace_back(read(scope, output.name)).narrow_type, kPlainValues);
    }
    return results;
  }

  void count_node() {
    // One node may unroll into thousands of primitives.
    if (++nodes_run_ > kMaxNodes || graph_.size() > 2 * kMaxNodes)
      throw Error("it has more than {} nodes", kMaxNodes).fix("split the model");
  }

  // An operator may repeat an extent in its result's, so a chain of them can grow exponentially. A symbol cuts that
  // short.
  Tensor with_short_extents(Tensor x) {
    if (!x || is_trained_) return x;
    Shape shape = x.shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (to_string(shape[axis]).size() > kLongestExtentText) shape[axis] = symbol_for(shape[axis]);
    }
    return shape == x.shape() ? x : reshape(x, shape);
  }

  Dim symbol_for(const Dim& size) {
    for (const Requirement& fact : graph_.requirements) {
      const bool names_it = fact.is_equality && fact.left.is_symbol() && fact.right == size;
      if (names_it && !graph_.has_ended(fact.stage)) return fact.left;
    }
    const Dim symbol = measure(extent(graph_, size), {0, size.range().max})[0];
    graph_.require({symbol, size, true, fmt::format("node '{}': a long extent", graph_.source)});
    return symbol;
  }

  Tensor as_scalar_if_known(Tensor x) {
    if (!x || is_float(x.dtype())) return x;
    const auto& known = folder_.elements(x);
    return known && known->size() == 1 ? broadcast(extent(graph_, known->front(), x.dtype()), x.shape()) : x;
  }

  const ModelFile& file_;
  const ModelProto& model_;
  Kernels kernels_;
  TensorReader& tensors_;
  Graph& graph_;
  ShapeFolder folder_;
  Presumer& presumer_;
  bool is_trained_;
  int64_t nodes_run_ = 0;
  std::map<NodeId, Shape> declared_shapes_;  // Of the inputs that have names of their own.
};

bool presumes_rank(const Requirement& fact) { return fact.presumption && *fact.presumption != kUsualExtents; }

// Exporters often give each input its own names for the same extents. Returns whether the graph showed new such pairs.
bool find_synonyms(const Graph& graph, const std::set<std::string>& names, const DimRanges& ranges,
                   std::map<std::string, Dim>& synonyms) {
  const auto is_plain = [&](const Dim& dim) {
    return dim.is_constant() || (dim.is_symbol() && names.contains(dim.as_atom()->name));
  };
  const auto meaning_of = [&](Dim dim) {
    while (dim.as_atom() && synonyms.contains(dim.as_atom()->name)) dim = synonyms.at(dim.as_atom()->name);
    return dim;
  };
  const size_t known = synonyms.size();
  for (const Requirement& requirement : graph.requirements) {
    if (presumes_rank(requirement)) break;  // What follows need not hold for the other rank.
    if (!requirement.is_equality || !is_plain(requirement.left) || !is_plain(requirement.right)) continue;
    if (graph.has_ended(requirement.stage)) continue;
    const Dim left = meaning_of(requirement.left), right = meaning_of(requirement.right);
    // An extent that has turned out to be 1 may only have had to broadcast. The next import tells.
    if (left == right || (left == 1 && requirement.left != 1) || (right == 1 && requirement.right != 1)) continue;
    const auto rename = [&](const Dim::Atom* symbol, const Dim& meaning) {
      return symbol && !ranges.contains(symbol->name) && synonyms.emplace(symbol->name, meaning).second;
    };
    if (!rename(right.as_atom(), left)) rename(left.as_atom(), right);
  }
  return synonyms.size() > known;
}

// One graph of a model, without the presumptions that are dropped.
class ModelImport {
 public:
  ModelImport(std::shared_ptr<ModelFile> file, Dropped dropped)
      : file_(std::move(file)), dropped_(std::move(dropped)) {}

  Graph run() {
    if (dropped_.contains(kUsualDefaults)) admit(file_->optional);
    import_guessing_ranks();
    for (const auto& [name, range] : file_->ranges) {
      if (names_.contains(name)) continue;
      throw Error("no input has an extent named '{}'", name)
          .fix("{}", names_.empty() ? "leave out --dim" : "use --dim with " + join(names_, " or "));
    }
    verify(graph_);
    graph_.remove_dead_nodes();
    if (!file_->is_trained) graph_ = mark_exact_halves(std::move(graph_));
    const auto is_presumed = [](const Requirement& fact) { return fact.presumption.has_value(); };
    const bool presumes =
        doubtful_extent_ || !file_->optional.empty() || std::ranges::any_of(graph_.requirements, is_presumed);
    if (presumes && !file_->is_trained) graph_.alternatives = std::make_shared<const Alternatives>(alternatives());
    return std::move(graph_);
  }

 private:
  Alternatives alternatives() const {
    Alternatives all{.inputs = {doubtful_extent_}};
    for (const std::string& name : file_->optional) all.inputs.optional.push_back({name, file_->defaults[name].type()});
    for (const std::string& name : overridden_) all.defaults[name] = file_->defaults[name];
    all.import = [file = file_, before = dropped_](Dropped dropped) {
      dropped.insert(before.begin(), before.end());
      return ModelImport(file, std::move(dropped)).run();
    };
    return all;
  }

  // Lets these be given, apart from any that has to be a constant, such as an axis. Halving finds those.
  void admit(std::span<const std::string> inputs) {
    overridden_.insert(overridden_.end(), inputs.begin(), inputs.end());
    try {
      import_guessing_ranks();
    } catch (const Error&) {
      overridden_.resize(overridden_.size() - inputs.size());
      if (inputs.size() <= 1) return;
      admit(inputs.first(inputs.size() / 2));
      admit(inputs.subspan(inputs.size() / 2));
    }
  }

  void import_guessing_ranks() {
    guesses_left_ = kMostRankGuesses;
    import_guessing_ranks(dropped_, 0);
  }

  // The rest of a model may take only one of a node's two ranks, so where one fails the other is tried, latest first.
  void import_guessing_ranks(const Dropped& dropped, size_t settled) try {
    import_merging_extents(dropped);
  } catch (const Error&) {
    std::vector<std::string> guesses;
    for (const Requirement& fact : graph_.requirements) {
      if (presumes_rank(fact)) guesses.push_back(fact.presumption.value_or(""));
    }
    for (size_t i = guesses.size(); i-- > settled && guesses_left_-- > 0;) try {
        Dropped more = dropped;
        more.insert(guesses[i]);
        return import_guessing_ranks(more, i);
      } catch (const Error&) {
        continue;
      }
    throw;
  }

  // With one name for two, more cancels, so the import starts over.
  void import_merging_extents(const Dropped& dropped) {
    std::map<std::string, Dim> synonyms;
    const std::function<Dim(const std::string&)> extent_named = [&](const std::string& name) {
      names_.insert(name);
      const DimRanges& ranges = file_->ranges;
      if (!synonyms.contains(name)) return graph_.symbol({name, ranges.contains(name) ? ranges.at(name) : Range()});
      return synonyms.at(name).substitute([&](const Dim::Atom& symbol) { return extent_named(symbol.name); });
    };
    for (doubtful_extent_.reset();;) try {
        graph_ = {};
        Presumer presumer(graph_, dropped, rank_branches_);
        Importer(*file_, graph_, presumer).run(overridden_, extent_named);
        if (!find_synonyms(graph_, names_, file_->ranges, synonyms)) return;
        for (const Requirement& fact : graph_.requirements) {
          if (fact.presumption != kUsualExtents) continue;
          doubtful_extent_ = std::max<int64_t>(doubtful_extent_.value_or(1), fact.is_equality ? 1 : INT32_MAX);
        }
      } catch (const Presumer::Restart&) {
        continue;
      }
  }

  std::shared_ptr<ModelFile> file_;
  Dropped dropped_;
  std::vector<std::string> overridden_;
  std::set<std::string> names_, rank_branches_;
  int guesses_left_ = 0;
  Graph graph_;
  std::optional<int64_t> doubtful_extent_;
};

// Inputs that the same branches read go on sharing. So do all, where --dim pins the extent.
void find_own_names(ModelFile& file) {
  const std::map<std::string, std::string> branches = read_only_in_branches(file.model.graph);
  const auto for_each_name = [&](bool is_conditional, const auto& visit) {
    for (const ValueInfo& input : file.model.graph.inputs) {
      if (!input.shape || branches.contains(input.name) != is_conditional) continue;
      for (const auto& [size, name] : *input.shape) {
        if (size < 0 && !name.empty() && name != "?") visit(input.name, name);
      }
    }
  };
  std::map<std::string, std::map<std::string, size_t>> numbers;  // By name and branches.
  for_each_name(false, [&](const std::string&, const std::string& name) {
    file.common_names.insert(name);
    numbers[name][""] = 1;
  });
  for_each_name(true, [&](const std::string& input, const std::string& name) {
    const auto range = file.ranges.find(name);
    if (range != file.ranges.end() && range->second.min == range->second.max) return;
    const size_t number = numbers[name].try_emplace(branches.at(input), numbers[name].size() + 1).first->second;
    if (number == 1) return;
    const std::string& own = file.own_names[{input, name}] = fmt::format("{}.{}", name, number);
    if (range != file.ranges.end()) file.ranges.try_emplace(own, Range{0, range->second.max});
  });
}

void find_defaults(ModelFile& file) {
  if (file.model.ir_version < kFirstVersionWithDefaults) return;
  std::set<std::string> inputs;
  for (const ValueInfo& input : file.model.graph.inputs) inputs.insert(input.name);
  for (const std::string_view bytes : file.model.graph.initializers) {
    if (!inputs.contains(std::string(tensor_name(bytes)))) continue;
    const StoredTensor stored = file.tensors.read(bytes);
    if (!stored.narrow_type) file.defaults[stored.name] = stored.weight.array;
  }
  for (const ValueInfo& input : file.model.graph.inputs) {
    if (file.defaults.contains(input.name) && inputs.erase(input.name) > 0) file.optional.push_back(input.name);
  }
}

}  // namespace
}  // namespace onnx

Graph import_onnx(const Blob& file, const std::string& path, const DimRanges& ranges, onnx::Kernels kernels,
                  bool is_trained) {
  const auto shared = std::make_shared<onnx::ModelFile>(onnx::ModelFile{
      onnx::parse_model(file.view()), {file, path}, ranges, {kernels.begin(), kernels.end()}, is_trained});
  onnx::check_operators(shared->model, shared->model.graph, kernels);
  onnx::find_defaults(*shared);
  onnx::find_own_names(*shared);
  return onnx::ModelImport(shared, {}).run();
}

std::vector<Graph::Output> inline_onnx(Graph& graph, const Blob& file, const std::string& path,
                                       const std::map<std::string, Tensor>& inputs) {
  onnx::ModelFile model{onnx::parse_model(file.view()), {file, path}, {}, {}, false};
  onnx::check_operators(model.model, model.model.graph, {});
  const Graph before = graph;
  const Dropped none;
  for (std::set<std::string> rank_branches;; graph = before) try {
      graph.outputs.clear();
      onnx::Presumer presumer(graph, none, rank_branches);
      onnx::Importer(model, graph, presumer).run({}, {}, inputs);
      for (Requirement& fact : graph.requirements) fact.presumption.reset();
      return std::exchange(graph.outputs, before.outputs);
    } catch (const onnx::Presumer::Restart&) {
      continue;
    }
}

}  // namespace rlxc
