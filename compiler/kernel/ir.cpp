#include "compiler/kernel/ir.h"

#include <algorithm>

#include "runtime/base/blob.h"
#include "runtime/base/text.h"

namespace rlxc {
namespace {

constexpr OpcodeInfo pure(std::string_view name, std::string_view signature) {
  return {name, signature, Effect::Pure, true};
}
constexpr OpcodeInfo observer(std::string_view name, std::string_view signature) {
  return {name, signature, Effect::Observes, true};
}
constexpr OpcodeInfo action(std::string_view name, std::string_view signature, bool has_result = false) {
  return {name, signature, Effect::Acts, has_result};
}

constexpr auto kOpcodes = std::to_array<OpcodeInfo>({
    pure("literal", "P"), pure("argument", "N"), pure("ramp", ""),  // Each lane holds its number.
    pure("group_id", "A"), pure("local_id", "A"), pure("global_id", "A"), pure("length", "S"),

    pure("neg", "V"), pure("abs", "V"), pure("not", "V"), pure("floor", "V"), pure("round", "V"),  // Ties go to even.
    pure("sqrt", "V"), pure("cast", "V"),  // Floats saturate on their way to an integer, and NaN gives 0.
    pure("bitcast", "V"),                  // On a CPU, a vector may become one of other lanes and the same size.

    pure("add", "VV"), pure("mul", "VV"),
    pure("min", "VV"),  // For integers; floats use select, which says what becomes of NaN.
    pure("max", "VV"), pure("and", "VV"), pure("or", "VV"), pure("xor", "VV"), pure("equal", "VV"), pure("sub", "VV"),
    pure("div", "VV"), pure("rem", "VV"), pure("shl", "VV"), pure("shr", "VV"), pure("less", "VV"),
    pure("less_equal", "VV"),

    pure("fma", "VVV"), pure("select", "VVV"), pure("swap_lanes", "VN"),  // Lane i takes lane i ^ N.
    pure("lane", "VN"), pure("vector", "VV|VV"), pure("exp2", "V"),       // A GPU's own, quick and a few digits short.
    pure("pack_halves", "VN"),  // Two f32 lanes, rounded to the 16-bit DType N, in a u32.
    // The four signed bytes of two i32s, multiplied in pairs and added to a third. N promises that those of the first
    // lie in [0, 2^N), for N up to 6.
    pure("dot_bytes", "VVV|N"),
    pure("dot_pairs", "VVV"),  // The same for the two signed halves of each. Only CPUs have it.

    observer("copy", "V"),  // A `let`: it keeps the value that a variable had, so no rewrite sees through it.
    action("variable_init", "RV"), observer("variable_read", "R"), action("variable_write", "RV"),
    // A scalar index addresses consecutive elements, a vector index one for each lane. Masked-off lanes load 0.
    observer("load", "SV|V"),        // index, mask
    action("store", "SVV|V"),        // index, value, mask
    action("atomic", "SVVN", true),  // index, value, the Opcode that combines them; gives the old value
    action("prefetch", "SV"),        // Any index is harmless.

    // Every invocation of a subgroup must reach these. A swap is a shuffle from lane i ^ N.
    observer("subgroup_lane", ""), pure("subgroup_size", ""), observer("subgroup_ballot", "V"),
    observer("subgroup_shuffle", "VV"), observer("subgroup_swap", "VN"), observer("subgroup_sum", "V"),

    observer("fragment_load", "SVNN"),     // index, stride, whether the matrix lies there transposed
    action("fragment_store", "SVVN"),      // index, value, stride
    observer("fragment_multiply", "VVV"),  // left * right + sums
    // Where the target publishes its lane map. Four matrices of 8 rows of 16 bytes, whose rows the 32 invocations
    // address in turn, and whether to transpose them; and 16 x 8 sums, from words that hold the DType N.
    observer("load_matrices", "SVN"), observer("multiply_matrices", "VVVN"),

    action("if", "VC"), action("if_else", "VCC"),
    action("for", "VVC", true),  // Over [from, to). Its result is the index, which only its child sees.
    action("block", "C|N"),      // With a name, it is a region.
    action("return", ""), action("barrier", "N"),  // The Ordering.
    action("async_copy", "SVSVV"),                 // from, index, to, index, mask. Masked off, it writes zeros.
    action("async_commit", ""),                    // Closes a group of copies.
    action("async_wait", "N"),                     // Until at most N groups are under way.

    action("call", "N|VVVVVVVVVVVVVVVV", true), action("all_reduce", "SNN"),  // buffer, the combining Opcode, group
    action("all_gather", "SSN"),                                              // input, output, group
    action("reduce_scatter", "SSNN"),  // input, output, the combining Opcode, group
    action("broadcast", "SNN"),        // buffer, root, group
});
static_assert(kOpcodes.size() == static_cast<size_t>(Opcode::Broadcast) + 1);

void print(const Kernel& kernel, const Body& body, const std::string& indent, std::string& text) {
  for (const Op& op : body.ops) {
    const OpcodeInfo& row = info(op.code);
    text += indent + (op.result ? fmt::format("%{} : {} = ", op.result, op.type) : "") + std::string(row.name);
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const uint32_t operand = op.operands[i];
      switch (row.operand_kind(i)) {
        case 'V':
          text += fmt::format(" %{}", operand);
          break;
        case 'P':
          text += fmt::format(" {:#x}", body.literals[operand]);
          break;
        case 'S':
          text += " @" + quote(kernel.binding(operand)->name);
          break;
        case 'R':
          text +=
              fmt::format(" ${}{}", operand,
                          kernel.variables[operand].name.empty() ? "" : ":" + quote(kernel.variables[operand].name));
          break;
        case 'C':
          text += " {\n";
          print(kernel, body.children[operand], indent + "  ", text);
          text += indent + "}";
          break;
        default:
          text += op.code == Opcode::Call || op.code == Opcode::Block ? " " + quote(kernel.names[operand])
                                                                      : fmt::format(" {}", operand);
      }
    }
    text += '\n';
  }
}

void flatten(const Body& body, std::vector<uint64_t>& words) {
  words.insert(words.end(), {body.ops.size(), body.literals.size(), body.children.size()});
  words.insert(words.end(), body.literals.begin(), body.literals.end());
  for (const Op& op : body.ops) {
    words.insert(words.end(), {static_cast<uint64_t>(op.code), static_cast<uint64_t>(op.type.dtype),
                               static_cast<uint64_t>(op.type.lanes), static_cast<uint64_t>(op.type.fragment), op.result,
                               op.operands.size()});
    words.insert(words.end(), op.operands.begin(), op.operands.end());
  }
  for (const Body& child : body.children) flatten(child, words);
}

std::string header(const Kernel& kernel) {
  constexpr const char* kMemories[] = {"global", "constant", "uniform", "shared", "scratch"};
  constexpr const char* kAccesses[] = {"read", "write", "read_write"};
  std::string text = fmt::format("workgroup [{}], {} arguments\n", join(kernel.workgroup), kernel.arguments);
  for (const Binding& binding : kernel.bindings) {
    text +=
        fmt::format("@{} : {}[{}] {} {} at {}\n", quote(binding.name), binding.dtype,
                    binding.count ? std::to_string(*binding.count) : "", kMemories[static_cast<int>(binding.memory)],
                    kAccesses[static_cast<int>(binding.access)], binding.slot);
  }
  return text;
}

}  // namespace

char OpcodeInfo::operand_kind(size_t position) const { return signature[position + (position >= min_operands())]; }

const OpcodeInfo& info(Opcode code) { return kOpcodes.at(static_cast<size_t>(code)); }

const Binding* Kernel::binding(uint32_t slot) const {
  const auto found = std::ranges::find(bindings, slot, &Binding::slot);
  return found == bindings.end() ? nullptr : &*found;
}

void walk(const Body& body, const Op& op, const std::function<void(const Op&)>& visit) {
  visit(op);
  if (op.code < Opcode::If) return;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    if (info(op.code).operand_kind(i) == 'C') walk(body.children[op.operands[i]], visit);
  }
}

void walk(const Body& body, const std::function<void(const Op&)>& visit) {
  for (const Op& op : body.ops) walk(body, op, visit);
}

bool contains(const Body& body, const Op& op, Opcode code) {
  bool found = false;
  walk(body, op, [&](const Op& inner) { found = found || inner.code == code; });
  return found;
}

uint64_t content_hash(const Kernel& kernel) {
  std::vector<uint64_t> words = {checksum(header(kernel) + join(kernel.names, " ", quote))};
  flatten(kernel.body, words);
  return checksum({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)});
}

std::string to_string(Type type) {
  constexpr const char* kFragments[] = {"", "left", "right", "sums"};
  if (type.fragment != Fragment::None)
    return fmt::format("{}.{}", type.dtype, kFragments[static_cast<int>(type.fragment)]);
  return type.lanes == 1 ? to_string(type.dtype) : fmt::format("{}x{}", type.dtype, type.lanes);
}

std::string to_string(const Kernel& kernel) {
  std::string text = header(kernel);
  print(kernel, kernel.body, "  ", text);
  return text;
}

}  // namespace rlxc
