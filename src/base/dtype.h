// Element types as C++ types.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

#include "ingot/tensor.h"

namespace ingot {

/// IEEE binary16 storage. Conversion rounds to nearest, ties to even.
struct Half {
  Half() = default;
  explicit Half(float value);
  explicit operator float() const;
  uint16_t bits;
};

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
  uint16_t bits;
};

template <class T>
inline constexpr bool kIsShortFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

constexpr bool is_float(DType dtype) { return dtype <= DType::float64; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }
constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_8bit(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }

/// The inverse of `to_string(DType)`.
DType parse_dtype(std::string_view name);

/// Calls `visit` with a zero of the C++ type that stores `dtype`.
template <class Visit>
decltype(auto) visit_dtype(DType dtype, Visit&& visit) {
  // clang-format off
  switch (dtype) {
    case DType::float32: return visit(float{});
    case DType::float16: return visit(Half{});
    case DType::bfloat16: return visit(BFloat16{});
    case DType::float64: return visit(double{});
    case DType::int8: return visit(int8_t{});
    case DType::uint8: return visit(uint8_t{});
    case DType::int16: return visit(int16_t{});
    case DType::uint16: return visit(uint16_t{});
    case DType::int32: return visit(int32_t{});
    case DType::uint32: return visit(uint32_t{});
    case DType::int64: return visit(int64_t{});
    case DType::uint64: return visit(uint64_t{});
    case DType::boolean: break;
  }
  // clang-format on
  return visit(bool{});
}

/// The rule of `Tensor::cast` for one element. Integers narrow by wrapping.
template <class To, class From>
To convert(From value) {
  if constexpr (kIsShortFloat<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (kIsShortFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
    if (value >= static_cast<From>(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
    return static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace ingot
