// Kernels that stream over rows: pooling, reductions, normalisation, blending and transposition.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/geometry.h"
#include "ingot/tensor.h"

namespace ingot::cpu {

enum class Combiner : uint8_t { sum, max, min, product };

/// For each of `pixels` results of `channels` elements, combines a rectangle of input pixels. Steps count elements.
struct Pooling {
  const void* input;
  int64_t height, row_step;
  int64_t width, column_step;
  int64_t pixels, pixel_step;
  int64_t channels;
  float divisor;  ///< Of a sum.
  void* output;
  int64_t output_pitch;
};
using PoolKernel = void (*)(const Pooling& pooling);

/// Pools along each of `lines`, which are padded, and readable for two vectors past their last window.
struct LinePooling {
  const float* input;
  int64_t lines, pitch;
  Axis x;
  const float* divisors;  ///< For each result of a line, and times `divisor`. Null for a maximum.
  float divisor;
  float* output;
};

/// Turns the scores of a run of keys into weights, in place: exp(score - the query's shift) / 2^`shrink`. The shift is
/// one of the query's scores so far. When another exceeds it by much, that takes over, and what is summed is scaled
/// down.
struct Weighing {
  static constexpr float kMostExcess = 5.5;  ///< So a weight is below 2^8.

  float* scores;
  int64_t pitch;  ///< In whole vectors.
  int64_t queries, keys;
  bool starts;  ///< These are the first keys.
  float shrink;
  float* shifts;
  float* totals;  ///< A vector for each query, whose lanes add up to the sum of its weights.
  float* sums;    ///< Of the weighted values.
  int64_t sums_pitch, columns;
};

inline bool has_pool_kernel(DType dtype) { return dtype == DType::float32 || is_8bit(dtype); }

struct RowKernels {
  int64_t lanes;
  /// For float32, int8 or uint8. A sum is float32; the others keep the type. A product takes only float32.
  PoolKernel (*pool)(Combiner combiner, DType dtype);
  void (*pool_lines)(const LinePooling& pooling);
  /// Each row of `length` to one number. A sum is divided by `divisor`.
  void (*reduce)(Combiner combiner, const float* input, int64_t rows, int64_t length, float divisor, float* output);
  /// The first place of `value`, or -1.
  int64_t (*find)(const float* row, int64_t length, float value);
  /// For each column, the first or last place of its largest or smallest value, or of a NaN. `length` is below 2^31.
  void (*best_of_columns)(const float* input, int64_t columns, int64_t length, int64_t pitch, bool largest, bool last,
                          int64_t* places);
  /// Over each row. The output may be the input.
  void (*softmax)(const float* input, float* output, int64_t rows, int64_t length, int64_t pitch, bool log);
  void (*weigh)(const Weighing& weighing);
  /// After the last keys: divides each query's sums by its total. One with no valid weights gives `blank`, if that is
  /// not null.
  void (*divide_sums)(const Weighing& weighing, const float* blank);
  /// The largest magnitude, or NaN.
  float (*magnitude)(const float* input, int64_t rows, int64_t length, int64_t pitch);
  /// The same of the input times `scale`, which it stores in rows of whole vectors. That may be in place.
  float (*copy_scaled)(const float* input, int64_t rows, int64_t length, int64_t pitch, float scale, float* output);
  /// Over each of `columns` columns of `length` rows.
  void (*softmax_columns)(const float* input, float* output, int64_t columns, int64_t length, int64_t pitch, bool log);
  /// Without `centres`, it divides by the root mean square.
  void (*layer_norm)(const float* input, float* output, int64_t rows, int64_t length, float epsilon, bool centres);
  /// For each column, the sums of its distances from its first element, and of their squares.
  void (*column_distances)(const float* input, int64_t rows, int64_t columns, float* sums, float* squares);
  /// (x - centre - rest) * gain, where `terms` has a row of each.
  void (*scale_columns)(const float* input, const float* terms, float* output, int64_t rows, int64_t columns);
  /// Each output row is a weighted sum of `taps` input rows. `indices` and `weights` are [rows, taps].
  void (*blend)(const float* input, const int32_t* indices, const float* weights, int taps, float* output, int64_t rows,
                int64_t length);
  /// Output row i is clamp(bias + the `terms` rows from `sources[i * terms]` on). All are readable for whole vectors.
  void (*add_rows)(const float* const* sources, int64_t terms, int64_t rows, int64_t length, const float* bias,
                   Clamp clamp, float* output, int64_t pitch);
  /// `to[column * to_pitch + row] = from[row * from_pitch + column]`, for any elements of four bytes.
  void (*transpose)(const void* from, int64_t from_pitch, void* to, int64_t to_pitch, int64_t rows, int64_t columns);
  /// Two or three planes of bytes, `pitch` apart, to pixels.
  void (*interleave_bytes)(const uint8_t* from, int64_t pitch, int64_t planes, uint8_t* to, int64_t pixels);
  /// Pixels of three bytes to planes.
  void (*split_bytes)(const uint8_t* from, uint8_t* to, int64_t pitch, int64_t pixels);
  /// As `transpose`, for at least 16 rows and columns.
  void (*transpose_bytes)(const uint8_t* from, int64_t from_pitch, uint8_t* to, int64_t to_pitch, int64_t rows,
                          int64_t columns);
};

const RowKernels& row_kernels(Isa isa);

}  // namespace ingot::cpu
