// Packs weights for the matrix and window kernels.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/shape.h"
#include "cuda/fusion/patch_form.h"

namespace ingot::cuda {
namespace {

/// A convolution's or a dense layer's weights, less their zero points, as [outputs, channels, height, width].
class Filters {
 public:
  Filters(const Schedule& schedule, const Layer& layer) : sources_{schedule.slot(layer.inputs[1]).constant} {
    const Shape& shape = sources_[0].shape();
    dense_ = shape.size() == 2;
    outputs = shape[dense_ ? 1 : 0];
    channels = shape[dense_ ? 0 : 1];
    kernel = dense_ ? Pair{1, 1} : Pair{static_cast<int>(shape[2]), static_cast<int>(shape[3])};
    groups = dense_ ? 1 : window_of(layer).groups;
    if (layer.inputs.size() > 3 && layer.inputs[3] >= 0)
      zeros_ = to_counted_ints(schedule.slot(layer.inputs[3]).constant);
  }

  const std::vector<Tensor>& sources() const { return sources_; }
  /// Small constants are made anew for each plan, so zero points are told apart by value.
  std::string recipe() const { return fmt::format("{} {}", groups, fmt::join(zeros_, " ")); }

  /// Calls `visit(output, channel, y, x, weight)` in the order that they are stored in.
  template <class Visit>
  void for_each(Visit visit) const {
    const Tensor floats = sources_[0].cast(DType::float32);
    const float* next = floats.values<float>().data();
    const auto zero = [&](int64_t output) { return static_cast<float>(zeros_[zeros_.size() == 1 ? 0 : output]); };
    for (int64_t outer = 0; outer < (dense_ ? channels : outputs); ++outer) {
      for (int64_t inner = 0; inner < (dense_ ? outputs : channels); ++inner) {
        const int64_t output = dense_ ? inner : outer;
        for (int y = 0; y < kernel.y; ++y) {
          for (int x = 0; x < kernel.x; ++x) visit(output, dense_ ? outer : inner, y, x, *next++ - zero(output));
        }
      }
    }
  }

  int64_t outputs = 0, channels = 0, groups = 1;
  Pair kernel;

 private:
  std::vector<Tensor> sources_;
  CountedVector<int64_t> zeros_ = {0};
  bool dense_ = false;
};

/// The row that a column's weights go to. See `WarpTile`.
int64_t fragment_row(int64_t column, int64_t lane_columns = 8) {
  const int64_t in_group = column % (4 * lane_columns);
  return column - in_group + in_group % lane_columns / 2 * 8 + in_group / lane_columns * 2 + column % 2;
}

DType weight_type(DType element) { return is_8bit(element) ? DType::int8 : element; }

float nearest_tf32(float value) {
  return std::isfinite(value) ? std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffU) : value;
}

template <class T, class Store>
Tensor pack_rows(const Filters& filters, const GemmForm& form, Store store) {
  const int64_t rows = int64_t{form.groups} * form.group_b_rows();
  Tensor packed(DType::uint8, {rows, form.depth_bytes()});
  std::fill_n(static_cast<int8_t*>(packed.data()), packed.bytes(), static_cast<int8_t>(form.weight_offset));
  const int64_t depth = form.depth_bytes() / static_cast<int64_t>(sizeof(T));
  CountedVector<T*> starts(filters.outputs);
  for (int64_t output = 0; output < filters.outputs; ++output) {
    const int64_t column = output % form.group_columns;
    const int64_t row = output / form.group_columns * form.group_b_rows() + fragment_row(column, form.lane_columns);
    starts[output] =
        static_cast<T*>(packed.data()) + row * depth + column / (filters.outputs / filters.groups) * filters.channels;
  }
  filters.for_each([&](int64_t output, int64_t channel, int64_t y, int64_t x, float weight) {
    store(starts[output] + y * form.tap_offsets.y + x * form.tap_offsets.x + channel, weight);
  });
  return packed;
}

/// Rounds weights that add up to 0 so that they still do: what is left of their sum would be multiplied by a row's
/// mean. Some that lie near the middle between two numbers go to the further one.
template <class T>
void round_without_sum(std::span<const float> exact, T* rounded) {
  double sum = 0;
  for (size_t i = 0; i < exact.size(); ++i) sum += static_cast<float>(rounded[i] = T(exact[i]));
  for (size_t i = 0; i < exact.size(); ++i) {
    const float nearest = static_cast<float>(rounded[i]);
    const T further(nearest + 4 * (exact[i] - nearest));
    const double moved = sum + (static_cast<float>(further) - nearest);
    if (std::abs(moved) >= std::abs(sum) ||
        std::abs(static_cast<float>(further) - exact[i]) > 7 * std::abs(nearest - exact[i]))
      continue;
    rounded[i] = further;
    sum = moved;
  }
}

template <class T>
Tensor pack_after_norm(const Tensor& weights, const GemmForm& form, const FoldedNorm& norm) {
  constexpr int64_t kAtOnce = 16;
  const int64_t depth = weights.shape()[0];
  const int64_t columns = weights.shape()[1];
  const float* const from = weights.values<float>().data();
  const float* const scale = norm.scale ? norm.scale.values<float>().data() : nullptr;
  Tensor packed(DType::uint8, {form.group_b_rows(), form.depth_bytes()});
  CountedVector<float> turned(kAtOnce * depth);
  for (int64_t first = 0; first < columns; first += kAtOnce) {
    const int64_t count = std::min(kAtOnce, columns - first);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t i = 0; i < count; ++i)
        turned[i * depth + k] = from[k * columns + first + i] * (scale ? scale[k] : 1);
    }
    for (int64_t i = 0; i < count; ++i) {
      const std::span<float> column(&turned[i * depth], depth);
      T* const row = static_cast<T*>(packed.data()) +
                     fragment_row(first + i, form.lane_columns) * (form.depth_bytes() / sizeof(T));
      if (norm.centres) {
        const double mean = std::accumulate(column.begin(), column.end(), 0.0) / static_cast<double>(depth);
        for (float& weight : column) weight = static_cast<float>(weight - mean);
        round_without_sum<T>(column, row);
      } else {
        std::ranges::transform(column, row, [](float weight) { return T(weight); });
      }
    }
  }
  return packed;
}

}  // namespace

Constant packed_weights(const Schedule& schedule, const Layer& layer, const GemmForm& form, bool round_to_tf32,
                        const FoldedNorm& norm) {
  const Filters filters(schedule, layer);
  std::vector<Tensor> sources = filters.sources();
  if (norm.scale) sources.push_back(norm.scale);
  const auto make = [=] {
    if (norm.scale || norm.centres)
      return (form.element == DType::float16 ? pack_after_norm<Half> : pack_after_norm<BFloat16>)(sources[0], form,
                                                                                                  norm);
    if (form.element == DType::float16) return pack_rows<Half>(filters, form, [](Half* to, float w) { *to = Half(w); });
    if (form.element == DType::bfloat16)
      return pack_rows<BFloat16>(filters, form, [](BFloat16* to, float w) { *to = BFloat16(w); });
    if (form.element == DType::float32) {
      return pack_rows<float>(filters, form, [&](float* to, float w) { *to = round_to_tf32 ? nearest_tf32(w) : w; });
    }
    return pack_rows<int8_t>(filters, form, [&](int8_t* to, float weight) {
      float rest = weight + static_cast<float>(form.weight_offset);
      for (int part = 0; part < form.parts; ++part, to += form.depth_bytes() / form.parts) {
        *to = static_cast<int8_t>(std::clamp(rest, -128.0F, 127.0F));
        rest -= *to;
      }
    });
  };
  return {fmt::format("gemm {} {} {} {} {} {} {} {} {} {}", to_string(weight_type(form.element)), form.lane_columns,
                      round_to_tf32, norm.centres, form.weight_offset, form.groups, form.depth_bytes(),
                      form.tap_offsets.y, form.tap_offsets.x, filters.recipe()),
          sources, make, static_cast<size_t>(form.groups) * form.group_b_rows() * form.depth_bytes()};
}

Constant turn_weights(const Tensor& weights, const Recurrence& r, const GemmForm& form, bool round_to_tf32) {
  const Shape shape = {r.directions * form.group_b_rows(), form.group_channels};
  const auto make = [=] {
    Tensor packed(DType::float32, shape);
    const auto to = packed.values<float>();
    const auto from = weights.values<float>();
    for (int64_t unit = 0; unit < r.directions * r.width; ++unit) {
      const auto [direction, own] = std::div(unit, r.width);
      for (int gate = 0; gate < r.gates(); ++gate) {
        const int64_t row = direction * form.group_b_rows() + fragment_row(own * unit_columns(r) + gate);
        for (int64_t k = 0; k < r.width; ++k) {
          const float weight = from[(direction * r.width + k) * r.gates() * r.width + r.column(gate) + own];
          to[row * shape[1] + k] = round_to_tf32 ? nearest_tf32(weight) : weight;
        }
      }
    }
    return packed.cast(form.element);
  };
  return {fmt::format("turn {} {} {}", to_string(form.element), round_to_tf32, r.blocks),
          {weights},
          make,
          element_count(shape) * size_of(form.element)};
}

Constant patch_weights(const Schedule& schedule, const Layer& layer, const PatchForm& form) {
  const Filters filters(schedule, layer);
  const int64_t stride = form.window.strides[1];
  const auto make = [=] {
    const int64_t chunk_elements = 16 / static_cast<int64_t>(size_of(form.element));
    Tensor packed(DType::float32, {form.passes, int64_t{2} * form.steps(), form.columns, chunk_elements});
    const auto values = packed.values<float>();
    filters.for_each([&](int64_t output, int64_t channel, int64_t y, int64_t x, float weight) {
      const int64_t in_cell = (y % form.folded_rows * stride + x % stride) * form.channels + channel;
      const int64_t chunk = (in_cell / chunk_elements * form.taps.y + y / form.folded_rows) * form.taps.x + x / stride;
      const int64_t first_row = (output / form.columns * 2 * form.steps() + chunk) * form.columns;
      for (const int64_t twin : {0, form.has_spare_columns() ? 16 : 0})
        values[(first_row + fragment_row(output % form.columns + twin)) * chunk_elements + in_cell % chunk_elements] =
            weight;
    });
    return packed.cast(weight_type(form.element));
  };
  return {fmt::format("patch {} {} {} {} {} {} {} {}", to_string(weight_type(form.element)), stride, form.folded_rows,
                      form.channels, form.taps.y, form.taps.x, form.columns, filters.recipe()),
          filters.sources(), make, static_cast<size_t>(form.weight_bytes())};
}

Constant strip_weights(const Schedule& schedule, const Layer& layer) {
  const Filters filters(schedule, layer);
  const int64_t chunks = filters.channels / 16;
  const Shape shape = {filters.outputs / 64, chunks, 64, 16};
  const auto make = [=] {
    Tensor packed(DType::int8, shape);
    const auto values = packed.values<int8_t>();
    filters.for_each([&](int64_t column, int64_t k, int64_t, int64_t, float weight) {
      const int64_t row = column % 64 / 16 * 16 + column % 2 * 8 + column % 16 / 2;
      values[((column / 64 * chunks + k / 16) * 64 + row) * 16 + k % 16] = static_cast<int8_t>(weight);
    });
    return packed;
  };
  return {"strip " + filters.recipe(), filters.sources(), make, static_cast<size_t>(element_count(shape))};
}

Constant depthwise_weights(const Schedule& schedule, const Layer& layer) {
  const Filters filters(schedule, layer);
  const bool integer = layer.get<work::Product>().integer;
  const int zero = input_zero_point(schedule, layer);
  const int64_t taps = int64_t{filters.kernel.y} * filters.kernel.x;
  const Shape shape = {taps + (integer ? 1 : 0), filters.outputs};
  const auto make = [=] {
    Tensor packed(DType::uint32, shape);
    const auto words = packed.values<uint32_t>();
    filters.for_each([&](int64_t output, int64_t, int64_t y, int64_t x, float weight) {
      uint32_t& word = words[(y * filters.kernel.x + x) * filters.outputs + output];
      word = std::bit_cast<uint32_t>(weight);
      if (!integer) return;
      const auto whole = static_cast<uint32_t>(static_cast<int>(weight));
      word = (whole & 0xffff) << (output % 2 * 16);
      words[taps * filters.outputs + output] -= zero * whole;
    });
    return packed;
  };
  return {fmt::format("depthwise {} {}", zero, filters.recipe()), filters.sources(), make,
          element_count(shape) * sizeof(uint32_t)};
}

Tensor zero_point_correction(const Schedule& schedule, const Layer& layer, ConstantCache& cache) {
  const Filters filters(schedule, layer);
  const int zero = input_zero_point(schedule, layer);
  return cache.tensor(fmt::format("correction {} {}", zero, filters.recipe()), filters.sources(), [&] {
    Tensor sums(DType::int64, {filters.outputs});
    const auto values = sums.values<int64_t>();
    filters.for_each([&](int64_t output, int64_t, int64_t, int64_t, float weight) {
      values[output] -= zero * static_cast<int64_t>(weight);
    });
    return sums.cast(DType::int32);
  });
}

Constant border_corrections(const Schedule& schedule, const Layer& layer) {
  const Filters filters(schedule, layer);
  const Window& window = window_of(layer);
  const int zero = input_zero_point(schedule, layer);
  // For each axis, the first tap of each kind that lies in the picture, and the end of those.
  std::vector<std::pair<int64_t, int64_t>> inside[2];
  for (int axis = 0; axis < 2; ++axis) {
    const Border border = border_of(window, axis);
    for (int kind = 0; kind < border.kinds; ++kind) {
      const int64_t start = border.output_of(kind) * window.strides[axis] - window.pad_begin[axis];
      const auto taps_before = [&](int64_t place) {
        return std::min(ceil_div(std::max<int64_t>(place - start, 0), window.dilations[axis]), window.kernel[axis]);
      };
      inside[axis].emplace_back(taps_before(0), taps_before(window.input[axis]));
    }
  }
  const Shape shape = {std::ssize(inside[0]), std::ssize(inside[1]), round_up(filters.outputs, 8)};
  const auto make = [=, rows = inside[0], columns = inside[1]] {
    CountedVector<int64_t> taps(int64_t{filters.kernel.y} * filters.kernel.x * shape[2]);
    filters.for_each([&](int64_t output, int64_t, int64_t y, int64_t x, float weight) {
      taps[(y * filters.kernel.x + x) * shape[2] + output] += zero * static_cast<int64_t>(weight);
    });
    Tensor table(DType::int64, shape);
    int64_t* sums = table.values<int64_t>().data();
    for (const auto& [top, bottom] : rows) {
      for (const auto& [left, right] : columns) {
        for (int64_t tap = 0; tap < int64_t{filters.kernel.y} * filters.kernel.x; ++tap) {
          const auto [y, x] = std::div(tap, int64_t{filters.kernel.x});
          if (y < top || y >= bottom || x < left || x >= right)
            std::transform(sums, sums + shape[2], &taps[tap * shape[2]], sums, std::plus());
        }
        sums += shape[2];
      }
    }
    return table.cast(DType::int32);
  };
  return {fmt::format("border {} {} {} {}", zero, inside[0], inside[1], filters.recipe()), filters.sources(), make,
          element_count(shape) * sizeof(int32_t)};
}

}  // namespace ingot::cuda
