// 8-bit weights as the right factor of a matrix product.
#pragma once

#include "cpu/steps/filters.h"

namespace ingot::cpu {

/// Integer weights, and the corrections that make the kernel's sums those of (x - x_zero) (w - w_zero).
struct IntegerFilters {
  std::span<const int32_t> extra_words_of(int64_t panel) const {
    return extra_starts ? std::span(extra_words + extra_starts[panel], extra_words + extra_starts[panel + 1])
                        : std::span<const int32_t>();
  }

  IntegerFactors factors;
  const int32_t* panels;  ///< [words, width] each. For `masked_quads` they are still those of `bounded_quads`.
  const int32_t* column_offsets;
  const int32_t* masked_offsets;  ///< The same for the kernel of `masked_quads`.
  /// Null, or what each column takes of the sum of a row's staged inputs.
  const int32_t* row_sum_factors;
  int64_t words;
  uint8_t input_flip;  ///< See `Staging`.
  int16_t input_zero;  ///< After the flip.
  /// For bounded factors, where weights that would saturate are moved to an extra row of their panel.
  /// Panel i has rows `extra_starts[i]` to `extra_starts[i + 1]`, which take the space of the widest panel's.
  const int32_t* extra_starts = nullptr;
  const int32_t* extra_words = nullptr;
  const int32_t* extra_rows = nullptr;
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
