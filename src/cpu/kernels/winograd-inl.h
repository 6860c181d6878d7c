// Winograd's transforms along one axis, for vectors of floats or of integers. Included once per target.
#if defined(INGOT_CPU_WINOGRAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_WINOGRAD_INL
#undef INGOT_CPU_WINOGRAD_INL
#else
#define INGOT_CPU_WINOGRAD_INL
#endif

#include "cpu/kernels/simd-inl.h"
#include "cpu/kernels/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

/// How far ahead each position's stream is fetched: there are more streams than the hardware follows.
inline constexpr int64_t kPrefetchBytes = 128;

/// Integers wrap around, and take only whole factors.
template <class V>
HWY_INLINE V add_scaled(V sum, float factor, V value) {
  const V scale = hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(factor));
  if constexpr (std::is_same_v<V, Floats>) {
    return hn::MulAdd(scale, value, sum);
  } else {
    return sum + scale * value;
  }
}

/// Row i of the matrix holds the coefficients of the product of (x - p) over the finite points other than point i.
/// Opposite points share its even and odd parts.
template <class V, int kSide>
HWY_INLINE void transform_input(const V (&d)[kSide], V (&v)[kSide]) {
  V even[3];
  V odd[3];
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
    const auto point = static_cast<float>(kWinogradPoints[2 * pair + 1]);
    v[2 * pair + 1] = add_scaled(even[pair], point, odd[pair]);
    v[2 * pair + 2] = add_scaled(even[pair], -point, odd[pair]);
  }
}

/// `Source` gives the type `Vector`, its `kChannels`, and `load(row, element, channels)`. Floats add to `energy`.
template <class Source, int kSide>
HWY_INLINE void input_vector(const Source& source, const InputTile& tile, int64_t channel, int64_t lanes,
                             typename Source::Vector (&halfway)[kSide][kSide], Floats& energy) {
  using Vector = typename Source::Vector;
  Vector d[kSide];
  Vector v[kSide];
  int64_t offset = channel;
  for (int x = tile.first_column; x < tile.end_column; ++x, offset += tile.column_step) {
    INGOT_UNROLL
    for (int y = 0; y < kSide; ++y) d[y] = source.load(tile.rows[y], offset, lanes);
    if constexpr (std::is_same_v<Vector, Floats>) {
      if (tile.upcoming != 0) {
        INGOT_UNROLL
        for (int y = 0; y < kSide; ++y)
          prefetch_to_l2(reinterpret_cast<uintptr_t>(tile.rows[y]) + offset * 4 + tile.upcoming);
      }
      Floats squares = d[0] * d[0];
      INGOT_UNROLL
      for (int y = 1; y < kSide; ++y) squares = hn::MulAdd(d[y], d[y], squares);
      energy = hn::MulAdd(squares, load(tile.importance + channel), energy);
    }
    transform_input(d, v);
    INGOT_UNROLL
    for (int y = 0; y < kSide; ++y) halfway[y][x] = v[y];
  }
  auto* position = static_cast<hn::TFromV<Vector>*>(tile.positions) + channel;
  for (int y = 0; y < kSide; ++y) {
    transform_input(halfway[y], v);
    INGOT_UNROLL
    for (int x = 0; x < kSide; ++x, position += tile.position_step * (Source::kChannels / kLanes)) {
      prefetch(position, kPrefetchBytes);
      hn::StoreU(v[x], hn::DFromV<Vector>(), position);
    }
  }
}

template <class Source, int kSide>
float input_tile(const InputTile& given) {
  const InputTile tile = given;
  const Source source(tile);
  typename Source::Vector halfway[kSide][kSide];
  for (int x = 0; x < kSide; ++x) {
    if (x >= tile.first_column && x < tile.end_column) continue;
    for (int y = 0; y < kSide; ++y) halfway[y][x] = hn::Zero(hn::DFromV<typename Source::Vector>());
  }
  Floats energy = splat(0);
  int64_t channel = 0;
  for (; channel + Source::kChannels <= tile.channels; channel += Source::kChannels) {
    input_vector(source, tile, channel, Source::kChannels, halfway, energy);
  }
  if (channel < tile.channels) input_vector(source, tile, channel, tile.channels - channel, halfway, energy);
  return hn::GetLane(hn::SumOfLanes(kF32, energy));
}

/// Output j is the sum of p^j m[p] over the finite points; the last output also takes the point at infinity.
template <int kLastScale, class V, int kSide, int kOutputs>
HWY_INLINE void transform_output(const V (&m)[kSide], V (&y)[kOutputs]) {
  INGOT_UNROLL
  for (int pair = 0; pair < kSide / 2 - 1; ++pair) {
    const V parts[2] = {m[2 * pair + 1] + m[2 * pair + 2], m[2 * pair + 1] - m[2 * pair + 2]};
    float power = 1;
    INGOT_UNROLL
    for (int j = 0; j < kOutputs; ++j, power *= static_cast<float>(kWinogradPoints[2 * pair + 1])) {
      y[j] = pair == 0 ? parts[j % 2] : j == 0 ? y[j] + parts[0] : add_scaled(y[j], power, parts[j % 2]);
    }
  }
  y[0] += m[0];
  V& last = y[kOutputs - 1];
  last = kLastScale == 1 ? last + m[kSide - 1] : add_scaled(last, kLastScale, m[kSide - 1]);
}

/// `Sink` gives the type `Word`, the factor `kLastScale` that the point at infinity lacks, and
/// `store(value, y, x, channel, lanes)`.
template <class Sink, int kSide, int kOutputs>
HWY_INLINE void output_vector(const Sink& sink, const OutputTile& tile, int64_t channel, int64_t lanes) {
  using Word = typename Sink::Word;
  using Vector = hn::Vec<hn::ScalableTag<Word>>;
  Vector halfway[kOutputs][kSide];
  Vector m[kSide];
  Vector results[kOutputs];
  for (int x = 0; x < kSide; ++x) {
    if (std::is_same_v<Word, float> && channel % 16 == 0 && x < tile.rows) {
      INGOT_UNROLL
      for (int i = 0; i < kOutputs; ++i)
        prefetch_to_write(tile.output, (x * tile.row_step + i * tile.column_step + channel) * 4);
    }
    INGOT_UNROLL
    for (int y = 0; y < kSide; ++y) {
      const Word* position = static_cast<const Word*>(tile.positions) + channel + tile.position_offsets[y * kSide + x];
      prefetch(position, kPrefetchBytes);
      m[y] = load_lanes(position);
    }
    transform_output<Sink::kLastScale>(m, results);
    INGOT_UNROLL
    for (int y = 0; y < kOutputs; ++y) halfway[y][x] = results[y];
  }
  for (int y = 0; y < tile.rows; ++y) {
    transform_output<Sink::kLastScale>(halfway[y], results);
    INGOT_UNROLL
    for (int x = 0; x < kOutputs; ++x) {
      if (x == tile.columns) break;
      sink.store(results[x], y, x, channel, lanes);
    }
  }
}

template <class Sink, int kSide, int kOutputs>
void output_tile(const OutputTile& given) {
  const Sink sink{given};
  const OutputTile& tile = sink.tile;
  int64_t channel = 0;
  for (; channel + kLanes <= tile.channels; channel += kLanes) {
    output_vector<Sink, kSide, kOutputs>(sink, tile, channel, kLanes);
  }
  if (channel < tile.channels) output_vector<Sink, kSide, kOutputs>(sink, tile, channel, tile.channels - channel);
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
