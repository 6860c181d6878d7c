#include "cpu/kernels/interpreter.h"

#include <utility>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/interpreter.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// All registers together stay in the first-level cache.
constexpr int64_t kRegisterFile = Program::kMostRegisters * 16;
constexpr int64_t kLargestRegister = 512;

/// The part of a block that the registers hold: `rows` runs of `width` floats, of which `columns` count.
struct Chunk {
  int64_t row, rows, column, columns, width;
};

template <class T>
HWY_INLINE void load_rows(const T* from, int64_t pitch, float* to, const Chunk& chunk) {
  for (int64_t row = 0; row < chunk.rows; ++row, from += pitch, to += chunk.width) {
    int64_t i = 0;
    for (; i + kLanes <= chunk.columns; i += kLanes) store(load(from + i), to + i);
    if (i < chunk.columns) store(load(from + i, chunk.columns - i), to + i);
  }
}

void load_chunk(DType dtype, const void* base, int64_t offset, int64_t pitch, float* to, const Chunk chunk) {
  switch (dtype) {
    case DType::float32:
      return load_rows(static_cast<const float*>(base) + offset, pitch, to, chunk);
    case DType::int32:
      return load_rows(static_cast<const int32_t*>(base) + offset, pitch, to, chunk);
    case DType::int8:
      return load_rows(static_cast<const int8_t*>(base) + offset, pitch, to, chunk);
    case DType::uint8:
    case DType::boolean:
      return load_rows(static_cast<const uint8_t*>(base) + offset, pitch, to, chunk);
    default:
      for (int64_t row = 0; row < chunk.rows; ++row, to += chunk.width) {
        store(splat(0), to + chunk.width - kLanes);
        convert_to_floats(dtype, static_cast<const char*>(base) + (offset + row * pitch) * size_of(dtype), to,
                          chunk.columns);
      }
  }
}

template <class T>
HWY_INLINE void store_rows(const float* from, T* to, int64_t pitch, const Chunk& chunk) {
  for (int64_t row = 0; row < chunk.rows; ++row, from += chunk.width, to += pitch) {
    int64_t i = 0;
    for (; i + kLanes <= chunk.columns; i += kLanes) store(load(from + i), to + i);
    if (i < chunk.columns) store(load(from + i), to + i, chunk.columns - i);
  }
}

void store_chunk(const Program& program, const float* from, void* base, int64_t offset, int64_t pitch,
                 const Chunk chunk) {
  const DType dtype = program.result_type;
  if (dtype == DType::float32) return store_rows(from, static_cast<float*>(base) + offset, pitch, chunk);
  if (program.result_fits && dtype == DType::int8) {
    return store_rows(from, static_cast<int8_t*>(base) + offset, pitch, chunk);
  }
  if (program.result_fits && (dtype == DType::uint8 || dtype == DType::boolean)) {
    return store_rows(from, static_cast<uint8_t*>(base) + offset, pitch, chunk);
  }
  for (int64_t row = 0; row < chunk.rows; ++row, from += chunk.width) {
    convert_from_floats(dtype, from, static_cast<char*>(base) + (offset + row * pitch) * size_of(dtype), chunk.columns);
  }
}

HWY_INLINE void fill(float* to, int64_t count, float value) {
  for (int64_t i = 0; i < count; i += kLanes) store(splat(value), to + i);
}

void load_operand(DType dtype, const OperandAccess& access, const void* base, float* to, Chunk chunk) {
  // Rows are evenly spaced until the fastest term, the first, takes its next value or wraps.
  for (const int64_t end = chunk.row + chunk.rows; chunk.row < end; chunk.row += chunk.rows) {
    int64_t offset = access.varies_by_column ? chunk.column : 0;
    int64_t pitch = 0;
    chunk.rows = end - chunk.row;
    for (const auto& [divisor, size, stride] : access.terms) offset += chunk.row / divisor % size * stride;
    if (!access.terms.empty()) {
      const auto& [divisor, size, stride] = access.terms.front();
      const int64_t period = divisor == 1 ? size : divisor;
      chunk.rows = std::min(chunk.rows, period - chunk.row % period);
      if (divisor == 1) pitch = stride;
    }
    if (access.varies_by_column) {
      load_chunk(dtype, base, offset, pitch, to, chunk);
    } else {
      load_chunk(dtype, base, offset, pitch, to, {.rows = chunk.rows, .columns = 1, .width = chunk.width});
      for (int64_t row = 0; row < chunk.rows; ++row) fill(to + row * chunk.width, chunk.width, to[row * chunk.width]);
    }
    to += chunk.rows * chunk.width;
  }
}

HWY_INLINE Floats truth(hn::Mask<hn::ScalableTag<float>> mask) { return hn::IfThenElseZero(mask, splat(1)); }
HWY_INLINE Floats is_nonzero(Floats x) { return truth(hn::Not(x == splat(0))); }

HWY_INLINE Floats quantize(Floats x, Floats scale, Floats zero_point, DType dtype) {
  const float low = dtype == DType::int8 ? -128 : 0;
  const Floats steps = hn::Round(x / scale);
  return clamp(hn::IfThenElseZero(steps == steps, steps) + zero_point, splat(low), splat(low + 255));
}

void compute(const Operation& operation, float* registers, int64_t stride, int64_t count) {
  const float* first = registers + operation.arguments[0] * stride;
  const float* second = registers + operation.arguments[1] * stride;
  const float* third = registers + operation.arguments[2] * stride;
  float* result = registers + operation.result * stride;
  const Floats alpha = splat(operation.alpha);
  const Floats beta = splat(operation.beta);
  const Floats zero = splat(0);
  const DType dtype = operation.dtype;

#define INGOT_CASE(name, value)                           \
  case Function::name:                                    \
    for (int64_t i = 0; i < count; i += kLanes) {         \
      [[maybe_unused]] const Floats a = load(first + i);  \
      [[maybe_unused]] const Floats b = load(second + i); \
      store(value, result + i);                           \
    }                                                     \
    return;

  switch (operation.function) {
    INGOT_CASE(literal, alpha)
    INGOT_CASE(abs, hn::Abs(a))
    INGOT_CASE(neg, hn::Neg(a))
    INGOT_CASE(sign, hn::IfThenElse(a == a, truth(a > zero) - truth(a < zero), a))
    INGOT_CASE(floor, hn::Floor(a))
    INGOT_CASE(ceil, hn::Ceil(a))
    INGOT_CASE(round, hn::Round(a))
    INGOT_CASE(sqrt, hn::Sqrt(a))
    INGOT_CASE(reciprocal, splat(1) / a)
    INGOT_CASE(exp, exp(a))
    INGOT_CASE(tanh, tanh(a))
    INGOT_CASE(erf, erf(a))
    INGOT_CASE(sigmoid, sigmoid(a))
    INGOT_CASE(relu, at_least(a, zero))
    INGOT_CASE(leaky_relu, hn::IfThenElse(a < zero, a * alpha, a))
    INGOT_CASE(elu, hn::IfThenElse(a < zero, expm1(a) * alpha, a))
    INGOT_CASE(clip, clamp(a, alpha, beta))
    INGOT_CASE(hard_sigmoid, clamp(a * alpha + beta, zero, splat(1)))
    INGOT_CASE(gelu, gelu(a))
    INGOT_CASE(gelu_tanh, gelu_tanh(a))
    INGOT_CASE(logical_not, truth(a == zero))
    INGOT_CASE(is_nan, truth(hn::Not(a == a)))
    INGOT_CASE(cast, is_nonzero(a))  // To bool. Other casts are made by loads and stores.
    INGOT_CASE(add, a + b)
    INGOT_CASE(sub, a - b)
    INGOT_CASE(mul, hn::Mul(a, b))
    INGOT_CASE(div, a / b)
    INGOT_CASE(min, smaller(a, b))
    INGOT_CASE(max, larger(a, b))
    INGOT_CASE(prelu, hn::IfThenElse(a < zero, a * b, a))
    INGOT_CASE(equal, truth(a == b))
    INGOT_CASE(less, truth(a < b))
    INGOT_CASE(less_or_equal, truth(a <= b))
    INGOT_CASE(bit_and, hn::And(a, b))
    INGOT_CASE(bit_or, hn::Or(a, b))
    INGOT_CASE(bit_xor, hn::Xor(a, b))
    INGOT_CASE(where, hn::IfThenElse(a == zero, load(third + i), b))
    INGOT_CASE(quantize, quantize(a, alpha, beta, dtype))
    INGOT_CASE(dequantize, (a - beta) * alpha)
    default:
      apply_one_by_one(operation.function, first, second, result, count);
  }
#undef INGOT_CASE
}

void interpret(const Program& program, std::byte* const* addresses, const Block& given) {
  Block block = given;
  if (block.columns == program.flat_columns && block.output_pitch == block.columns &&
      (!block.accumulator || block.accumulator_pitch == block.columns)) {
    block.columns *= std::exchange(block.rows, 1);
  }
  alignas(64) float registers[kRegisterFile];
  const int64_t stride = std::min(kLargestRegister, kRegisterFile / program.registers / kLanes * kLanes);
  for (int64_t column = 0; column < block.columns; column += stride) {
    Chunk chunk{.column = block.column + column, .columns = std::min(stride, block.columns - column)};
    chunk.width = (chunk.columns + kLanes - 1) / kLanes * kLanes;
    const int64_t most_rows = stride / chunk.width;
    for (int64_t row = 0; row < block.rows; row += most_rows) {
      chunk.row = block.row + row;
      chunk.rows = std::min(most_rows, block.rows - row);
      for (size_t i = row == 0 ? 0 : program.row_invariant_count; i < program.operations.size(); ++i) {
        const Operation& operation = program.operations[i];
        float* result = registers + operation.result * stride;
        if (operation.function == Function::accumulator) {
          load_chunk(operation.dtype, block.accumulator, row * block.accumulator_pitch + column,
                     block.accumulator_pitch, result, chunk);
        } else if (operation.function == Function::operand) {
          const OperandAccess& access = program.operands[operation.arguments[0]];
          load_operand(operation.dtype, access, addresses[access.slot], result, chunk);
        } else {
          compute(operation, registers, stride, chunk.rows * chunk.width);
        }
      }
      store_chunk(program, registers + program.result * stride, block.output, row * block.output_pitch + column,
                  block.output_pitch, chunk);
    }
  }
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

Interpreter interpreter(Isa isa) { return INGOT_FOR_ISA(isa, interpret); }

}  // namespace ingot::cpu
#endif
