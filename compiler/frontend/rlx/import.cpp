#include "compiler/frontend/rlx/import.h"

#include <algorithm>

#include "compiler/frontend/rlx/operator.h"

namespace rlxc::rlx {
namespace {

using Stored = Description::Node;

constexpr size_t kMaxNodes = 2'000'000;

// The first four have these meanings by convention.
std::string symbol_name(int64_t number) {
  constexpr std::string_view kNames[] = {"batch", "seq", "rows", "past_seq"};
  return number < std::ssize(kNames) ? std::string(kNames[number]) : fmt::format("dim{}", number);
}

// Operators may then multiply two fields without overflow.
void check_magnitudes(const Fields& fields) {
  for (const auto& [name, value] : fields) {
    std::span<const int64_t> numbers;
    if (const auto* one = std::get_if<int64_t>(&value)) numbers = {one, 1};
    if (const auto* several = std::get_if<Ints>(&value)) numbers = *several;
    if (std::ranges::any_of(numbers, [](int64_t number) { return number < INT32_MIN || number > INT32_MAX; })) {
      throw Error("its {} does not fit in 32 bits", name).fix("correct the node, or split the tensor");
    }
  }
}

void check_structure(const Stored& node, int64_t position) {
  if (node.id != position) throw Error("its id is {}", node.id).fix("number the nodes from 0, in order");
  for (const int64_t input : node.inputs) {
    if (input >= position) throw Error("its operand {} is not an earlier node", input).fix("sort the nodes");
  }
  const auto [least, most] = node.op->operands;
  if (node.inputs.size() < least || node.inputs.size() > most) {
    throw Error("it has {} operands", node.inputs.size()).fix("give it {}{}", least < most ? "at least " : "", least);
  }
  if (node.extents.size() > kMaxRank)
    throw Error("it has {} axes", node.extents.size()).fix("use at most {}", kMaxRank);
  check_magnitudes(node.fields);
}

class Importer {
 public:
  Importer(const Description& description, const Environment& environment, Graph& graph)
      : description_(description), environment_(environment), graph_(graph), values_(description.nodes.size()) {}

  void run() {
    if (values_.size() > kMaxNodes) throw Error("it has more than {} nodes", kMaxNodes).fix("split the model");
    // Inputs go first, as they declare the symbols that any node may use.
    for (const bool inputs : {true, false}) {
      for (int64_t position = 0; const Stored& node : description_.nodes) {
        if ((node.op->name == "Input") == inputs) import_node(node, position);
        ++position;
      }
    }
    for (const int64_t id : description_.outputs) add_output(id);
    check_ranges_were_used();
  }

 private:
  void import_node(const Stored& node, int64_t position) try {
    graph_.source = node.name.empty() ? fmt::format("{}#{}", node.op->name, position) : node.name;
    check_structure(node, position);
    const std::vector<std::optional<Dim>> extents = known_extents(node);
    const Tensor value =
        node.op->build ? node.op->build({graph_, node, values_, extents, environment_.warn, environment_.is_trained})
        : node.op->name == "Input" ? declare_input(node)
                                   : bind_weight(node);
    check_type(node, value);
    values_[position] = value;
  } catch (const Error& error) {
    throw error.within("node {} ({}{})", position, node.op->name, node.name.empty() ? "" : " " + quote(node.name));
  }

  std::vector<std::optional<Dim>> known_extents(const Stored& node) const {
    std::vector<std::optional<Dim>> extents(node.extents.size());
    std::ranges::transform(node.extents, extents.begin(), [&](const Extent& extent) -> std::optional<Dim> {
      if (!extent.is_symbol) return extent.value;
      return symbols_.contains(extent.value) ? std::optional(symbols_.at(extent.value)) : std::nullopt;
    });
    return extents;
  }

  Tensor declare_input(const Stored& node) {
    TensorType type{node.dtype};
    for (const auto& [is_symbol, value] : node.extents) {
      if (is_symbol) {
        const std::string name = symbol_name(value);
        declared_.insert(name);
        symbols_[value] =
            graph_.symbol({name, environment_.ranges.contains(name) ? environment_.ranges.at(name) : Range()});
      }
      type.shape.push_back(is_symbol ? symbols_[value] : value);
    }
    return graph_.input(std::get<std::string>(node.fields.at("name")), type);
  }

  Tensor bind_weight(const Stored& node) {
    if (std::ranges::any_of(node.extents, &Extent::is_symbol)) {
      throw Error("it is a weight with a dynamic extent").fix("give it a static shape");
    }
    Array declared{node.dtype, Ints(node.extents.size())};
    std::ranges::transform(node.extents, declared.shape.begin(), &Extent::value);
    if (node.op->name == "Param") return named_weight(std::get<std::string>(node.fields.at("name")), declared, false);
    declared.data = std::get<Bytes>(node.fields.at("data")).blob;
    if (declared.data.size() > 0 || declared.type().bytes() == 0)
      return add_weight(graph_.source, {.array = declared, .is_table = true});
    if (node.name.empty()) {
      throw Error("nothing fills it: it has no data, and no name to find a tensor by").fix("give it one or the other");
    }
    return named_weight(node.name, declared, true);
  }

  Tensor named_weight(const std::string& name, const Array& declared, bool is_table) {
    Tensor& known = weights_[fmt::format("{} {}", declared.type(), name)];
    if (known) return known;
    Weight weight = environment_.find_weight(name);
    // A packed or flattened tensor has only its length in common with the node.
    const bool is_flat = weight.array.shape.size() <= 1 || declared.shape.size() <= 1;
    if (weight.array.dtype != declared.dtype || (!is_flat && weight.array.shape != declared.shape)) {
      throw Error("it is {}, but the tensor {} is {}", declared.type(), quote(name), weight.array.type())
          .fix("use the weights that were exported with this graph");
    }
    weight.array.shape = declared.shape;
    weight.is_table = is_table;
    return known = add_weight(name, std::move(weight));
  }

  Tensor add_weight(const std::string& name, Weight weight) {
    Array& array = weight.array;
    if (array.type().bytes() != static_cast<int64_t>(array.data.size())) {
      throw Error("{} takes {} bytes, but it has {}", array.type(), array.type().bytes(), array.data.size())
          .fix("correct its shape or its data");
    }
    const bool is_learned = environment_.is_trained && !weight.is_table && is_float(array.dtype);
    if (array.size() == 1 && !is_learned)
      return broadcast(constant(graph_, array.dtype, array.get(0)), Shape::of(array.shape));
    return graph_.weight(name, std::move(weight));
  }

  // A symbol that no input has stands for the first extent that it is used for.
  void check_type(const Stored& node, Tensor value) {
    bool agrees = value.dtype() == node.dtype && value.rank() == std::ssize(node.extents);
    for (int axis = 0; agrees && axis < value.rank(); ++axis) {
      const auto& [is_symbol, number] = node.extents[axis];
      const Dim& inferred = value.shape()[axis];
      const Dim stored = is_symbol ? symbols_.try_emplace(number, inferred).first->second : number;
      agrees = stored == inferred ||
               graph_.require({stored, inferred, true, fmt::format("node '{}': its stored shape", graph_.source)});
    }
    if (agrees) return;
    const auto show = [](const Extent& extent) {
      return extent.is_symbol ? symbol_name(extent.value) : std::to_string(extent.value);
    };
    throw Error("it is stored as {}[{}], but gives {}", node.dtype, join(node.extents, ", ", show), value.node().type)
        .fix("correct its shape, or export the graph again");
  }

  void add_output(int64_t id) {
    if (id >= std::ssize(values_)) throw Error("output {} is not a node", id).fix("list existing nodes as outputs");
    std::string name = description_.nodes[id].name.empty() ? fmt::format("out{}", id) : description_.nodes[id].name;
    while (!output_names_.insert(name).second) name += fmt::format("_{}", graph_.outputs.size());
    graph_.output(name, values_[id]);
  }

  void check_ranges_were_used() const {
    for (const auto& [name, range] : environment_.ranges) {
      if (declared_.contains(name)) continue;
      throw Error("no input has an extent named '{}'", name)
          .fix("{}", declared_.empty() ? "leave out --dim" : "use --dim with " + join(declared_, " or "));
    }
  }

  const Description& description_;
  const Environment& environment_;
  Graph& graph_;
  std::vector<Tensor> values_;
  std::map<int64_t, Dim> symbols_;
  std::map<std::string, Tensor> weights_;  // By type and name, so that tied weights are stored once.
  std::set<std::string> declared_, output_names_;
};

Graph import_description(const Description& description, const Environment& environment) {
  Graph graph;
  Importer(description, environment, graph).run();
  verify(graph);
  graph.remove_dead_nodes();
  return graph;
}

}  // namespace

Graph import_json(std::string_view text, const Environment& environment) {
  return import_description(decode_json(text), environment);
}

Graph import_bincode(const Blob& bytes, std::optional<Dialect> dialect, const Environment& environment) {
  if (dialect) return import_description(decode_bincode(bytes, *dialect), environment);
  std::optional<Description> previous;
  std::vector<Graph> graphs;
  std::vector<Error> failures;
  for (const Dialect candidate : {Dialect::A, Dialect::B}) try {
      Description description = decode_bincode(bytes, candidate);
      // When both dialects read it alike, neither is to blame for what is wrong with it.
      if (description == previous) break;
      previous = std::move(description);
      graphs.push_back(import_description(*previous, environment));
    } catch (const Error& error) {
      failures.push_back(error);
    }
  if (graphs.size() == 1) return std::move(graphs[0]);
  if (graphs.size() == 2) {
    throw Error("its graph is valid in dialects A and B, with different meanings")
        .fix("choose with --rlx-dialect, or give the graph as graph.json with --weights");
  }
  if (failures.size() == 1) throw Error(failures[0]);
  throw Error("its graph cannot be read\n    as dialect A: {}\n    as dialect B: {}", failures[0].cause(),
              failures[1].cause())
      .fix("give the graph as graph.json with --weights, or name its --rlx-dialect for that dialect's advice");
}

}  // namespace rlxc::rlx
