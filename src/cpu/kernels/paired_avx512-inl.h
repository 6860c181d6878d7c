// The order and the tiles of paired products with AVX-512. Included for that target alone.
#pragma once

#include "cpu/kernels/paired_results-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

/// The depth is taken in groups of three vectors. The first two are paired, lane by lane.
inline constexpr int64_t kPairedGroup = 3 * kLanes;
inline constexpr int64_t kPairStep = 1, kPartner = kLanes;

constexpr int64_t paired_row(int64_t place, int64_t depth) {
  const int64_t k = place % kPairedGroup;
  return place - k + kPairedGroup > depth ? place : place - k + k % 3 * kLanes + k / 3;
}

HWY_INLINE Floats pairs_of(const Floats (&group)[3]) { return group[0] * group[1]; }

/// Staged rows are plain.
inline constexpr int64_t kBraidedRows = 1;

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
      for (int v = 0; v < kVectors; ++v) add_in_order(factor, weights[v], sums[i][v]);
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
  static HWY_NOINLINE void tile(Job& job, int64_t first) {
    const Gemm<float>& gemm = job.gemm;
    const PairedRow* rows = job.rows.rows + first;
    const bool starts = kPairs && gemm.a == job.rows.factors;
    const float* a[kRows];
    Floats sums[kRows][kVectors];
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      a[i] = static_cast<const float*>(gemm.a) + (first + i) * job.rows.pitch;
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[i][v] = starts ? splat(-rows[i].pair_sum) - load(job.panel.pair_sums + v * kLanes) : splat(0);
      fetch_paired_results<kVectors>(gemm, rows[i].place);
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
    finish_paired(gemm, job.panel, rows, sums);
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

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
