#include "base/dtype.h"

#include <array>

#include "base/error.h"

namespace ingot {
namespace {

constexpr std::array<std::string_view, 13> kDTypeNames = {"float32", "float16", "bfloat16", "float64", "int8",
                                                          "uint8",   "int16",   "uint16",   "int32",   "uint32",
                                                          "int64",   "uint64",  "bool"};

}  // namespace

size_t size_of(DType dtype) {
  return visit_dtype(dtype, [](auto zero) { return sizeof(zero); });
}

std::string_view to_string(DType dtype) { return kDTypeNames.at(static_cast<size_t>(dtype)); }

DType parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kDTypeNames.size(); ++i) {
    if (kDTypeNames[i] == name) return static_cast<DType>(i);
  }
  fail(ErrorCode::invalid_argument, "'{}' is not an element type", name);
}

Half::Half(float value) {
  const auto all = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = all & 0x7fffffff;
  uint32_t result = 0;
  if (magnitude >= 0x47800000) {  // 65536 and up, or NaN
    result = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  } else if (magnitude < 0x38800000) {
    // Subnormal. Floats near 0.5 are 2^-24 apart, as these are, so the addition does the rounding.
    result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else {
    const uint32_t rebiased = magnitude - ((127 - 15) << 23);
    result = (rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13;
  }
  bits = static_cast<uint16_t>(result | ((all >> 16) & 0x8000));
}

Half::operator float() const {
  const uint32_t exponent = (bits >> 10) & 0x1f;
  const uint32_t mantissa = bits & 0x3ff;
  const float magnitude = exponent == 0
                              ? static_cast<float>(mantissa) * 0x1p-24F
                              : std::bit_cast<float>((exponent == 31 ? 255 : exponent + 112) << 23 | mantissa << 13);
  return bits & 0x8000 ? -magnitude : magnitude;
}

BFloat16::BFloat16(float value) {
  const auto all = std::bit_cast<uint32_t>(value);
  bits = static_cast<uint16_t>(std::isnan(value) ? (all >> 16) | 0x40 : (all + 0x7fff + ((all >> 16) & 1)) >> 16);
}

}  // namespace ingot
