#include "import/openvino/layer.h"

#include "base/error.h"
#include "base/text.h"
#include "base/text_file.h"

namespace ingot::openvino {
namespace {

template <class Number>
Number parsed(std::optional<Number> number, std::string_view name, std::string_view text) {
  INGOT_CHECK(number, invalid_model, "the attribute {} holds '{}'", name, excerpt(text));
  return number.value_or(0);
}

}  // namespace

std::vector<std::string_view> list_entries(std::string_view text) {
  std::vector<std::string_view> entries;
  while (!trim(text).empty()) {
    size_t comma = text.find(',');
    while (comma != std::string_view::npos && comma > 0 && text[comma - 1] == '\\') comma = text.find(',', comma + 1);
    entries.push_back(trim(text.substr(0, comma)));
    text.remove_prefix(comma == std::string_view::npos ? text.size() : comma + 1);
  }
  return entries;
}

DType stored_type(std::string_view name) {
  using enum DType;
  static const std::map<std::string, DType> types = {
      {"f32", float32}, {"fp32", float32}, {"f16", float16},  {"fp16", float16},   {"bf16", bfloat16},
      {"f64", float64}, {"fp64", float64}, {"i4", int8},      {"u4", uint8},       {"i8", int8},
      {"u8", uint8},    {"i16", int16},    {"u16", uint16},   {"i32", int32},      {"u32", uint32},
      {"i64", int64},   {"u64", uint64},   {"bool", boolean}, {"boolean", boolean}};
  const auto found = types.find(lower_case(name));
  INGOT_CHECK(found != types.end(), unsupported, "the element type '{}' is unsupported", excerpt(name));
  return found->second;
}

int64_t Layer::opset() const {
  const std::string_view version = source_["version"];
  return version.starts_with("opset") ? parse_integer(version.substr(5)).value_or(0) : 0;
}

Value Layer::input(size_t position) const {
  INGOT_CHECK(position < inputs_.size(), invalid_model, "input {} is missing", position);
  return inputs_[position];
}

int64_t Layer::axis(size_t position) const {
  const Ints values = constants(position);
  INGOT_CHECK(values.size() == 1, invalid_model, "input {} must be one number", position);
  return values[0];
}

double Layer::number(size_t position) const {
  const Tensor value = input(position).constant();
  INGOT_CHECK(value.size() == 1, unsupported, "input {} must be one constant number", position);
  return to_doubles(value)[0];
}

std::string Layer::exact_text(std::string_view name) {
  read_.insert(name);
  return std::string(source_.child("data")[name]);
}

std::string Layer::text(std::string_view name, std::string_view fallback) {
  const std::string given = exact_text(name);
  return lower_case(given.empty() ? fallback : given);
}

bool Layer::flag(std::string_view name, bool fallback) {
  expect(name, {"true", "false", "1", "0"});
  const std::string given = text(name);
  return given.empty() ? fallback : given == "true" || given == "1";
}

int64_t Layer::integer(std::string_view name, int64_t fallback) {
  const Ints all = integers(name);
  return all.empty() ? fallback : all[0];
}

double Layer::real(std::string_view name, double fallback) {
  const Attributes::Reals all = reals(name);
  return all.empty() ? fallback : all[0];
}

Ints Layer::integers(std::string_view name) {
  const std::string list = text(name);
  Ints numbers;
  for (const std::string_view entry : list_entries(list)) numbers.push_back(parsed(parse_integer(entry), name, entry));
  return numbers;
}

Attributes::Reals Layer::reals(std::string_view name) {
  const std::string list = text(name);
  Attributes::Reals numbers;
  for (const std::string_view entry : list_entries(list))
    numbers.push_back(entry == "inf"    ? kInfinity
                      : entry == "-inf" ? -kInfinity
                                        : parsed(parse_real(entry), name, entry));
  return numbers;
}

void Layer::expect(std::string_view name, std::initializer_list<std::string_view> values) {
  const std::string given = text(name);
  INGOT_CHECK(given.empty() || std::ranges::count(values, given) > 0, unsupported, "{} = '{}' is unsupported", name,
              excerpt(given));
}

void Layer::expect_attributes_read() const {
  for (const auto& [name, value] : source_.child("data").attributes)
    INGOT_CHECK(read_.contains(name), unsupported, "the attribute '{}' is unsupported", excerpt(name));
}

}  // namespace ingot::openvino
