#include "compiler/custom/program.h"

#include <algorithm>
#include <variant>

#include "compiler/custom/divergence.h"
#include "compiler/custom/operations.h"

namespace rlxc::custom {
namespace {

constexpr int kMostTerms = 50'000;  // With a function's counted at each call.
constexpr int kMostReturns = 16;    // On a CPU, each puts the rest of the kernel into one more block.
constexpr int64_t kMostSharedBytes = 64 << 10;

// From the loosest to the tightest. Comparisons come first, so `x & 1 == 0` means what it seems to.
constexpr std::string_view kPrecedence[] = {" == != < <= > >= ", " | ", " ^ ", " & ", " << >> ", " + - ", " * / % "};

class BodyReader {
 public:
  BodyReader(const Instance& instance, const std::vector<TensorType>& inputs)
      : instance_(instance), kernel_(instance.definition), text_(kernel_.body), k(kernel_.workgroup) {
    for (int i = 0; const Definition::Parameter& parameter : kernel_.parameters) {
      globals_.emplace(parameter.name, bitcast(cast(host_value(instance.values[i++]), DType::I32), parameter.dtype));
    }
    for (int i = 0; const Definition::Port& output : kernel_.outputs) {
      bind(output, Access::ReadWrite, instance.outputs[i++].shape.elements());
    }
    for (size_t i = 0; i < inputs.size(); ++i) bind(kernel_.inputs[i], Access::Read, inputs[i].shape.elements());
    declare_shared();
  }

  Written read() {
    while (!text_.accept("end")) text_.accept("function") ? define_function() : statement();
    if (text_.peek().kind != Tokens::Kind::End) throw text_.expected("nothing after 'end'");
    Program program = k.finish();
    if (const std::optional<size_t> meeting = find_divergent_meeting(program)) {
      throw Error("line {}: only a part of a workgroup might reach this barrier or subgroup operation",
                  meeting_lines_.at(*meeting))
          .fix("move it out of the branches and loops, and before the returns, that differ between invocations");
    }
    return {std::move(program), scalars_};
  }

 private:
  struct Function {
    std::vector<std::pair<std::string, DType>> parameters;
    Tokens body;
  };
  using Meaning = std::variant<Value, Var, NamedBuffer>;
  using Scope = std::map<std::string, Meaning>;

  Value host_value(const Dim& value) {
    if (value.is_constant()) return k.constant(DType::I64, value.offset());
    scalars_.push_back(value);
    return k.argument();
  }

  void bind(const Definition::Port& port, Access access, const Dim& length) {
    Binding binding{.name = port.name, .dtype = port.type.dtype, .access = access};
    if (length.is_constant()) {
      binding.count = length.offset();
    } else {
      binding.count_argument = scalars_.rank();
      host_value(length);
    }
    globals_.emplace(port.name, NamedBuffer{k.declare(binding), cast(host_value(length), DType::I32),
                                            access != Access::Read, port.type.shape.rank() == 0});
  }

  void declare_shared() {
    if (kernel_.shared.empty()) return;
    const auto [x, y, z] = kernel_.workgroup;
    Value self = k.constant(DType::U32, 0);
    for (uint32_t axis = 3; axis-- > 0;) {
      const Value outer = self * kernel_.workgroup.at(axis);
      self = outer + k.local_id(axis);
    }
    Dim bytes;
    for (const auto& [name, type] : kernel_.shared) {
      const Dim length = instance_.resolve(type.shape).elements();
      bytes = bytes + length * size_of(type.dtype);
      if (!bytes.is_constant() || bytes.offset() > kMostSharedBytes) {
        throw Error("with '{}', shared memory takes {} bytes", name, bytes)
            .fix("give it a fixed size, of at most {} bytes in all", kMostSharedBytes);
      }
      const Buffer buffer = k.shared(name, type.dtype, length.offset());
      globals_.emplace(name,
                       NamedBuffer{buffer, k.constant(DType::I32, length.offset()), true, type.shape.rank() == 0});
      k.loop(0, k.constant(DType::U32, ceil_div(length, x * y * z).offset()),
             [&](Value round) { buffer.store(round * (x * y * z) + self, 0); });
    }
    k.barrier();
    meeting_lines_.push_back(text_.line());
  }

  const Meaning& find(const std::string& name) const {
    for (const Scope* scope : {&locals_, &globals_}) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    throw text_.error("'{}' is not defined here", name)
        .fix("define it with let or var, in this block or one around it");
  }

  void define(const std::string& name, const Meaning& meaning) {
    if (globals_.contains(name) || !locals_.emplace(name, meaning).second) {
      throw text_.error("'{}' is defined already", name)
          .fix("choose another name, or declare it with var and assign it");
    }
    defined_.push_back(name);
  }

  // ---- Statements ----

  void statement() {
    count_term();
    if (text_.is_next("let") || text_.is_next("var")) return declaration();
    if (text_.accept("if")) return branch();
    if (text_.accept("for")) return loop();
    if (text_.accept("return")) {
      if (in_function_) throw text_.error("a function returns only at its end").fix("keep its result in a var");
      if (++returns_ > kMostReturns) throw text_.error("there are over {} returns", kMostReturns).fix("merge some");
      return k.return_();
    }
    if (text_.peek().kind != Tokens::Kind::Name) throw text_.expected("a statement or 'end'");
    const std::string name = text_.name();
    text_.accept("(") ? static_cast<void>(call(name)) : assignment(name);
  }

  void declaration() {
    const bool is_variable = text_.take().text == "var";
    const std::string name = text_.name();
    text_.expect("=");
    const Value x = operations_.value(expression());
    define(name, is_variable ? Meaning(k.var(x)) : x);
  }

  void assignment(const std::string& name) {
    const Meaning& place = find(name);
    const auto* buffer = std::get_if<NamedBuffer>(&place);
    if (buffer) {
      const Term index = buffer->is_scalar && !text_.is_next("[") ? Term{.number = {"0"}} : subscript();
      text_.expect("=");
      return operations_.store(*buffer, index, expression());
    }
    const auto* variable = std::get_if<Var>(&place);
    if (!variable) throw text_.error("'{}' cannot be assigned", name).fix("copy it into a var, and assign that");
    text_.expect("=");
    variable->set(operations_.value(expression(), variable->get().type.dtype, fmt::format("'{}'", name)));
  }

  void block(const Builder::Block& opening = [] {}) {
    const Nesting level(depth_, text_);
    const size_t outer = defined_.size();
    text_.expect("{");
    opening();
    while (!text_.accept("}")) statement();
    for (; defined_.size() > outer; defined_.pop_back()) locals_.erase(defined_.back());
  }

  void branch() {
    const Value condition = operations_.value(expression(), DType::Bool, "a condition");
    const uint32_t then = k.child([&] { block(); });
    if (!text_.accept("else")) return static_cast<void>(k.emit(Opcode::If, {}, {condition.id, then}));
    const Nesting level(depth_, text_);
    k.emit(Opcode::IfElse, {}, {condition.id, then, k.child([&] { text_.accept("if") ? branch() : block(); })});
  }

  void loop() {
    const std::string name = text_.name();
    text_.expect("in");
    const Term from = expression();
    text_.expect("..");
    const std::vector<Value> ends = operations_.alike("..", {from, expression()});
    if (const DType dtype = ends[0].type.dtype; !is_integer(dtype) || size_of(dtype) < 4) {
      throw text_.error("a loop cannot count in {}", dtype).fix("convert its ends, as in i32(x)");
    }
    k.loop(ends[0], ends[1], [&](Value index) { block([&] { define(name, index); }); });
  }

  // ---- Functions ----

  // It is read once where it stands, in a branch that is never taken, so that one without a call is checked too.
  void define_function() {
    const std::string name = text_.name();
    if (functions_.contains(name)) throw text_.error("'{}' is defined already", name).fix("choose another name");
    Function function{{}, text_};
    std::vector<Term> zeros;
    text_.expect("(");
    text_.list(")", [&] {
      const std::string parameter = text_.name();
      text_.expect(":");
      if (text_.is_next("f16") || text_.is_next("bf16")) throw text_.expected("f32, in which 16-bit floats are read,");
      zeros.push_back({k.literal({function.parameters.emplace_back(parameter, read_dtype(text_)).second}, 0)});
    });
    function.body = text_;
    k.when(k.constant(DType::Bool, 0), [&] { expand(function, zeros); });
    functions_.emplace(name, std::move(function));
  }

  // Leaves the text at the function's end.
  Term expand(const Function& function, const std::vector<Term>& arguments) {
    const Nesting level(depth_, text_);
    Scope outer_locals = std::exchange(locals_, {});
    std::vector<std::string> outer_names = std::exchange(defined_, {});
    const bool was_in_function = std::exchange(in_function_, true);
    for (size_t i = 0; const auto& [name, dtype] : function.parameters) {
      define(name, operations_.value(arguments[i++], dtype, fmt::format("'{}'", name)));
    }
    text_ = function.body;
    text_.expect("{");
    while (!text_.is_next("return") && !text_.is_next("}")) statement();
    Term result = text_.accept("return") ? Term{operations_.value(expression())} : Term();
    text_.expect("}");
    locals_ = std::move(outer_locals);
    defined_ = std::move(outer_names);
    in_function_ = was_in_function;
    return result;
  }

  // The user's functions come first, so that a built-in one added later changes no kernel.
  Term call(const std::string& name) {
    std::vector<Term> arguments;
    text_.list(")", [&] { arguments.push_back(expression()); });
    const auto function = functions_.find(name);
    if (function == functions_.end()) {
      const bool asks_only = name == "subgroup_lane" || name == "subgroup_size";
      if (name.ends_with("barrier") || (name.starts_with("subgroup_") && !asks_only)) {
        meeting_lines_.push_back(text_.line());
      }
      return operations_.call(name, arguments);
    }
    operations_.check_count(name, arguments, function->second.parameters.size());
    const Tokens after = text_;
    Term result = expand(function->second, arguments);
    text_ = after;
    return result;
  }

  // ---- Expressions ----

  Term expression() {
    const Nesting level(depth_, text_);
    return infix(0);
  }

  Term infix(size_t level) {
    if (level == std::size(kPrecedence)) return term();
    Term left = infix(level + 1);
    while (text_.peek().kind == Tokens::Kind::Sign &&
           kPrecedence[level].find(" " + text_.peek().text + " ") != std::string_view::npos) {
      const std::string sign = text_.take().text;
      left = operations_.call(sign, {left, infix(level + 1)});
    }
    return left;
  }

  Term term() {
    count_term();
    if (text_.is_next("-") || text_.is_next("~")) return prefixed();
    if (text_.peek().kind == Tokens::Kind::Number || text_.is_next("inf") || text_.is_next("nan")) {
      return {.number = {text_.take().text}};
    }
    if (text_.is_next("true") || text_.is_next("false")) return {k.constant(DType::Bool, text_.take().text == "true")};
    if (text_.accept("(")) {
      Term inside = expression();
      text_.expect(")");
      return inside;
    }
    if (text_.peek().kind != Tokens::Kind::Name) throw text_.expected("a value");
    const std::string name = text_.name();
    if (text_.accept("(")) return call(name);
    const Meaning& meaning = find(name);
    if (const auto* buffer = std::get_if<NamedBuffer>(&meaning)) {
      return text_.is_next("[") ? Term{operations_.load(*buffer, subscript())} : Term{.array = buffer};
    }
    return {std::holds_alternative<Var>(meaning) ? k.let(std::get<Var>(meaning)) : std::get<Value>(meaning)};
  }

  Term prefixed() {
    const Nesting level(depth_, text_);
    const std::string sign = text_.take().text;
    const Term operand = term();
    const std::string& number = operand.number.text;
    if (sign == "~" || number.empty()) return operations_.call("unary " + sign, {operand});
    return {.number = {number[0] == '-' ? number.substr(1) : "-" + number}};
  }

  Term subscript() {
    text_.expect("[");
    Term index = expression();
    text_.expect("]");
    return index;
  }

  void count_term() {
    if (++terms_ <= kMostTerms) return;
    throw text_.error("with its calls written out, the kernel has more than {} terms", kMostTerms).fix("use loops");
  }

  const Instance& instance_;
  const Definition& kernel_;
  Tokens text_;
  Builder k;
  Operations operations_{k, text_};
  Shape scalars_;
  Scope globals_, locals_;
  std::vector<std::string> defined_;  // The locals, oldest first.
  std::map<std::string, Function> functions_;
  std::vector<int> meeting_lines_;
  bool in_function_ = false;
  int depth_ = 0, terms_ = 0, returns_ = 0;
};

}  // namespace

Written write_program(const Instance& instance, const std::vector<TensorType>& inputs) {
  return BodyReader(instance, inputs).read();
}

}  // namespace rlxc::custom
