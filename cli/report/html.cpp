#include "cli/report/html.h"

#include "cli/common/output.h"

namespace rlxc::cli {

std::string escaped(std::string_view text) {
  const std::string valid = Json::parse(json_text(std::string(text)));
  std::string html;
  for (const char c : valid) {
    if (c == '<' || c == '>' || c == '&' || c == '"' || c == '\'') {
      html += fmt::format("&#{};", static_cast<int>(c));
    } else if ((static_cast<uint8_t>(c) < ' ' && c != '\n' && c != '\t') || c == 0x7f) {
      html += "&#xfffd;";
    } else {
      html += c;
    }
  }
  return html;
}

std::string bytes_text(double bytes) {
  int power = 0;
  for (; bytes >= 1000 && power < 4; ++power) bytes /= 1000;
  return power == 0 ? fmt::format("{:.0f} B", bytes) : fmt::format("{} {}B", figure_text(bytes), " kMGT"[power]);
}

std::string figure_text(double value) {
  return fmt::format("{:.{}f}", value, value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3);
}

}  // namespace rlxc::cli
