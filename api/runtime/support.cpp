#include "api/runtime/support.h"

#include <ranges>

namespace rlxc::api {
namespace {

thread_local std::string last_error;

std::vector<std::string> split(std::string_view list) {
  std::vector<std::string> items;
  for (const auto item : std::views::split(list, ',')) items.emplace_back(item.begin(), item.end());
  return items;
}

std::pair<std::string, Range> parse_dim(std::string_view text) {
  const std::string_view numbers = text.substr(text.rfind('=') + 1);
  const size_t dots = numbers.find("..");
  const std::string_view high = dots == std::string_view::npos ? numbers : numbers.substr(dots + 2);
  return {std::string(text.substr(0, text.rfind('='))),
          {parse_number(numbers.substr(0, dots), 0, INT32_MAX), parse_number(high, 0, INT32_MAX)}};
}

}  // namespace

rlxc_status guard(const std::function<void()>& action) noexcept try {
  action();
  return RLXC_OK;
} catch (const Error& error) {
  last_error = error.what();
  return dynamic_cast<const DeviceError*>(&error) ? RLXC_NO_DEVICE : RLXC_BAD_INPUT;
} catch (const std::exception& error) {
  last_error = Error("{}", error.what()).fix("check the arguments, and report this if they are sound").what();
  return RLXC_BAD_INPUT;
}

std::pair<std::string_view, std::string_view> split_option(std::string_view option) {
  const std::string_view key = option.substr(0, option.find('='));
  return {key, option.substr(std::min(key.size() + 1, option.size()))};
}

Settings::Settings(rlxc_options options) {
  for (; options && *options; ++options) {
    const std::string_view option = *options;
    const auto [key, value] = split_option(option);
    // clang-format off
    if (key == "target") targets = split(value);
    else if (key == "arch") archs = split(value);
    else if (key == "device") device = parse_number(value, 0, INT32_MAX);
    else if (key == "threads") threads = parse_number(value, 1, 256);
    else if (key == "cache-dir") cache_dir = value;
    else if (key == "precision") precision = value;
    else if (key == "quantize") quantize = value;
    else if (key == "weights") weights = value;
    else if (key == "kernel") kernel_paths.emplace_back(value);
    else if (key == "kernel-text") kernel_texts.emplace_back(value);
    else if (key == "dim") dims.insert(parse_dim(value));
    else if (option == "no-fallback") no_fallback = true;
    else if (option == "no-verify") no_verify = true;
    else if (option == "no-cache") no_cache = true;
    else throw Error("{} is not an option", quote(option)).fix("use one that rlxc.h lists");
    // clang-format on
  }
  warn = [all = warnings](const std::string& text) { *all += text + "\n"; };
  check();
}

}  // namespace rlxc::api

const char* rlxc_version() { return RLXC_VERSION; }

const char* rlxc_last_error() { return rlxc::api::last_error.c_str(); }
