// The inner loop of the references for convolutions and matrix products.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace ingot {

/// Several columns are summed at once, which lets the compiler keep them in vector registers.
inline constexpr int64_t kPanelColumns = 8;

template <class Wide>
using PanelRow = std::array<Wide, kPanelColumns>;

/// The product of a row vector, as long as `panel`, with `panel`.
template <class Wide>
PanelRow<Wide> multiply_panel(const Wide* row, std::span<const PanelRow<Wide>> panel) {
  PanelRow<Wide> sums{};
  for (size_t k = 0; k < panel.size(); ++k) {
#pragma GCC unroll 8
    for (int64_t column = 0; column < kPanelColumns; ++column) sums[column] += row[k] * panel[k][column];
  }
  return sums;
}

}  // namespace ingot
