// The interpreter's rare cases, which are the same for every instruction set.
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "cpu/kernels/interpreter.h"

namespace ingot::cpu {
namespace {

float apply(Function function, float a, float b) {
  // clang-format off
  switch (function) {
    case Function::log: return std::log(a);
    case Function::sin: return std::sin(a);
    case Function::cos: return std::cos(a);
    case Function::tan: return std::tan(a);
    case Function::asin: return std::asin(a);
    case Function::acos: return std::acos(a);
    case Function::atan: return std::atan(a);
    case Function::sinh: return std::sinh(a);
    case Function::cosh: return std::cosh(a);
    case Function::asinh: return std::asinh(a);
    case Function::acosh: return std::acosh(a);
    case Function::atanh: return std::atanh(a);
    case Function::pow: return std::pow(a, b);
    case Function::fmod: return std::fmod(a, b);
    // clang-format on
    case Function::mod: {
      const float remainder = std::fmod(a, b);
      return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
    }
    default:
      fail(ErrorCode::internal, "{} cannot be part of an expression", info(function).identifier);
  }
}

}  // namespace

void convert_to_floats(DType dtype, const void* from, float* to, int64_t count) {
  visit_dtype(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert<float>(static_cast<const T*>(from)[i]);
  });
}

void convert_from_floats(DType dtype, const float* from, void* to, int64_t count) {
  visit_dtype(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) static_cast<T*>(to)[i] = convert<T>(from[i]);
  });
}

void apply_one_by_one(Function function, const float* a, const float* b, float* result, int64_t count) {
  for (int64_t i = 0; i < count; ++i) result[i] = apply(function, a[i], b[i]);
}

}  // namespace ingot::cpu
