#include "ops/rules.h"

#include <algorithm>

#include "base/text.h"

namespace ingot {

DType common_dtype(const OpQuery& query, size_t first) {
  for (size_t i = first + 1; i < query.count(); ++i) {
    INGOT_CHECK(!query.has(i) || query.dtype(i) == query.dtype(first), invalid_argument,
                "input {} is {}, but input {} is {}", first, to_string(query.dtype(first)), i,
                to_string(query.dtype(i)));
  }
  return query.dtype(first);
}

DTypes same_float_type(const OpQuery& query) {
  expect_float(query, 0, "the input");
  return {common_dtype(query)};
}

Shapes same_shape(const OpQuery& query) { return {query.shape(0)}; }

void expect_dtype(const OpQuery& query, size_t input, DType dtype, std::string_view role) {
  INGOT_CHECK(!query.has(input) || query.dtype(input) == dtype, invalid_argument, "{} must be {}, not {}", role,
              to_string(dtype), to_string(query.dtype(input)));
}

void expect_float(const OpQuery& query, size_t input, std::string_view role) {
  INGOT_CHECK(!query.has(input) || is_float(query.dtype(input)), invalid_argument, "{} must be of a float type, not {}",
              role, to_string(query.dtype(input)));
}

void expect_indices(const OpQuery& query, size_t input, std::string_view role) {
  INGOT_CHECK(!query.has(input) || query.dtype(input) == DType::int64 || query.dtype(input) == DType::int32,
              invalid_argument, "{} must be int32 or int64, not {}", role, to_string(query.dtype(input)));
}

void expect_one_element(const OpQuery& query, size_t input, std::string_view role) {
  INGOT_CHECK(!query.has(input) || sizes_agree(element_count(query.shape(input)), 1), invalid_argument,
              "{} must be a single value, but has shape {}", role, to_string(query.shape(input)));
}

void expect_per_channel(const OpQuery& query, size_t input, int64_t channels, std::string_view role) {
  INGOT_CHECK(!query.has(input) || fits(query.shape(input), {channels}), invalid_argument,
              "{} must have shape {}, one value per channel, but has {}", role, to_string(Shape{channels}),
              to_string(query.shape(input)));
}

void expect_one_or_per_channel(const OpQuery& query, size_t input, int64_t channels, std::string_view role) {
  if (query.has(input) && element_count(query.shape(input)) != 1) expect_per_channel(query, input, channels, role);
}

DTypes integer_product_type(const OpQuery& query) {
  for (size_t i = 0; i < 2; ++i) {
    INGOT_CHECK(is_8bit(query.dtype(i)), invalid_argument, "input {} must be int8 or uint8, not {}", i,
                to_string(query.dtype(i)));
    expect_dtype(query, i + 2, query.dtype(i), fmt::format("the zero point of input {}", i));
  }
  return {DType::int32};
}

bool are_constants(const OpQuery& query, size_t first) {
  for (size_t i = first; i < query.count(); ++i) {
    if (query.has(i) && !query.value(i)) return false;
  }
  return true;
}

bool all_known(const Ints& values) { return std::find(values.begin(), values.end(), kUnknownElement) == values.end(); }

std::vector<bool> axis_set(const Ints& axes, int rank) {
  std::vector<bool> listed(rank);
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, rank);
    INGOT_CHECK(!listed[axis], invalid_argument, "axis {} is listed twice", axis);
    listed[axis] = true;
  }
  return listed;
}

int choice(const Attributes& attributes, std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string& text = attributes.text(name);
  const auto* found = std::find(choices.begin(), choices.end(), text);
  INGOT_CHECK(found != choices.end(), invalid_argument, "{} is '{}', but must be one of: {}", name, text,
              join({choices.begin(), choices.end()}, ", "));
  return static_cast<int>(found - choices.begin());
}

}  // namespace ingot
