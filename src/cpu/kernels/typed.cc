#include "cpu/kernels/typed.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtype.h"
#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/typed.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Formulas {
  /// Integers wrap.
  using Ring = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

  static HWY_INLINE T rest(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }

  template <Function kFunction>
  static HWY_INLINE auto apply(T a, T b) {
    using enum Function;
    if constexpr (kFunction == add) return static_cast<T>(Ring(a) + Ring(b));
    if constexpr (kFunction == sub) return static_cast<T>(Ring(a) - Ring(b));
    if constexpr (kFunction == mul) return static_cast<T>(Ring(a) * Ring(b));
    if constexpr (kFunction == neg) return static_cast<T>(-Ring(a));
    if constexpr (kFunction == min) return b < a || std::isnan(b) ? b : a;
    if constexpr (kFunction == max) return b > a || std::isnan(b) ? b : a;
    if constexpr (kFunction == equal) return static_cast<uint8_t>(a == b);
    if constexpr (kFunction == less) return static_cast<uint8_t>(a < b);
    if constexpr (kFunction == less_or_equal) return static_cast<uint8_t>(a <= b);
    if constexpr (kFunction == logical_not) return static_cast<uint8_t>(a == 0);
    if constexpr (kFunction == bit_and) return static_cast<T>(a & b);
    if constexpr (kFunction == bit_or) return static_cast<T>(a | b);
    if constexpr (kFunction == bit_xor) return static_cast<T>(a ^ b);
    if constexpr (kFunction == fmod) return rest(a, b);
    if constexpr (kFunction == mod) {
      const T remainder = rest(a, b);
      return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
    }
    // In doubles, which have vector instructions, and are exact enough to keep the whole part.
    if constexpr (kFunction == div && std::is_same_v<T, int32_t>) {
      const T quotient = static_cast<T>(static_cast<double>(a) / (b + 2 * T{b == 0 || b == -1}));
      return static_cast<T>((b == -1 ? -Ring(a) : Ring(quotient)) & -Ring(b != 0));
    }
    if constexpr (kFunction == div && std::is_same_v<T, int64_t>)
      return b == 0 ? 0 : b == -1 ? static_cast<T>(-Ring(a)) : a / b;
    if constexpr (kFunction == div && !std::is_integral_v<T>) return a / b;
  }

  template <Function kFunction>
  static void map(const void* const* arguments, void* result, int64_t count) {
    const auto* a = static_cast<const T*>(arguments[0]);
    const auto* b = static_cast<const T*>(arguments[info(kFunction).arity - 1]);
    auto* y = static_cast<decltype(apply<kFunction>(0, 0))*>(result);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) y[i] = apply<kFunction>(a[i], b[i]);
  }

  static void select(const void* const* arguments, void* result, int64_t count) {
    const auto* condition = static_cast<const uint8_t*>(arguments[0]);
    const auto* a = static_cast<const T*>(arguments[1]);
    const auto* b = static_cast<const T*>(arguments[2]);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const T first = a[i];
      const T second = b[i];
      static_cast<T*>(result)[i] = condition[i] ? first : second;
    }
  }

  template <class To>
  static void cast(const void* const* arguments, void* result, int64_t count) {
    const auto* a = static_cast<const T*>(arguments[0]);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = convert<To>(a[i]);
  }

  template <Function... kFunctions>
  static TypedMap among(Function function) {
    TypedMap found = nullptr;
    ((found = function == kFunctions ? map<kFunctions> : found), ...);
    return found;
  }

  static TypedMap find(Function function, DType result) {
    using enum Function;
    if (function == Function::cast) {
      if (result == DType::float64) return Formulas::cast<double>;
      return result == DType::int32   ? Formulas::cast<int32_t>
             : result == DType::int64 ? Formulas::cast<int64_t>
                                      : nullptr;
    }
    if (function == where) return select;
    if constexpr (std::is_integral_v<T>) {
      if (const TypedMap found = among<mod, fmod, bit_and, bit_or, bit_xor>(function)) return found;
    }
    return among<add, sub, mul, div, neg, min, max, equal, less, less_or_equal>(function);
  }
};

TypedMap find_map(Function function, DType dtype, DType result) {
  using enum Function;
  if (dtype == DType::boolean) return Formulas<uint8_t>::among<bit_and, bit_or, bit_xor, logical_not>(function);
  if (dtype == DType::int32) return Formulas<int32_t>::find(function, result);
  if (dtype == DType::int64) return Formulas<int64_t>::find(function, result);
  return dtype == DType::float64 ? Formulas<double>::find(function, result) : nullptr;
}

template <class T, class Total>
void running_sum(const void* input, void* output, int64_t length, int64_t step, int64_t columns, bool exclusive) {
  constexpr int64_t kChunk = 256;
  const auto* x = static_cast<const T*>(input);
  auto* y = static_cast<T*>(output);
  if (columns == 1) {
    Total total = 0;
    for (int64_t at = 0; at != length * step; at += step) {
      const Total before = std::exchange(total, total + x[at]);
      y[at] = static_cast<T>(exclusive ? before : total);
    }
    return;
  }
  for (int64_t first = 0; first < columns; first += kChunk) {
    const int64_t count = std::min(kChunk, columns - first);
    Total totals[kChunk];
    std::fill_n(totals, count, 0);
    if (exclusive) std::fill_n(y + first, count, 0);
    for (int64_t row = 0; row < length - (exclusive ? 1 : 0); ++row) {
      const T* from = x + row * step + first;
      T* to = y + (row + (exclusive ? 1 : 0)) * step + first;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(totals[i] += from[i]);
    }
  }
}

RunningSum find_running_sum(DType dtype) {
  if (dtype == DType::float32) return running_sum<float, double>;
  return dtype == DType::int64   ? running_sum<uint64_t, uint64_t>
         : dtype == DType::int32 ? running_sum<uint32_t, uint32_t>
                                 : nullptr;
}

template <int kRows>
void multiply_tile(const double* a, int64_t a_pitch, const double* panel, int64_t depth, double* c, int64_t c_pitch,
                   int64_t columns, bool adds) {
  const hn::ScalableTag<double> tag;
  constexpr int64_t kWidth = kLanes / 2;
  hn::Vec<decltype(tag)> sums[2 * kRows];
  INGOT_UNROLL
  for (int i = 0; i < 2 * kRows; ++i) sums[i] = hn::Zero(tag);
  for (int64_t k = 0; k < depth; ++k, panel += kLanes) {
    INGOT_UNROLL
    for (int i = 0; i < 2 * kRows; ++i)
      sums[i] = hn::MulAdd(hn::Set(tag, a[i / 2 * a_pitch + k]), hn::LoadU(tag, panel + i % 2 * kWidth), sums[i]);
  }
  INGOT_UNROLL
  for (int i = 0; i < 2 * kRows; ++i) {
    const int64_t count = columns - i % 2 * kWidth;
    if (count <= 0) continue;
    double* to = c + i / 2 * c_pitch + i % 2 * kWidth;
    if (HWY_LIKELY(count >= kWidth)) {
      hn::StoreU(adds ? sums[i] + hn::LoadU(tag, to) : sums[i], tag, to);
    } else {
      store_first(adds ? sums[i] + load_first(tag, to, count) : sums[i], tag, to, count);
    }
  }
}

/// Each part of b is copied into a panel first, since its rows may all fall in a few sets of the cache.
void multiply(const double* a, const double* b, double* c, int64_t rows, int64_t depth, int64_t columns) {
  constexpr int64_t kMostDepth = 2048 / kLanes;
  alignas(64) double panel[kMostDepth * kLanes];
  for (int64_t first = 0; first < depth; first += kMostDepth) {
    const int64_t part = std::min(kMostDepth, depth - first);
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int64_t width = std::min(kLanes, columns - column);
      for (int64_t k = 0; k < part; ++k) {
        const double* from = b + (first + k) * columns + column;
        if (width == kLanes) {
          std::memcpy(panel + k * kLanes, from, kLanes * sizeof(double));
        } else {
          std::fill(std::copy_n(from, width, panel + k * kLanes), panel + (k + 1) * kLanes, 0.0);
        }
      }
      for (int64_t row = 0; row < rows;) {
        const int64_t count = rows - row >= 6 ? 6 : rows - row >= 4 ? 4 : 1;
        const auto tile = count == 6 ? multiply_tile<6> : count == 4 ? multiply_tile<4> : multiply_tile<1>;
        tile(a + row * depth + first, depth, panel, part, c + row * columns + column, columns, width, first > 0);
        row += count;
      }
    }
  }
}

constexpr TypedKernels kTypedKernels = {find_map, find_running_sum, multiply};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

const TypedKernels& typed_kernels(Isa isa) { return INGOT_FOR_ISA(isa, kTypedKernels); }

}  // namespace ingot::cpu
#endif
