// Float products for cores whose adders are idle while they multiply. Winograd's identity for inner products,
//
//   a1 b1 + a2 b2 = (a1 + b2) (a2 + b1) - a1 a2 - b1 b2,
//
// trades a multiplication for two additions, since the last two terms belong to a row or a column alone. Taking only
// some of the factors that way keeps both kinds of unit busy.
//
// It is as exact as a plain sum only if a and b are of one size. So powers of two bring every row of a, and every row
// and column of b, to a size of about 1. A row or column that stays uneven is multiplied plainly.
#pragma once

#include <algorithm>

#include "cpu/kernels/gemm.h"

namespace ingot::cpu {

/// What a staged row needs beside its factors.
struct PairedRow {
  float scale, pair_sum;
  int64_t place;
};

/// Rows of a, scaled, in the order of `rows`, which has those that can be paired first.
struct PairedRows {
  /// So many rows stay in the first-level cache from their measuring to their scaling.
  static int64_t batch(int64_t depth) { return std::clamp<int64_t>(3072 / depth, 1, 16); }

  float* factors;  ///< With room for a multiple of `braided_rows`.
  int64_t pitch;
  float* spare;  ///< For a `batch` of rows.
  PairedRow* rows;
  int64_t* paired_count;

  /// Where `braided` rows take turns, `lanes` factors each.
  float* start(int64_t index, int64_t braided, int64_t lanes) const {
    return factors + (index - index % braided) * pitch + index % braided * lanes;
  }
};

/// What a panel of b needs beside its factors, for each of up to 64 columns.
struct PairedPanel {
  float scales[64], pair_sums[64];
  bool is_even;
};

struct PairedKernels {
  int64_t group;         ///< The depth is taken in groups of this many factors, and the rest plainly.
  int64_t braided_rows;  ///< Are staged and multiplied together.
  /// The row of b that `convert` puts at this place.
  int64_t (*row_at)(int64_t place, int64_t depth);
  /// Adds to each row's sum the magnitudes in a panel [depth, width], as shares of their columns' means.
  void (*weigh_rows)(const float* panel, int64_t depth, int64_t width, float* sums);
  /// Divides a panel's rows by `gains` and its columns by their sizes, and puts the rows in the order of use.
  void (*convert)(float* panel, int64_t depth, int64_t width, const float* gains, PairedPanel& terms);
  /// Multiplies each row's factors by `gains`.
  void (*stage)(const Runs& from, const float* gains, const PairedRows& to);
  /// `gemm.a` lies in `rows`, a whole number of groups along. If that is 0, the pair sums are taken off.
  void (*multiply)(const Gemm<float>& gemm, const PairedRows& rows, const PairedPanel& panel);
};

/// Null unless `isa` includes AVX2.
const PairedKernels* paired_kernels(Isa isa);

}  // namespace ingot::cpu
