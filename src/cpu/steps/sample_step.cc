// Sample and RoiAlign. Each result is a weighted sum of a few pixels, whose channels lie together.
#include <cmath>

#include "cpu/kernels/rows.h"
#include "cpu/steps/epilogue.h"
#include "cpu/table.h"
#include "plan/examples.h"

namespace ingot::cpu {
namespace {

/// Pixels are numbered in 32 bits, and places along an axis are floats.
bool has_few_pixels(const Shape& x) {
  return element_count(x, 1, rank_of(x) - 1) < std::numeric_limits<int32_t>::max() &&
         std::all_of(x.begin() + 1, x.end() - 1, [](int64_t size) { return size < 1 << 22; });
}

class SampleStep final : public Step {
 public:
  SampleStep(const StepContext& context, const Layer& layer)
      : work_(layer.get<work::Sample>()),
        shape_(context.slot(layer.inputs[0]).shape),
        input_(layer.inputs[0]),
        positions_(context.matrix(layer.inputs[1])),
        output_(context.matrix(layer.outputs[0])),
        points_(output_.rows / shape_[0]),
        kernels_(row_kernels(context.target.isa)),
        epilogue_(context, layer, Stages::none) {}

  void run(const Frame& frame) const override {
    const int64_t chunks = ceil_div(points_, kPoints);
    frame.pool.run_ranges(shape_[0] * chunks, ceil_div(kGrain / kPoints, output_.columns + 8),
                          [&](int64_t task, int64_t last, int) {
                            for (; task < last; ++task) sample(frame, task / chunks, task % chunks * kPoints);
                          });
  }

 private:
  static constexpr int64_t kPoints = 64;
  static constexpr int64_t kMostCorners = 16;

  /// The two pixels around each point along one axis. One that is outside is moved in, and has no weight.
  struct Sides {
    int32_t places[2][kPoints];
    float weights[2][kPoints];
  };

  void find_sides(const float* positions, int64_t count, int64_t size, Sides& sides) const {
    const auto last = static_cast<float>(size - 1);
    const float edge = work_.aligned ? 0 : -0.5F;
    // Past these bounds a point has no weight, or is held at the border. So is NaN, at the lower one.
    const float reach = work_.padding == work::Sample::Padding::zeros ? 0 : 2;
    float places[kPoints];
    for (int64_t i = 0; i < count; ++i) places[i] = positions[i * positions_.columns];
    for (int64_t i = 0; i < count && work_.padding == work::Sample::Padding::reflection; ++i)
      places[i] = edge + std::abs(std::remainder(places[i] - edge, 2 * std::max(last - 2 * edge, 1.0F)));
    const float low = reach - 2;
    const float high = last + 2 - reach;
    // Adding this rounds to a whole number, ties to even.
    constexpr float kRounder = 12582912;
    const float rounder = work_.mode == Interpolation::nearest ? kRounder : 0;
    const auto most = static_cast<int32_t>(size - 1);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float given = places[i];
      const float above = given >= low ? given : given == given ? low : -2;
      const float place = (above < high ? above : high) + rounder - rounder;
      const auto whole = static_cast<int32_t>(place);
      const int32_t below = whole - (static_cast<float>(whole) > place ? 1 : 0);
      const float past = place - static_cast<float>(below);
      const bool has_first = static_cast<uint32_t>(below) <= static_cast<uint32_t>(most);
      const bool has_second = static_cast<uint32_t>(below + 1) <= static_cast<uint32_t>(most);
      const float rest = 1 - past;
      sides.places[0][i] = has_first ? below : 0;
      sides.places[1][i] = has_second ? below + 1 : 0;
      sides.weights[0][i] = has_first ? rest : 0;
      sides.weights[1][i] = has_second ? past : 0;
    }
  }

  void sample(const Frame& frame, int64_t picture, int64_t first) const {
    const int64_t count = std::min(kPoints, points_ - first);
    const int64_t row = picture * points_ + first;
    const int64_t each = work_.mode == Interpolation::nearest ? 1 : 2;
    int32_t pixels[kMostCorners][kPoints];
    float weights[kMostCorners][kPoints];
    std::fill_n(pixels[0], count, 0);
    std::fill_n(weights[0], count, 1.0F);
    int64_t corners = 1;
    for (int64_t axis = 0; axis < positions_.columns; ++axis, corners *= each) {
      Sides sides;
      find_sides(frame.at<float>(positions_, row, axis), count, shape_[1 + axis], sides);
      const auto size = static_cast<int32_t>(shape_[1 + axis]);
      for (int64_t corner = corners * each; corner-- > 0;) {
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) {
          pixels[corner][i] = pixels[corner % corners][i] * size + sides.places[corner / corners][i];
          weights[corner][i] = weights[corner % corners][i] * sides.weights[corner / corners][i];
        }
      }
    }
    int32_t point_pixels[kPoints * kMostCorners];
    float point_weights[kPoints * kMostCorners];
    kernels_.transpose(pixels, kPoints, point_pixels, corners, corners, count);
    kernels_.transpose(weights, kPoints, point_weights, corners, corners, count);
    const int64_t channels = output_.columns;
    auto* output = frame.at<float>(output_, row);
    kernels_.blend(frame.at<float>(input_) + picture * element_count(shape_, 1, rank_of(shape_)), point_pixels,
                   point_weights, static_cast<int>(corners), output, count, channels);
    if (epilogue_.has_rest()) epilogue_.finish(frame, {row, count, 0, channels, output, channels, output, channels});
  }

  work::Sample work_;
  Shape shape_;
  int input_;
  Matrix positions_, output_;
  int64_t points_;
  const RowKernels& kernels_;
  FloatEpilogue epilogue_;
};

/// A bin's samples lie on a grid, so a pixel's weight is that of its row times that of its column.
class RegionsStep final : public Step {
 public:
  RegionsStep(const StepContext& context, const Layer& layer)
      : work_(layer.get<work::Regions>()),
        shape_(context.slot(layer.inputs[0]).shape),
        bins_(context.slot(layer.outputs[0]).shape),
        inputs_(layer.inputs),
        output_(layer.outputs[0]),
        has_wide_indices_(context.slot(inputs_[2]).dtype == DType::int64),
        kernels_(row_kernels(context.target.isa)),
        sides_(thread_scratch.add<Share>(shape_[1] + shape_[2])),
        pixels_(thread_scratch.add<int32_t>(shape_[1] * shape_[2])),
        weights_(thread_scratch.add<float>(shape_[1] * shape_[2])) {}

  void run(const Frame& frame) const override {
    frame.pool.run_ranges(bins_[0] * bins_[1], ceil_div(kGrain / 8, bins_[2] * bins_[3]),
                          [&](int64_t line, int64_t last, int thread) {
                            for (; line < last; ++line) pool_line(frame, thread, line);
                          });
  }

 private:
  struct Share {
    int32_t place;
    float weight;
  };

  /// The rows or columns under one bin of a region that goes `from` `to`. Each is listed once.
  std::span<const Share> shares_of(double from, double to, int64_t bin, int axis, Share* shares) const {
    const auto size = static_cast<double>(shape_[axis]);
    const double length = work_.aligned ? (to - from) * work_.scale : std::max((to - from) * work_.scale, 1.0);
    const double step = length / static_cast<double>(bins_[axis]);
    const int64_t samples = work_.samples > 0 ? work_.samples : convert<int64_t>(std::ceil(static_cast<float>(step)));
    INGOT_CHECK(samples <= work::Regions::kMostSamples, limit_exceeded, "a region needs over {} samples per bin",
                work::Regions::kMostSamples);
    size_t count = 0;
    const auto add = [&](int32_t place, double weight) {
      if (weight == 0) return;
      size_t at = count;
      for (size_t back = 1; back <= std::min<size_t>(count, 2); ++back)
        at = shares[count - back].place == place ? count - back : at;
      if (at == count) shares[count++] = {place, 0};
      shares[at].weight += static_cast<float>(weight / static_cast<double>(samples));
    };
    for (int64_t i = 0; i < samples; ++i) {
      // In rising order, even if the region is turned over.
      const auto index = static_cast<double>(bin * samples + (step < 0 ? samples - 1 - i : i));
      const double position =
          from * work_.scale - (work_.aligned ? 0.5 : 0) + (index + 0.5) * step / static_cast<double>(samples);
      if (!(position >= -1 && position <= size)) continue;
      const double inside = std::clamp(position, 0.0, size - 1);
      const auto below = static_cast<int32_t>(inside);
      add(below, 1 - (inside - below));
      add(below + 1, inside - below);
    }
    return {shares, count};
  }

  void pool_line(const Frame& frame, int thread, int64_t line) const {
    const int64_t region = line / bins_[1];
    const int64_t picture =
        has_wide_indices_ ? frame.at<int64_t>(inputs_[2])[region] : frame.at<int32_t>(inputs_[2])[region];
    INGOT_CHECK(picture >= 0 && picture < shape_[0], invalid_argument,
                "batch index {} is out of range for a batch of {}", picture, shape_[0]);
    const float* box = frame.at<float>(inputs_[1]) + 4 * region;
    auto* room = frame.scratch<Share>(thread, sides_);
    auto* pixels = frame.scratch<int32_t>(thread, pixels_);
    auto* weights = frame.scratch<float>(thread, weights_);
    const std::span<const Share> rows = shares_of(box[1], box[3], line % bins_[1], 1, room);
    for (int64_t bin = 0; bin < bins_[2]; ++bin) {
      int taps = 0;
      const std::span<const Share> columns = shares_of(box[0], box[2], bin, 2, room + shape_[1]);
      for (const Share& y : rows) {
        for (const Share& x : columns) {
          pixels[taps] = static_cast<int32_t>(y.place * shape_[2] + x.place);
          weights[taps++] = y.weight * x.weight;
        }
      }
      kernels_.blend(frame.at<float>(inputs_[0]) + picture * element_count(shape_, 1, 4), pixels, weights, taps,
                     frame.at<float>(output_) + (line * bins_[2] + bin) * bins_[3], 1, bins_[3]);
    }
  }

  work::Regions work_;
  Shape shape_, bins_;
  std::vector<int> inputs_;
  int output_;
  bool has_wide_indices_;
  const RowKernels& kernels_;
  size_t sides_, pixels_, weights_;
};

}  // namespace

void add_sample_kernels(Kernels& table) {
  table.push_back({
      .name = "sample",
      .summary = "FP32 nearest and linear samples at computed places",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return takes_floats<work::Sample>(schedule, layer) &&
                   layer.get<work::Sample>().mode != Interpolation::cubic &&
                   has_few_pixels(schedule.slot(layer.inputs[0]).shape);
          },
      .make = make_step<SampleStep>,
      .example = sample_example,
      .takes_epilogue = true,
  });
  table.push_back({
      .name = "regions",
      .summary = "FP32 RoiAlign that averages",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return layer.is<work::Regions>() && schedule.slot(layer.inputs[1]).dtype == DType::float32 &&
                   has_few_pixels(schedule.slot(layer.inputs[0]).shape);
          },
      .make = make_step<RegionsStep>,
      .example = regions_example,
  });
}

}  // namespace ingot::cpu
