#include "cpu/kernels/winograd.h"

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/winograd.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

struct FloatSource {
  using Vector = Floats;
  static constexpr int64_t kChannels = kLanes;

  explicit FloatSource(const InputTile& /*tile*/) {}
  static HWY_INLINE Floats load(const void* row, int64_t element, int64_t channels) {
    return load_lanes(static_cast<const float*>(row) + element, channels);
  }
};

struct FloatSink {
  using Word = float;
  static constexpr int kLastScale = 1;
  OutputTile tile;

  HWY_INLINE void store(Floats sum, int y, int x, int64_t channel, int64_t lanes) const {
    Floats value = sum + load(tile.bias + channel);
    if (tile.addend)
      value += load(tile.addend + y * tile.addend_row_step + x * tile.addend_column_step + channel, lanes);
    store_lanes(clamp(value, splat(tile.clamp.low), splat(tile.clamp.high)),
                static_cast<float*>(tile.output) + y * tile.row_step + x * tile.column_step + channel, lanes);
  }
};

void pixel_energies(const float* const* pixels, int count, int64_t channels, const float* importance, float* results) {
  for (int i = 0; i < count; ++i) {
    Floats energy = splat(0);
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      const Floats value = load(pixels[i] + channel, channels - channel);
      energy = hn::MulAdd(value * value, load(importance + channel), energy);
    }
    results[i] = hn::GetLane(hn::SumOfLanes(kF32, energy));
  }
}

float input_line(const InputTile& given) {
  const InputTile tile = given;
  Floats energy = splat(0);
  const auto transform = [&](int64_t channel, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
    Floats d[kLargestTile];
    Floats v[kLargestTile];
    Floats squares = splat(0);
    INGOT_UNROLL
    for (int i = 0; i < kLargestTile; ++i) {
      d[i] = FloatSource::load(tile.rows[i], channel, lanes);
      squares = hn::MulAdd(d[i], d[i], squares);
    }
    energy = hn::MulAdd(squares, load(tile.importance + channel), energy);
    transform_input(d, v);
    INGOT_UNROLL
    for (int i = 0; i < kLargestTile; ++i)
      store(v[i], static_cast<float*>(tile.positions) + i * tile.position_step + channel);
  };
  int64_t channel = 0;
  for (; channel + kLanes <= tile.channels; channel += kLanes) transform(channel, kLanes);
  if (channel < tile.channels) transform(channel, tile.channels - channel);
  return hn::GetLane(hn::SumOfLanes(kF32, energy));
}

template <int kOutputs>
void output_line(const OutputTile& given) {
  const FloatSink sink{given};
  const OutputTile& tile = sink.tile;
  const auto transform = [&](int64_t channel, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
    Floats m[kLargestTile];
    Floats results[kOutputs];
    INGOT_UNROLL
    for (int i = 0; i < kLargestTile; ++i)
      m[i] = load(static_cast<const float*>(tile.positions) + tile.position_offsets[i] + channel);
    transform_output<1>(m, results);
    INGOT_UNROLL
    for (int x = 0; x < kOutputs; ++x) {
      if (x == tile.columns) break;
      sink.store(results[x], 0, x, channel, lanes);
    }
  };
  int64_t channel = 0;
  for (; channel + kLanes <= tile.channels; channel += kLanes) transform(channel, kLanes);
  if (channel < tile.channels) transform(channel, tile.channels - channel);
}

WinogradKernels choose_lines(int outputs) {
  return {input_line, outputs == 6 ? output_line<6> : outputs == 5 ? output_line<5> : output_line<4>, pixel_energies};
}

/// Widens bytes, and subtracts their zero point.
struct ByteSource {
  static constexpr hn::ScalableTag<int16_t> kShorts{};
  static constexpr hn::Rebind<uint8_t, hn::ScalableTag<int16_t>> kBytes{};
  static constexpr int64_t kChannels = 2 * kLanes;
  using Vector = hn::Vec<hn::ScalableTag<int16_t>>;
  Vector flip, zero_point;

  explicit ByteSource(const InputTile& tile)
      : flip(hn::Set(kShorts, tile.is_signed ? 128 : 0)), zero_point(hn::Set(kShorts, tile.zero_point) + flip) {}
  HWY_INLINE Vector load(const void* row, int64_t element, int64_t channels) const {
    const uint8_t* from = static_cast<const uint8_t*>(row) + element;
    const auto bytes = channels == kChannels ? hn::LoadU(kBytes, from) : load_first(kBytes, from, channels);
    return hn::Xor(hn::PromoteTo(kShorts, bytes), flip) - zero_point;
  }
};

/// Divides the sums, which have wrapped around, by the square of the filters' scale: by its odd factor as a product
/// with the inverse modulo 2^32, and by the rest as a shift.
template <int kSide>
struct IntegerSink {
  using Word = uint32_t;
  static constexpr int kLastScale = integer_last_scale(kSide);
  static constexpr int kShift = integer_sum_shift(kSide);
  static constexpr uint32_t kOddFactor = integer_filter_scale(kSide) * integer_filter_scale(kSide) >> kShift;
  static constexpr uint32_t kInverse = kOddFactor == 1 ? 1 : 0x38e38e39;
  static_assert(kOddFactor * kInverse == 1);
  OutputTile tile;

  template <class Vector>
  HWY_INLINE void store(Vector sum, int y, int x, int64_t channel, int64_t lanes) const {
    if constexpr (kInverse != 1) sum = sum * hn::Set(hn::ScalableTag<Word>(), kInverse);
    store_lanes(hn::ShiftRight<kShift>(hn::BitCast(kI32, sum)),
                static_cast<int32_t*>(tile.output) + y * tile.row_step + x * tile.column_step + channel, lanes);
  }
};

template <int kSide>
constexpr WinogradKernels kIntegerTransforms = {input_tile<ByteSource, kSide>,
                                                output_tile<IntegerSink<kSide>, kSide, kSide - 2>, nullptr};

template <int kSide, int kOutputs = kSide - 2>
WinogradKernels for_outputs(int outputs) {
  if constexpr (kOutputs > std::max(2, kSide - kLargestFilter + 1)) {
    if (outputs < kOutputs) return for_outputs<kSide, kOutputs - 1>(outputs);
  }
  return {input_tile<FloatSource, kSide>, output_tile<FloatSink, kSide, kOutputs>, pixel_energies};
}

WinogradKernels choose(int side, int outputs) {
  return side == 4 ? for_outputs<4>(outputs) : side == 6 ? for_outputs<6>(outputs) : for_outputs<8>(outputs);
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

WinogradKernels winograd_kernels(Isa isa, int side, int outputs) { return INGOT_FOR_ISA(isa, choose)(side, outputs); }

WinogradKernels line_winograd_kernels(Isa isa, int outputs) { return INGOT_FOR_ISA(isa, choose_lines)(outputs); }

WinogradKernels integer_winograd_kernels(Isa isa, int side) {
  return side == 4 ? INGOT_FOR_ISA(isa, kIntegerTransforms<4>) : INGOT_FOR_ISA(isa, kIntegerTransforms<6>);
}

}  // namespace ingot::cpu
#endif
