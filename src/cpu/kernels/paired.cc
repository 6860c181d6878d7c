#include "cpu/kernels/paired.h"

#include <bit>
#include <cmath>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/paired.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/gemm-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

static_assert(kPairedGroup == 3 * kLanes);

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
    for (int64_t k = group; k < group + kLanes; ++k) {
      const Floats pair = load(columns + k * width) * load(columns + (k + kLanes) * width);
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
    const auto factor = [&](int64_t at) HWY_ATTR { return load(row + k + at) * load(gains + k + at); };
    const Floats x = factor(0);
    const Floats y = factor(kLanes);
    const Floats z = factor(2 * kLanes);
    magnitudes += hn::Abs(x) + hn::Abs(y) + hn::Abs(z);
    squares += hn::MulAdd(x, x, hn::MulAdd(y, y, z * z));
    const Floats pair = x * y;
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
  const hn::Full256<float> half;
  const hn::Full128<float> quarter;
  const auto twos = hn::LowerHalf(half, fours) + hn::UpperHalf(half, fours);
  return hn::LowerHalf(quarter, twos) + hn::UpperHalf(quarter, twos);
}

/// What rows become, one in each lane.
struct RowSizes {
  float scales[kLanes], shrinks[kLanes], pair_sums[kLanes];
  uint16_t paired;  ///< A bit for each.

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
    paired = is_even.raw;
  }
};

/// `from` may be `to`.
HWY_INLINE void scale_row(const float* from, const float* gains, Floats shrink, int64_t depth, float* to) {
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) store(load(from + k) * load(gains + k) * shrink, to + k);
  if (k < depth) store(load(from + k, depth - k) * load(gains + k, depth - k) * shrink, to + k);
}

void stage(const Runs& given, const float* gains, const PairedRows& to) {
  const Runs from = given;
  const int64_t depth = from.segments * from.length;
  // So many rows stay in the first-level cache from their measuring to their scaling.
  const int64_t batch = std::clamp<int64_t>(3072 / depth, 1, kLanes);
  const auto staged = [&](int64_t place) { return to.factors + place * to.pitch; };
  const auto row = [&](int64_t place) { return from.segments > 1 ? staged(place) : from.run(place, 0); };
  float sums[4 * kLanes] = {};
  int64_t paired = 0;
  for (int64_t first = 0; first < from.rows; first += batch) {
    const int64_t end = std::min(first + batch, from.rows);
    for (int64_t place = first; from.segments > 1 && place < end; ++place) {
      for (int64_t segment = 0; segment < from.segments; ++segment) {
        const float* run = from.run(place, segment);
        for (int64_t i = 0; i < from.length; i += kLanes)
          store(load(run + i, from.length - i), staged(place) + segment * from.length + i, from.length - i);
      }
    }
    for (int64_t place = first; place < end; ++place)
      hn::StoreU(measure_row(row(place), gains, depth), hn::Full128<float>(), sums + 4 * (place - first));
    const RowSizes sizes(sums, depth);
    for (int64_t place = first, lane = 0; place < end; ++place, ++lane) {
      const int64_t index = sizes.paired >> lane & 1 ? paired++ : from.rows - 1 - (place - paired);
      to.rows[index] = {sizes.scales[lane], sizes.pair_sums[lane], place};
      scale_row(row(place), gains, splat(sizes.shrinks[lane]), depth, staged(place));
    }
  }
  *to.paired_count = paired;
}

template <int kVectors, bool kPairs>
struct PairedTiles {
  static constexpr int64_t kWidth = kVectors * kLanes;
  /// The sums, two rows of b, two factors of a and their two sums fill the registers.
  static constexpr int kMostRows = kVectors == kPanelVectors ? 5 : 7;

  struct Job {
    const Gemm<float>& gemm;
    const PairedRows& rows;
    const PairedPanel& panel;
    Lookahead next_a, next_b;
  };

  // As statements of assembly, which the compiler cannot regroup until it runs out of registers.
  template <int kRows>
  static HWY_INLINE void add_plainly(const float* const (&a)[kRows], int64_t k, const float* b,
                                     Floats (&sums)[kRows][kVectors]) {
    Floats weights[kVectors];
    INGOT_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = load(b + v * kLanes);
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Floats factor = splat(a[i][k]);
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        auto sum = sums[i][v].raw;
        asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(factor.raw), "v"(weights[v].raw));
        sums[i][v] = Floats{sum};
      }
    }
  }

  template <int kRows>
  static HWY_INLINE void add_pair(const float* const (&a)[kRows], int64_t k, const float* b,
                                  Floats (&sums)[kRows][kVectors]) {
    Floats weights[2 * kVectors];
    INGOT_UNROLL
    for (int v = 0; v < 2 * kVectors; ++v) weights[v] = load(b + v * kLanes);
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Floats first = splat(a[i][k]);
      const Floats second = splat(a[i][k + kLanes]);
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        auto sum = sums[i][v].raw;
        auto left = sum;
        auto right = sum;
        asm volatile("vaddps %3, %4, %1\n\tvaddps %5, %6, %2\n\tvfmadd231ps %2, %1, %0"
                     : "+v"(sum), "=&v"(left), "=&v"(right)
                     : "v"(first.raw), "v"(weights[kVectors + v].raw), "v"(second.raw), "v"(weights[v].raw));
        sums[i][v] = Floats{sum};
      }
    }
  }

  template <int kRows>
  static HWY_INLINE void finish(const Job& job, const PairedRow* rows, Floats (&sums)[kRows][kVectors]) {
    const Gemm<float>& gemm = job.gemm;
    INGOT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats scale = load(job.panel.scales + v * kLanes);
      const Floats bias = gemm.bias ? load(gemm.bias + v * kLanes) : splat(0);
      INGOT_UNROLL
      for (int i = 0; i < kRows; ++i) sums[i][v] = hn::MulAdd(sums[i][v] * scale, splat(rows[i].scale), bias);
    }
    finish_tile(
        gemm, [rows](int i) { return rows[i].place; }, sums);
  }

  static HWY_INLINE void prefetch_row(const void* row) {
    INGOT_UNROLL
    for (int v = 0; v < kVectors; ++v) prefetch(row, int64_t{64} * v);
  }

  template <int kRows>
  static HWY_NOINLINE void tile(Job& job, int64_t first) {
    const Gemm<float>& gemm = job.gemm;
    const PairedRow* rows = job.rows.rows + first;
    const bool starts = kPairs && gemm.a == job.rows.factors;
    const float* a[kRows];
    Floats sums[kRows][kVectors];
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      a[i] = static_cast<const float*>(gemm.a) + rows[i].place * job.rows.pitch;
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[i][v] = starts ? splat(-rows[i].pair_sum) - load(job.panel.pair_sums + v * kLanes) : splat(0);
      prefetch_row(gemm.c + rows[i].place * gemm.c_pitch);
      if (gemm.addend && gemm.addend != gemm.c) prefetch_row(gemm.addend + rows[i].place * gemm.addend_pitch);
      if (gemm.destination) prefetch_row(gemm.destination + rows[i].place * gemm.destination_pitch);
    }
    Lookahead next_a = job.next_a;
    Lookahead next_b = job.next_b;
    const float* b = gemm.b;
    const int64_t depth = gemm.depth;
    int64_t k = 0;
    for (; k + kPairedGroup <= depth; k += 2 * kLanes) {
      for (const int64_t end = k + kLanes; k < end; k += 2) {
        next_a.advance();
        INGOT_UNROLL
        for (int u = 0; u < 2; ++u, b += 3 * kWidth) {
          next_b.advance();
          if constexpr (kPairs) {
            add_pair<kRows>(a, k + u, b, sums);
          } else {
            add_plainly<kRows>(a, k + u, b, sums);
            add_plainly<kRows>(a, k + u + kLanes, b + kWidth, sums);
          }
          add_plainly<kRows>(a, k + u + 2 * kLanes, b + 2 * kWidth, sums);
        }
      }
    }
    for (; k < depth; ++k, b += kWidth) add_plainly<kRows>(a, k, b, sums);
    job.next_a = next_a;
    job.next_b = next_b;
    finish<kRows>(job, rows, sums);
  }

  template <size_t... kLess>
  static constexpr auto tile_functions(std::index_sequence<kLess...>) {
    return std::array{&tile<kLess + 1>...};
  }

  /// The staged rows from `first` to `end`, spread evenly over tiles.
  static void run(const Gemm<float>& gemm, const PairedRows& rows, const PairedPanel& panel, int64_t first,
                  int64_t end) {
    static constexpr auto kTiles = tile_functions(std::make_index_sequence<kMostRows>());
    if (first == end) return;
    const int64_t count = (end - first + kMostRows - 1) / kMostRows;
    const int64_t least = (end - first) / count;
    const int64_t longer = (end - first) % count;
    const int64_t turns = count * (gemm.depth / kPairedGroup * kLanes);
    Job job{gemm, rows, panel, {gemm.next_a, gemm.b, turns / 2}, {gemm.next_b, gemm.b, turns}};
    for (int64_t i = 0; i < count; ++i) kTiles[least - (i >= longer)](job, first + i * least + std::min(i, longer));
  }
};

template <int kVectors = kPanelVectors>
void multiply(const Gemm<float>& gemm, const PairedRows& rows, const PairedPanel& panel) {
  if constexpr (kVectors > 1) {
    if (gemm.columns <= (kVectors - 1) * kLanes) return multiply<kVectors - 1>(gemm, rows, panel);
  }
  const int64_t paired = panel.is_even ? *rows.paired_count : 0;
  PairedTiles<kVectors, true>::run(gemm, rows, panel, 0, paired);
  PairedTiles<kVectors, false>::run(gemm, rows, panel, paired, gemm.rows);
}

constexpr PairedKernels kPairedKernels = {weigh_rows, convert, stage, multiply<>};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ingot::cpu {

const PairedKernels* paired_kernels([[maybe_unused]] Isa isa) {
#if HWY_ARCH_X86
  if (isa >= Isa::avx512) return &N_AVX3::kPairedKernels;
#endif
  return nullptr;
}

}  // namespace ingot::cpu
#endif
