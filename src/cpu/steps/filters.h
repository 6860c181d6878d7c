// The weights of a convolution or dense layer as the right factor of a matrix product.
#pragma once

#include "cpu/kernels/gemm.h"
#include "cpu/kernels/rows.h"
#include "cpu/steps/geometry.h"
#include "cpu/steps/step.h"

namespace ingot::cpu {

/// The columns that one call of a kernel computes.
struct Panel {
  int64_t group;
  int64_t column;  ///< Among those of all groups.
  int64_t columns;
  int64_t width;  ///< `columns` in whole vectors.
  int64_t start;  ///< The widths of the panels before it. Times the depth, this is where its weights are.
};

/// How the columns are divided. Groups too narrow to fill a vector are merged, with zeros between them.
struct FilterLayout {
  FilterLayout(const Geometry& geometry, int64_t lanes, int64_t panel_columns);

  int64_t merged = 1;  ///< The layer's groups in each of these.
  int64_t groups, group_inputs, taps;
  CountedVector<Panel> panels;
  int64_t total_width = 0;

  int64_t depth() const { return taps * group_inputs; }
  /// For the recipe of packed weights.
  std::string key() const;
};

/// The channels that a column reads among those of its merged group: `count` from `first`.
struct OwnChannels {
  int64_t first, count;
};
OwnChannels own_channels(const FilterLayout& layout, const Geometry& geometry, int64_t column);

/// Fills a panel [depth, width] from a matrix whose element (k, n) is `from[k * depth_step + n * column_step]`. One of
/// the steps is 1.
void pack_panel(const RowKernels& kernels, const float* from, int64_t depth_step, int64_t column_step, int64_t depth,
                int64_t columns, float* panel);

/// Panels of [tap, channel, width], from [out, in / groups, height, width] or from a matrix [in, out].
const float* pack_float_filters(const StepContext& context, const Tensor& weights, const Geometry& geometry,
                                const FilterLayout& layout);

/// Integer weights, and the corrections that make the kernel's sums those of (x - x_zero) (w - w_zero).
struct IntegerFilters {
  const int32_t* panels;  ///< [words, width] each.
  const int32_t* column_offsets;
  /// Null, or what each column takes of the sum of a row's staged inputs.
  const int32_t* row_sum_factors;
  int64_t words;
  uint8_t input_flip;  ///< See `Staging`.
  int16_t input_zero;  ///< After the flip.
};
IntegerFilters pack_integer_filters(const StepContext& context, const Layer& layer, const Geometry& geometry,
                                    const FilterLayout& layout);

/// One column's 8-bit weights in the order [tap, channel], less their zero point, and 0 for the channels of other
/// groups.
void read_column(const Tensor& weights, const Geometry& geometry, const FilterLayout& layout, int64_t column,
                 int32_t zero_point, int16_t* to);
/// Of ConvInteger or MatMulInteger: input 2's value, and input 3's for each column. They are 0 if left out.
int32_t input_zero_point(const Schedule& schedule, const Layer& layer);
CountedVector<int32_t> weight_zero_points(const Schedule& schedule, const Layer& layer, int64_t columns);
/// The weights, and their zero points if there are any.
std::vector<Tensor> weight_sources(const Schedule& schedule, const Layer& layer);

}  // namespace ingot::cpu
