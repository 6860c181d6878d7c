#include "cpu/kernels/paired.h"

#include <bit>
#include <cmath>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/paired.cc"
#include <hwy/foreach_target.h>

#if HWY_TARGET == HWY_AVX3
#include "cpu/kernels/paired_avx512-inl.h"
#elif HWY_TARGET == HWY_AVX2
#include "cpu/kernels/paired_avx2-inl.h"
#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// Every result of a row gets the rounding error of a typical one. That would be too much for a column that all but
/// ignores a row's large factors. So a column may have only this many slight weights, and a row's size must lie in
/// more than twice as many factors.
float most_slight_weights(int64_t depth) { return 4 + static_cast<float>(depth) / 64; }
constexpr float kSlightWeight = 1.0F / 512;

HWY_INLINE float total_of(Floats x) { return hn::GetLane(hn::SumOfLanes(kF32, x)); }
/// The nearest power of two, for a positive normal number.
HWY_INLINE Floats nearest_power(Floats x) { return hn::And(x * splat(1.41F), splat(INFINITY)); }
/// Smaller columns are left small, which makes them uneven.
constexpr float kLeastSize = 1e-30F;

void weigh_rows(const float* panel, int64_t depth, int64_t width, float* sums) {
  Floats shares[kPanelVectors];
  for (int64_t i = 0; i < width; i += kLanes) {
    Floats total = splat(0);
    for (int64_t k = 0; k < depth; ++k) total += hn::Abs(load(panel + k * width + i));
    shares[i / kLanes] = splat(static_cast<float>(depth)) / at_least(total, splat(kLeastSize));
  }
  for (int64_t k = 0; k < depth; ++k) {
    Floats total = splat(0);
    for (int64_t i = 0; i < width; i += kLanes)
      total = hn::MulAdd(hn::Abs(load(panel + k * width + i)), shares[i / kLanes], total);
    sums[k] += total_of(total);
  }
}

/// Scales one vector of columns, and says whether they are even.
bool scale_columns(float* columns, int64_t depth, int64_t width, const float* gains, float* scales, float* pair_sums) {
  const auto weight = [&](int64_t k)
                          HWY_ATTR { return load(columns + k * width) * splat(gains[k] == 0 ? 0 : 1 / gains[k]); };
  Floats total = splat(0);
  for (int64_t k = 0; k < depth; ++k) total += hn::Abs(weight(k));
  const Floats size = nearest_power(at_least(total / splat(static_cast<float>(depth)), splat(kLeastSize)));
  const auto is_empty = total == splat(0);
  store(hn::IfThenZeroElse(is_empty, size), scales);
  Floats slight = splat(0);
  for (int64_t k = 0; k < depth; ++k) {
    const Floats scaled = weight(k) * (splat(1) / size);
    if (gains[k] != 0) slight += hn::IfThenElseZero(hn::Abs(scaled) < splat(kSlightWeight), splat(1));
    store(scaled, columns + k * width);
  }
  Floats pair_sum = splat(0);
  Floats squares = splat(0);
  for (int64_t group = 0; group + kPairedGroup <= depth; group += kPairedGroup) {
    Floats part = splat(0);
    for (int64_t k = group; k < group + kLanes * kPairStep; k += kPairStep) {
      const Floats pair = load(columns + k * width) * load(columns + (k + kPartner) * width);
      part += pair;
      squares = hn::MulAdd(pair, pair, squares);
    }
    pair_sum += part;
  }
  store(pair_sum, pair_sums);
  const auto is_even =
      hn::And(slight <= splat(most_slight_weights(depth)), squares <= splat(32 * static_cast<float>(depth)));
  return hn::AllTrue(kF32, hn::Or(is_empty, is_even));
}

void convert(float* panel, int64_t depth, int64_t width, const float* gains, PairedPanel& terms) {
  terms.is_even = true;
  for (int64_t i = 0; i < width; i += kLanes)
    terms.is_even &= scale_columns(panel + i, depth, width, gains, terms.scales + i, terms.pair_sums + i);
  float group[kPairedGroup * kPanelVectors * kLanes];
  for (; depth >= kPairedGroup; depth -= kPairedGroup) {
    std::copy_n(panel, kPairedGroup * width, group);
    for (int64_t k = 0; k < kPairedGroup; ++k, panel += width) {
      for (int64_t i = 0; i < width; i += kLanes) store(load(group + paired_row(k, depth) * width + i), panel + i);
    }
  }
}

/// The sums of its magnitudes, its squares, its pairs and their squares.
HWY_INLINE hn::Vec128<float> measure_row(const float* row, const float* gains, int64_t depth) {
  Floats magnitudes = splat(0);
  Floats squares = magnitudes;
  Floats pairs = magnitudes;
  Floats pair_squares = magnitudes;
  int64_t k = 0;
  for (; k + kPairedGroup <= depth; k += kPairedGroup) {
    Floats group[kPairedGroup / kLanes];
    Floats magnitude, square;
    INGOT_UNROLL
    for (int v = 0; v < kPairedGroup / kLanes; ++v) {
      const Floats x = group[v] = load(row + k + v * kLanes) * load(gains + k + v * kLanes);
      magnitude = v == 0 ? hn::Abs(x) : magnitude + hn::Abs(x);
      square = v == 0 ? x * x : hn::MulAdd(x, x, square);
    }
    magnitudes += magnitude;
    squares += square;
    const Floats pair = pairs_of(group);
    pairs += pair;
    pair_squares = hn::MulAdd(pair, pair, pair_squares);
  }
  for (; k < depth; k += kLanes) {
    const Floats x = load(row + k, depth - k) * load(gains + k, depth - k);
    magnitudes += hn::Abs(x);
    squares = hn::MulAdd(x, x, squares);
  }
  const auto merged = [](Floats a, Floats b)
                          HWY_ATTR { return hn::InterleaveLower(kF32, a, b) + hn::InterleaveUpper(kF32, a, b); };
  const Floats fours = merged(merged(magnitudes, pairs), merged(squares, pair_squares));
#if HWY_TARGET == HWY_AVX3
  const hn::Full256<float> half;
  const auto twos = hn::LowerHalf(half, fours) + hn::UpperHalf(half, fours);
#else
  const Floats twos = fours;
#endif
  const hn::Full128<float> quarter;
  return hn::LowerHalf(quarter, twos) + hn::UpperHalf(quarter, twos);
}

/// What rows become, one in each lane.
struct RowSizes {
  float scales[kLanes], shrinks[kLanes], pair_sums[kLanes];
  uint8_t paired[8];  ///< A bit for each.

  /// `sums` has the four of `measure_row` for each.
  HWY_INLINE RowSizes(const float* sums, int64_t depth) {
    Floats magnitudes, squares, pairs, pair_squares;
    hn::LoadInterleaved4(kF32, sums, magnitudes, squares, pairs, pair_squares);
    // Within these bounds fourth powers are safe.
    const auto is_even = hn::And(hn::And(squares > splat(1e-12F), squares < splat(1e16F)),
                                 magnitudes * magnitudes > splat(2 * most_slight_weights(depth)) * squares);
    // The error is least where the pairs of a are as large as those of b.
    const Floats share = splat(1 / static_cast<float>(depth));
    const Floats size = hn::Sqrt(hn::Max(hn::Sqrt(pair_squares * share), squares * splat(0.125F) * share));
    // Scaled weights may be far larger than the real ones, and must not make a plain sum overflow.
    const Floats scale = hn::IfThenElse(is_even, nearest_power(size),
                                        hn::IfThenElse(magnitudes < splat(1e24F), splat(1), splat(0x1p40F)));
    const Floats shrink = splat(1) / scale;
    store(scale, scales);
    store(shrink, shrinks);
    store(pairs * shrink * shrink, pair_sums);
    hn::StoreMaskBits(kF32, is_even, paired);
  }
};

HWY_INLINE void scale_row(const float* from, const float* gains, Floats shrink, int64_t depth, float* to) {
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) store(load(from + k) * load(gains + k) * shrink, to + k * kBraidedRows);
  if (k < depth) store(load(from + k, depth - k) * load(gains + k, depth - k) * shrink, to + k * kBraidedRows);
}

void stage(const Runs& given, const float* gains, const PairedRows& to) {
  const Runs from = given;
  const int64_t depth = from.segments * from.length;
  const int64_t batch = std::min(PairedRows::batch(depth), kLanes);
  float sums[4 * kLanes] = {};
  int64_t paired = 0;
  for (int64_t first = 0; first < from.rows; first += batch) {
    const int64_t end = std::min(first + batch, from.rows);
    const auto gathered = [&](int64_t place) { return to.spare + (place - first) * to.pitch; };
    const auto row = [&](int64_t place) { return from.segments > 1 ? gathered(place) : from.run(place, 0); };
    for (int64_t place = first; from.segments > 1 && place < end; ++place) {
      for (int64_t segment = 0; segment < from.segments; ++segment) {
        const float* run = from.run(place, segment);
        for (int64_t i = 0; i < from.length; i += kLanes)
          store(load(run + i, from.length - i), gathered(place) + segment * from.length + i, from.length - i);
      }
    }
    for (int64_t place = first; place < end; ++place)
      hn::StoreU(measure_row(row(place), gains, depth), hn::Full128<float>(), sums + 4 * (place - first));
    const RowSizes sizes(sums, depth);
    for (int64_t place = first, lane = 0; place < end; ++place, ++lane) {
      const int64_t index = sizes.paired[lane / 8] >> lane % 8 & 1 ? paired++ : from.rows - 1 - (place - paired);
      to.rows[index] = {sizes.scales[lane], sizes.pair_sums[lane], place};
      scale_row(row(place), gains, splat(sizes.shrinks[lane]), depth, to.start(index, kBraidedRows, kLanes));
    }
  }
  *to.paired_count = paired;
}

template <int kVectors = kPanelVectors>
void multiply(const Gemm<float>& gemm, const PairedRows& rows, const PairedPanel& panel) {
  if constexpr (kVectors > 1) {
    if (gemm.columns <= (kVectors - 1) * kLanes) return multiply<kVectors - 1>(gemm, rows, panel);
  }
  const int64_t paired = panel.is_even ? *rows.paired_count : 0;
  PairedTiles<kVectors, true>::run(gemm, rows, panel, 0, paired);
  PairedTiles<kVectors, false>::run(gemm, rows, panel, paired, gemm.rows);
}

constexpr PairedKernels kPairedKernels = {kPairedGroup, kBraidedRows, paired_row, weigh_rows,
                                          convert,      stage,        multiply<>};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ingot::cpu {

const PairedKernels* paired_kernels([[maybe_unused]] Isa isa) {
#if HWY_ARCH_X86
  if (isa >= Isa::avx512) return &N_AVX3::kPairedKernels;
  if (isa >= Isa::avx2) return &N_AVX2::kPairedKernels;
#endif
  return nullptr;
}

}  // namespace ingot::cpu
#endif
