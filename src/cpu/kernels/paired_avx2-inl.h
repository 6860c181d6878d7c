// The order and the tiles of paired products with AVX2. Included for that target alone.
#pragma once

#include "cpu/kernels/paired_results-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

/// Of every four factors, the first two are paired. Zen 3 cannot issue the instructions for a larger share.
inline constexpr int64_t kPairedGroup = 4 * kLanes;
inline constexpr int64_t kPairStep = 4, kPartner = 1;

constexpr int64_t paired_row(int64_t place, int64_t /*depth*/) { return place; }

HWY_INLINE Floats pairs_of(const Floats (&group)[4]) {
  const __m256 low = _mm256_unpacklo_ps(group[0].raw, group[1].raw);
  const __m256 high = _mm256_unpacklo_ps(group[2].raw, group[3].raw);
  return Floats{_mm256_shuffle_ps(low, high, 0x44)} * Floats{_mm256_shuffle_ps(low, high, 0xee)};
}

/// The staged rows of a tile take turns, a vector each. One stream of them is a twentieth quicker than four.
inline constexpr int64_t kBraidedRows = 4;

template <int kVectors, bool kPairs>
struct BraidedTiles {
  static constexpr int64_t kWidth = kVectors * kLanes;
  /// So much of b stays in the first-level cache while the rows pass.
  static constexpr int64_t kMostDepth = 256;
  /// Their sums wait on the stack for the next part of the depth.
  static constexpr int64_t kMostRows = 96;

  struct Job {
    const Gemm<float>& gemm;
    const PairedRows& rows;
    const PairedPanel& panel;
    Lookahead next_a, next_b;
    float* waiting;
    int64_t done = 0, depth = 0;
  };

  // As statements of assembly: every register is in use, and the order is the quickest of those tried.
  template <int kRows>
  static HWY_INLINE void add_plainly(const float* a, const float* b, Floats (&sums)[kRows][kVectors]) {
    Floats weights[kVectors];
    INGOT_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = load(b + v * kLanes);
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      __m256 factor;
      asm volatile("vbroadcastss %1, %0" : "=x"(factor) : "m"(a[i * kLanes]));
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v) add_in_order(Floats{factor}, weights[v], sums[i][v]);
    }
  }

  template <int kRows>
  static HWY_INLINE void add_pair(const float* a, const float* b, Floats (&sums)[kRows][kVectors]) {
    Floats weights[2 * kVectors];
    INGOT_UNROLL
    for (int v = 0; v < 2 * kVectors; ++v) weights[v] = load(b + v * kLanes);
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      __m256 terms[2][2];
      INGOT_UNROLL
      for (int side = 0; side < 2; ++side) {
        const Floats* others = weights + (1 - side) * kVectors;
        if constexpr (kVectors == 1) {
          terms[side][0] = (splat(a[i * kLanes + side]) + others[0]).raw;
        } else {
          asm volatile("vbroadcastss %2, %1\n\tvaddps %3, %1, %0\n\tvaddps %4, %1, %1"
                       : "=&x"(terms[side][0]), "=&x"(terms[side][1])
                       : "m"(a[i * kLanes + side]), "x"(others[0].raw), "x"(others[1].raw));
        }
      }
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v) add_in_order(Floats{terms[0][v]}, Floats{terms[1][v]}, sums[i][v]);
    }
  }

  /// `count` tiles of `kRows` rows from `first` on, over the job's part of the depth.
  template <int kRows>
  static HWY_NOINLINE void tiles(Job& job, int64_t first, int64_t count) {
    const Gemm<float>& gemm = job.gemm;
    const int64_t skipped = static_cast<const float*>(gemm.a) - job.rows.factors + job.done;
    const int64_t lanes_left = job.depth % kPairedGroup;
    const bool ends = job.done + job.depth == gemm.depth;
    const float* const b_start = gemm.b + job.done * kWidth;
    const float* const b_end = b_start + (job.depth - lanes_left) * kWidth;
    Lookahead next_a = job.next_a;
    Lookahead next_b = job.next_b;
    const PairedRow* rows = job.rows.rows + first;
    float* waiting = job.waiting + first % kMostRows * kWidth;
    const float* a_start = job.rows.start(first, kBraidedRows, kLanes) + skipped * kBraidedRows;
    for (; count > 0; --count, rows += kRows, waiting += kRows * kWidth, a_start += kRows * job.rows.pitch) {
      Floats sums[kRows][kVectors];
      INGOT_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i / kVectors][i % kVectors] =
            job.done > 0 ? load(waiting + i * kLanes)
            : kPairs && skipped == 0
                ? splat(-rows[i / kVectors].pair_sum) - load(job.panel.pair_sums + i % kVectors * kLanes)
                : splat(0);
      }
      if (ends) {
        INGOT_UNROLL
        for (int i = 0; i < kRows; ++i) fetch_paired_results<kVectors>(gemm, rows[i].place);
      }
      const float* a = a_start;
      const float* b = b_start;
      for (; b < b_end; a = stepped(a + kBraidedRows * kLanes), b = stepped(b + kLanes * kWidth)) {
        next_a.advance();
        next_b.advance();
        INGOT_UNROLL
        for (int k = 0; k < kLanes; ++k) {
          if (kPairs && k % kPairStep == 0) add_pair<kRows>(a + k, b + k * kWidth, sums);
          if (!kPairs || k % kPairStep > kPartner) add_plainly<kRows>(a + k, b + k * kWidth, sums);
        }
      }
      for (int64_t k = 0; k < lanes_left; ++k, b += kWidth)
        add_plainly<kRows>(a + k / kLanes * kBraidedRows * kLanes + k % kLanes, b, sums);
      if (ends) {
        finish_paired(gemm, job.panel, rows, sums);
      } else {
        INGOT_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i) store(sums[i / kVectors][i % kVectors], waiting + i * kLanes);
      }
    }
    job.next_a = next_a;
    job.next_b = next_b;
  }

  /// The staged rows from `first` to `end`.
  static void run(const Gemm<float>& gemm, const PairedRows& rows, const PairedPanel& panel, int64_t first,
                  int64_t end) {
    static constexpr std::array kTiles = {&tiles<1>, &tiles<2>, &tiles<3>, &tiles<4>};
    if (first == end) return;
    const int64_t turns = (end - first + kBraidedRows - 1) / kBraidedRows * (gemm.depth / kLanes);
    const int64_t parts = (gemm.depth + kMostDepth - 1) / kMostDepth;
    const int64_t part_depth = ((gemm.depth - 1) / parts / kPairedGroup + 1) * kPairedGroup;
    alignas(64) float waiting[kMostRows * kWidth];
    Job job{gemm, rows, panel, {gemm.next_a, gemm.b, turns}, {gemm.next_b, gemm.b, turns}, waiting};
    for (int64_t last = 0; first < end; first = last) {
      last = std::min(end, (first / kMostRows + 1) * kMostRows);
      for (job.done = 0; job.done < gemm.depth; job.done += part_depth) {
        job.depth = std::min(part_depth, gemm.depth - job.done);
        for (int64_t row = first; row < last;) {
          const int64_t height = std::min(kBraidedRows - row % kBraidedRows, last - row);
          const int64_t count = height == kBraidedRows ? (last - row) / kBraidedRows : 1;
          kTiles[height - 1](job, row, count);
          row += height * count;
        }
      }
    }
  }
};

template <int kVectors, bool kPairs>
using PairedTiles = BraidedTiles<kVectors, kPairs>;

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
