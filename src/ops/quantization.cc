// Quantize and Dequantize. Both compute in float32, as the fused kernels do.
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

Shapes affine_shapes(const OpQuery& query) {
  const Shape& x = query.shape(0);
  for (size_t input = 1; input < query.count(); ++input) {
    if (!query.has(input) || sizes_agree(element_count(query.shape(input)), 1)) continue;
    expect_per_channel(query, input, x[normalize_axis(attr::axis(query.attributes), rank_of(x))],
                       input == 1 ? "the scale" : "the zero point");
  }
  return {x};
}

/// Stores `map(x, scale, zero_point)` for each element.
template <class Map>
void map_affine(const Attributes& attributes, Inputs inputs, Tensor& y, Map map) {
  if (y.size() == 0) return;
  const Shape& shape = y.shape();
  const CountedVector<double> scales = to_doubles(inputs[1]);
  const CountedVector<double> zeros = optional_input(inputs, 2) ? to_doubles(inputs[2]) : CountedVector<double>{0.0};
  const bool per_channel = scales.size() > 1 || zeros.size() > 1;
  const int first = per_channel ? normalize_axis(attr::axis(attributes), rank_of(shape)) + 1 : 0;
  const int64_t run = element_count(shape, first, rank_of(shape));
  std::array<double, 256> values{};
  for (int64_t offset = 0; offset < y.size();) {
    const Lane lane{offset, std::min(std::ssize(values), run - offset % run)};
    const auto scale = static_cast<float>(scales[offset / run % scales.size()]);
    const double zero = zeros[offset / run % zeros.size()];
    load_lane(inputs[0], lane, values.data());
    for (int64_t i = 0; i < lane.count; ++i) values[i] = map(values[i], scale, zero);
    store_lane(y, lane, values.data());
    offset += lane.count;
  }
}

DTypes quantize_dtypes(const OpQuery& query) {
  expect_float(query, 0, "the input");
  expect_dtype(query, 1, DType::float32, "the scale");
  INGOT_CHECK(is_8bit(query.dtype(2)), invalid_argument, "the zero point must be int8 or uint8, not {}",
              to_string(query.dtype(2)));
  return {query.dtype(2)};
}

void run_quantize(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  map_affine(attributes, inputs, outputs[0], [](double x, float scale, double zero) {
    const float steps = std::nearbyint(static_cast<float>(x) / scale);
    return std::isnan(steps) ? zero : steps + zero;
  });
}

DTypes dequantize_dtypes(const OpQuery& query) {
  INGOT_CHECK(is_8bit(query.dtype(0)) || query.dtype(0) == DType::int32, invalid_argument,
              "the input must be int8, uint8 or int32, not {}", to_string(query.dtype(0)));
  expect_dtype(query, 1, DType::float32, "the scale");
  expect_dtype(query, 2, query.dtype(0), "the zero point");
  return {DType::float32};
}

void run_dequantize(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  map_affine(attributes, inputs, outputs[0],
             [](double x, float scale, double zero) { return static_cast<float>(x - zero) * scale; });
}

}  // namespace

void add_quantization_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::Quantize,
      .summary = "(x, scale, zero_point): round(x / scale) + zero_point, ties to even, saturated to 8 bits",
      .min_inputs = 3,
      .max_inputs = 3,
      .attributes = {{attr::axis, 0}},
      .dtypes = quantize_dtypes,
      .shapes = affine_shapes,
      .reference = run_quantize,
  });
  ops.push_back({
      .id = Op::Dequantize,
      .summary = "(x, scale, zero_point?): (x - zero_point) * scale, as float32",
      .min_inputs = 2,
      .max_inputs = 3,
      .attributes = {{attr::axis, 0}},
      .dtypes = dequantize_dtypes,
      .shapes = affine_shapes,
      .reference = run_dequantize,
      .foldable = false,
  });
}

}  // namespace ingot
