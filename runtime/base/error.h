#pragma once

#include <fmt/core.h>

#include <concepts>
#include <stdexcept>
#include <string>
#include <utility>

namespace rlxc {

// What went wrong and what the reader can do about it:
//   throw Error("input '{}' is missing", name).fix("pass --input {}=FILE.npy", name);
// An error that is given no fix reports a fault in rlxc itself.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> text, Args&&... args)
      : std::runtime_error(spell(text, fmt::make_format_args(args...)) + kFixLabel + kReport) {}

  template <class... Args>
  Error fix(fmt::format_string<Args...> text, Args&&... args) const {
    return Error(std::runtime_error(cause() + kFixLabel + spell(text, fmt::make_format_args(args...))));
  }

  // The two halves of the message.
  std::string cause() const { return std::string(what()).substr(0, std::string_view(what()).rfind(kFixLabel)); }
  std::string remedy() const { return what() + cause().size() + std::string_view(kFixLabel).size(); }

  // The same error, prefixed with the stage, file or node in which it arose.
  template <class... Args>
  Error within(fmt::format_string<Args...> text, Args&&... args) const {
    return Error(std::runtime_error(spell(text, fmt::make_format_args(args...)) + ": " + what()));
  }

 private:
  static constexpr const char* kFixLabel = "\n  Fix: ";
  static constexpr const char* kReport = "this is a fault in rlxc; please report it with the model";

  static std::string spell(fmt::string_view text, fmt::format_args args);

  explicit Error(const std::runtime_error& whole) : std::runtime_error(whole) {}
};

// The device that was asked for is missing or was lost.
struct DeviceError : Error {
  explicit DeviceError(const Error& error) : Error(error) {}
};

template <class T>
concept Printable = requires(const T& value) {
  belongs_to_rlxc(value);
  { to_string(value) } -> std::same_as<std::string>;
};

// Declared after its use, so that only argument-dependent lookup finds it.
void belongs_to_rlxc(const auto&);

}  // namespace rlxc

// Lets every rlxc type that has a `to_string` stand in a format string.
template <rlxc::Printable T>
struct fmt::formatter<T> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(const T& value, format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};
