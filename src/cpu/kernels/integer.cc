#include "cpu/kernels/integer.h"

#include <bit>
#include <utility>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/integer.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.h"
#include "cpu/kernels/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

template <bool kWiden, int64_t kBytes>
void stage_by(const Staging& given) {
  const Staging job = given;
  const hn::CappedTag<uint8_t, kBytes> bytes;
  const hn::CappedTag<int16_t, kBytes> shorts;
#if HWY_TARGET == HWY_AVX3
  if (!kWiden && job.table && job.length <= kBytes) {
    const auto mask = hn::FirstN(bytes, job.length);
    const void* const* entry = job.table;
    for (int64_t row = 0; row < job.rows; ++row) {
      uint8_t* to = static_cast<uint8_t*>(job.output) + row * job.output_pitch;
#pragma GCC unroll 4
      for (int64_t segment = 0; segment < job.segments; ++segment, to += job.length) {
        const auto run = hn::MaskedLoad(mask, bytes, static_cast<const uint8_t*>(*entry++) + job.offset);
        hn::StoreU(hn::Xor(run, hn::Set(bytes, job.flip)), bytes, to);
      }
    }
    return;
  }
#endif
  for (int64_t row = 0; row < job.rows; ++row) {
    auto* to = reinterpret_cast<std::conditional_t<kWiden, int16_t, uint8_t>*>(static_cast<char*>(job.output) +
                                                                               row * job.output_pitch);
    for (int64_t segment = 0; segment < job.segments; ++segment, to += job.length) {
      const uint8_t* from =
          job.offset + (job.table ? static_cast<const uint8_t*>(job.table[row * job.segments + segment])
                                  : job.input + row * job.input_pitch);
      for (int64_t i = 0; i < job.length; i += kBytes) {
        // Only AVX-512 loads a few bytes quickly. Elsewhere what follows a run is read too, if it is part of the input.
        const auto address = reinterpret_cast<uintptr_t>(from + i);
        const bool whole = i + kBytes <= job.length || (HWY_TARGET != HWY_AVX3 && address >= job.readable_begin &&
                                                        address + kBytes <= job.readable_end);
        const auto loaded = whole ? hn::LoadU(bytes, from + i) : load_first(bytes, from + i, job.length - i);
        const auto flipped = hn::Xor(loaded, hn::Set(bytes, job.flip));
        if constexpr (kWiden) {
          hn::StoreU(hn::PromoteTo(shorts, flipped) - hn::Set(shorts, job.zero_point), shorts, to + i);
        } else {
          hn::StoreU(flipped, bytes, to + i);
        }
      }
    }
  }
}

template <bool kWiden>
void stage(const Staging& job) {
  constexpr int64_t kWidest = (kWiden ? 2 : 4) * kLanes;
  // Wide, unaligned vectors cross cache lines, and the runs of a first layer are short.
  if (job.length <= 16) return stage_by<kWiden, std::min<int64_t>(16, kWidest)>(job);
  if (job.length <= 32) return stage_by<kWiden, std::min<int64_t>(32, kWidest)>(job);
  stage_by<kWiden, kWidest>(job);
}

void sum_rows(const uint8_t* input, int64_t pitch, int64_t rows, int64_t length, bool is_signed, int32_t* sums) {
  const hn::ScalableTag<uint8_t> bytes;
  const hn::ScalableTag<uint64_t> wide;
  constexpr int64_t kBytes = 4 * kLanes;
  // Flipping the sign bit adds 128 to every lane, those past the end too.
  const auto flip = hn::Set(bytes, is_signed ? 0x80 : 0);
  const uint64_t excess = is_signed ? 128 * ((length + kBytes - 1) / kBytes * kBytes) : 0;
  for (int64_t row = 0; row < rows; ++row, input += pitch) {
    auto total = hn::Zero(wide);
    for (int64_t i = 0; i < length; i += kBytes) {
      const auto loaded = i + kBytes <= length ? hn::LoadU(bytes, input + i) : load_first(bytes, input + i, length - i);
      total += hn::SumsOf8(hn::Xor(loaded, flip));
    }
    sums[row] = static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(wide, total)) - excess);
  }
}

void outer_product(const int32_t* row_factors, int64_t rows, const int32_t* column_factors, int64_t columns,
                   int32_t* output, int64_t pitch) {
  for (int64_t row = 0; row < rows; ++row, output += pitch) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      store_lanes(hn::Set(kI32, row_factors[row]) * load_lanes(column_factors + i), output + i);
    }
  }
}

void look_up(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count) {
  const hn::ScalableTag<uint8_t> bytes;
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const auto codes = hn::LoadU(bytes, from + i);
    const auto high = hn::And(codes, hn::Set(bytes, 0xf0));
    const auto low = hn::Xor(codes, high);
    auto found = hn::Zero(bytes);
    INGOT_UNROLL
    for (int start = 0; start < 256; start += 16) {
      found = hn::IfThenElse(high == hn::Set(bytes, static_cast<uint8_t>(start)),
                             hn::TableLookupBytes(hn::LoadDup128(bytes, table + start), low), found);
    }
    hn::StoreU(found, bytes, to + i);
  }
  for (; i < count; ++i) to[i] = table[from[i]];
}

/// Takes a block's rows as one if they are short, since those would never fill the four vectors that are packed
/// together. Returns the mask that takes a position in a row to its column.
HWY_INLINE int64_t join_rows(Block& block, bool is_allowed) {
  const int64_t columns = block.columns;
  if (!is_allowed || columns < kLanes || !std::has_single_bit(static_cast<uint64_t>(columns)) ||
      block.accumulator_pitch != columns || block.output_pitch != columns)
    return -1;
  block.columns *= std::exchange(block.rows, 1);
  return columns - 1;
}

/// `Addend` is void if there is none.
template <class Sum, class Addend, class Result>
struct Requantizer {
  using Bytes = hn::Vec<hn::ScalableTag<Result>>;
  const float* scale;
  const float* bias;
  Floats byte_scale, byte_zero, addend_scale, addend_zero, low, high, divisor, reciprocal;
  Int32s zero_point;
  Bytes low_bytes, high_bytes;
  bool shifts;          ///< Whether the zero point is not 0.
  bool clamps;          ///< Whether the clamp is tighter than the result's type.
  int64_t column_mask;  ///< Takes a position in a row to its column, where several rows are taken as one.
  std::optional<Rounding> rounding;

  HWY_INLINE Floats real_value(const Sum* sums, const Addend* addend, int64_t i, int64_t lanes) const {
    Floats value = sizeof(Sum) == 1 ? (load(sums + i, lanes) - byte_zero) * byte_scale
                                    : load(sums + i) * load(scale + (i & column_mask)) + load(bias + (i & column_mask));
    if constexpr (!std::is_void_v<Addend>) {
      if (sizeof(Sum) > 1 && rounding) value = rounded(value, *rounding);
      value += (load(addend + i, lanes) - addend_zero) * addend_scale;
    }
    return value;
  }

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  /// The codes of `value(0)` to `value(3)`.
  HWY_INLINE Bytes four_codes(const auto& value) const {
    Int32s steps[4];
    INGOT_UNROLL
    for (int v = 0; v < 4; ++v) steps[v] = nearest(divide(value(v), divisor, reciprocal));
    const Bytes bytes = pack_four<Result>(steps, shifts, zero_point);
    return clamps ? hn::Min(hn::Max(bytes, low_bytes), high_bytes) : bytes;
  }

  /// Rows of two vectors, which is a whole panel with AVX2, two at a time. Returns how many it did.
  HWY_INLINE int64_t pairs_of_rows(const Block& block, const void* addends, int64_t addend_pitch) const {
    const hn::Half<hn::ScalableTag<Result>> half;
    int64_t row = 0;
    for (; row + 2 <= block.rows; row += 2) {
      const Bytes bytes = four_codes([&](int v) HWY_ATTR __attribute__((always_inline)) {
        const void* addend = static_cast<const char*>(addends) + (row + v / 2) * addend_pitch;
        return real_value(static_cast<const Sum*>(block.accumulator) + (row + v / 2) * block.accumulator_pitch,
                          static_cast<const Addend*>(addend), v % 2 * kLanes, kLanes);
      });
      Result* output = static_cast<Result*>(block.output) + row * block.output_pitch;
      hn::StoreU(hn::LowerHalf(half, bytes), half, output);
      hn::StoreU(hn::UpperHalf(half, bytes), half, output + block.output_pitch);
    }
    return row;
  }
#endif

  HWY_INLINE void row(const Sum* sums, const Addend* addend, Result* output, int64_t columns) const {
    int64_t i = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    if constexpr (sizeof(Result) == 1) {
      for (; i + 4 * kLanes <= columns; i += 4 * kLanes) {
        const Bytes bytes = four_codes([&](int v) HWY_ATTR __attribute__((always_inline)) {
          return real_value(sums, addend, i + v * kLanes, kLanes);
        });
        hn::StoreU(bytes, hn::ScalableTag<Result>(), output + i);
      }
    }
#endif
    for (; i < columns; i += kLanes) {
      const Floats value = clamp(real_value(sums, addend, i, columns - i), low, high);
      if constexpr (sizeof(Result) == 1) {
        store_bytes(nearest(divide(value, divisor, reciprocal)) + zero_point, output + i, columns - i);
      } else {
        store(value, output + i, columns - i);
      }
    }
  }

  static void run(const Requantization& how, const Block& given, const void* addends, int64_t addend_pitch) {
    Block block = given;
    const int64_t column_mask = join_rows(block, !addends || addend_pitch == block.columns);
    const hn::ScalableTag<Result> bytes;
    const Requantizer self{how.scale + block.column,
                           how.bias + block.column,
                           splat(how.bytes.scale),
                           splat(how.bytes.zero_point),
                           splat(how.addend.scale),
                           splat(how.addend.zero_point),
                           splat(how.clamp.low),
                           splat(how.clamp.high),
                           splat(how.result.scale),
                           splat(how.reciprocal),
                           nearest(splat(how.result.zero_point)),
                           hn::Set(bytes, static_cast<Result>(how.lowest)),
                           hn::Set(bytes, static_cast<Result>(how.highest)),
                           how.result.zero_point != 0,
                           how.highest - how.lowest < 255,
                           column_mask,
                           how.rounding};
    int64_t row = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    if constexpr (sizeof(Result) == 1 && sizeof(Sum) == 4) {
      if (block.columns == 2 * kLanes) row = self.pairs_of_rows(block, addends, addend_pitch);
    }
#endif
    for (; row < block.rows; ++row) {
      const void* addend = static_cast<const char*>(addends) + row * addend_pitch;
      self.row(static_cast<const Sum*>(block.accumulator) + row * block.accumulator_pitch,
               static_cast<const Addend*>(addend), static_cast<Result*>(block.output) + row * block.output_pitch,
               block.columns);
    }
  }
};

template <class Sum, class Addend>
RequantizeKernel for_result(DType result) {
  if (result == DType::float32) return Requantizer<Sum, Addend, float>::run;
  return result == DType::int8 ? Requantizer<Sum, Addend, int8_t>::run : Requantizer<Sum, Addend, uint8_t>::run;
}

template <class Sum>
RequantizeKernel for_addend(std::optional<DType> addend, DType result) {
  if (!addend) return for_result<Sum, void>(result);
  return addend == DType::int8 ? for_result<Sum, int8_t>(result) : for_result<Sum, uint8_t>(result);
}

RequantizeKernel requantize_kernel(DType sums, std::optional<DType> addend, DType result) {
  if (sums == DType::int8) return for_addend<int8_t>(addend, result);
  if (sums == DType::uint8) return for_addend<uint8_t>(addend, result);
  return sums == DType::int32 ? for_addend<int32_t>(addend, result) : for_addend<float>(addend, result);
}

/// Gives the interpreter's bits, in one pass.
template <class Sum, Activation kActivation, class Result>
void activate(const Requantization& how, const Block& given, const void* /*addends*/, int64_t /*addend_pitch*/) {
  Block block = given;
  const int64_t column_mask = join_rows(block, true);
  const float* scale = how.scale + block.column;
  const float* bias = how.bias + block.column;
  const float* factors = how.factors ? how.factors + block.column : nullptr;
  const Floats first = splat(kActivation == Activation::clamp ? how.clamp.low : how.gate.scale);
  const Floats second = splat(kActivation == Activation::clamp ? how.clamp.high : how.gate.zero_point);
  const Floats divisor = splat(how.result.scale);
  const Floats reciprocal = splat(1 / how.result.scale);
  const Int32s zero_point = nearest(splat(how.result.zero_point));
  const Floats lowest = splat((std::is_signed_v<Result> ? -128.0F : 0.0F) - how.result.zero_point);
  const Floats highest = lowest + splat(255);
  for (int64_t row = 0; row < block.rows; ++row) {
    const Sum* sums = static_cast<const Sum*>(block.accumulator) + row * block.accumulator_pitch;
    Result* output = static_cast<Result*>(block.output) + row * block.output_pitch;
    const auto value = [&](int64_t i) HWY_ATTR __attribute__((always_inline)) {
      Floats x = load(sums + i) * load(scale + (i & column_mask)) + load(bias + (i & column_mask));
      if constexpr (kActivation == Activation::clamp) x = clamp(x, first, second);
      if constexpr (kActivation == Activation::silu) x = silu(x);
      if constexpr (kActivation == Activation::hard_swish) x = x * clamp(x * first + second, splat(0), splat(1));
      if constexpr (kActivation == Activation::gelu) x = gelu(x);
      if constexpr (sizeof(Result) == 4) return x;
      return factors ? x * load(factors + (i & column_mask)) : divide(x, divisor, reciprocal);
    };
    int64_t i = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    if constexpr (sizeof(Result) == 1) {
      for (; i + 4 * kLanes <= block.columns; i += 4 * kLanes) {
        Int32s steps[4];
        INGOT_UNROLL
        for (int v = 0; v < 4; ++v) steps[v] = nearest(at_most(value(i + v * kLanes), highest));
        hn::StoreU(pack_four<Result>(steps, true, zero_point), hn::ScalableTag<Result>(), output + i);
      }
    }
#endif
    for (; i < block.columns; i += kLanes) {
      if constexpr (sizeof(Result) == 1) {
        store_bytes(nearest(clamp(value(i), lowest, highest)) + zero_point, output + i, block.columns - i);
      } else {
        store(value(i), output + i, block.columns - i);
      }
    }
  }
}

template <class Sum, Activation kActivation>
RequantizeKernel activation_for_result(DType result) {
  if (result == DType::float32) return activate<Sum, kActivation, float>;
  return result == DType::int8 ? activate<Sum, kActivation, int8_t> : activate<Sum, kActivation, uint8_t>;
}

template <class Sum>
RequantizeKernel for_activation(Activation activation, DType result) {
  if (activation == Activation::silu) return activation_for_result<Sum, Activation::silu>(result);
  if (activation == Activation::hard_swish) return activation_for_result<Sum, Activation::hard_swish>(result);
  if (activation == Activation::gelu) return activation_for_result<Sum, Activation::gelu>(result);
  return activation_for_result<Sum, Activation::clamp>(result);
}

RequantizeKernel activation_kernel(DType sums, Activation activation, DType result) {
  return sums == DType::int32 ? for_activation<int32_t>(activation, result) : for_activation<float>(activation, result);
}

/// Blocks are narrow, so this goes down each vector of columns with its numbers in registers.
void rescale(const Rescaling& given, const Block& given_block) {
  const Rescaling how = given;
  const Block block = given_block;
  const Floats low = splat(how.clamp.low);
  const Floats high = splat(how.clamp.high);
  const auto go_down = [&](int64_t column, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
    const auto numbers = [&](Rescaling::Columns from)
                             HWY_ATTR { return from.varies ? load(from.data + column, lanes) : splat(*from.data); };
    const Floats offset = numbers(how.offset);
    const Floats scale = numbers(how.scale);
    const Floats bias = numbers(how.bias);
    const int32_t* sums = static_cast<const int32_t*>(block.accumulator) + column;
    float* output = static_cast<float*>(block.output) + column;
    for (int64_t row = 0; row < block.rows; ++row) {
      Floats x = (load(sums + row * block.accumulator_pitch) + offset) * scale + bias;
      if (how.addend) x += load(how.addend + row * how.addend_pitch + column, lanes);
      store(clamp(x, low, high), output + row * block.output_pitch, lanes);
    }
  };
  int64_t column = 0;
  for (; column + kLanes <= block.columns; column += kLanes) go_down(column, kLanes);
  if (column < block.columns) go_down(column, block.columns - column);
}

constexpr IntegerKernels kIntegerKernels = {stage<false>,      stage<true>,       sum_rows, outer_product,
                                            requantize_kernel, activation_kernel, rescale,  look_up};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

const IntegerKernels& integer_kernels(Isa isa) { return INGOT_FOR_ISA(isa, kIntegerKernels); }

}  // namespace ingot::cpu
#endif
