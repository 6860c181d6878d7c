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
  FilterLayout(ConstantCache& cache, const Geometry& geometry, int64_t lanes, int64_t panel_columns);

  int64_t merged = 1;  ///< The layer's groups in each of these.
  int64_t groups, group_inputs, taps;
  std::span<const Panel> panels;
  int64_t total_width = 0;

  int64_t depth() const { return taps * group_inputs; }
  /// The scratch memory of `pack_filter_panel`.
  int64_t turned_size() const { return 16 * taps * panels[0].width; }
  /// For the recipe of packed weights.
  std::string key() const;

 private:
  std::shared_ptr<const CountedVector<Panel>> list_;  ///< The same in every plan, so they share it.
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

/// One panel of what `pack_float_filters` gives. It leaves the zeros between merged groups as they are.
void pack_filter_panel(const RowKernels& kernels, const float* from, bool is_matrix, const Geometry& geometry,
                       const FilterLayout& layout, const Panel& panel, float* turned, float* packed);
/// The same for constant weights.
void pack_constant_panel(const StepContext& context, const Tensor& weights, const Geometry& geometry,
                         const FilterLayout& layout, const Panel& panel, float* packed);
/// For float32 weights. A plain sum over such weights can be exact, where a rearranged one is not.
bool are_whole_numbers(const Tensor& weights);
/// Panels of [tap, channel, width], from [out, in / groups, height, width] or from a matrix [in, out].
const float* pack_float_filters(const StepContext& context, const Tensor& weights, const Geometry& geometry,
                                const FilterLayout& layout);

}  // namespace ingot::cpu
