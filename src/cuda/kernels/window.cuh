// Depthwise convolution and pooling, channels last. A thread computes a tile of pixels for one vector of channels, and
// reads each input once.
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

/// `sum` plus channel `i` of the pixel times its weight.
template <class T, int V>
INLINE float add_product(float sum, const Pack<T, V>& pixel, int i, float weight) {
  return sum + convert<float>(pixel[i]) * weight;
}

/// The instruction takes two bytes and two 16-bit weights. One of those is 0, which spares unpacking the pixel.
template <class T, int V>
INLINE int add_product(int sum, const Pack<T, V>& pixel, int i, int weights) {
  const uint32 bytes = V == 1 ? pixel.words[0] * 0x101 : pixel.words[i / 4];
#define DP2A(form) asm("dp2a." form " %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes))
  if (kSame<T, uint8> && i % 4 < 2) DP2A("lo.s32.u32");
  if (kSame<T, uint8> && i % 4 >= 2) DP2A("hi.s32.u32");
  if (kSame<T, int8> && i % 4 < 2) DP2A("lo.s32.s32");
  if (kSame<T, int8> && i % 4 >= 2) DP2A("hi.s32.s32");
#undef DP2A
  return sum;
}

/// The host generates W, with Element, Sum, Accumulator, kMode, kHasZero, kChannels, kPitch, kSlices (the taps along
/// the depth of a volume), and kKernel, kStride, kDilation and kTile for Y and X. E is the epilogue.
template <class W, class E>
struct WindowTile {
  using Element = typename W::Element;
  using Sum = typename W::Sum;
  static constexpr int V = E::kVector;
  static constexpr int kTaps = W::kKernelY * W::kKernelX;
  static constexpr int kPlaces = W::kTileY * W::kTileX;
  static constexpr bool kConvolves = W::kMode == WindowMode::convolve;
  static constexpr bool kIsMax = W::kMode == WindowMode::max;
  /// A tile along one line has its pixels a dilation apart, so that they share their inputs.
  static constexpr bool kIsRun = W::kTileY == 1 && W::kTileX > 1;
  static constexpr int kSpacing = kIsRun && W::kStrideX == 1 ? W::kDilationX : 1;
  /// Those of one slice.
  static constexpr bool kWeightsFit = kConvolves && kTaps <= 49 && kTaps * V <= (kIsRun ? 64 : 100);

  /// Where a tile finds its inputs.
  struct Source {
    const Element* origin;  ///< Where the thread's channels of pixel (0, 0) are, or would be.
    int width;              ///< Pixels from one line to the next.
    bool holds_padding;
  };

  const WindowParams& p;
  const int channel;
  int slice = 0;
  /// If not all fit, a run holds each from its first pixel's use to its last's.
  Pack<Sum, V> weights[kWeightsFit ? kTaps : kIsRun ? W::kKernelX : 1];
  Pack<Sum, V> first_sums = {};
  typename E::Values operands;
  Sum sums[kPlaces][V];
  Pack<Element, V> maxima[kPlaces];

  /// Reads only constants. It avoids the read-only path, whose loads the assembler moves to after `wait_for_inputs`.
  INLINE WindowTile(const WindowParams& p, int channel) : p(p), channel(channel) {
    if (W::kSlices == 1) hold_weights<false>();
    if (W::kHasZero) first_sums = load_weights<false>(kTaps);
    E::template load_columns<false>(p.io, channel, operands);
  }

  template <bool kReadOnly>
  INLINE void hold_weights() {
    UNROLL for (int tap = 0; tap < (kWeightsFit ? kTaps : 0); ++tap) weights[tap] = load_weights<kReadOnly>(tap);
  }

  template <bool kReadOnly>
  INLINE Pack<Sum, V> load_weights(int tap) const {
    return Pack<Sum, V>::template load<kReadOnly>(static_cast<const Sum*>(p.weights) + channel +
                                                  (slice * kTaps + tap) * W::kChannels);
  }

  /// Padding is read as the value that changes nothing.
  template <int kCount>
  static INLINE Pack<Element, kCount> padding(const WindowParams& p) {
    Wide<Element> values[kCount];
    UNROLL for (auto& value : values) value = kIsMax ? lowest<Wide<Element>>() : W::kHasZero ? p.zero : 0;
    return Pack<Element, kCount>::of(values);
  }

  INLINE void take_in(const Pack<Element, V>& pixel, int y, int x) {
    UNROLL for (int place = 0; place < kPlaces; ++place) {
      const int tap_y = tap_between(y, place / W::kTileX, W::kKernelY, W::kStrideY, W::kDilationY);
      const int tap_x = tap_between(x, place % W::kTileX * kSpacing, W::kKernelX, W::kStrideX, W::kDilationX);
      if (tap_y < 0 || tap_x < 0) continue;
      const int tap = tap_y * W::kKernelX + tap_x;
      Pack<Sum, V> factors = {};
      if (kIsMax) maxima[place] = larger(maxima[place], pixel);
      if (kConvolves && !kWeightsFit && kIsRun && place == 0) weights[tap_x] = load_weights<true>(tap);
      if (kConvolves) factors = kWeightsFit ? weights[tap] : kIsRun ? weights[tap_x] : load_weights<true>(tap);
      UNROLL for (int i = 0; i < V; ++i) {
        Sum& sum = sums[place][i];
        sum = kConvolves ? add_product(sum, pixel, i, factors[i]) : sum + convert<Sum>(pixel[i]);
      }
    }
  }

  /// In a volume, `source` is the first slice of the first sample.
  INLINE void accumulate(const Source& source, int image, int top, int left) {
    UNROLL for (auto& maximum : maxima) maximum = padding<V>(p);
    UNROLL for (int i = 0; i < kPlaces * V; ++i) sums[i / V][i % V] = first_sums[i % V];
    if (W::kSlices == 1) return add_picture(source, top, left);
    const int front = take(image, p.stack.outputs) * p.stack.stride - p.stack.pad;
    _Pragma("unroll 1") for (slice = 0; slice < W::kSlices; ++slice) {
      const int z = front + slice * p.stack.dilation;
      if (!within(z, p.stack.inputs)) continue;
      hold_weights<true>();
      add_picture({source.origin + (image * p.stack.inputs + z) * picture_elements(), source.width, false}, top, left);
    }
  }

  INLINE int picture_elements() const { return p.input.y * p.input.x * W::kPitch; }

  INLINE void add_picture(const Source& source, int top, int left) {
    const auto neutral = padding<V>(p);
    constexpr int kSpanY = (W::kTileY - 1) * W::kStrideY + (W::kKernelY - 1) * W::kDilationY + 1;
    constexpr int kSpanX = (W::kTileX - 1) * kSpacing * W::kStrideX + (W::kKernelX - 1) * W::kDilationX + 1;
#pragma unroll kTaps <= 49 ? kSpanY : 1
    for (int y = 0; y < kSpanY; y += W::kTileY == 1 ? W::kDilationY : 1) {
      const bool row_inside = source.holds_padding || within(top + y, p.input.y);
      const Element* row = source.origin + ((row_inside ? top + y : 0) * source.width + left) * W::kPitch;
#pragma unroll kTaps <= 49 || kIsRun ? kSpanX : 1
      for (int x = 0; x < kSpanX; x += W::kTileX == 1 ? W::kDilationX : kSpacing) {
        auto pixel = neutral;
        if (source.holds_padding || row_inside & within(left + x, p.input.x))
          pixel = Pack<Element, V>::load(row + x * W::kPitch);
        take_in(pixel, y, x);
      }
    }
  }

  /// Calls `emit(y, x, row, results)` for each pixel of the tile at (out_y, out_x) that lies in the output.
  template <class Emit>
  INLINE void run(int image, int out_y, int out_x, Emit emit) {
    const Element* picture =
        static_cast<const Element*>(p.x) + ((W::kSlices == 1 ? image * picture_elements() : 0) + channel);
    run({picture, p.input.x, false}, image, out_y, out_x, p.output, emit);
  }

  /// The same for the pixels before `end`, which the first must be.
  template <class Emit>
  INLINE void run(const Source& source, int image, int out_y, int out_x, Pair end, Emit emit) {
    const int top = out_y * W::kStrideY - p.pad.y;
    const int left = out_x * W::kStrideX - p.pad.x;
    accumulate(source, image, top, left);
    UNROLL for (int place = 0; place < kPlaces; ++place) {
      const int y = place / W::kTileX;
      const int x = place % W::kTileX * kSpacing;
      if ((y > 0 && out_y + y >= end.y) || (x > 0 && out_x + x >= end.x)) continue;
      const float count =
          counted_taps(top + y * W::kStrideY, W::kKernelY, W::kDilationY, p.counted_begin.y, p.counted_end.y) *
          counted_taps(left + x * W::kStrideX, W::kKernelX, W::kDilationX, p.counted_begin.x, p.counted_end.x);
      typename W::Accumulator results[V];
      UNROLL for (int i = 0; i < V; ++i) {
        const Sum sum = sums[place][i];
        if (kIsMax) results[i] = convert<typename W::Accumulator>(maxima[place][i]);
        if (kConvolves) results[i] = sum;
        if (!kIsMax && !kConvolves) results[i] = FAST_MATH ? sum * fn::reciprocal(count) : sum / count;
      }
      const Row<E::kRowAxes> row(p.io, (image * p.output.y + out_y + y) * p.output.x + out_x + x);
      E::load_row(p.io, row, channel, operands);
      emit(y, x, row, compute_results<E>(p.io, results, operands));
    }
  }
};
