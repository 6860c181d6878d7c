// Depthwise convolution and pooling, channels last. A thread computes a tile of pixels for one vector of channels, and
// reads each input once. Sums of 8-bit products stay below 2^24, so float arithmetic is exact for them.
#pragma once

#include "pool.cuh"

enum class WindowMode { convolve, max, average };

/// The tap through which output `output` of a tile reads input `input` of it, or -1.
__device__ constexpr int tap_between(int input, int output, int kernel, int stride, int dilation) {
  const int distance = input - output * stride;
  return distance >= 0 && distance % dilation == 0 && distance / dilation < kernel ? distance / dilation : -1;
}

INLINE int counted_taps(int first, int kernel, int dilation, int begin, int end) {
  int count = 0;
  for (int tap = 0; tap < kernel; ++tap) count += within(first + tap * dilation - begin, end - begin);
  return count;
}

/// The host generates W, with Element, Accumulator, kMode, kHasZero, kChannels, kPitch, and kKernel, kStride, kDilation
/// and kTile for Y and X. E is the epilogue.
template <class W, class E>
struct WindowTile {
  using Element = typename W::Element;
  static constexpr int V = E::kVector;
  static constexpr int kTaps = W::kKernelY * W::kKernelX;
  static constexpr int kPlaces = W::kTileY * W::kTileX;
  static constexpr bool kConvolves = W::kMode == WindowMode::convolve;
  static constexpr bool kIsMax = W::kMode == WindowMode::max;
  static constexpr bool kWeightsFit = kConvolves && kTaps * V <= 100;

  const WindowParams& p;
  const int channel;
  Pack<float, V> weights[kWeightsFit ? kTaps : 1];
  float sums[kPlaces][V] = {};
  Pack<Element, V> maxima[kPlaces];

  /// Reads only constants.
  INLINE WindowTile(const WindowParams& p, int channel) : p(p), channel(channel) {
    UNROLL for (int tap = 0; tap < (kWeightsFit ? kTaps : 0); ++tap) weights[tap] = load_weights(tap);
  }

  INLINE Pack<float, V> load_weights(int tap) const {
    return Pack<float, V>::template load<true>(p.weights + channel + tap * W::kChannels);
  }

  INLINE void take_in(const Pack<Element, V>& pixel, int y, int x) {
    UNROLL for (int place = 0; place < kPlaces; ++place) {
      const int tap_y = tap_between(y, place / W::kTileX, W::kKernelY, W::kStrideY, W::kDilationY);
      const int tap_x = tap_between(x, place % W::kTileX, W::kKernelX, W::kStrideX, W::kDilationX);
      if (tap_y < 0 || tap_x < 0) continue;
      const int tap = tap_y * W::kKernelX + tap_x;
      Pack<float, V> factors = {};
      if (kIsMax) maxima[place] = larger(maxima[place], pixel);
      if (kConvolves) factors = kWeightsFit ? weights[tap] : load_weights(tap);
      UNROLL for (int i = 0; i < V; ++i) {
        const float value = W::kHasZero ? convert<float>(pixel[i]) - p.zero : convert<float>(pixel[i]);
        sums[place][i] = kConvolves ? sums[place][i] + value * factors[i] : sums[place][i] + value;
      }
    }
  }

  INLINE void accumulate(int image, int top, int left) {
    // Padding is read as the value that changes nothing.
    float neutrals[V];
    UNROLL for (int i = 0; i < V; ++i) neutrals[i] = kIsMax ? -infinity() : W::kHasZero ? p.zero : 0;
    const auto neutral = Pack<Element, V>::of(neutrals);
    UNROLL for (auto& maximum : maxima) maximum = neutral;

    constexpr int kSpanY = (W::kTileY - 1) * W::kStrideY + (W::kKernelY - 1) * W::kDilationY + 1;
    constexpr int kSpanX = (W::kTileX - 1) * W::kStrideX + (W::kKernelX - 1) * W::kDilationX + 1;
    const Element* picture = static_cast<const Element*>(p.x) + (image * p.input.y * p.input.x * W::kPitch + channel);
#pragma unroll kTaps <= 49 ? kSpanY : 1
    for (int y = 0; y < kSpanY; y += W::kTileY == 1 ? W::kDilationY : 1) {
      const bool row_inside = within(top + y, p.input.y);
      const Element* row = picture + ((row_inside ? top + y : 0) * p.input.x + left) * W::kPitch;
#pragma unroll kTaps <= 49 ? kSpanX : 1
      for (int x = 0; x < kSpanX; x += W::kTileX == 1 ? W::kDilationX : 1) {
        auto pixel = neutral;
        if (row_inside & within(left + x, p.input.x)) pixel = Pack<Element, V>::load(row + x * W::kPitch);
        take_in(pixel, y, x);
      }
    }
  }

  /// Calls `emit(y, x, row, results)` for each pixel of the tile at (out_y, out_x) that lies in the output.
  template <class Emit>
  INLINE void run(int image, int out_y, int out_x, Emit emit) {
    const int top = out_y * W::kStrideY - p.pad.y;
    const int left = out_x * W::kStrideX - p.pad.x;
    typename E::Values operands;
    E::load_columns(p.io, channel, operands);
    accumulate(image, top, left);
    UNROLL for (int place = 0; place < kPlaces; ++place) {
      const int y = place / W::kTileX;
      const int x = place % W::kTileX;
      if (out_y + y >= p.output.y || out_x + x >= p.output.x) continue;
      const float count =
          counted_taps(top + y * W::kStrideY, W::kKernelY, W::kDilationY, p.counted_begin.y, p.counted_end.y) *
          counted_taps(left + x * W::kStrideX, W::kKernelX, W::kDilationX, p.counted_begin.x, p.counted_end.x);
      typename W::Accumulator results[V];
      UNROLL for (int i = 0; i < V; ++i) {
        const float sum = sums[place][i];
        if (kIsMax) results[i] = convert<typename W::Accumulator>(maxima[place][i]);
        if (!kIsMax) results[i] = kConvolves ? sum : FAST_MATH ? sum * fn::reciprocal(count) : sum / count;
      }
      const Row<E::kRowAxes> row(p.io, (image * p.output.y + out_y + y) * p.output.x + out_x + x);
      E::load_row(p.io, row, channel, operands);
      emit(y, x, row, compute_results<E>(p.io, results, operands));
    }
  }
};
