#include "compiler/schedule/common/group_writer.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/graph/indexing.h"
#include "compiler/kernel/math.h"
#include "compiler/schedule/common/int8_blocks.h"
#include "compiler/schedule/common/pages.h"
#include "compiler/schedule/common/templates.h"
#include "compiler/schedule/common/unpacker.h"

namespace rlxc {
namespace {

bool is_number_literal(Value x) {
  const Builder::Definition& definition = x.builder->definition(x.id);
  return definition.code == Opcode::Literal &&
         !std::isnan(Scalar::load(x.type.dtype, reinterpret_cast<const std::byte*>(&definition.bits)).real);
}

Value extreme(Value (*pick)(const Operand&, const Operand&), Value a, Value b) {
  if (!is_float(a.type.dtype) || is_number_literal(b)) return pick(a, b);
  return is_number_literal(a) ? pick(b, a) : select(equal(b, b), pick(a, b), b);
}

}  // namespace

Value elementwise(OpKind op, const std::vector<Value>& x) {
  using enum OpKind;
  static const std::map<OpKind, Opcode> codes = {{Neg, Opcode::Neg},
                                                 {Abs, Opcode::Abs},
                                                 {Floor, Opcode::Floor},
                                                 {Round, Opcode::Round},
                                                 {Sqrt, Opcode::Sqrt},
                                                 {Add, Opcode::Add},
                                                 {Sub, Opcode::Sub},
                                                 {Mul, Opcode::Mul},
                                                 {Div, Opcode::Div},
                                                 {And, Opcode::And},
                                                 {Or, Opcode::Or},
                                                 {Xor, Opcode::Xor},
                                                 {Shl, Opcode::Shl},
                                                 {Shr, Opcode::Shr},
                                                 {Equal, Opcode::Equal},
                                                 {Less, Opcode::Less},
                                                 {LessEqual, Opcode::LessEqual}};
  if (const auto code = codes.find(op); code != codes.end()) {
    return x.size() == 1 ? unary(code->second, x[0]) : binary(code->second, x[0], x[1]);
  }
  if (op == Select) return select(x[0], x[1], x[2]);
  if (op == Min || op == Max) return extreme(op == Min ? smaller : larger, x[0], x[1]);
  if (op == Rem && !is_float(x[0].type.dtype)) return x[0] % x[1];
  return call_math(to_string(op), x);
}

Memory memory_of(const Node& input, const Group& reader, const Target& target) {
  const bool is_constant = reader.is_init ? input.op == OpKind::Weight : input.is_constant;
  return is_constant && target.has_dependent_launch ? Memory::Constant : Memory::Global;
}

GroupWriter::GroupWriter(const Graph& graph, const Group& group, const Target& target)
    : GroupWriter(graph, group, target, {group.outputs.begin(), group.outputs.end()}) {}

GroupWriter::GroupWriter(const Graph& graph, const Group& group, const Target& target,
                         const std::vector<BufferId>& results)
    : WorkMapper(target), graph_(graph), group_(group), anchor_(group.anchor.value_or(group.root())) {
  // It runs once, so compiling it costs more than running it. But a GPU's tiles need their constants, and it has no
  // room for all those of a concat. Finding bit fields takes divisions, which are slow unless by constants.
  const auto needs_constants = [&](NodeId id) { return id == group.anchor || graph[id].op == OpKind::Concat; };
  const auto reads_bytes = [&](NodeId id) { return graph[id].op == OpKind::FromBytes; };
  is_generic = group.is_init && std::ranges::none_of(group.nodes, reads_bytes) &&
               !(target.is_simt() && std::ranges::any_of(group.nodes, needs_constants));
  for (const BufferId& id : results) {
    k.output(buffers_.empty() ? "result" : fmt::format("result{}", buffers_.size()), stored_dtype(id));
    buffers_.push_back(id);
  }
}

DType GroupWriter::stored_dtype(const BufferId& id) const {
  const NodeId* node = std::get_if<NodeId>(&id);
  return node ? storage_type(graph_[*node]).dtype : std::get<Workspace>(id).type.dtype;
}

Buffer GroupWriter::buffer(const BufferId& id) {
  const auto slot = static_cast<uint32_t>(std::ranges::find(buffers_, id) - buffers_.begin());
  const DType dtype = stored_dtype(id);
  if (slot < buffers_.size()) return {&k, slot, dtype};
  buffers_.push_back(id);
  const NodeId* node = std::get_if<NodeId>(&id);
  const Memory memory = node ? memory_of(graph_[*node], group_, target) : Memory::Global;
  return k.declare({.name = fmt::format("input{}", slot), .dtype = dtype, .memory = memory});
}

Buffer GroupWriter::as_words(const Buffer& input, DType dtype) {
  if (const auto known = words_.find({input.slot, dtype}); known != words_.end()) return known->second;
  Binding binding = *k.declarations().binding(input.slot);
  binding.name += "_words";
  binding.dtype = dtype;
  buffers_.push_back(BufferId(buffers_[input.slot]));
  return words_[{input.slot, dtype}] = k.declare(binding);
}

Value GroupWriter::input(size_t position, const Index& index) { return operand(anchor(), position, index); }

Value GroupWriter::input_words(size_t position, const Index& index, int axis, bool is_whole) {
  const auto& [dtype, shape] = input_node(position).type;
  const int bits = 8 * size_of(dtype), depth = 32 / bits;
  const std::optional<Place> first = is_whole ? locate(position, index) : std::nullopt;
  bool is_dense = first.has_value();
  for (int i = 1; is_dense && i < depth; ++i) {
    is_dense = expand(locate(position, index.with(axis, index[axis] + i))->offset - first->offset) == i;
  }
  Value words = is_dense ? load_words(first->buffer, first->offset) : Value();
  if (words) return words;
  for (int i = 0; i < depth; ++i) {
    const auto read = [&] {
      const Value x = cast(input(position, index.with(axis, bounded(index[axis] + i, shape[axis]))), dtype);
      return cast(bitcast(x, unsigned_like(dtype)), DType::I32) << bits * i;
    };
    const Value part =
        is_whole || i == 0 ? read() : guarded(below(index[axis] + i, shape[axis]), read, k.constant(DType::I32, 0));
    words = words ? words | part : part;
  }
  return words;
}

std::pair<NodeId, Index> GroupWriter::behind_views(size_t position, const Index& index) const {
  NodeId id = anchor().inputs[position];
  Index at = broadcast_index(graph_[id].type.shape, index);
  for (; computes(id) && info(graph_[id].op).role == Role::View; id = graph_[id].inputs[0]) {
    at = source_index(graph_, graph_[id], at);
  }
  return {id, at};
}

std::optional<GroupWriter::Place> GroupWriter::locate(size_t position, const Index& index) {
  if (const auto copy = copies_.find(anchor().inputs[position]); copy != copies_.end()) {
    const Shape& shape = copy->second.type.shape;
    return Place{buffer(copy->second), shape.flatten(broadcast_index(shape, index))};
  }
  auto [id, at] = behind_views(position, index);
  if (computes(id) && graph_[id].op == OpKind::Paged) {
    at = behind_pages(graph_[id], at);
    id = graph_[id].inputs[0];
  }
  if (computes(id)) return locate_word(graph_[id], at);
  return Place{buffer(id), storage_offset(graph_[id], at)};
}

Index GroupWriter::behind_pages(const Node& paged, const Index& index) {
  return in_pool(*this, graph_[paged.inputs[0]].type.shape, paged.inputs[1], paged.attrs<AxisAttrs>().axis, index);
}

// If the node makes words from bytes that a launch or the caller has stored. A weight may lie at any address.
std::optional<GroupWriter::Place> GroupWriter::locate_word(const Node& node, const Index& index) {
  if (node.op != OpKind::FromBytes || node.type.dtype != DType::I32) return {};
  const NodeId bytes = node.inputs[0];
  if (computes(bytes) || graph_[bytes].op == OpKind::Weight || !graph_[bytes].has_layout<RowMajor>()) return {};
  return Place{as_words(buffer(bytes), DType::I32), node.type.shape.flatten(index)};
}

Value GroupWriter::operand(const Node& node, size_t position, const Index& index) {
  const NodeId input = node.inputs[position];
  return element(input, broadcast_index(graph_[input].type.shape, index));
}

Value GroupWriter::operand_if(Value condition, const Node& node, size_t position, const Index& index, Value otherwise) {
  return guarded(condition, [&] { return operand(node, position, index); }, otherwise);
}

Value GroupWriter::element(NodeId id, const Index& index) {
  std::map<NodeId, Value> outside = std::exchange(known_, {});
  const Value x = compute(id, index);
  known_ = std::move(outside);
  return x;
}

Value GroupWriter::load_element(NodeId id, const Index& index) {
  const Dim offset = storage_offset(graph_[id], index);
  for (const Preload& preload : preloads_) {
    if (preload.id == id && preload.offset == offset) return preload.value;
  }
  if (loads_where_) return load_or_zero(buffer(id), offset, loads_where_);
  if (!preloads_where_ || k.depth() != preload_depth_) return load(buffer(id), offset);
  return preloads_.emplace_back(Preload{id, offset, load_or_zero(buffer(id), offset, preloads_where_)}).value;
}

Value GroupWriter::compute(NodeId id, const Index& index) {
  const Node& node = graph_[id];
  const DType dtype = compute_type(node.type.dtype);
  if (const auto source = sources_.find(id); source != sources_.end()) return source->second(index);
  if (!group_.contains(id)) return cast(load_element(id, index), dtype);
  if (node.op == OpKind::Constant) return k.constant(dtype, node.attrs<ConstantAttrs>().value);
  if (node.op == OpKind::Extent) return cast(argument(node.attrs<ExtentAttrs>().value), dtype);
  if (node.op == OpKind::Iota) return cast(value(index[0]), dtype);
  const Role role = info(node.op).role;
  if (role == Role::View) {
    const Index source = source_index(graph_, node, index);
    const NodeId input = node.inputs[0];
    return element(input, node.op == OpKind::Reshape ? shortened(source, graph_[input].type.shape) : source);
  }
  if (role == Role::Indexed) return compute_indexed(node, index);

  std::vector<Value> operands;
  for (const NodeId input : node.inputs) {
    if (!known_.contains(input)) known_[input] = compute(input, broadcast_index(graph_[input].type.shape, index));
    operands.push_back(known_[input]);
  }
  if (role == Role::Effect) return operands[0];
  if (node.op == OpKind::Bitcast) {
    return cast(bitcast(cast(operands[0], graph_[node.inputs[0]].type.dtype), node.type.dtype), dtype);
  }
  try {
    return node.op == OpKind::Cast ? cast(cast(operands[0], node.type.dtype), dtype) : elementwise(node.op, operands);
  } catch (const Error& error) {
    throw error.within("node '{}'", node.source);
  }
}

Value GroupWriter::compute_indexed(const Node& node, const Index& index) {
  const int64_t axis = node.attributes.is<AxisAttrs>() ? node.attrs<AxisAttrs>().axis : 0;
  const auto extents = [&](size_t position) -> const Shape& { return graph_[node.inputs[position]].type.shape; };
  if (node.op == OpKind::Gather) {
    const int64_t end = axis + extents(1).rank();
    const Value chosen = cast(operand(node, 1, index.slice(axis, end)), DType::I64), limit = argument(extents(0)[axis]);
    const Value inside = larger(smaller(select(chosen < 0, chosen + limit, chosen), limit - 1), 0);
    const Dim row = bind(cast(inside, target.index_type), extents(0)[axis]);
    return operand(node, 0, index.slice(0, axis).append({row}).append(index.drop_front(end)));
  }
  if (node.op == OpKind::Paged) return element(node.inputs[0], behind_pages(node, index));
  if (node.op == OpKind::Unpack) return Unpacker(*this, node).weight(index);

  if (const std::optional<Place> word = locate_word(node, index)) return load(word->buffer, word->offset);
  if (node.op == OpKind::FromBytes) {
    const int size = size_of(node.type.dtype);
    Value bits = k.constant(unsigned_like(node.type.dtype), 0);
    for (int i = 0; i < size; ++i) {
      bits = bits | cast(operand(node, 0, index.with(-1, index[-1] * size + i)), bits.type.dtype) << 8 * i;
    }
    return cast(bitcast(bits, node.type.dtype), compute_type(node.type.dtype));
  }

  if (node.op == OpKind::Rope) {
    const Dim size = node.type.shape[-1], half = size / 2;
    const Value partner = operand(node, 0, index.with(-1, (index[-1] + half) % size));
    return fma(operand(node, 0, index), operand(node, 1, index),
               select(below(index[-1], half), -partner, partner) * operand(node, 2, index));
  }
  if (node.op == OpKind::Pad) {
    Value inside = k.constant(DType::Bool, 1);
    Index source;
    for (int i = 0; i < index.rank(); ++i) {
      inside = inside & within(index[i] + node.attrs<PadAttrs>().starts[i], extents(0)[i]);
      source.push_back(bounded(index[i] + node.attrs<PadAttrs>().starts[i], extents(0)[i]));
    }
    const Value fill = operand(node, 1, {});
    return extents(0).elements() == 0 ? fill : operand_if(inside, node, 0, source, fill);
  }
  return compute_concat(node, index);
}

// Sums of many symbols are slow to add and to compare, so each is made once, and the first part is found by bisection.
Value GroupWriter::compute_concat(const Node& node, const Index& index) {
  const int64_t axis = node.attrs<AxisAttrs>().axis;
  std::vector<Dim>& ends = part_ends_[&node];
  for (size_t part = ends.size(); part < node.inputs.size(); ++part)
    ends.push_back((part == 0 ? 0 : ends.back()) + graph_[node.inputs[part]].type.shape[axis]);
  size_t first = 0;
  for (size_t step = std::bit_floor(ends.size()); step > 0; step /= 2) {
    if (first + step <= ends.size() && proves_at_most(ends[first + step - 1], index[axis])) first += step;
  }
  Value result = k.constant(compute_type(node.type.dtype), 0);
  for (size_t part = first; part < ends.size(); ++part) {
    const Dim &size = graph_[node.inputs[part]].type.shape[axis],
              position = index[axis] - (part == 0 ? 0 : ends[part - 1]);
    if (proves_at_most(size, position)) continue;
    result = operand_if(within(position, size), node, part, index.with(axis, bounded(position, size)), result);
    if (proves_below(position, size)) break;
  }
  return result;
}

void GroupWriter::store_output(NodeId id, const Index& index) {
  const Node& node = graph_[id];
  const Shape& shape = node.type.shape;
  const Buffer result = buffer(id);
  if (info(node.op).role != Role::Streamed || sources_.contains(id)) {
    return store(result, shape.flatten(index), cast(element(id, index), result.dtype));
  }
  const Value x = element(node.inputs[node.overwritten() ? 1 : 0], index);
  if (node.op == OpKind::Quantize) return store_int8_block(*this, id, index, x);
  if (node.op == OpKind::Update) return store(result, update_offset(*this, node, index), cast(x, result.dtype));
  // A short row that neighbouring threads hold.
  const auto combine = [&](Value a, Value b) { return elementwise(node.attributes.combine(), {a, b}); };
  const Dim threads = graph_[node.inputs[0]].type.shape[-1] / lanes();
  const Value total = reduce_among(reduce_lanes(x, combine), {static_cast<int>(threads.offset())}, combine);
  store_once(result, shape.flatten(index.with(-1, 0)), cast(total, result.dtype), index[-1]);
}

// What is computed here is dead, but for the loads and their addresses.
void GroupWriter::preload_output(NodeId id, const Index& index, Value condition) {
  const Node& node = graph_[id];
  preloads_where_ = condition;
  preload_depth_ = k.depth();
  element(info(node.op).role == Role::Streamed ? node.inputs[node.overwritten() ? 1 : 0] : id, index);
  if (node.op == OpKind::Update) operand(node, 2, {index[0]});
  preloads_where_ = {};
}

void GroupWriter::forget_sources() {
  sources_.clear();
  preloads_.clear();
}

void GroupWriter::output(const Index& index, Value x) {
  Places places = {{anchor_, index}};
  follow(graph_, group_.nodes, places);
  provide(anchor_, [x](const Index&) { return x; });
  for (const NodeId id : group_.outputs) store_output(id, places.at(id));
  sources_.clear();
}

void GroupWriter::accessing_where(Value condition, const Builder::Block& body) {
  loads_where_ = condition;
  storing_where(condition, body);
  loads_where_ = {};
}

void GroupWriter::preload(const Index& index, Value condition) {
  Places places = {{anchor_, index}};
  follow(graph_, group_.nodes, places);
  preloads_where_ = condition;
  preload_depth_ = k.depth();
  for (const auto& [id, at] : places) {
    if (id == anchor_ || info(graph_[id].op).role != Role::Elementwise) continue;
    for (size_t position = 0; position < graph_[id].inputs.size(); ++position) {
      if (!places.contains(graph_[id].inputs[position])) operand(graph_[id], position, at);
    }
  }
  preloads_where_ = {};
}

void GroupWriter::prefetch_output(const Index& index) {
  const Shape& whole = graph_[group_.root()].type.shape;
  const Value offset = value(whole.flatten(root_index(graph_, group_, anchor_, index).value_or(index)));
  result().prefetch(offset);
  for (const NodeId id : group_.nodes) {
    if (info(graph_[id].op).role != Role::Elementwise) continue;
    for (const NodeId input : graph_[id].inputs) {
      if (!group_.contains(input) && graph_[input].type.shape == whole) buffer(input).prefetch(offset);
    }
  }
}

void GroupWriter::prefetch_row(size_t position, const Index& start) {
  const auto& [dtype, shape] = input_node(position).type;
  const std::optional<Place> place = shape[-1].is_constant() ? locate(position, start) : std::nullopt;
  if (!place) return;
  constexpr int64_t kMostLines = 16;
  const int64_t per_line = kLineBytes / size_of(dtype);
  const Value first = value(place->offset);
  for (int64_t offset = 0; offset < std::min(shape[-1].offset(), kMostLines * per_line); offset += per_line)
    place->buffer.prefetch(first + offset);
}

void GroupWriter::store_root(const Dim& offset, Value x) { store(result(), offset, cast(x, result().dtype)); }

Value GroupWriter::read(const Workspace& workspace, const Index& index) {
  return load(buffer(workspace), workspace.type.shape.flatten(index));
}

void GroupWriter::write(const Workspace& workspace, const Index& index, Value x) {
  store(buffer(workspace), workspace.type.shape.flatten(index), x);
}

Scheduled GroupWriter::finish(const std::string& name) {
  Program program = k.finish();
  program.checks_bounds = false;  // The loops prove their bounds and mask their tails.
  return {name, std::make_shared<Program>(std::move(program)), grid, scalars, buffers_};
}

}  // namespace rlxc
