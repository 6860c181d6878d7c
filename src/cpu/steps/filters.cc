#include "cpu/steps/filters.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace ingot::cpu {
namespace {

Tensor optional_constant(const Schedule& schedule, const Layer& layer, size_t input) {
  return input < layer.inputs.size() && layer.inputs[input] >= 0 ? schedule.slot(layer.inputs[input]).constant
                                                                 : Tensor();
}

template <class Byte>
void read_column_of(const Tensor& weights, const Geometry& geometry, const FilterLayout& layout, int64_t column,
                    int32_t zero_point, int16_t* to) {
  const auto [first, count] = own_channels(layout, geometry, column);
  const bool is_matrix = weights.shape().size() == 2;
  const int64_t step = is_matrix ? geometry.output_channels : layout.taps;
  const Byte* from = weights.values<Byte>().data() + column * (is_matrix ? 1 : count * layout.taps);
  if (layout.merged > 1) std::fill_n(to, layout.depth(), 0);
  for (int64_t tap = 0; tap < layout.taps; ++tap) {
    int16_t* channels = to + tap * layout.group_inputs + first;
    for (int64_t i = 0; i < count; ++i) channels[i] = static_cast<int16_t>(from[i * step + tap] - zero_point);
  }
}

}  // namespace

FilterLayout::FilterLayout(const Geometry& geometry, int64_t lanes, int64_t panel_columns) : taps(geometry.taps()) {
  const int64_t narrow = geometry.output_channels / geometry.groups;
  for (int64_t count = 2; count * narrow <= lanes; ++count) {
    if (geometry.groups % count == 0) merged = count;
  }
  groups = geometry.groups / merged;
  group_inputs = geometry.input_channels / groups;
  const int64_t group_outputs = narrow * merged;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t first = 0; first < group_outputs; first += panel_columns) {
      const int64_t columns = std::min(panel_columns, group_outputs - first);
      panels.push_back({group, group * group_outputs + first, columns, round_up(columns, lanes), total_width});
      total_width += panels.back().width;
    }
  }
}

std::string FilterLayout::key() const {
  return fmt::format("{}x{} groups, panels of {}", groups, merged, panels[0].width);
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

const float* pack_float_filters(const StepContext& context, const Tensor& weights, const Geometry& geometry,
                                const FilterLayout& layout) {
  return context.pack<float>("cpu filters, " + layout.key(), {weights}, [&] {
    const RowKernels& kernels = row_kernels(context.target.isa);
    const float* from = weights.values<float>().data();
    const int64_t depth = layout.depth();
    Buffer packed(checked_multiply(depth, layout.total_width) * sizeof(float));
    context.fill(packed, std::ssize(layout.panels), [&](int64_t index) {
      const Panel& panel = layout.panels[index];
      float* to = packed.as<float>() + panel.start * depth;
      if (weights.shape().size() == 2) {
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
        CountedVector<float> turned(16 * layout.taps * run);
        for (int64_t channel = 0; channel < count; ++channel) {
          if (channel % 16 == 0)
            kernels.transpose(filters + channel * layout.taps, pitch, turned.data(), run, run,
                              std::min<int64_t>(16, count - channel) * layout.taps);
          for (int64_t tap = 0; tap < layout.taps; ++tap) {
            std::copy_n(&turned[(channel % 16 * layout.taps + tap) * run], run,
                        to + (tap * layout.group_inputs + first + channel) * panel.width + column);
          }
        }
      }
    });
    return packed;
  });
}

void read_column(const Tensor& weights, const Geometry& geometry, const FilterLayout& layout, int64_t column,
                 int32_t zero_point, int16_t* to) {
  const auto read = weights.dtype() == DType::int8 ? read_column_of<int8_t> : read_column_of<uint8_t>;
  read(weights, geometry, layout, column, zero_point, to);
}

int32_t input_zero_point(const Schedule& schedule, const Layer& layer) {
  const Tensor zero = optional_constant(schedule, layer, 2);
  return zero ? static_cast<int32_t>(to_ints(zero)[0]) : 0;
}

CountedVector<int32_t> weight_zero_points(const Schedule& schedule, const Layer& layer, int64_t columns) {
  CountedVector<int32_t> zeros(columns);
  if (const Tensor given = optional_constant(schedule, layer, 3)) {
    const CountedVector<int64_t> values = to_counted_ints(given);
    for (int64_t i = 0; i < columns; ++i) zeros[i] = static_cast<int32_t>(values[values.size() == 1 ? 0 : i]);
  }
  return zeros;
}

std::vector<Tensor> weight_sources(const Schedule& schedule, const Layer& layer) {
  std::vector<Tensor> sources = {schedule.slot(layer.inputs[1]).constant};
  if (const Tensor zero = optional_constant(schedule, layer, 3)) sources.push_back(zero);
  return sources;
}

// With bytes, the kernel sums x' w', where x' and w' are shifted into the ranges that the instruction takes, as are
// their zero points. Then sum (x' - xz)(w' - wz) = sum x' w' - xz sum (w' - wz) - wz sum x'.
IntegerFilters pack_integer_filters(const StepContext& context, const Layer& layer, const Geometry& geometry,
                                    const FilterLayout& layout) {
  const IntegerFactors factors = integer_factors(context.target.isa);
  const bool widened = factors == IntegerFactors::int16_pairs;
  const Tensor& weights = context.slot(layer.inputs[1]).constant;
  const int64_t depth = layout.depth();
  const int64_t words = ceil_div(depth, widened ? 2 : 4);
  const int input_shift = (factors == IntegerFactors::signed_quads ? 0 : 128) -
                          (context.slot(layer.inputs[0]).dtype == DType::int8 ? 0 : 128);
  const int32_t input_zero = input_zero_point(context.schedule, layer) + input_shift;
  const CountedVector<int32_t> zeros = weight_zero_points(context.schedule, layer, geometry.output_channels);
  const int32_t weight_shift = weights.dtype() == DType::int8 ? 0 : -128;

  const int64_t offsets_at = checked_multiply(words, layout.total_width);
  const int64_t factors_at = offsets_at + round_up(geometry.output_channels, 16) + 16;
  const std::string recipe = fmt::format("cpu integer filters, zero {}, {}", input_zero, layout.key());
  const auto* packed = context.pack<int32_t>(recipe, weight_sources(context.schedule, layer), [&] {
    Buffer buffer((2 * factors_at - offsets_at) * sizeof(int32_t));
    auto* all = buffer.as<int32_t>();
    context.fill(buffer, std::ssize(layout.panels), [&](int64_t index) {
      const Panel& panel = layout.panels[index];
      CountedVector<int16_t> centred(depth);
      CountedVector<int32_t> columns(panel.columns * words);
      for (int64_t i = 0; i < panel.columns; ++i) {
        const int64_t column = panel.column + i;
        read_column(weights, geometry, layout, column, zeros[column], centred.data());
        auto* bytes = reinterpret_cast<unsigned char*>(columns.data() + i * words);
        if (widened) {
          std::memcpy(bytes, centred.data(), depth * sizeof(int16_t));
          continue;
        }
        const int32_t zero = zeros[column] + weight_shift;
        int64_t sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          bytes[k] = static_cast<unsigned char>(centred[k] + zero);
          sum += centred[k];
        }
        all[offsets_at + column] = static_cast<int32_t>(-input_zero * sum);
        all[factors_at + column] = -zero;
      }
      row_kernels(context.target.isa)
          .transpose(columns.data(), words, all + panel.start * words, panel.width, panel.columns, words);
    });
    return buffer;
  });
  const bool needs_row_sums = !widened && std::ranges::any_of(zeros, [&](int32_t z) { return z + weight_shift != 0; });
  return {.panels = packed,
          .column_offsets = packed + offsets_at,
          .row_sum_factors = needs_row_sums ? packed + factors_at : nullptr,
          .words = words,
          .input_flip = static_cast<uint8_t>(input_shift),
          .input_zero = static_cast<int16_t>(input_zero)};
}

}  // namespace ingot::cpu
