#include "cpu/kernels/winograd.h"

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/winograd.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// How far ahead each position's stream is fetched: there are more streams than the hardware follows.
constexpr int64_t kPrefetchBytes = 128;

HWY_INLINE Floats add_scaled(Floats sum, float factor, Floats value) { return hn::MulAdd(splat(factor), value, sum); }

/// Row i of the matrix holds the coefficients of the product of (x - p) over the finite points other than point i.
/// Opposite points share its even and odd parts.
template <int kSide>
HWY_INLINE void transform_input(const Floats (&d)[kSide], Floats (&v)[kSide]) {
  Floats even[3];
  Floats odd[3];
  if constexpr (kSide == 4) {
    v[0] = d[2] - d[0];
    even[0] = d[2];
    odd[0] = d[1];
    v[3] = d[3] - d[1];
  } else if constexpr (kSide == 6) {
    v[0] = add_scaled(add_scaled(d[4], -5, d[2]), 4, d[0]);
    even[0] = add_scaled(d[4], -4, d[2]);
    odd[0] = add_scaled(d[3], -4, d[1]);
    even[1] = d[4] - d[2];
    odd[1] = d[3] - d[1];
    v[5] = add_scaled(add_scaled(d[5], -5, d[3]), 4, d[1]);
  } else {
    v[0] = add_scaled(d[6] - d[0], 5.25F, d[2] - d[4]);
    even[0] = add_scaled(d[6] + d[2], -4.25F, d[4]);
    odd[0] = add_scaled(d[5] + d[1], -4.25F, d[3]);
    even[1] = add_scaled(add_scaled(d[6], 0.25F, d[2]), -1.25F, d[4]);
    odd[1] = add_scaled(add_scaled(d[5], 0.25F, d[1]), -1.25F, d[3]);
    even[2] = add_scaled(add_scaled(d[6], 4, d[2]), -5, d[4]);
    odd[2] = add_scaled(add_scaled(d[5], 4, d[1]), -5, d[3]);
    v[7] = add_scaled(d[7] - d[1], 5.25F, d[3] - d[5]);
  }
  v[1] = even[0] + odd[0];
  v[2] = even[0] - odd[0];
  INGOT_UNROLL
  for (int pair = 1; pair < kSide / 2 - 1; ++pair) {
    const Floats point = splat(static_cast<float>(kWinogradPoints[2 * pair + 1]));
    v[2 * pair + 1] = hn::MulAdd(point, odd[pair], even[pair]);
    v[2 * pair + 2] = hn::NegMulAdd(point, odd[pair], even[pair]);
  }
}

template <int kSide>
HWY_INLINE void input_vector(const InputTile& tile, int64_t channel, int64_t lanes, Floats (&halfway)[kSide][kSide]) {
  Floats d[kSide];
  Floats v[kSide];
  int64_t offset = channel;
  for (int x = tile.first_column; x < tile.end_column; ++x, offset += tile.column_step) {
    INGOT_UNROLL
    for (int y = 0; y < kSide; ++y) d[y] = load(tile.rows[y] + offset, lanes);
    transform_input(d, v);
    INGOT_UNROLL
    for (int y = 0; y < kSide; ++y) halfway[y][x] = v[y];
  }
  float* position = tile.positions + channel;
  for (int y = 0; y < kSide; ++y) {
    transform_input(halfway[y], v);
    INGOT_UNROLL
    for (int x = 0; x < kSide; ++x, position += tile.position_step) {
      prefetch(position, kPrefetchBytes);
      store(v[x], position);
    }
  }
}

template <int kSide>
void input_tile(const InputTile& given) {
  const InputTile tile = given;
  Floats halfway[kSide][kSide];
  for (int x = 0; x < kSide; ++x) {
    if (x >= tile.first_column && x < tile.end_column) continue;
    for (int y = 0; y < kSide; ++y) halfway[y][x] = splat(0);
  }
  int64_t channel = 0;
  for (; channel + kLanes <= tile.channels; channel += kLanes) input_vector(tile, channel, kLanes, halfway);
  if (channel < tile.channels) input_vector(tile, channel, tile.channels - channel, halfway);
}

/// Output j is the sum of p^j m[p] over the finite points; the last output also takes the point at infinity.
template <int kSide, int kOutputs>
HWY_INLINE void transform_output(const Floats (&m)[kSide], Floats (&y)[kOutputs]) {
  INGOT_UNROLL
  for (int pair = 0; pair < kSide / 2 - 1; ++pair) {
    const Floats parts[2] = {m[2 * pair + 1] + m[2 * pair + 2], m[2 * pair + 1] - m[2 * pair + 2]};
    float power = 1;
    INGOT_UNROLL
    for (int j = 0; j < kOutputs; ++j, power *= static_cast<float>(kWinogradPoints[2 * pair + 1])) {
      y[j] = pair == 0 ? parts[j % 2] : j == 0 ? y[j] + parts[0] : add_scaled(y[j], power, parts[j % 2]);
    }
  }
  y[0] += m[0];
  y[kOutputs - 1] += m[kSide - 1];
}

template <int kSide, int kOutputs>
HWY_INLINE void output_vector(const OutputTile& tile, int64_t channel, int64_t lanes) {
  Floats halfway[kOutputs][kSide];
  Floats m[kSide];
  Floats results[kOutputs];
  for (int x = 0; x < kSide; ++x) {
    INGOT_UNROLL
    for (int y = 0; y < kSide; ++y) {
      const float* position = tile.positions + channel + tile.position_offsets[y * kSide + x];
      prefetch(position, kPrefetchBytes);
      m[y] = load(position);
    }
    transform_output(m, results);
    INGOT_UNROLL
    for (int y = 0; y < kOutputs; ++y) halfway[y][x] = results[y];
  }
  const Floats bias = load(tile.bias + channel);
  for (int y = 0; y < tile.rows; ++y) {
    transform_output(halfway[y], results);
    float* output = tile.output + y * tile.row_step + channel;
    INGOT_UNROLL
    for (int x = 0; x < kOutputs; ++x, output += tile.column_step) {
      if (x == tile.columns) break;
      Floats value = results[x] + bias;
      if (tile.addend) {
        value += load(tile.addend + y * tile.addend_row_step + x * tile.addend_column_step + channel, lanes);
      }
      store(clamp(value, splat(tile.clamp.low), splat(tile.clamp.high)), output, lanes);
    }
  }
}

template <int kSide, int kOutputs>
void output_tile(const OutputTile& given) {
  const OutputTile tile = given;
  int64_t channel = 0;
  for (; channel + kLanes <= tile.channels; channel += kLanes) output_vector<kSide, kOutputs>(tile, channel, kLanes);
  if (channel < tile.channels) output_vector<kSide, kOutputs>(tile, channel, tile.channels - channel);
}

template <int kSide, int kOutputs = kSide - 2>
WinogradKernels for_outputs(int outputs) {
  if constexpr (kOutputs > std::max(2, kSide - kLargestFilter + 1)) {
    if (outputs < kOutputs) return for_outputs<kSide, kOutputs - 1>(outputs);
  }
  return {input_tile<kSide>, output_tile<kSide, kOutputs>};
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

}  // namespace ingot::cpu
#endif
