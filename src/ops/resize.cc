#include "ops/resize.h"

#include <algorithm>
#include <numeric>

#include "ingot/ops.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

struct ResizeSettings {
  enum class Mapping { half_pixel, symmetric, pytorch, align_corners, asymmetric, tf_for_nearest, crop };
  enum class Rounding { prefer_floor, prefer_ceil, floor, ceil };

  explicit ResizeSettings(const Attributes& attributes)
      : mode(static_cast<Interpolation>(choice(attributes, attr::mode, {"nearest", "linear", "cubic"}))),
        mapping(
            static_cast<Mapping>(choice(attributes, attr::coordinates,
                                        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                         "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}))),
        rounding(static_cast<Rounding>(
            choice(attributes, attr::rounding, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))),
        cubic_a(attr::cubic_a(attributes)),
        exclude_outside(attr::exclude_outside(attributes) != 0),
        antialias(attr::antialias(attributes) != 0) {}

  Interpolation mode;
  Mapping mapping;
  Rounding rounding;
  double cubic_a;
  bool exclude_outside, antialias;
};

struct AxisGeometry {
  int64_t input, output;
  double stretched;  ///< The input's length times the scale, which need not be whole.
  double roi_start = 0, roi_end = 1;
};

double source_coordinate(const ResizeSettings& settings, const AxisGeometry& axis, int64_t index) {
  using enum ResizeSettings::Mapping;
  const auto i = static_cast<double>(index);
  const auto input = static_cast<double>(axis.input);
  const auto span = static_cast<double>(axis.output - 1);
  const double centre = (i + 0.5) * input / axis.stretched;
  // clang-format off
  switch (settings.mapping) {
    case half_pixel: return centre - 0.5;
    case symmetric: return centre - 0.5 + input / 2 * (1 - static_cast<double>(axis.output) / axis.stretched);
    case pytorch: return axis.output > 1 ? centre - 0.5 : 0;
    case align_corners: return axis.output > 1 ? i * (input - 1) / span : 0;
    case asymmetric: return i * input / axis.stretched;
    case tf_for_nearest: return centre;
    case crop: break;
  }
  // clang-format on
  return (axis.roi_start + (axis.roi_end - axis.roi_start) * (axis.output > 1 ? i / span : 0.5)) * (input - 1);
}

double nearest_sample(ResizeSettings::Rounding rounding, double exact) {
  using Rounding = ResizeSettings::Rounding;
  // Scales are float32, so a coordinate within their error of a boundary is on it.
  const double x = std::abs(exact) < 0x1p20 ? static_cast<float>(exact) : exact;
  if (rounding == Rounding::prefer_floor) return std::ceil(x - 0.5);
  if (rounding == Rounding::prefer_ceil) return std::floor(x + 0.5);
  return rounding == Rounding::floor ? std::floor(x) : std::ceil(x);
}

double filter_weight(const ResizeSettings& settings, double distance) {
  const double d = std::abs(distance);
  const double a = settings.cubic_a;
  if (settings.mode == Interpolation::linear) return std::max(1 - d, 0.0);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

ResizeAxis resize_table(const ResizeSettings& settings, const AxisGeometry& axis) {
  ResizeAxis table;
  const auto last = static_cast<double>(axis.input - 1);
  table.identity = axis.input == axis.output && axis.stretched == last + 1 && axis.roi_start == 0 && axis.roi_end == 1;
  if (table.identity) {
    table.indices.resize(axis.output);
    std::iota(table.indices.begin(), table.indices.end(), 0);
    table.weights.assign(axis.output, 1);
    table.exact_weights.assign(axis.output, 1);
    return table;
  }
  if (axis.output == 0) return table;
  // Antialiasing widens the filter by the factor that the axis shrinks by.
  const double zoom = settings.antialias ? std::clamp(axis.stretched / (last + 1), 0.5 / (last + 1), 1.0) : 1;
  const auto reach = static_cast<int>(std::ceil((settings.mode == Interpolation::cubic ? 2 : 1) / zoom));
  table.taps = settings.mode == Interpolation::nearest ? 1 : 2 * reach;
  check_shape({axis.output, table.taps}, DType::float64);
  CountedVector<double> weights(table.taps, 1);
  for (int64_t i = 0; i < axis.output; ++i) {
    double x = source_coordinate(settings, axis, i);
    if (settings.mapping == ResizeSettings::Mapping::crop) {
      table.outside.push_back(!(x >= 0 && x <= last));
      if (table.outside.back()) x = 0;
    }
    const double first =
        settings.mode == Interpolation::nearest ? nearest_sample(settings.rounding, x) : std::floor(x) - reach + 1;
    for (int tap = 0; tap < table.taps; ++tap) {
      const double inside = std::clamp(first + tap, 0.0, last);
      table.indices.push_back(convert<int32_t>(inside));
      if (table.taps == 1) continue;
      weights[tap] =
          settings.exclude_outside && inside != first + tap ? 0 : filter_weight(settings, (first + tap - x) * zoom);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights) table.exact_weights.push_back(total == 0 ? 0 : weight / total);
  }
  table.weights.assign(table.exact_weights.begin(), table.exact_weights.end());
  return table;
}

/// `scales` and `sizes` are empty if they are left out. With both, the sizes decide.
Shape resized_shape(const Shape& x, const CountedVector<double>& scales, const Ints& sizes) {
  constexpr int64_t kLongest = int64_t{1} << 28;
  for (const double scale : scales) {
    INGOT_CHECK(scale > 0 && scale < kLongest, invalid_argument, "cannot resize by a scale of {}", scale);
  }
  Shape shape(x.size(), kFree);
  for (size_t axis = 0; axis < x.size(); ++axis) {
    if (!sizes.empty()) {
      if (sizes[axis] == kUnknownElement) continue;
      shape[axis] = sizes[axis];
    } else if (!scales.empty() && x[axis] != kFree) {
      // Rounded to float32, as the scale was: 10 times 0.7 is 7.
      const auto length = static_cast<float>(static_cast<double>(x[axis]) * scales[axis]);
      shape[axis] = scales[axis] == 1 ? x[axis] : convert<int64_t>(length);
    } else {
      continue;
    }
    INGOT_CHECK(shape[axis] >= 0 && std::max(x[axis], shape[axis]) <= kLongest && (x[axis] != 0 || shape[axis] == 0),
                invalid_argument, "cannot resize axis {} of {} to {}", axis, to_string(x), shape[axis]);
  }
  return shape;
}

CountedVector<double> doubles_if_given(const Tensor& tensor) {
  return tensor ? to_doubles(tensor) : CountedVector<double>();
}

DTypes resize_dtypes(const OpQuery& query) {
  const ResizeSettings settings(query.attributes);
  INGOT_CHECK(query.has(1) || query.has(2), invalid_argument, "needs scales or sizes");
  expect_float(query, 1, "the scales");
  expect_indices(query, 2, "the sizes");
  expect_float(query, 3, "the region");
  return {query.dtype(0)};
}

Shapes resize_shapes(const OpQuery& query) {
  const Shape& x = query.shape(0);
  for (size_t input = 1; input < query.count(); ++input) {
    const Shape wanted = {(input == 3 ? 2 : 1) * std::ssize(x)};
    INGOT_CHECK(!query.has(input) || fits(query.shape(input), wanted), invalid_argument,
                "input {} has shape {}, but resizing {} needs {}", input, to_string(query.shape(input)), to_string(x),
                to_string(wanted));
  }
  const Ints sizes = query.has(2) ? query.partial_ints(2).value_or(Ints(x.size(), kUnknownElement)) : Ints();
  return {resized_shape(x, doubles_if_given(known_input(query, 1)), sizes)};
}

Tensor resample_axis(const Tensor& x, int axis, const ResizeAxis& table) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(table.indices) / table.taps;
  Tensor y(table.taps == 1 ? x.dtype() : DType::float64, shape);
  if (table.taps == 1) {
    take_slices(x, axis, CountedVector<int64_t>(table.indices.begin(), table.indices.end()), y);
    return y;
  }
  const Lanes from(x.shape(), axis);
  const Lanes to(shape, axis);
  CountedVector<double> samples(from.length());
  CountedVector<double> results(to.length());
  for (int64_t lane = 0; lane < from.count(); ++lane) {
    load_lane(x, from[lane], samples.data());
    for (int64_t i = 0; i < to.length(); ++i) {
      results[i] = 0;
      for (int64_t tap = i * table.taps; tap < (i + 1) * table.taps; ++tap) {
        // A neighbour without weight may be infinite.
        if (table.weights[tap] != 0) results[i] += table.weights[tap] * samples[table.indices[tap]];
      }
    }
    store_lane(y, to[lane], results.data());
  }
  return y;
}

void run_resize(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  Tensor& y = outputs[0];
  if (y.size() == 0) return;
  const std::vector<ResizeAxis> tables = resize_tables(attributes, inputs[0].shape(), optional_input(inputs, 1),
                                                       optional_input(inputs, 2), optional_input(inputs, 3));
  Tensor resized = inputs[0];
  for (int axis = rank_of(y.shape()) - 1; axis >= 0; --axis) {
    if (!tables[axis].identity) resized = resample_axis(resized, axis, tables[axis]);
  }
  if (is_float(resized.dtype()) && !is_float(y.dtype())) resized = evaluate(Op::Round, {resized})[0];
  convert_into(resized, y);

  const Tensor extrapolation = Tensor::scalar(attr::extrapolation(attributes)).cast(y.dtype());
  const Shape strides = dense_strides(y.shape());
  for (size_t axis = 0; axis < tables.size(); ++axis) {
    Shape slice = y.shape();
    slice[axis] = 1;
    for (int64_t i = 0; i < std::ssize(tables[axis].outside); ++i) {
      if (tables[axis].outside[i]) {
        copy_block(slice, extrapolation, {0, Shape(slice.size())}, y, {i * strides[axis], strides});
      }
    }
  }
}

Work resize_work(const OpQuery& query) {
  if (element_count(query.shape(0)) == 0) return {work::Reference()};
  const Attributes& attributes = query.attributes;
  const bool crops = attr::coordinates(attributes) == "tf_crop_and_resize";
  return {work::Resize{
      std::make_shared<std::vector<ResizeAxis>>(resize_tables(attributes, query.shape(0), known_input(query, 1),
                                                              known_input(query, 2), known_input(query, 3))),
      attr::mode(attributes) == "nearest", crops ? std::optional(attr::extrapolation(attributes)) : std::nullopt}};
}

}  // namespace

std::vector<ResizeAxis> resize_tables(const Attributes& attributes, const Shape& x, const Tensor& scales,
                                      const Tensor& sizes, const Tensor& roi) {
  const ResizeSettings settings(attributes);
  const CountedVector<double> factors = doubles_if_given(scales);
  const CountedVector<double> region = doubles_if_given(roi);
  const Shape y = resized_shape(x, factors, sizes ? to_ints(sizes) : Ints());
  std::vector<ResizeAxis> tables;
  for (size_t i = 0; i < x.size(); ++i) {
    AxisGeometry axis{x[i], y[i], scales ? static_cast<double>(x[i]) * factors[i] : static_cast<double>(y[i])};
    if (roi && settings.mapping == ResizeSettings::Mapping::crop) {
      axis.roi_start = region[i];
      axis.roi_end = region[x.size() + i];
    }
    tables.push_back(resize_table(settings, axis));
  }
  return tables;
}

void add_resize_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::Resize,
      .summary = "(x, scales?, sizes?, roi?): nearest, linear or cubic resampling of any axes",
      .max_inputs = 4,
      .attributes = {{attr::mode, "nearest"},
                     {attr::coordinates, "half_pixel"},
                     {attr::rounding, "round_prefer_floor"},
                     {attr::cubic_a, -0.75},
                     {attr::exclude_outside, 0},
                     {attr::antialias, 0},
                     {attr::extrapolation, 0.0}},
      .parameters = {1, 2, 3},
      .dtypes = resize_dtypes,
      .shapes = resize_shapes,
      .reference = run_resize,
      .work = resize_work,
  });
}

}  // namespace ingot
