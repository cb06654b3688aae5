#include "compiler/graph/text_form.h"

#include <algorithm>
#include <filesystem>

#include "compiler/graph/control.h"
#include "runtime/base/file_checks.h"

namespace rlxc {
namespace {

constexpr int64_t kVersion = 2;

std::string show(const std::string& name) { return quote(name); }
std::string show(const Ints& values) { return "[" + join(values) + "]"; }
std::string show(const std::vector<TensorType>& types) { return "[" + join(types) + "]"; }
std::string show(bool flag) { return flag ? "1" : "0"; }
std::string show(const auto& value) { return fmt::format("{}", value); }

// Calls `visit` with each key of version 1, in the order in which it was written.
void for_version1_keys(const auto& visit) {
  visit("name", &V1::name), visit("dtype", &V1::dtype), visit("shape", &V1::shape), visit("extent", &V1::extent);
  visit("integer", &V1::integer), visit("real", &V1::real), visit("axis", &V1::axis), visit("axes", &V1::axes);
  visit("starts", &V1::starts), visit("steps", &V1::steps), visit("window", &V1::window);
  visit("dilations", &V1::dilations), visit("combine", &V1::combine), visit("zero_empty_rows", &V1::zero_empty_rows);
}

// Between a member and its version 1 key, whose type may differ. The one flag that was an extent is `paired`, as 2.
template <class To, class From>
void convert_key(To& to, const From& from) {
  if constexpr (std::is_same_v<To, bool> && std::is_same_v<From, Dim>) {
    to = from == 2;
  } else if constexpr (std::is_same_v<To, Dim> && std::is_same_v<From, bool>) {
    to = from ? 2 : 0;
  } else if constexpr (std::is_same_v<To, int64_t> && std::is_same_v<From, Dim>) {
    if (!from.is_constant()) throw Error("the extent {} varies", from).fix("make it a number");
    to = from.offset();
  } else {
    to = static_cast<To>(from);
  }
}

// Keys that the operator has no use for are ignored.
Attributes from_version1(OpKind op, size_t inputs, const V1& old) {
  Attributes attributes = info(op).default_attributes();
  const auto visit = [&](std::string_view /*key*/, auto& member, auto... was) { (convert_key(member, old.*was), ...); };
  Attributes::fields(attributes, visit);
  if (attributes.is<AttentionAttrs>()) {  // Its optional inputs were counted.
    auto& attention = attributes.as<AttentionAttrs>();
    attention.has_mask = inputs > kMask;
    attention.has_kv_length = inputs > attention.kv_length_input();
  }
  return attributes;
}

// " key=value" for each attribute.
std::vector<std::string> spell(const Attributes& attributes) {
  std::vector<std::string> pairs;
  const auto visit = [&](std::string_view key, const auto& member, auto... /*was*/) {
    pairs.push_back(fmt::format(" {}={}", key, show(member)));
  };
  Attributes::fields(attributes, visit);
  return pairs;
}

std::vector<std::string> spell(const V1& old) {
  std::vector<std::string> pairs;
  for_version1_keys(
      [&](std::string_view key, auto member) { pairs.push_back(fmt::format(" {}={}", key, show(old.*member))); });
  return pairs;
}

std::string differences(const std::vector<std::string>& pairs, const std::vector<std::string>& defaults) {
  std::string text;
  for (size_t i = 0; i < pairs.size(); ++i) text += i < defaults.size() && pairs[i] == defaults[i] ? "" : pairs[i];
  return text;
}

// "`k` (`extent`) `ascending` (`integer`)"
std::string describe_keys(OpKind op) {
  const V1 old;
  std::string text;
  const auto visit = [&](std::string_view key, const auto& /*member*/, auto... was) {
    text += fmt::format(" `{}`", key);
    for_version1_keys([&](std::string_view old_key, [[maybe_unused]] auto member) {
      const bool is_its_key = ((static_cast<const void*>(&(old.*was)) == &(old.*member)) || ...);
      if (is_its_key && old_key != key) text += fmt::format(" (`{}`)", old_key);
    });
  };
  const Attributes defaults = info(op).default_attributes();
  Attributes::fields(defaults, visit);
  return text;
}

// Editors on Windows put a byte-order mark first.
Scanner without_mark(std::string_view text) {
  return Scanner(text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text);
}

class Parser {
 public:
  Parser(std::string_view text, std::filesystem::path folder) : text_(without_mark(text)), folder_(std::move(folder)) {}

  Graph parse() {
    text_.expect("rlxc-graph");
    version_ = text_.integer();
    if (version_ < 1 || version_ > kVersion) {
      throw Error("the graph text has version {}, and this rlxc reads versions 1 to {}", version_, kVersion)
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
    // Version 1 split an attention's keys with a node of its own, which became that attention's sixth input. It is read
    // as an attention that nothing uses, and so is dropped.
    const bool is_parts = version_ == 1 && text_.accept("attention_parts");
    const OpKind op = is_parts ? OpKind::Attention : parse_op(text_.name());
    std::vector<NodeId> inputs;
    while (text_.peek() == '%') inputs.push_back(reference());
    if (version_ == 1 && op == OpKind::Attention && inputs.size() == 6) inputs.pop_back();
    const Attributes attributes = version_ == 1 ? from_version1(op, inputs.size(), version1_keys()) : keys_of(op);
    const TensorType type = TensorType::parse(text_, graph_.symbols);
    graph_.source = text_.accept("from") ? text_.name() : "";
    if (op == OpKind::Weight) weight(attributes.name(), type);
    const NodeId id = graph_.add(op, inputs, attributes).id;
    if (!is_parts) graph_.nodes[id].type = type;  // For `verify` to compare.
    if (!labels_.emplace(label, id).second) throw Error("%{} is defined twice", label).fix("number each node once");
  }

  // Reads up to the colon. `for_keys` offers each key that may occur to its argument, with where the value goes.
  void keys(const auto& for_keys) {
    while (!text_.accept(":")) {
      bool is_known = false;
      for_keys([&](std::string_view key, auto& member, auto... /*was*/) {
        if (is_known || !text_.accept(key)) return;
        is_known = true;
        text_.expect("=");
        read(member);
      });
      if (!is_known) throw text_.error("an attribute of this operator, or ':'");
    }
  }

  Attributes keys_of(OpKind op) {
    Attributes attributes = info(op).default_attributes();
    keys([&](const auto& offer) { Attributes::fields(attributes, offer); });
    return attributes;
  }

  V1 version1_keys() {
    V1 old;
    keys([&](const auto& offer) {
      for_version1_keys([&](std::string_view key, auto member) { offer(key, old.*member); });
    });
    return old;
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
  void read(std::vector<TensorType>& types) {
    text_.list([&] { types.push_back(TensorType::parse(text_, graph_.symbols)); });
  }
  void read(Ints& values) {
    text_.list([&] { values.push_back(text_.integer()); });
  }

  Scanner text_;
  int64_t version_ = 0;
  std::filesystem::path folder_;
  Graph graph_;
  std::map<int64_t, NodeId> labels_;
  std::map<std::string, Blob> files_;
};

}  // namespace

std::string operation_text(OpKind op, const std::vector<NodeId>& inputs, const Attributes& attributes) {
  std::string text = to_string(op);
  for (const NodeId input : inputs) text += fmt::format(" %{}", input);
  return attributes.is<NoAttrs>() ? text : text + differences(spell(attributes), spell(info(op).default_attributes()));
}

std::string version1_operation_text(OpKind op, const std::vector<NodeId>& inputs, const Attributes& attributes) {
  static const std::vector<std::string> defaults = spell(V1());
  if (attributes.is<NoAttrs>()) return operation_text(op, inputs, {});
  V1 old;
  const auto visit = [&](std::string_view /*key*/, const auto& member, auto... was) {
    (convert_key(old.*was, member), ...);
  };
  Attributes::fields(attributes, visit);
  return operation_text(op, inputs, {}) + differences(spell(old), defaults) +
         differences(spell(attributes), spell(from_version1(op, inputs.size(), old)));
}

std::string operator_table() {
  std::vector<std::pair<std::string, std::string>> rows;  // The keys, and the operators that have just those.
  for (int number = 0; number <= static_cast<int>(OpKind::Custom); ++number) {
    const auto op = static_cast<OpKind>(number);
    const std::string keys = describe_keys(op);
    auto row = std::ranges::find_if(rows, [&](const auto& known) { return known.first == keys; });
    if (row == rows.end()) row = rows.insert(row, {keys, ""});
    row->second += fmt::format(" `{}`", op);
  }
  std::string table = "| operators | keys (in version 1) |\n|---|---|\n";
  for (const auto& [keys, operators] : rows) table += fmt::format("|{} |{} |\n", operators, keys);
  return table;
}

std::string to_text(const Graph& graph, WeightText weights) {
  std::string text = fmt::format("rlxc-graph {}\n", kVersion);
  for (const auto& [name, range, divisor] : graph.symbols) {
    text += fmt::format("symbol {} {}..{}", quote(name), range.min, range.max);
    text += divisor == 1 ? "\n" : fmt::format(" multiple_of {}\n", divisor);
  }
  std::vector<std::string> requirements(graph.stage() + 1);
  for (const auto& [left, right, is_equality, reason, stage, presumption] : graph.requirements) {
    requirements[stage] +=
        fmt::format("require {} {} {} because {}\n", left, is_equality ? "==" : "<=", right, quote(reason));
  }
  text += requirements[0];
  for (NodeId id = 0; const Node& node : graph.nodes) {
    text += fmt::format("%{} = {} : {}", id++, operation_text(node.op, node.inputs, node.attributes), node.type);
    if (!node.source.empty()) text += " from " + quote(node.source);
    if (node.op == OpKind::Weight && weights == WeightText::Located) {
      const Weight& weight = graph.weights.at(node.name());
      text += weight.file.empty()
                  ? " bytes " + quote(weight.array.data.view())
                  : fmt::format(" file {} {}", quote(std::filesystem::absolute(weight.file).string()), weight.offset);
    }
    text += is_control(node.op) ? "\n" + requirements[node.stage + 1] : "\n";
  }
  for (const auto& [name, node] : graph.outputs) text += fmt::format("output {} %{}\n", quote(name), node);
  return text + "end\n";
}

bool is_graph_text(std::string_view text) { return without_mark(text).accept("rlxc-graph"); }

Graph parse_graph(std::string_view text, const std::string& folder) { return Parser(text, folder).parse(); }

}  // namespace rlxc
