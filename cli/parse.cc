#include "parse.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <filesystem>
#include <optional>

#include "ingot/error.h"

namespace ingot::cli {
namespace {

[[noreturn]] void refuse(std::string_view text, std::string_view expected) {
  throw Error(ErrorCode::invalid_argument, fmt::format("'{}' is not {}", text, expected));
}

template <class T>
std::optional<T> number_in(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find_first_of(separators);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

}  // namespace

int64_t parse_count(std::string_view text, int64_t least, int64_t most) {
  const std::optional<int64_t> value = number_in<int64_t>(text);
  if (!value || *value < least || *value > most) refuse(text, fmt::format("a whole number from {} to {}", least, most));
  return *value;
}

double parse_number(std::string_view text) {
  const size_t bar = text.find('/');
  const double divisor = bar == std::string_view::npos ? 1 : number_in<double>(text.substr(bar + 1)).value_or(NAN);
  const double value = number_in<double>(text.substr(0, bar)).value_or(NAN) / divisor;
  if (!(std::abs(value) <= std::numeric_limits<float>::max())) refuse(text, "a number");
  return value;
}

double parse_number(std::string_view text, double least, double most) {
  const double value = parse_number(text);
  if (value < least || value > most) refuse(text, fmt::format("between {} and {}", least, most));
  return value;
}

std::vector<float> parse_numbers(std::string_view text) {
  std::vector<float> values;
  for (const std::string_view part : split(text, ",")) values.push_back(static_cast<float>(parse_number(part)));
  return values;
}

int64_t parse_size(std::string_view text) {
  const std::string lower = lower_case(text);
  std::string_view digits = lower;
  if (digits.ends_with('b')) digits.remove_suffix(digits.ends_with("ib") ? 2 : 1);
  const size_t unit = digits.empty() ? std::string_view::npos : std::string_view("kmgt").find(digits.back());
  const int power = unit == std::string_view::npos ? 0 : static_cast<int>(unit) + 1;
  if (power > 0) digits.remove_suffix(1);
  const double size = std::ldexp(number_in<double>(digits).value_or(NAN), 10 * power);
  if (!(size >= 0 && size < 0x1p63)) refuse(text, "a size such as 512M or 1.5G");
  return static_cast<int64_t>(std::ceil(size));
}

std::pair<std::string, Shape> parse_named_shape(std::string_view text) {
  const size_t equals = text.rfind('=');
  const bool named = equals != std::string_view::npos;
  const std::string_view sizes = named ? text.substr(equals + 1) : text;
  Shape shape;
  if (!sizes.empty()) {
    for (const std::string_view part : split(sizes, "xX,")) {
      const std::optional<int64_t> size = part == "?" ? kFree : number_in<int64_t>(part);
      if (!size || *size < kFree) refuse(text, "a shape such as NAME=1x3x224x224");
      shape.push_back(*size);
    }
  }
  return {std::string(named ? text.substr(0, equals) : ""), shape};
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string extension_of(const std::string& path) {
  return lower_case(std::filesystem::path(path).extension().string());
}

}  // namespace ingot::cli
