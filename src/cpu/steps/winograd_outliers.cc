#include "cpu/steps/winograd_outliers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/steps/windows.h"

namespace ingot::cpu {
namespace {

/// A tile with a quarter of its pixels this far below its own energy holds a no-data value. Even the outputs that take
/// that in are redone, since their weights for it may be small.
constexpr float kNoDataEnergyRatio = 1 << 20;
/// The windows are copied for this many channels at a time, which keeps them in the first-level cache.
constexpr int64_t kChannelsPerPass = 16;

OutputSet all_outputs(int rows, int columns) { return (OutputSet{1} << rows * columns) - 1; }

/// For each input channel the sum of its squared weights, as a share of the largest such sum.
void weigh_channels(std::span<const float> weights, int64_t channels, int64_t taps, float* shares) {
  CountedVector<double> squares(channels * taps);
  const float* from = weights.data();
  for (const float* end = from + weights.size(); from < end; from += squares.size()) {
    for (size_t i = 0; i < squares.size(); ++i) squares[i] += double{from[i]} * from[i];
  }
  CountedVector<double> sums(channels);
  for (int64_t c = 0; c < channels; ++c) sums[c] = std::accumulate(&squares[c * taps], &squares[c * taps] + taps, 0.0);
  const double largest = std::ranges::max(sums);
  // A channel that training has switched off must not make the energies subnormal, and so slow.
  for (int64_t c = 0; c < channels && largest != 0; ++c)
    shares[c] = static_cast<float>(std::max(sums[c] / largest, 1e-20));
}

}  // namespace

bool holds_no_data(std::span<const float> pixels, float energy) {
  const auto is_faint = [&](float own) { return own > 0 && own < energy / kNoDataEnergyRatio; };
  return 4 * std::ranges::count_if(pixels, is_faint) >= std::ssize(pixels);
}

const float* channel_importance(const StepContext& context, const Tensor& weights, int64_t slices, int64_t groups) {
  return context.pack<float>(fmt::format("cpu channel importance {} {}", slices, groups), {weights}, [&] {
    const Shape& shape = weights.shape();
    const int64_t channels = shape[1] / slices;
    const int64_t size = weights.size() / groups;
    Buffer shares(groups * channels * sizeof(float) + kCacheLine);
    for (int64_t group = 0; group < groups; ++group) {
      weigh_channels(weights.values<float>().subspan(group * size, size), channels, shape[2] * shape[3],
                     shares.as<float>() + group * channels);
    }
    return shares;
  });
}

OutlierGuard::OutlierGuard(const StepContext& context, const Tensor& weights, const Geometry& geometry,
                           const WinogradKernels& transforms, int outputs, ScratchLayout& thread_scratch)
    : weights_(weights),
      size_(static_cast<int>(weights.shape().back())),
      groups_(geometry.groups),
      channels_(weights.shape()[1] / geometry.z.kernel),
      gemm_(float_gemm(context.target.isa)),
      transforms_(transforms),
      importance_(channel_importance(context, weights, geometry.z.kernel, groups_)),
      zeros_(
          reinterpret_cast<const float*>(constant_bytes(context, geometry.input_channels * int64_t{sizeof(float)}))) {
  pitch_ = round_up(int64_t{outputs} * outputs, gemm_.lanes);
  windows_ = thread_scratch.add<float>(kChannelsPerPass * size_ * size_ * std::min(pitch_, gemm_.panel_columns));
  sums_ = thread_scratch.add<float>(weights.shape()[0] * pitch_);
}

const float* OutlierGuard::pixel(const InputTile& tile, int y, int x) const {
  if (x < tile.first_column || x >= tile.end_column) return zeros_;
  return static_cast<const float*>(tile.rows[y]) + (x - tile.first_column) * tile.column_step;
}

OutputSet OutlierGuard::drowned_outputs(const InputTile& tile, float energy, int rows, int columns) const {
  if (!std::isfinite(energy)) return all_outputs(rows, columns);
  // Every window holds one of these four pixels, which are nearly always strong enough by themselves.
  const int top = rows > size_ ? size_ - 1 : std::max(rows - 2, 0);
  const int left = columns > size_ ? size_ - 1 : std::max(columns - 2, 0);
  const float* const probes[] = {pixel(tile, top, left), pixel(tile, top, columns - 1), pixel(tile, rows - 1, left),
                                 pixel(tile, rows - 1, columns - 1)};
  float energies[4];
  transforms_.energies(probes, 4, tile.channels, importance_, energies);
  return std::ranges::min(energies) < energy / kLargestEnergyRatio ? search_windows(tile, energy, rows, columns) : 0;
}

OutputSet OutlierGuard::search_windows(const InputTile& tile, float energy, int rows, int columns) const {
  const int width = columns + size_ - 1;
  const int count = (rows + size_ - 1) * width;
  const float* pixels[kLargestTile * kLargestTile];
  float energies[kLargestTile * kLargestTile];
  for (int i = 0; i < count; ++i) pixels[i] = pixel(tile, i / width, i % width);
  transforms_.energies(pixels, count, tile.channels, importance_, energies);
  if (holds_no_data({energies, energies + count}, energy)) return all_outputs(rows, columns);
  OutputSet weak = 0;
  for (int y = 0; y < rows; ++y) {
    float strips[kLargestTile] = {};
    for (int i = y; i < y + size_; ++i) {
      for (int x = 0; x < width; ++x) strips[x] += energies[i * width + x];
    }
    for (int x = 0; x < columns; ++x) {
      if (std::accumulate(strips + x, strips + x + size_, 0.0F) < energy / kLargestEnergyRatio)
        weak |= OutputSet{1} << (y * columns + x);
    }
  }
  return weak;
}

// The filters are the rows of the left factor just as the model has them, so no second form of them takes memory.
void OutlierGuard::sum_windows(const Input& slices, int64_t group, std::span<const Point> points, float* windows,
                               float* sums) const {
  const int taps = size_ * size_;
  const int64_t width = round_up(std::ssize(points), gemm_.lanes);
  std::fill_n(windows, kChannelsPerPass * taps * width, 0.0F);
  const int64_t all_channels = weights_.shape()[1];
  const int64_t filters = weights_.shape()[0] / groups_;
  sums += group * filters * pitch_;
  for (int64_t channel = 0, channels = 0; channel < all_channels; channel += channels) {
    const InputTile input = slices(channel / channels_);
    channels = std::min(kChannelsPerPass, channels_ - channel % channels_);
    for (int64_t i = 0; i < std::ssize(points); ++i) {
      for (int tap = 0; tap < taps; ++tap) {
        const float* from = pixel(input, points[i].y + tap / size_, points[i].x + tap % size_) + group * channels_ +
                            channel % channels_;
        for (int64_t c = 0; c < channels; ++c) windows[(c * taps + tap) * width + i] = from[c];
      }
    }
    gemm_.run({.rows = filters,
               .columns = width,
               .a = weights_.values<float>().data() + (group * filters * all_channels + channel) * taps,
               .a_pitch = all_channels * taps,
               .depth = channels * taps,
               .b = windows,
               .c = sums,
               .c_pitch = pitch_,
               .addend = channel == 0 ? nullptr : sums,
               .addend_pitch = pitch_});
  }
}

void OutlierGuard::transform_output(const Frame& frame, int thread, const Input& input, const OutputTile& output,
                                    OutputSet drowned) const {
  Point points[kLargestTile * kLargestTile];
  int64_t count = 0;
  for (int i = 0; i < output.rows * output.columns; ++i) {
    if (drowned >> i & 1) points[count++] = {i / output.columns, i % output.columns};
  }
  auto* sums = frame.scratch<float>(thread, sums_);
  for (int64_t first = 0; first < count; first += gemm_.panel_columns) {
    const std::span some(points + first, points + std::min(count, first + gemm_.panel_columns));
    for (int64_t group = 0; group < groups_; ++group)
      sum_windows(input, group, some, frame.scratch<float>(thread, windows_), sums + first);
  }
  // The transform may write over the addend.
  for (int64_t i = 0; i < count; ++i) {
    const int64_t addend = points[i].y * output.addend_row_step + points[i].x * output.addend_column_step;
    for (int64_t c = 0; c < output.channels; ++c) {
      float& sum = sums[c * pitch_ + i];
      sum = sum + output.bias[c] + (output.addend ? output.addend[addend + c] : 0);
    }
  }
  transforms_.output(output);
  for (int64_t i = 0; i < count; ++i) {
    float* to = static_cast<float*>(output.output) + points[i].y * output.row_step + points[i].x * output.column_step;
    for (int64_t c = 0; c < output.channels; ++c)
      to[c] = std::clamp(sums[c * pitch_ + i], output.clamp.low, output.clamp.high);
  }
}

}  // namespace ingot::cpu
