// RoiAlign.
#include <algorithm>

#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// The two neighbours of a sample along one axis. One that is over a pixel outside has no weight.
struct Neighbours {
  Neighbours(double position, int64_t size) {
    if (!(position >= -1 && position <= static_cast<double>(size))) return;
    position = std::clamp(position, 0.0, static_cast<double>(size - 1));
    index = {static_cast<int64_t>(position), std::min(static_cast<int64_t>(position) + 1, size - 1)};
    weight = {1 - (position - std::floor(position)), position - std::floor(position)};
  }

  std::array<int64_t, 2> index{};
  std::array<double, 2> weight{};
};

/// The samples of each bin along one axis of a region.
struct BinSamples {
  BinSamples(const Attributes& attributes, double from, double to, int64_t bins, int64_t size) {
    constexpr int64_t kMostSamples = work::Regions::kMostSamples;
    const bool aligned = attr::aligned(attributes) != 0;
    const double scale = attr::scale(attributes);
    const double length = aligned ? (to - from) * scale : std::max((to - from) * scale, 1.0);
    const double step = length / static_cast<double>(bins);
    per_bin = attr::samples(attributes);
    if (per_bin <= 0) per_bin = std::max<int64_t>(convert<int64_t>(std::ceil(static_cast<float>(step))), 0);
    INGOT_CHECK(per_bin <= kMostSamples, limit_exceeded, "a region needs over {} samples per bin", kMostSamples);
    check_shape({bins, per_bin, sizeof(Neighbours)}, DType::uint8);
    for (int64_t i = 0; i < bins * per_bin; ++i) {
      const double offset = (static_cast<double>(i) + 0.5) * step / static_cast<double>(per_bin);
      samples.emplace_back(from * scale - (aligned ? 0.5 : 0) + offset, size);
    }
  }

  std::span<const Neighbours> of(int64_t bin) const { return std::span(samples).subspan(bin * per_bin, per_bin); }

  int64_t per_bin;
  CountedVector<Neighbours> samples;
};

bool takes_maximum(const Attributes& attributes) { return choice(attributes, attr::mode, {"average", "max"}) == 1; }

/// The maximum is ONNX's: that of the weighted neighbours, not of the interpolated samples.
double pool_bin(const float* plane, int64_t width, std::span<const Neighbours> rows,
                std::span<const Neighbours> columns, bool maximum) {
  if (rows.empty() || columns.empty()) return 0;
  double result = maximum ? -std::numeric_limits<double>::infinity() : 0;
  for (const Neighbours& y : rows) {
    for (const Neighbours& x : columns) {
      for (int corner = 0; corner < 4; ++corner) {
        const double term =
            y.weight[corner / 2] * x.weight[corner % 2] * plane[y.index[corner / 2] * width + x.index[corner % 2]];
        result = maximum ? std::max(result, term) : result + term;
      }
    }
  }
  return maximum ? result : result / static_cast<double>(rows.size() * columns.size());
}

DTypes roi_align_dtypes(const OpQuery& query) {
  takes_maximum(query.attributes);
  expect_dtype(query, 0, DType::float32, "the input");
  expect_float(query, 1, "the regions");
  expect_indices(query, 2, "the batch indices");
  return {DType::float32};
}

Shapes roi_align_shapes(const OpQuery& query) {
  const bool is_turned = attr::channels_last(query.attributes) && query.shape(0).size() == 4;
  const Shape x = is_turned ? permuted(query.shape(0), Shape{0, 3, 1, 2}) : query.shape(0);
  const Shape& regions = query.shape(1);
  const Ints& size = attr::size(query.attributes);
  INGOT_CHECK(
      x.size() == 4 && x[2] != 0 && x[3] != 0 && fits(regions, {kFree, 4}) && fits(query.shape(2), {regions[0]}),
      invalid_argument, "{}, {} and {} must be [batch, channels, height, width], [regions, 4] and [regions]",
      to_string(x), to_string(regions), to_string(query.shape(2)));
  INGOT_CHECK(size.size() == 2 && size[0] > 0 && size[1] > 0, invalid_argument,
              "the size must be a height and a width");
  return {is_turned ? Shape{regions[0], size[0], size[1], x[1]} : Shape{regions[0], x[1], size[0], size[1]}};
}

Work roi_align_work(const OpQuery& query) {
  const Attributes& attributes = query.attributes;
  if (takes_maximum(attributes) || !attr::channels_last(attributes)) return {work::Reference()};
  return {work::Regions{attr::scale(attributes), attr::samples(attributes), attr::aligned(attributes) != 0}};
}

void run_roi_align(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  if (attr::channels_last(attributes)) {
    const Tensor planes = evaluate(Op::Transpose, {inputs[0]}, {{attr::permutation, Ints{0, 3, 1, 2}}})[0];
    const Tensor y =
        evaluate(Op::RoiAlign, {planes, inputs[1], inputs[2]}, Attributes(attributes).set(attr::channels_last, 0))[0];
    return convert_into(evaluate(Op::Transpose, {y}, {{attr::permutation, Ints{0, 2, 3, 1}}})[0], outputs[0]);
  }
  const Shape& x = inputs[0].shape();
  const Ints& size = attr::size(attributes);
  const bool maximum = takes_maximum(attributes);
  const CountedVector<double> corners = to_doubles(inputs[1]);
  const CountedVector<int64_t> pictures = to_counted_ints(inputs[2]);
  float* result = outputs[0].values<float>().data();
  for (size_t region = 0; region < pictures.size(); ++region) {
    INGOT_CHECK(pictures[region] >= 0 && pictures[region] < x[0], invalid_argument,
                "batch index {} is out of range for {}", pictures[region], to_string(x));
    const BinSamples rows(attributes, corners[4 * region + 1], corners[4 * region + 3], size[0], x[2]);
    const BinSamples columns(attributes, corners[4 * region], corners[4 * region + 2], size[1], x[3]);
    for (int64_t channel = 0; channel < x[1]; ++channel) {
      const float* plane = &inputs[0].values<float>()[(pictures[region] * x[1] + channel) * x[2] * x[3]];
      for (int64_t bin = 0; bin < size[0] * size[1]; ++bin) {
        *result++ =
            static_cast<float>(pool_bin(plane, x[3], rows.of(bin / size[1]), columns.of(bin % size[1]), maximum));
      }
    }
  }
}

}  // namespace

void add_region_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::RoiAlign,
      .summary = "(x, regions, batch_indices): pools bilinear samples of each (x1, y1, x2, y2) region",
      .min_inputs = 3,
      .max_inputs = 3,
      .attributes = {{attr::size, Ints{1, 1}},
                     {attr::scale, 1.0},
                     {attr::samples, 0},
                     {attr::mode, "average"},
                     {attr::aligned, 1},
                     {attr::channels_last, 0}},
      .dtypes = roi_align_dtypes,
      .shapes = roi_align_shapes,
      .reference = run_roi_align,
      .work = roi_align_work,
  });
}

}  // namespace ingot
