#include "cpu/steps/filters.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <fmt/compile.h>

#include "base/error.h"

namespace ingot::cpu {

FilterLayout::FilterLayout(ConstantCache& cache, const Geometry& geometry, int64_t lanes, int64_t panel_columns)
    : taps(geometry.taps()) {
  const int64_t narrow = geometry.output_channels / geometry.groups;
  for (int64_t count = 2; count * narrow <= lanes; ++count) {
    if (geometry.groups % count == 0) merged = count;
  }
  groups = geometry.groups / merged;
  group_inputs = geometry.input_channels / groups;
  const int64_t group_outputs = narrow * merged;
  const std::string recipe =
      fmt::format(FMT_COMPILE("cpu panel list {}x{} in {} of {}"), groups, group_outputs, panel_columns, lanes);
  list_ = cache.get<CountedVector<Panel>>(recipe, {}, [&] {
    CountedVector<Panel> list;
    list.reserve(groups * ceil_div(group_outputs, panel_columns));
    for (int64_t group = 0, start = 0; group < groups; ++group) {
      for (int64_t first = 0; first < group_outputs; first += panel_columns) {
        const int64_t columns = std::min(panel_columns, group_outputs - first);
        list.push_back({group, group * group_outputs + first, columns, round_up(columns, lanes), start});
        start += list.back().width;
      }
    }
    return list;
  });
  panels = *list_;
  if (!panels.empty()) total_width = panels.back().start + panels.back().width;
}

std::string FilterLayout::key() const {
  return fmt::format(FMT_COMPILE("{}x{} groups, panels of {}"), groups, merged, panels[0].width);
}

OwnChannels own_channels(const FilterLayout& layout, const Geometry& geometry, int64_t column) {
  const int64_t count = layout.group_inputs / layout.merged;
  return {column / (geometry.output_channels / geometry.groups) % layout.merged * count, count};
}

void pack_panel(const RowKernels& kernels, const float* from, int64_t depth_step, int64_t column_step, int64_t depth,
                int64_t columns, float* panel) {
  const int64_t width = round_up(columns, kernels.lanes);
  if (columns < width) std::fill_n(panel, depth * width, 0.0F);
  if (column_step != 1) return kernels.transpose(from, column_step, panel, width, columns, depth);
  for (int64_t k = 0; k < depth; ++k) std::copy_n(from + k * depth_step, columns, panel + k * width);
}

void pack_filter_panel(const RowKernels& kernels, const float* from, bool is_matrix, const Geometry& geometry,
                       const FilterLayout& layout, const Panel& panel, float* turned, float* packed) {
  const int64_t depth = layout.depth();
  float* to = packed + panel.start * depth;
  if (is_matrix) {
    return pack_panel(kernels, from + panel.column, geometry.output_channels, 1, depth, panel.columns, to);
  }
  const int64_t run = layout.merged == 1 ? panel.columns : geometry.output_channels / geometry.groups;
  for (int64_t column = 0; column < panel.columns; column += run) {
    const auto [first, count] = own_channels(layout, geometry, panel.column + column);
    const int64_t pitch = count * layout.taps;
    const float* filters = from + (panel.column + column) * pitch;
    if (layout.taps == 1) {
      kernels.transpose(filters, pitch, to + first * panel.width + column, panel.width, run, count);
      continue;
    }
    // Sixteen channels are whole cache lines of each filter.
    for (int64_t channel = 0; channel < count; ++channel) {
      if (channel % 16 == 0)
        kernels.transpose(filters + channel * layout.taps, pitch, turned, run, run,
                          std::min<int64_t>(16, count - channel) * layout.taps);
      for (int64_t tap = 0; tap < layout.taps; ++tap) {
        std::copy_n(&turned[(channel % 16 * layout.taps + tap) * run], run,
                    to + (tap * layout.group_inputs + first + channel) * panel.width + column);
      }
    }
  }
}

void pack_constant_panel(const StepContext& context, const Tensor& weights, const Geometry& geometry,
                         const FilterLayout& layout, const Panel& panel, float* packed) {
  CountedVector<float> turned(layout.turned_size());
  pack_filter_panel(row_kernels(context.target.isa), weights.values<float>().data(), weights.shape().size() == 2,
                    geometry, layout, panel, turned.data(), packed);
}

bool are_whole_numbers(const Tensor& weights) {
  return std::ranges::all_of(weights.values<float>(), [](float weight) { return weight == std::trunc(weight); });
}

const float* pack_float_filters(const StepContext& context, const Tensor& weights, const Geometry& geometry,
                                const FilterLayout& layout) {
  return context.pack<float>("cpu filters, " + layout.key(), {weights}, [&] {
    Buffer packed(checked_multiply(layout.depth(), layout.total_width) * sizeof(float));
    context.fill(packed, std::ssize(layout.panels), [&](int64_t index) {
      pack_constant_panel(context, weights, geometry, layout, layout.panels[index], packed.as<float>());
    });
    return packed;
  });
}

}  // namespace ingot::cpu
