#include "cpu/kernels/interpreter.h"

#include <utility>

#include <cfloat>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/interpreter.cc"
#include <hwy/foreach_target.h>

// Apart, since it must follow the line above.
#include <hwy/contrib/math/math-inl.h>

#include "cpu/kernels/math-inl.h"
#include "cpu/kernels/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// All registers together stay in the first-level cache.
constexpr int64_t kRegisterFile = Program::kMostRegisters * 16;
constexpr int64_t kLargestRegister = 1024;

/// The part of a block that the registers hold. They hold it without gaps between its rows.
struct Chunk {
  int64_t row, rows, column, columns;
};

/// Where a value's rows are: in its register, or still in the memory that it comes from.
struct View {
  const float* data;
  int64_t pitch;
  int64_t short_mask;  ///< All ones if a row is one vector, which serves all its columns.

  int64_t column_mask() const { return ~short_mask; }
  bool joins_rows(int64_t columns) const { return pitch == (columns & column_mask()); }
};

template <class From, class To>
HWY_INLINE void convert_rows(const From* from, int64_t from_pitch, To* to, int64_t to_pitch, int64_t rows,
                             int64_t columns) {
  for (; rows > 0; --rows, from += from_pitch, to += to_pitch) {
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) store(load(from + i), to + i);
    if (i < columns) store(load(from + i, columns - i), to + i, columns - i);
  }
}

void load_rows(DType dtype, const void* base, int64_t offset, int64_t pitch, float* to, int64_t rows, int64_t columns) {
  switch (dtype) {
    case DType::float32:
      return convert_rows(static_cast<const float*>(base) + offset, pitch, to, columns, rows, columns);
    case DType::int32:
      return convert_rows(static_cast<const int32_t*>(base) + offset, pitch, to, columns, rows, columns);
    case DType::int8:
      return convert_rows(static_cast<const int8_t*>(base) + offset, pitch, to, columns, rows, columns);
    case DType::uint8:
    case DType::boolean:
      return convert_rows(static_cast<const uint8_t*>(base) + offset, pitch, to, columns, rows, columns);
    default:
      for (int64_t row = 0; row < rows; ++row, to += columns) {
        convert_to_floats(dtype, static_cast<const char*>(base) + (offset + row * pitch) * size_of(dtype), to, columns);
      }
  }
}

/// Casts as `Tensor::cast` does, to bytes or int32. With `kFits`, the values are known to be ones that `To` holds.
template <bool kFits = false, class To>
void cast_rows(View from, To* to, int64_t pitch, const Chunk& chunk) {
  // The largest float below 2^31.
  constexpr float kHighest = sizeof(To) == 1 ? hwy::LimitsMax<To>() : 2147483520.0F;
  const auto steps = [&](Floats x) HWY_ATTR {
    if constexpr (kFits) return nearest(x);
    const Floats bounded = clamp(hn::IfThenElseZero(x == x, x), splat(hwy::LimitsMin<To>()), splat(kHighest));
    const Int32s whole = nearest(hn::Trunc(bounded));
    return sizeof(To) == 1 ? whole
                           : hn::IfThenElse(hn::RebindMask(kI32, x > splat(kHighest)), hn::Set(kI32, INT32_MAX), whole);
  };
  const bool is_dense = from.pitch == chunk.columns && pitch == chunk.columns;
  const int64_t columns = is_dense ? chunk.rows * chunk.columns : chunk.columns;
  for (int64_t row = 0; row < (is_dense ? 1 : chunk.rows); ++row, from.data += from.pitch, to += pitch) {
    int64_t i = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    if constexpr (sizeof(To) == 1) {
      for (; i + 4 * kLanes <= columns; i += 4 * kLanes) {
        Int32s four[4];
        INGOT_UNROLL
        for (int v = 0; v < 4; ++v) four[v] = steps(load(from.data + i + v * kLanes));
        hn::StoreU(pack_four<To>(four, false, four[0]), hn::ScalableTag<To>(), to + i);
      }
    }
#endif
    for (; i < columns; i += kLanes) {
      if constexpr (sizeof(To) == 1) {
        store_bytes(steps(load(from.data + i, columns - i)), to + i, columns - i);
      } else {
        store_lanes(steps(load(from.data + i, columns - i)), to + i, columns - i);
      }
    }
  }
}

void store_result(const Program& program, View from, void* base, int64_t offset, int64_t pitch, const Chunk& chunk) {
  const DType dtype = program.result_type;
  if (dtype == DType::float32)
    return convert_rows(from.data, from.pitch, static_cast<float*>(base) + offset, pitch, chunk.rows, chunk.columns);
  if (program.result_fits && dtype == DType::int8)
    return cast_rows<true>(from, static_cast<int8_t*>(base) + offset, pitch, chunk);
  if (program.result_fits && (dtype == DType::uint8 || dtype == DType::boolean))
    return cast_rows<true>(from, static_cast<uint8_t*>(base) + offset, pitch, chunk);
  if (dtype == DType::int8) return cast_rows(from, static_cast<int8_t*>(base) + offset, pitch, chunk);
  if (dtype == DType::int32) return cast_rows(from, static_cast<int32_t*>(base) + offset, pitch, chunk);
  if (dtype == DType::uint8) return cast_rows(from, static_cast<uint8_t*>(base) + offset, pitch, chunk);
  for (int64_t row = 0; row < chunk.rows; ++row, from.data += from.pitch) {
    void* to = static_cast<char*>(base) + (offset + row * pitch) * size_of(dtype);
    int64_t done = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    const hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> halves;
    for (; dtype == DType::float16 && done + kLanes <= chunk.columns; done += kLanes)
      hn::StoreU(hn::DemoteTo(halves, load(from.data + done)), halves, static_cast<hwy::float16_t*>(to) + done);
#endif
    convert_from_floats(dtype, from.data + done, static_cast<char*>(to) + done * size_of(dtype), chunk.columns - done);
  }
}

/// Loads the operand into `to`, unless it can be read where it is.
View view_operand(const Operation& operation, const OperandAccess& access, const void* base, float* to,
                  const Chunk& chunk) {
  const DType dtype = operation.dtype;
  // Short rows are quicker laid end to end.
  const bool is_short = operation.stays_short && chunk.columns >= 16 * kLanes;
  const int64_t columns = is_short ? kLanes : chunk.columns;
  // Rows are evenly spaced until the fastest term, the first, takes its next value or wraps.
  for (int64_t done = 0, rows = 0; done < chunk.rows; done += rows) {
    const int64_t row = chunk.row + done;
    int64_t offset = access.varies_by_column ? chunk.column : 0;
    int64_t pitch = 0;
    rows = chunk.rows - done;
    for (const auto& [divisor, size, stride] : access.terms) offset += row / divisor % size * stride;
    if (!access.terms.empty()) {
      const auto& [divisor, size, stride] = access.terms.front();
      const int64_t period = divisor == 1 ? size : divisor;
      rows = std::min(rows, period - row % period);
      if (divisor == 1) pitch = stride;
    }
    // Short rows that repeat are better laid end to end.
    const bool repeats = access.terms.empty() && columns < 4 * kLanes;
    if (access.varies_by_column && dtype == DType::float32 && rows == chunk.rows && !repeats) {
      return {static_cast<const float*>(base) + offset, pitch};
    }
    float* first = to + done * columns;
    load_rows(dtype, base, offset, pitch, first, rows, access.varies_by_column ? columns : 1);
    for (int64_t i = access.varies_by_column ? 0 : rows; i-- > 0;) {
      const Floats value = splat(first[i]);
      for (int64_t j = 0; j < columns; j += kLanes) store(value, first + i * columns + j, columns - j);
    }
  }
  return {to, columns, is_short ? -1 : 0};
}

HWY_INLINE Floats truth(hn::Mask<hn::ScalableTag<float>> mask) { return hn::IfThenElseZero(mask, splat(1)); }
HWY_INLINE Floats is_nonzero(Floats x) { return truth(hn::Not(x == splat(0))); }

HWY_INLINE Floats quantize(Floats exact_steps, Floats zero_point, DType dtype) {
  const float low = dtype == DType::int8 ? -128 : 0;
  const Floats steps = hn::Round(exact_steps);
  return clamp(hn::IfThenElseZero(steps == steps, steps) + zero_point, splat(low), splat(low + 255));
}

HWY_NOINLINE Floats one_by_one(Function function, Floats x) {
  float lanes[kLanes];
  store(x, lanes);
  apply_one_by_one(function, lanes, lanes, lanes, kLanes);
  return load(lanes);
}

/// Highway's functions hold only within bounds. Each lane's result depends on that lane alone.
HWY_INLINE Floats within(float low, float high, Function function, Floats x, Floats value) {
  const auto is_inside = hn::And(x >= splat(low), x <= splat(high));
  return HWY_LIKELY(hn::AllTrue(kF32, is_inside)) ? value : hn::IfThenElse(is_inside, value, one_by_one(function, x));
}

#if HWY_NATIVE_FMA
/// Exact: a quotient that was rounded up to a whole number leaves a rest of the wrong sign, one divisor short.
HWY_INLINE Floats truncated_rest(Floats x, Floats y) {
  const Floats size = hn::Abs(y);
  const Floats quotient = hn::Floor(hn::Abs(x) / size);
  if (HWY_LIKELY(hn::AllTrue(kF32, hn::And(quotient < splat(0x1p22F), size <= splat(FLT_MAX))))) {
    const Floats rest = hn::NegMulAdd(quotient, size, hn::Abs(x));
    return hn::CopySign(hn::IfThenElse(rest < splat(0), rest + size, rest), x);
  }
  float lanes[2][kLanes];
  store(x, lanes[0]);
  store(y, lanes[1]);
  apply_one_by_one(Function::fmod, lanes[0], lanes[1], lanes[0], kLanes);
  return load(lanes[0]);
}
#endif

HWY_INLINE void map_rows(View x, View y, View z, float* result, int64_t pitch, int64_t rows, int64_t columns,
                         auto value) {
  if (x.joins_rows(columns) && y.joins_rows(columns) && z.joins_rows(columns) && pitch == columns)
    columns *= std::exchange(rows, 1);
  for (; rows > 0; --rows, x.data += x.pitch, y.data += y.pitch, z.data += z.pitch, result += pitch) {
    const auto map = [&](int64_t i, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
      store(value(load(x.data + i, lanes), load(y.data + (i & y.column_mask()), lanes),
                  load(z.data + (i & z.column_mask()), lanes)),
            result + i, lanes);
    };
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) map(i, kLanes);
    if (i < columns) map(i, std::min(columns - i, kLanes - 1));
  }
}

#define INGOT_FUNCTION(value)                                                                   \
  [&]([[maybe_unused]] Floats a, [[maybe_unused]] Floats b, [[maybe_unused]] Floats c) HWY_ATTR \
      __attribute__((always_inline)) {                                                          \
    return value;                                                                               \
  }

/// One vector's GELU is too long a chain for the core to overlap with the next few, so this takes it in two passes.
HWY_NOINLINE void gelu_rows(const View& x, float* result, int64_t pitch, int64_t rows, int64_t columns) {
  alignas(64) float logs[kLargestRegister];
  map_rows(x, x, x, logs, columns, rows, columns, INGOT_FUNCTION(log_of_normal_tail(a)));
  map_rows(x, {logs, columns}, x, result, pitch, rows, columns, INGOT_FUNCTION(gelu(a, b)));
}

void compute(const Operation& operation, const View& x, const View& y, const View& z, float* result, int64_t pitch,
             int64_t rows, int64_t columns) {
  const Floats alpha = splat(operation.alpha);
  const Floats beta = splat(operation.beta);
  const Floats zero = splat(0);
  const DType dtype = operation.dtype;

#define INGOT_MAP(value) return map_rows(x, y, z, result, pitch, rows, columns, INGOT_FUNCTION(value));
#define INGOT_CASE(name, value) \
  case Function::name:          \
    INGOT_MAP(value)

  if (operation.gates && operation.function == Function::sigmoid) {
    INGOT_MAP(silu(a))
  }
  if (operation.gates) {
    INGOT_MAP(hn::Mul(a, clamp(a * alpha + beta, zero, splat(1))))
  }
  if (operation.adds) {
    INGOT_MAP(hn::Mul(a, b) + c)
  }
  if (operation.function == Function::quantize && operation.alpha == 1) {
    INGOT_MAP(quantize(a, beta, dtype))
  }
  switch (operation.function) {
    INGOT_CASE(abs, hn::Abs(a))
    INGOT_CASE(neg, hn::Neg(a))
    INGOT_CASE(sign, hn::IfThenElse(a == a, truth(a > zero) - truth(a < zero), a))
    INGOT_CASE(floor, hn::Floor(a))
    INGOT_CASE(ceil, hn::Ceil(a))
    INGOT_CASE(round, hn::Round(a))
    INGOT_CASE(sqrt, hn::Sqrt(a))
    INGOT_CASE(reciprocal, splat(1) / a)
    INGOT_CASE(exp, exp(a))
    INGOT_CASE(log, within(FLT_MIN, FLT_MAX, Function::log, a, hn::Log(kF32, a)))
    INGOT_CASE(sin, within(-39000, 39000, Function::sin, a, hn::Sin(kF32, a)))
    INGOT_CASE(cos, within(-39000, 39000, Function::cos, a, hn::Cos(kF32, a)))
    INGOT_CASE(asin, within(-1, 1, Function::asin, a, hn::Asin(kF32, a)))
    INGOT_CASE(acos, within(-1, 1, Function::acos, a, hn::Acos(kF32, a)))
    INGOT_CASE(atan, within(-FLT_MAX, FLT_MAX, Function::atan, a, hn::Atan(kF32, a)))
    INGOT_CASE(softplus, hn::Add(at_least(a, zero), hn::Log1p(kF32, exp_of_nonpositive(hn::Neg(hn::Abs(a))))))
    INGOT_CASE(tanh, tanh(a))
    INGOT_CASE(erf, erf(a))
    INGOT_CASE(sigmoid, sigmoid(a))
    INGOT_CASE(relu, at_least(a, zero))
    INGOT_CASE(leaky_relu, hn::IfThenElse(a < zero, a * alpha, a))
    INGOT_CASE(elu, hn::IfThenElse(a < zero, expm1(a) * alpha, a))
    INGOT_CASE(clip, clamp(a, alpha, beta))
    INGOT_CASE(hard_sigmoid, clamp(a * alpha + beta, zero, splat(1)))
    INGOT_CASE(gelu_tanh, gelu_tanh(a))
    INGOT_CASE(logical_not, truth(a == zero))
    INGOT_CASE(is_nan, truth(hn::Not(a == a)))
    INGOT_CASE(cast, is_nonzero(a))  // To bool. Other casts are made by loads and stores.
    INGOT_CASE(add, a + b)
    INGOT_CASE(sub, a - b)
    INGOT_CASE(mul, hn::Mul(a, b))
    INGOT_CASE(div, a / b)
#if HWY_NATIVE_FMA
    INGOT_CASE(fmod, truncated_rest(a, b))
#endif
    INGOT_CASE(min, smaller(a, b))
    INGOT_CASE(max, larger(a, b))
    INGOT_CASE(prelu, hn::IfThenElse(a < zero, a * b, a))
    INGOT_CASE(equal, truth(a == b))
    INGOT_CASE(less, truth(a < b))
    INGOT_CASE(less_or_equal, truth(a <= b))
    INGOT_CASE(bit_and, hn::And(a, b))
    INGOT_CASE(bit_or, hn::Or(a, b))
    INGOT_CASE(bit_xor, hn::Xor(a, b))
    INGOT_CASE(where, hn::IfThenElse(a == zero, c, b))
    INGOT_CASE(quantize, quantize(a / alpha, beta, dtype))
    INGOT_CASE(dequantize, (a - beta) * alpha)
    case Function::gelu:
      return gelu_rows(x, result, pitch, rows, columns);
    default:
      for (int64_t row = 0; row < rows; ++row) {
        apply_one_by_one(operation.function, x.data + row * x.pitch, y.data + row * y.pitch, result + row * pitch,
                         columns);
      }
  }
#undef INGOT_CASE
#undef INGOT_MAP
}

/// Stores `steps(x, y, z)`, which do not saturate, as codes, which spares the passes for the steps and for their
/// rounding.
template <class To>
HWY_INLINE void quantize_rows(View x, View y, View z, float zero_point, To* to, int64_t pitch, const Chunk& chunk,
                              auto steps) {
  const Int32s zero = nearest(splat(zero_point));
  const bool is_dense = x.joins_rows(chunk.columns) && y.joins_rows(chunk.columns) && z.joins_rows(chunk.columns) &&
                        pitch == chunk.columns;
  const int64_t columns = is_dense ? chunk.rows * chunk.columns : chunk.columns;
  for (int64_t rows = is_dense ? 1 : chunk.rows; rows > 0;
       --rows, x.data += x.pitch, y.data += y.pitch, z.data += z.pitch, to += pitch) {
    const auto rounded = [&](int64_t i, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
      return nearest(steps(load(x.data + i, lanes), load(y.data + (i & y.column_mask()), lanes),
                           load(z.data + (i & z.column_mask()), lanes)));
    };
    int64_t i = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    for (; i + 4 * kLanes <= columns; i += 4 * kLanes) {
      Int32s four[4];
      INGOT_UNROLL
      for (int v = 0; v < 4; ++v) four[v] = rounded(i + v * kLanes, kLanes);
      hn::StoreU(pack_four<To>(four, true, zero), hn::ScalableTag<To>(), to + i);
    }
#endif
    for (; i < columns; i += kLanes) store_bytes(rounded(i, columns - i) + zero, to + i, columns - i);
  }
}

/// Runs the program's `quantizing_count` last operations.
template <class To>
void store_codes(const Program& program, const View* views, To* to, int64_t pitch, const Chunk& chunk) {
  const Operation& last = program.operations.back();
  const Operation& first = *(program.operations.end() - program.quantizing_count);
  const View x = views[first.arguments[0]];
  const View y = views[first.arguments[1]];
  const float zero_point = first.function == Function::div ? 0 : last.beta;
  const Floats lowest = splat(hwy::LimitsMin<To>() - zero_point);
  const Floats highest = lowest + splat(255);
  const Floats step = splat(last.alpha);
  const Floats reciprocal = splat(1 / last.alpha);
  const auto bound = [](Floats value, Floats low, Floats high)
                         HWY_ATTR { return hn::IfThenElseZero(value == value, clamp(value, low, high)); };
  if (first.function == Function::div) {
    quantize_rows(x, y, views[last.arguments[1]], zero_point, to, pitch, chunk,
                  INGOT_FUNCTION(bound(hn::Trunc(hn::Round(a / b) + c), lowest, highest)));
  } else if (first.function == Function::mul) {
    quantize_rows(x, y, y, zero_point, to, pitch, chunk, INGOT_FUNCTION(bound(hn::Mul(a, b), lowest, highest)));
  } else if (is_usable_step(last.alpha)) {
    const Floats least = lowest * step;
    const Floats most = highest * step;
    quantize_rows(x, x, x, zero_point, to, pitch, chunk,
                  INGOT_FUNCTION(divide(bound(a, least, most), step, reciprocal)));
  } else {
    quantize_rows(x, x, x, zero_point, to, pitch, chunk, INGOT_FUNCTION(bound(a / step, lowest, highest)));
  }
}
#undef INGOT_FUNCTION

void interpret(const Program& program, std::byte* const* addresses, const Block& given) {
  Block block = given;
  if (block.columns == program.flat_columns && block.output_pitch == block.columns &&
      (!block.accumulator || block.accumulator_pitch == block.columns)) {
    block.columns *= std::exchange(block.rows, 1);
  }
  alignas(64) float registers[kRegisterFile];
  View views[Program::kMostRegisters];
  const int64_t stride = std::min(kLargestRegister, kRegisterFile / program.registers / kLanes * kLanes);
  // The last operation writes straight to a float output, unless later rows reuse what it gave for the first.
  const size_t count = program.operations.size() - program.quantizing_count;
  const bool direct = program.result_type == DType::float32 &&
                      (program.row_invariant_count < count || block.rows == 1) &&
                      program.operations.back().function < Function::literal;
  for (int64_t column = 0; column < block.columns; column += stride) {
    Chunk chunk{.column = block.column + column, .columns = std::min(stride, block.columns - column)};
    const int64_t most_rows = stride / chunk.columns;
    for (int64_t row = 0; row < block.rows; row += most_rows) {
      chunk.row = block.row + row;
      chunk.rows = std::min(most_rows, block.rows - row);
      const int64_t output = row * block.output_pitch + column;
      for (size_t i = row == 0 ? 0 : program.row_invariant_count; i < count; ++i) {
        const Operation& operation = program.operations[i];
        float* result = registers + operation.result * stride;
        // Written in place: the load of a copy would wait for every store before it, the last block's results included.
        View& view = views[operation.result];
        const auto view_register = [&] { view = {result, chunk.columns}; };
        if (operation.function == Function::accumulator) {
          const int64_t offset = row * block.accumulator_pitch + column;
          if (operation.dtype == DType::float32) {
            view = {static_cast<const float*>(block.accumulator) + offset, block.accumulator_pitch};
          } else {
            load_rows(operation.dtype, block.accumulator, offset, block.accumulator_pitch, result, chunk.rows,
                      chunk.columns);
            view_register();
          }
        } else if (operation.function == Function::operand) {
          const OperandAccess& access = program.operands[operation.arguments[0]];
          view = view_operand(operation, access, addresses[access.slot], result, chunk);
        } else if (operation.function == Function::literal && operation.stays_short) {
          store(splat(operation.alpha), result);
          view = {result, 0, -1};
        } else if (operation.function == Function::literal) {
          for (int64_t j = 0; j < chunk.rows * chunk.columns; j += kLanes) store(splat(operation.alpha), result + j);
          view_register();
        } else {
          const bool last = direct && i + 1 == count;
          const int* arguments = operation.arguments;
          compute(operation, views[arguments[0]], views[arguments[1]], views[arguments[2]],
                  last ? static_cast<float*>(block.output) + output : result, last ? block.output_pitch : chunk.columns,
                  chunk.rows, chunk.columns);
          view_register();
        }
      }
      if (program.quantizing_count > 0 && program.result_type == DType::int8) {
        store_codes(program, views, static_cast<int8_t*>(block.output) + output, block.output_pitch, chunk);
      } else if (program.quantizing_count > 0) {
        store_codes(program, views, static_cast<uint8_t*>(block.output) + output, block.output_pitch, chunk);
      } else if (!direct) {
        store_result(program, views[program.result], block.output, output, block.output_pitch, chunk);
      }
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
