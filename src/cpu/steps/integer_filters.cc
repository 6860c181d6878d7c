#include "cpu/steps/integer_filters.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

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

/// The weights as the bytes that a kernel takes. `zeros` are per column, and `shift` takes them into int8's range.
struct ByteWeights {
  /// Fills `words` with one column, and returns the sum of its weights less their zero point.
  int64_t read(int64_t column, std::span<int16_t> centred, int32_t* words) const {
    read_column(weights, geometry, layout, column, zeros[column], centred.data());
    auto* bytes = reinterpret_cast<unsigned char*>(words);
    int64_t sum = 0;
    for (size_t k = 0; k < centred.size(); ++k) {
      bytes[k] = static_cast<unsigned char>(centred[k] + zeros[column] + shift);
      sum += centred[k];
    }
    return sum;
  }

  const Tensor& weights;
  const Geometry& geometry;
  const FilterLayout& layout;
  CountedVector<int32_t> zeros;
  int32_t shift;
};

/// The bytes of a word that must leave it for `bounded_quads`.
int32_t excess_of(int32_t word) {
  const auto saturates = [&](int bit) {
    return std::abs(static_cast<int8_t>(word >> bit) + static_cast<int8_t>(word >> (bit + 8))) > 128;
  };
  return static_cast<int32_t>(word & ((saturates(0) ? 0xFF00U : 0) | (saturates(16) ? 0xFF000000U : 0)));
}

/// The same for `bounded_octets`, of the second of two words that each have none.
int32_t excess_of(int32_t first, int32_t second) {
  const auto saturates = [&](int bit) {
    int positive = 0;
    int negative = 0;
    for (const int32_t word : {first >> bit, first >> (bit + 8), second >> bit, second >> (bit + 8)})
      (static_cast<int8_t>(word) > 0 ? positive : negative) += static_cast<int8_t>(word);
    return positive > 128 || negative < -128;
  };
  return static_cast<int32_t>(second & ((saturates(0) ? 0xFFFFU : 0) | (saturates(16) ? 0xFFFF0000U : 0)));
}

/// Of word `k` of a column, whose words lie `step` apart.
int32_t excess_at(IntegerFactors factors, const int32_t* column, int64_t k, int64_t step) {
  if (factors == IntegerFactors::bounded_quads) return excess_of(column[k * step]);
  return k % 2 == 0 ? 0 : excess_of(column[(k - 1) * step], column[k * step]);
}

/// `IntegerFilters::extra_starts`, followed by its `extra_words`.
const int32_t* list_extras(const StepContext& context, const Layer& layer, const ByteWeights& bytes,
                           IntegerFactors factors) {
  const FilterLayout& layout = bytes.layout;
  const std::string recipe = fmt::format("cpu extra words for {}, {}", static_cast<int>(factors), layout.key());
  return context.pack<int32_t>(recipe, weight_sources(context.schedule, layer), [&] {
    const int64_t words = ceil_div(layout.depth(), 4);
    const int64_t panels = std::ssize(layout.panels);
    Buffer marks(checked_multiply(panels, words));
    context.fill(marks, panels, [&](int64_t index) {
      CountedVector<int16_t> centred(layout.depth());
      CountedVector<int32_t> column(words);
      for (int64_t i = 0; i < layout.panels[index].columns; ++i) {
        bytes.read(layout.panels[index].column + i, centred, column.data());
        for (int64_t k = 0; k < words; ++k)
          marks.as<bool>()[index * words + k] |= excess_at(factors, column.data(), k, 1) != 0;
      }
    });
    Buffer list((panels + 1 + std::count(marks.as<bool>(), marks.as<bool>() + panels * words, true)) * sizeof(int32_t));
    int32_t count = 0;
    for (int64_t index = 0; index < panels; ++index) {
      for (int32_t k = 0; k < words; ++k) {
        if (marks.as<bool>()[index * words + k]) list.as<int32_t>()[panels + 1 + count++] = k;
      }
      list.as<int32_t>()[index + 1] = count;
    }
    return list;
  });
}

/// What a column's sum lacks with `masked_quads`.
int64_t lack_from_masks(std::span<const int32_t> column) {
  int64_t lack = 0;
  for (const int32_t word : column) {
    for (const int8_t weight : std::bit_cast<std::array<int8_t, 4>>(word)) lack += weight * (weight < 0 ? 127 : 128);
  }
  return lack;
}

/// With more extra rows than this share, those factors are quicker.
double most_extras(IntegerFactors unbounded) { return unbounded == IntegerFactors::masked_quads ? 0.15 : 0.35; }

/// For an instruction set that has `bounded_quads`: takes the factors that suit the weights' sizes.
void choose_bounds(const StepContext& context, const Layer& layer, const ByteWeights& bytes, IntegerFilters& filters) {
  constexpr double kMostOctetExtras = 0.1;
  const FilterLayout& layout = bytes.layout;
  const int64_t panels = std::ssize(layout.panels);
  const auto tries = [&](IntegerFactors factors, double most_share) {
    const int32_t* starts = list_extras(context, layer, bytes, factors);
    if (starts[panels] > most_share * static_cast<double>(panels * filters.words)) return false;
    filters.factors = factors;
    filters.extra_starts = starts;
    filters.extra_words = starts + panels + 1;
    return true;
  };
  const IntegerFactors unbounded = unbounded_factors(context.target.isa);
  if (!tries(IntegerFactors::bounded_quads, most_extras(unbounded))) {
    filters.factors = unbounded;
    return;
  }
  // The words of a window's runs must pair up as they do in the whole depth.
  const bool has_even_runs = layout.taps == 1 || layout.group_inputs % 8 == 0;
  if (context.target.isa == Isa::avx2 && filters.extra_starts[panels] == 0 && has_even_runs)
    tries(IntegerFactors::bounded_octets, kMostOctetExtras);
}

}  // namespace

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
  const Tensor& weights = context.slot(layer.inputs[1]).constant;
  const ByteWeights bytes{weights, geometry, layout,
                          weight_zero_points(context.schedule, layer, geometry.output_channels),
                          weights.dtype() == DType::int8 ? 0 : -128};
  const int64_t panels = std::ssize(layout.panels);
  IntegerFilters filters{.factors = integer_factors(context.target.isa)};
  filters.words = round_up(ceil_div(layout.depth(), 4), words_at_once(filters.factors));
  if (filters.factors == IntegerFactors::bounded_quads) choose_bounds(context, layer, bytes, filters);
  const bool widened = filters.factors == IntegerFactors::int16_pairs;
  if (widened) filters.words = ceil_div(layout.depth(), 2);
  const int input_shift =
      (are_signed_bytes(filters.factors) ? 0 : 128) - (context.slot(layer.inputs[0]).dtype == DType::int8 ? 0 : 128);
  filters.input_flip = static_cast<uint8_t>(input_shift);
  filters.input_zero = static_cast<int16_t>(input_zero_point(context.schedule, layer) + input_shift);

  const int64_t words = filters.words;
  const int64_t offsets_at = checked_multiply(words, layout.total_width);
  const int64_t padded_columns = round_up(geometry.output_channels, 16) + 16;
  const int64_t factors_at = offsets_at + padded_columns;
  const int64_t masked_at = factors_at + padded_columns;
  const int64_t extras_at = masked_at + padded_columns;
  const auto extras_of = [&](int64_t panel) {
    return extras_at + (filters.extra_starts ? filters.extra_starts[panel] : 0) * layout.panels[0].width;
  };
  const std::string recipe = fmt::format("cpu integer filters, zero {}, {}", filters.input_zero, layout.key());
  const auto* packed = context.pack<int32_t>(recipe, weight_sources(context.schedule, layer), [&] {
    Buffer buffer(extras_of(panels) * sizeof(int32_t));
    auto* all = buffer.as<int32_t>();
    context.fill(buffer, panels, [&](int64_t index) {
      const Panel& panel = layout.panels[index];
      CountedVector<int16_t> centred(layout.depth());
      CountedVector<int32_t> columns(panel.columns * words);
      for (int64_t i = 0; i < panel.columns; ++i) {
        const int64_t column = panel.column + i;
        if (widened) {
          read_column(weights, geometry, layout, column, bytes.zeros[column], centred.data());
          std::memcpy(&columns[i * words], centred.data(), centred.size() * sizeof(int16_t));
        } else {
          const int64_t offset = -filters.input_zero * bytes.read(column, centred, &columns[i * words]);
          if (filters.factors == IntegerFactors::masked_quads)
            all[masked_at + column] =
                static_cast<int32_t>(offset + lack_from_masks(std::span(columns).subspan(i * words, words)));
          all[offsets_at + column] = static_cast<int32_t>(offset);
          all[factors_at + column] = -bytes.zeros[column] - bytes.shift;
        }
      }
      int32_t* rows = all + panel.start * words;
      if (words_at_once(filters.factors) == 2) {
        for (int64_t i = 0; i < panel.columns * words; i += 2)
          std::copy_n(&columns[i], 2, rows + i % words * panel.width + i / words * 2);
      } else {
        row_kernels(context.target.isa).transpose(columns.data(), words, rows, panel.width, panel.columns, words);
      }
      int32_t* extra = all + extras_of(index);
      for (const int64_t word : filters.extra_words_of(index)) {
        for (int64_t i = 0; i < panel.width; ++i, ++extra) {
          *extra = excess_at(filters.factors, rows + i, word, panel.width);
          rows[word * panel.width + i] ^= *extra;
        }
      }
    });
    return buffer;
  });
  filters.panels = packed;
  filters.column_offsets = packed + offsets_at;
  filters.masked_offsets = packed + masked_at;
  filters.extra_rows = packed + extras_at;
  if (!widened && std::ranges::any_of(bytes.zeros, [&](int32_t zero) { return zero + bytes.shift != 0; }))
    filters.row_sum_factors = packed + factors_at;
  return filters;
}

}  // namespace ingot::cpu
