#include "compiler/custom/definition.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <set>

namespace rlxc::custom {
namespace {

constexpr int64_t kTextVersion = 1;
constexpr int64_t kMostInvocations = 1024, kDeepestWorkgroup = 64;
constexpr size_t kMostDeclarations = 64;

class DeclarationReader {
 public:
  explicit DeclarationReader(Definition& kernel) : kernel_(kernel), text_(kernel.body) {}

  void read() {
    for (const char* word : {"rlxc", "-", "kernel"}) {
      if (!text_.accept(word)) throw text_.expected("'rlxc-kernel 1'");
    }
    if (const int64_t version = text_.integer(0, INT32_MAX); version != kTextVersion) {
      throw Error("the kernel text has version {}, and this rlxc reads version {}", version, kTextVersion)
          .fix("upgrade rlxc");
    }
    text_.expect("name");
    const std::string name = text_.peek().kind == Tokens::Kind::Quoted ? text_.take().text : '"' + text_.name() + '"';
    kernel_.name = name.substr(1, name.size() - 2);
    while (!text_.accept("launch")) declaration();
    launch();
    if (kernel_.outputs.empty()) throw text_.error("the kernel has no output").fix("declare one before 'launch'");
  }

 private:
  void declaration() {
    if (text_.accept("input")) {
      kernel_.inputs.push_back(port([&] { return input_extent(); }));
    } else if (text_.accept("output")) {
      kernel_.outputs.push_back(port([&] { return sum(); }));
    } else if (text_.accept("shared")) {
      kernel_.shared.push_back(port([&] { return sum(); }));
    } else if (text_.accept("attribute")) {
      attribute();
    } else {
      throw text_.expected("'input', 'output', 'shared', 'attribute' or 'launch'");
    }
  }

  std::string new_name() {
    std::string name = text_.name();
    if (!names_.insert(name).second) throw text_.error("'{}' is declared twice", name).fix("give each its own name");
    if (names_.size() > kMostDeclarations) {
      throw text_.error("there are more than {} buffers, extents and attributes", kMostDeclarations)
          .fix("split the kernel");
    }
    return name;
  }

  Definition::Port port(const std::function<Dim()>& extent) {
    Definition::Port port{new_name(), {}};
    text_.expect(":");
    port.type = {read_dtype(text_), extents(extent, kMaxRank)};
    return port;
  }

  Shape extents(const std::function<Dim()>& extent, int most) {
    Shape shape;
    text_.expect("[");
    text_.list("]", [&] { shape.push_back(extent()); });
    if (shape.rank() > most) throw text_.error("there are more than {} axes", most).fix("merge some");
    return shape;
  }

  void attribute() {
    Definition::Parameter attribute{.name = new_name(), .is_attribute = true};
    text_.expect(":");
    if (!text_.is_next("i32") && !text_.is_next("f32")) throw text_.expected("i32 or f32");
    attribute.dtype = read_dtype(text_);
    if (text_.accept("=")) {
      const std::string sign = text_.accept("-") ? "-" : "";
      const Scalar value = Number{sign + text_.take().text}.as(attribute.dtype, text_);
      attribute.fallback = is_float(attribute.dtype) ? bits_of(value.real) : value.integer;
    }
    kernel_.parameters.push_back(attribute);
  }

  void launch() {
    kernel_.invocations = extents([&] { return sum(); }, 3);
    kernel_.invocations = kernel_.invocations.append(Shape::filled(3 - kernel_.invocations.rank(), 1));
    text_.expect("workgroup");
    const Shape size = extents([&] { return text_.integer(1, kMostInvocations); }, 3);
    std::ranges::copy(size.evaluate({}), kernel_.workgroup.begin());
    if (size.elements().offset() > kMostInvocations || kernel_.workgroup[2] > kDeepestWorkgroup) {
      throw text_.error("the workgroup {} is too large", size)
          .fix("use at most {} invocations, and {} on the third axis", kMostInvocations, kDeepestWorkgroup);
    }
  }

  // A name that is new takes its value from this axis.
  Dim input_extent() {
    if (text_.peek().kind == Tokens::Kind::Number) return text_.integer(0, INT32_MAX);
    if (names_.contains(text_.peek().text)) return parameter();
    return Dim(Symbol{kernel_.parameters.emplace_back(Definition::Parameter{new_name()}).name});
  }

  Dim parameter() {
    const std::string name = text_.name();
    const auto found = std::ranges::find(kernel_.parameters, name, &Definition::Parameter::name);
    if (found != kernel_.parameters.end() && found->dtype == DType::I32) return Dim(Symbol{name});
    throw text_.error("'{}' is not an extent", name).fix("name an extent of an earlier input, or an i32 attribute");
  }

  Dim sum() {
    const Nesting level(depth_, text_);
    Dim total = product();
    while (text_.is_next("+") || text_.is_next("-")) {
      const int sign = text_.take().text == "+" ? 1 : -1;
      total = total + product() * sign;
    }
    return total;
  }

  Dim product() {
    Dim total = factor();
    while (text_.is_next("*") || text_.is_next("/") || text_.is_next("%")) {
      const char sign = text_.take().text[0];
      const Dim right = factor();
      if (sign != '*' && (right == 0 || !proves_at_most(0, right))) {
        throw text_.error("an extent is divided by {}", right).fix("use a divisor that is above 0");
      }
      total = sign == '*' ? total * right : sign == '/' ? total / right : total % right;
    }
    return total;
  }

  Dim factor() {
    if (++factors_ > kMostFactors)
      throw text_.error("the extents have over {} terms", kMostFactors).fix("simplify them");
    if (text_.peek().kind == Tokens::Kind::Number) return text_.integer(0, INT32_MAX);
    const bool is_least = text_.accept("min"), is_pair = is_least || text_.accept("max");
    if (!is_pair && !text_.is_next("(")) return parameter();
    text_.expect("(");
    Dim value = sum();
    if (is_pair) {
      text_.expect(",");
      value = is_least ? min(value, sum()) : max(value, sum());
    }
    text_.expect(")");
    return value;
  }

  static constexpr int kMostFactors = 150;  // So that graph text, whose extents nest 200 deep, can hold any of them.

  Definition& kernel_;
  Tokens& text_;
  std::set<std::string> names_;
  int depth_ = 0, factors_ = 0;
};

}  // namespace

bool Number::is_real() const {
  return text.find("0x") == std::string::npos && text.find_first_of(".eEn") != std::string::npos;
}

Scalar Number::as(DType dtype, const Tokens& at) const {
  const bool is_negative = text.starts_with('-'), is_hexadecimal = text.compare(is_negative, 2, "0x") == 0;
  const char* end = text.data() + text.size();
  const auto is_whole = [&](std::from_chars_result read) { return read.ec == std::errc() && read.ptr == end; };
  if (is_float(dtype)) {
    double value = 0;
    const bool is_read = is_whole(std::from_chars(text.data(), end, value));
    if (is_read && std::isinf(Scalar::of(dtype, value).real) == std::isinf(value)) return Scalar::of(dtype, value);
  } else if (dtype != DType::Bool) {
    uint64_t size = 0;
    const bool is_read =
        is_whole(std::from_chars(text.data() + is_negative + 2 * is_hexadecimal, end, size, is_hexadecimal ? 16 : 10));
    const uint64_t highest = UINT64_MAX >> (64 - 8 * size_of(dtype) + is_signed(dtype));
    const uint64_t limit = !is_negative ? highest : is_signed(dtype) ? highest + 1 : 0;
    if (is_read && size <= limit) return {.integer = static_cast<int64_t>(is_negative ? 0 - size : size)};
  }
  throw at.error("{} is not a value of {}", quote(text.substr(0, 40)), dtype)
      .fix("correct the number, or convert the value beside it, as in f32(x)");
}

Definition::Definition(std::string_view text) : body(text) {
  try {
    DeclarationReader(*this).read();
  } catch (const Error& error) {
    throw name.empty() ? error : error.within("kernel {}", quote(name));
  }
}

bool is_kernel_text(std::string_view text) {
  return Scanner(text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text).accept("rlxc-kernel");
}

std::optional<DType> find_dtype(std::string_view name) {
  for (auto dtype = DType::Bool; dtype <= DType::F64; dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    if (to_string(dtype) == name) return dtype;
  }
  return {};
}

DType read_dtype(Tokens& text) {
  if (!find_dtype(text.peek().text)) throw text.expected("a type such as f32, i32, u8 or bool");
  return *find_dtype(text.take().text);
}

int64_t bits_of(double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); }

Instance::Instance(const Definition& definition, Shape values) : definition(definition), values(std::move(values)) {
  for (const auto& [name, type] : definition.outputs) outputs.push_back({type.dtype, resolve(type.shape)});
}

Shape Instance::resolve(const Shape& extents) const {
  const auto value_of = [&](const Dim::Atom& symbol) {
    const auto& parameters = definition.parameters;
    const Dim& value =
        values[std::ranges::find(parameters, symbol.name, &Definition::Parameter::name) - parameters.begin()];
    if (value.range().max >= 0) return value;
    throw Error("'{}' is an extent, and cannot be {}", symbol.name, value).fix("make it 0 or more");
  };
  Shape resolved;
  for (const Dim& extent : extents) {
    const Dim value = extent.substitute(value_of);
    resolved.push_back(extent.as_atom() && extent.range().min >= 0 ? value : max(value, 0));
  }
  return resolved;
}

Shape Instance::grid() const {
  Shape groups = resolve(definition.invocations);
  for (int axis = 0; axis < 3; ++axis) groups[axis] = ceil_div(groups[axis], definition.workgroup.at(axis));
  return groups;
}

}  // namespace rlxc::custom
