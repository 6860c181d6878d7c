#include "cpu/kernels/depthwise.h"

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/depthwise.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// The window is taken in strips of `kTaps` adjacent taps, whose inputs serve several outputs. With strips of one tap
/// it suits any width, stride and dilation.
template <class In, int kTaps, int kStride>
struct DepthwiseRuns {
  static constexpr int kSpan = (kDepthwiseRun - 1) * kStride + kTaps;

  /// Lists the `kSpan` input pixels of each strip. Returns whether none is padding.
  static bool list_inputs(const Depthwise& job, int64_t image, int64_t output_y, int64_t output_x) {
    const Axis y = job.geometry->y;
    const Axis x = job.geometry->x;
    const int64_t step = kTaps == 1 ? x.stride : 1;
    const void** entry = job.table;
    bool inside = true;
    for (int64_t tap_y = 0; tap_y < y.kernel; ++tap_y) {
      const int64_t row = y.origin(output_y) + tap_y * y.dilation;
      for (int64_t tap_x = 0; tap_x < x.kernel; tap_x += kTaps, entry += kSpan) {
        const int64_t first = x.origin(output_x) + tap_x * x.dilation;
        const int64_t row_start = (image * y.input + row) * x.input;
        inside = inside && y.contains(row) && first >= 0 && first + (kSpan - 1) * step < x.input;
        const auto width = static_cast<uint64_t>(y.contains(row) ? x.input : 0);
        INGOT_UNROLL
        for (int i = 0; i < kSpan; ++i) {
          const int64_t column = first + i * step;
          entry[i] = static_cast<uint64_t>(column) < width
                         ? static_cast<const In*>(job.input) + (row_start + column) * job.input_pitch
                         : job.padding;
        }
      }
    }
    return inside;
  }

  /// One vector of channels, of which `lanes` exist, for the `count` pixels from `pixel` of the job on.
  static HWY_INLINE void convolve(const Depthwise& job, int64_t strips, int64_t shift, int64_t pixel, int64_t count,
                                  int64_t channel, int64_t lanes) {
    Floats sums[kDepthwiseRun];
    INGOT_UNROLL
    for (Floats& sum : sums) sum = load(job.bias + channel);
    const float* weights = job.weights + channel * strips * kTaps;
    const void* const* inputs = job.table;
    for (int64_t strip = 0; strip < strips; ++strip, inputs += kSpan, weights += kTaps * kLanes) {
      Floats taps[kTaps];
      INGOT_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load(weights + tap * kLanes);
      INGOT_UNROLL
      for (int i = 0; i < kSpan; ++i) {
        const Floats value = load(static_cast<const In*>(inputs[i]) + shift + channel, lanes);
        INGOT_UNROLL
        for (int tap = 0; tap < kTaps; ++tap) {
          if (i < tap || (i - tap) % kStride != 0 || (i - tap) / kStride >= kDepthwiseRun) continue;
          sums[(i - tap) / kStride] = hn::MulAdd(value, taps[tap], sums[(i - tap) / kStride]);
        }
      }
    }
    INGOT_UNROLL
    for (int i = 0; i < kDepthwiseRun; ++i) {
      if (i == count) break;
      if constexpr (std::is_same_v<In, float>) {
        if (job.addend) sums[i] += load(job.addend + (pixel + i) * job.addend_pitch + channel, lanes);
        sums[i] = clamp(sums[i], splat(job.clamp.low), splat(job.clamp.high));
      }
      store(sums[i], job.output + (pixel + i) * job.output_pitch + channel, lanes);
    }
  }

  static void run(const Depthwise& given) {
    const Depthwise job = given;
    const Axis x = job.geometry->x;
    const int64_t height = job.geometry->y.output;
    const int64_t channels = job.geometry->input_channels;
    const int64_t strips = job.geometry->taps() / kTaps;
    for (int64_t pixel = 0; pixel < job.pixels;) {
      const int64_t row = (job.first_pixel + pixel) / x.output;
      int64_t column = (job.first_pixel + pixel) % x.output;
      bool inside = false;
      int64_t shift = 0;
      while (column < x.output && pixel < job.pixels) {
        // Away from the borders, one list of inputs serves the whole row.
        if (inside && x.origin(column + kDepthwiseRun - 1) + x.extent() <= x.input) {
          shift += kDepthwiseRun * x.stride * job.input_pitch;
        } else {
          inside = list_inputs(job, row / height, row % height, column);
          shift = 0;
        }
        const int64_t count = std::min<int64_t>({kDepthwiseRun, x.output - column, job.pixels - pixel});
        int64_t channel = 0;
        for (; channel + kLanes <= channels; channel += kLanes) {
          convolve(job, strips, shift, pixel, count, channel, kLanes);
        }
        if (channel < channels) convolve(job, strips, shift, pixel, count, channel, channels - channel);
        column += count;
        pixel += count;
      }
    }
  }
};

template <class In>
DepthwiseKernel choose_for_type(const Axis& x) {
  if (x.dilation == 1 && x.stride <= 2) {
    if (x.kernel == 3) return x.stride == 1 ? DepthwiseRuns<In, 3, 1>::run : DepthwiseRuns<In, 3, 2>::run;
    if constexpr (std::is_same_v<In, float>) {
      if (x.kernel == 5) return x.stride == 1 ? DepthwiseRuns<In, 5, 1>::run : DepthwiseRuns<In, 5, 2>::run;
      if (x.kernel == 7 && x.stride == 1) return DepthwiseRuns<In, 7, 1>::run;
    }
  }
  return DepthwiseRuns<In, 1, 1>::run;
}

DepthwiseKernel choose(const Axis& x, DType input) {
  if (input == DType::float32) return choose_for_type<float>(x);
  return input == DType::int8 ? choose_for_type<int8_t>(x) : choose_for_type<uint8_t>(x);
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

DepthwiseKernel depthwise_kernel(Isa isa, const Axis& x, DType input) { return INGOT_FOR_ISA(isa, choose)(x, input); }

}  // namespace ingot::cpu
#endif
