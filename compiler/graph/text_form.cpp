#include "compiler/graph/text_form.h"

#include <cmath>
#include <filesystem>

#include "compiler/graph/control.h"
#include "runtime/base/file_checks.h"

namespace rlxc {
namespace {

constexpr int64_t kVersion = 1;

template <class Field>
void for_attributes(Field field) {
#define RLXC_FIELD(name) field(#name, &Attributes::name)
  RLXC_FIELD(name), RLXC_FIELD(dtype), RLXC_FIELD(shape), RLXC_FIELD(extent), RLXC_FIELD(integer), RLXC_FIELD(real);
  RLXC_FIELD(axis), RLXC_FIELD(axes), RLXC_FIELD(starts), RLXC_FIELD(steps), RLXC_FIELD(window);
  RLXC_FIELD(dilations), RLXC_FIELD(combine), RLXC_FIELD(zero_empty_rows);
#undef RLXC_FIELD
}

std::string show(const std::string& name) { return quote(name); }
std::string show(const Ints& values) { return "[" + join(values) + "]"; }
std::string show(bool flag) { return flag ? "1" : "0"; }
std::string show(const auto& value) { return fmt::format("{}", value); }

bool differs(double value, double standard) { return value != standard || std::signbit(value); }
bool differs(const auto& value, const auto& standard) { return value != standard; }

// Editors on Windows put a byte-order mark first.
Scanner scan(std::string_view text) { return Scanner(text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text); }

class Parser {
 public:
  Parser(std::string_view text, std::filesystem::path folder) : text_(scan(text)), folder_(std::move(folder)) {}

  Graph parse() {
    text_.expect("rlxc-graph");
    if (const int64_t version = text_.integer(); version != kVersion) {
      throw Error("the graph text has version {}, and this rlxc reads version {}", version, kVersion)
          .fix("upgrade rlxc");
    }
    while (!text_.accept("end")) statement();
    if (!text_.at_end()) throw text_.error("nothing after 'end'");
    verify(graph_);
    graph_.remove_dead_nodes();
    return std::move(graph_);
  }

 private:
  void statement() {
    if (text_.accept("symbol")) {
      Symbol symbol{text_.name(), {text_.integer()}};
      text_.expect("..");
      symbol.range.max = text_.integer();
      if (text_.accept("multiple_of")) symbol.divisor = text_.integer();
      graph_.symbol(symbol);
    } else if (text_.accept("require")) {
      Requirement requirement{dim(), {}, text_.accept("=="), {}};
      if (!requirement.is_equality) text_.expect("<=");
      requirement.right = dim();
      text_.expect("because");
      requirement.reason = text_.name();
      if (!graph_.require(requirement)) throw text_.error("a requirement that can hold");
    } else if (text_.accept("output")) {
      graph_.outputs.push_back({text_.name(), reference()});
    } else if (text_.accept("%")) {
      node();
    } else {
      throw text_.error("'symbol', 'require', a node, 'output' or 'end'");
    }
  }

  void node() {
    const int64_t label = text_.integer();
    text_.expect("=");
    const OpKind op = parse_op(text_.name());
    std::vector<NodeId> inputs;
    while (text_.peek() == '%') inputs.push_back(reference());
    Attributes attributes;
    while (!text_.accept(":")) attribute(attributes);
    const TensorType type = TensorType::parse(text_, graph_.symbols);
    graph_.source = text_.accept("from") ? text_.name() : "";
    if (op == OpKind::Weight) weight(attributes.name, type);
    const NodeId id = graph_.add(op, inputs, attributes).id;
    graph_.nodes[id].type = type;  // For `verify` to compare.
    if (!labels_.emplace(label, id).second) throw Error("%{} is defined twice", label).fix("number each node once");
  }

  void attribute(Attributes& attributes) {
    bool known = false;
    for_attributes([&](const char* key, auto member) {
      if (known || !text_.accept(key)) return;
      known = true;
      text_.expect("=");
      read(attributes.*member);
    });
    if (!known) throw text_.error("an attribute or ':'");
  }

  void weight(const std::string& name, const TensorType& type) {
    if (!type.shape.is_static()) throw text_.error("a weight of fixed extents");
    const int64_t size = type.bytes().offset();
    Weight weight{{type.dtype, type.shape.evaluate({}), {}}};
    if (text_.accept("bytes")) {
      weight.array.data = Blob::copy(text_.name());
      if (std::ssize(weight.array.data) != size) throw text_.error(fmt::format("{} bytes before this", size));
    } else if (text_.accept("file")) {
      weight.file = folder_ / text_.name();
      weight.offset = text_.integer();
      weight.array.data = bytes_in(weight.file, weight.offset, size);
    } else {
      throw text_.error(fmt::format("'file' or 'bytes' for weight '{}'", name));
    }
    graph_.weights[name] = std::move(weight);
  }

  Blob bytes_in(const std::string& path, uint64_t offset, int64_t size) try {
    if (!files_.contains(path)) files_[path] = Blob::map_file(path);
    if (size > 0) refuse_failed_download(files_[path].view());
    return files_[path].slice(offset, size);
  } catch (const Error& error) {
    throw error.within("data file '{}'", path);
  }

  NodeId reference() {
    text_.expect("%");
    const auto found = labels_.find(text_.integer());
    if (found == labels_.end()) throw text_.error("a node that is defined earlier before this");
    return found->second;
  }

  Dim dim() { return Dim::parse(text_, graph_.symbols); }
  void read(std::string& name) { name = text_.name(); }
  void read(DType& dtype) { dtype = parse_dtype(text_.name()); }
  void read(OpKind& op) { op = parse_op(text_.name()); }
  void read(Shape& shape) { shape = Shape::parse(text_, graph_.symbols); }
  void read(Dim& value) { value = dim(); }
  void read(int64_t& value) { value = text_.integer(); }
  void read(bool& flag) { flag = text_.integer() != 0; }
  void read(double& value) { value = text_.real(); }
  void read(Ints& values) {
    text_.list([&] { values.push_back(text_.integer()); });
  }

  Scanner text_;
  std::filesystem::path folder_;
  Graph graph_;
  std::map<int64_t, NodeId> labels_;
  std::map<std::string, Blob> files_;
};

}  // namespace

std::string operation_text(OpKind op, const std::vector<NodeId>& inputs, const Attributes& attributes) {
  static const Attributes defaults;
  std::string text = to_string(op);
  for (const NodeId input : inputs) text += fmt::format(" %{}", input);
  for_attributes([&](const char* key, auto member) {
    if (differs(attributes.*member, defaults.*member)) text += fmt::format(" {}={}", key, show(attributes.*member));
  });
  return text;
}

std::string to_text(const Graph& graph, WeightText weights) {
  std::string text = fmt::format("rlxc-graph {}\n", kVersion);
  for (const auto& [name, range, divisor] : graph.symbols) {
    text += fmt::format("symbol {} {}..{}", quote(name), range.min, range.max);
    text += divisor == 1 ? "\n" : fmt::format(" multiple_of {}\n", divisor);
  }
  std::vector<std::string> requirements(graph.stage() + 1);
  for (const auto& [left, right, is_equality, reason, stage] : graph.requirements) {
    requirements[stage] +=
        fmt::format("require {} {} {} because {}\n", left, is_equality ? "==" : "<=", right, quote(reason));
  }
  text += requirements[0];
  for (NodeId id = 0; const Node& node : graph.nodes) {
    text += fmt::format("%{} = {} : {}", id++, operation_text(node.op, node.inputs, node.attributes), node.type);
    if (!node.source.empty()) text += " from " + quote(node.source);
    if (node.op == OpKind::Weight && weights == WeightText::Located) {
      const Weight& weight = graph.weights.at(node.attributes.name);
      text += weight.file.empty()
                  ? " bytes " + quote(weight.array.data.view())
                  : fmt::format(" file {} {}", quote(std::filesystem::absolute(weight.file).string()), weight.offset);
    }
    text += is_control(node.op) ? "\n" + requirements[node.stage + 1] : "\n";
  }
  for (const auto& [name, node] : graph.outputs) text += fmt::format("output {} %{}\n", quote(name), node);
  return text + "end\n";
}

bool is_graph_text(std::string_view text) { return scan(text).accept("rlxc-graph"); }

Graph parse_graph(std::string_view text, const std::string& folder) { return Parser(text, folder).parse(); }

}  // namespace rlxc
