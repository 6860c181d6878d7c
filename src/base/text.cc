#include "base/text.h"

#include <fmt/core.h>

namespace ingot {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::string format_bytes(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 0x1p30) return fmt::format("{:.2f} GiB", size / 0x1p30);
  if (size >= 0x1p20) return fmt::format("{:.1f} MiB", size / 0x1p20);
  if (size >= 0x1p10) return fmt::format("{:.1f} KiB", size / 0x1p10);
  return fmt::format("{} bytes", bytes);
}

}  // namespace ingot
