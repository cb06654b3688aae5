// Writes a custom kernel as C++17. It only makes kernel text, which the compiler checks; docs/custom-kernels.md has the
// language.
//
//   rlxc::Kernel k("Double");
//   const auto x = k.input("x", RLXC_F32, {"n"}), y = k.output("y", RLXC_F32, {"n"});
//   k.launch({"n"}, {64});
//   const auto i = k.global_id(0);
//   y.store(i, x.load(i) * 2);
//   const rlxc::Model model = k.compile();

#pragma once

#include <charconv>
#include <cmath>
#include <functional>
#include <rlxc/rlxc.hpp>
#include <type_traits>

namespace rlxc {
inline namespace v1 {

// Its values and buffers are valid while it is. A name that could not be one throws std::invalid_argument.
class Kernel {
 public:
  // The result of an operation, or a number that takes the type of the value beside it.
  class Value {
   public:
    template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
    Value(Number number) : text_(spell(number)) {}

#define RLXC_OPERATOR(sign) \
  friend Value operator sign(const Value& a, const Value& b) { return infix(a, #sign, b); }
    // clang-format off
    RLXC_OPERATOR(+) RLXC_OPERATOR(-) RLXC_OPERATOR(*) RLXC_OPERATOR(/) RLXC_OPERATOR(%)
    RLXC_OPERATOR(&) RLXC_OPERATOR(|) RLXC_OPERATOR(^) RLXC_OPERATOR(<<) RLXC_OPERATOR(>>)
    RLXC_OPERATOR(==) RLXC_OPERATOR(!=) RLXC_OPERATOR(<) RLXC_OPERATOR(<=) RLXC_OPERATOR(>) RLXC_OPERATOR(>=)
#undef RLXC_OPERATOR
    Value operator-() const { return result(kernel_, "-" + text_); }
    // clang-format on
    Value operator~() const { return result(kernel_, "~" + text_); }

   private:
    friend Kernel;
    Value(Kernel* kernel, std::string text) : kernel_(kernel), text_(std::move(text)) {}

    static Value result(Kernel* kernel, const std::string& expression) {
      return kernel ? kernel->bind("let", expression) : Value(nullptr, "(" + expression + ")");
    }
    static Value infix(const Value& a, const std::string& sign, const Value& b) {
      return result(a.kernel_ ? a.kernel_ : b.kernel_, a.text_ + " " + sign + " " + b.text_);
    }

    Kernel* kernel_ = nullptr;
    std::string text_;
  };

  class Variable {
   public:
    Value get() const { return Value::result(name_.kernel_, name_.text_); }
    void set(const Value& x) const { name_.kernel_->line(name_.text_ + " = " + x.text_); }

   private:
    friend Kernel;
    explicit Variable(Value name) : name_(std::move(name)) {}

    Value name_;
  };

  // An input, an output or shared memory. An index counts its elements in row-major order.
  class Buffer {
   public:
    Value length() const { return kernel_->bind("let", "length(" + name_ + ")"); }
    Value load(const Value& index) const { return kernel_->bind("let", name_ + "[" + index.text_ + "]"); }
    void store(const Value& index, const Value& x) const {
      kernel_->line(name_ + "[" + index.text_ + "] = " + x.text_);
    }
    // `combine` is "add", "min", "max", "and", "or", "xor" or "exchange". It gives the old element.
    Value atomic(const std::string& combine, const Value& index, const Value& x) const {
      return kernel_->call("atomic_" + combine, {Value(kernel_, name_), index, x});
    }

   private:
    friend Kernel;
    Buffer(Kernel* kernel, std::string name) : kernel_(kernel), name_(std::move(name)) {}

    Kernel* kernel_;
    std::string name_;
  };

  using Extents = std::initializer_list<std::string>;  // Each like "3", "n" or "(n + 1) / 2".
  using Values = std::vector<Value>;
  using Block = std::function<void()>;

  // For an ONNX operator, the name is its domain, a dot, and its type.
  explicit Kernel(const std::string& name)
      : declarations_("rlxc-kernel 1\nname \"" + checked(name, ".-:/ ") + "\"\n") {}
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  // ---- Declarations ----

  Buffer input(const std::string& name, rlxc_dtype dtype, Extents shape) {
    return declare("input", name, dtype, shape);
  }
  Buffer output(const std::string& name, rlxc_dtype dtype, Extents shape) {
    return declare("output", name, dtype, shape);
  }
  Buffer shared(const std::string& name, rlxc_dtype dtype, Extents shape) {
    return declare("shared", name, dtype, shape);
  }
  Value attribute(const std::string& name, rlxc_dtype dtype, const std::optional<Value>& fallback = {}) {
    declarations_ +=
        "attribute " + checked(name) + ": " + name_of(dtype) + (fallback ? " = " + fallback->text_ : "") + "\n";
    return extent(name);
  }
  Value extent(const std::string& name) { return {this, checked(name)}; }  // One that an input names.
  void launch(Extents invocations, std::initializer_list<int> workgroup) {
    launch_ = "launch " + spell_extents(invocations) + " workgroup [" + listed(workgroup, spell<int>) + "]\n";
  }

  // ---- The body ----

  // One of the language's functions, such as "exp", "select" or "f32", or one that `function` has defined.
  Value call(const std::string& function, const Values& arguments) {
    return bind("let", checked(function) + "(" + listed(arguments, [](const Value& x) { return x.text_; }) + ")");
  }
  Value global_id(int axis) { return call("global_id", {axis}); }
  Value local_id(int axis) { return call("local_id", {axis}); }
  Value group_id(int axis) { return call("group_id", {axis}); }
  Variable var(const Value& initial) { return Variable(bind("var", initial.text_)); }
  void barrier() { line("barrier()"); }
  void output_barrier() { line("output_barrier()"); }
  void return_() { line("return"); }

  void when(const Value& condition, const Block& then, const Block& otherwise = {}) {
    block("if " + condition.text_, then);
    if (otherwise) block("else", otherwise);
  }
  void loop(const Value& from, const Value& to, const std::function<void(Value)>& body) {
    const Value index = fresh();
    block("for " + index.text_ + " in " + from.text_ + " .. " + to.text_, [&] { body(index); });
  }
  void function(const std::string& name, const std::vector<rlxc_dtype>& parameters,
                const std::function<Value(const Values&)>& body) {
    Values arguments;
    const auto parameter = [&](rlxc_dtype dtype) {
      return arguments.emplace_back(fresh()).text_ + ": " + name_of(dtype);
    };
    block("function " + checked(name) + "(" + listed(parameters, parameter) + ")",
          [&] { line("return " + body(arguments).text_); });
  }

  // ---- Using it ----

  std::string text() const { return declarations_ + launch_ + body_ + "end\n"; }
  std::string option() const { return "kernel-text=" + text(); }  // For compiling an ONNX model that uses it.
  Model compile(Options options = {}) const {                     // Alone.
    options.push_back(option());
    return Model::compile("", options);
  }

 private:
  static std::string checked(std::string text, std::string_view signs = "") {
    for (const char c : text) {
      const bool is_word = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
      if (is_word || signs.find(c) != std::string_view::npos) continue;
      throw std::invalid_argument("'" + text + "' cannot stand in a kernel\n  Fix: leave out the '" + c + "'");
    }
    return text;
  }

  template <class Number>
  static std::string spell(Number number) {
    if constexpr (std::is_same_v<Number, bool>) {
      return number ? "true" : "false";
    } else if constexpr (std::is_integral_v<Number>) {
      return std::to_string(number);
    } else {
      char digits[32];
      const std::string text(digits, std::to_chars(digits, std::end(digits), static_cast<double>(number)).ptr);
      return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
    }
  }

  template <class Items, class Spell>
  static std::string listed(const Items& items, Spell spell_item) {
    std::string text;
    for (const auto& item : items) text += (text.empty() ? "" : ", ") + spell_item(item);
    return text;
  }

  static std::string spell_extents(Extents extents) {
    return "[" + listed(extents, [](const std::string& extent) { return checked(extent, "+-*/%(), "); }) + "]";
  }

  static std::string name_of(rlxc_dtype dtype) {
    return std::vector{"bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"}.at(
        dtype);
  }

  Buffer declare(const std::string& role, const std::string& name, rlxc_dtype dtype, Extents shape) {
    declarations_ += role + " " + checked(name) + ": " + name_of(dtype) + spell_extents(shape) + "\n";
    return {this, name};
  }

  Value fresh() { return {this, "_" + std::to_string(++values_)}; }
  void line(const std::string& text) { body_ += indent_ + text + "\n"; }

  Value bind(const std::string& keyword, const std::string& expression) {
    Value name = fresh();
    line(keyword + " " + name.text_ + " = " + expression);
    return name;
  }

  void block(const std::string& opening, const Block& body) {
    line(opening + " {");
    indent_ += "  ";
    body();
    indent_.resize(indent_.size() - 2);
    line("}");
  }

  std::string declarations_, launch_, body_, indent_;
  int values_ = 0;
};

}  // namespace v1
}  // namespace rlxc
