#include "cpu/kernels/depthwise.h"

#include <span>
#include <utility>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/depthwise.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

enum class Method : uint8_t { channels, groups, repeats, dots };

/// The window is taken in strips of `kTaps` adjacent taps, whose inputs serve several outputs. With strips of one tap
/// it suits any width, stride and dilation.
template <class In, int kTaps, int kStride, Method kMethod = Method::channels, int kRun = 7>
struct DepthwiseRuns {
  static constexpr int kSpan = (kRun - 1) * kStride + kTaps;

  struct Strip {
    int64_t weights;  ///< Where its own begin, among those of a vector of channels.
    const In* inputs[kSpan];
  };
  using Strips = std::span<const Strip>;

  /// Whether input `i` of a strip is that tap of some output of the run.
  static constexpr bool serves(int i, int tap) {
    return i >= tap && (i - tap) % kStride == 0 && (i - tap) / kStride < kRun;
  }

  /// Lists the strips of the run that starts at `column`. Lines of zeros are left out.
  static HWY_INLINE Strips list_strips(const Depthwise& job, int64_t column) {
    const Axis x = job.geometry->x;
    const int64_t step = kTaps == 1 ? x.stride : 1;
    const auto* padding = static_cast<const In*>(job.padding);
    auto* const strips = static_cast<Strip*>(job.table);
    Strip* strip = strips;
    for (int64_t tap_y = 0; tap_y < std::ssize(job.lines); ++tap_y) {
      const auto* line = static_cast<const In*>(job.lines[tap_y]);
      if (std::is_same_v<In, float> && !line) continue;
      const auto width = static_cast<uint64_t>(line ? x.input : 0);
      for (int64_t tap_x = 0; tap_x < x.kernel; tap_x += kTaps, ++strip) {
        strip->weights = (tap_y * x.kernel + tap_x) * kLanes;
        int64_t at = x.origin(column) + tap_x * x.dilation;
        INGOT_UNROLL
        for (int i = 0; i < kSpan; ++i, at += step)
          strip->inputs[i] = static_cast<uint64_t>(at) < width ? line + at * job.input_pitch : padding;
      }
    }
    return {strips, strip};
  }

  /// One vector of channels, of which `lanes` exist, for the `count` pixels from `pixel` of the job on.
  static HWY_INLINE void convolve(const Depthwise& job, Strips strips, int64_t shift, int64_t pixel, int64_t count,
                                  int64_t channel, int64_t lanes, std::false_type /*by dots*/) {
    Floats sums[kRun];
    INGOT_UNROLL
    for (Floats& sum : sums) sum = load(job.bias + channel);
    const int64_t members = kMethod == Method::groups ? job.group_size : 1;
    const float* weights = job.weights + channel * members * job.taps;
    for (int member = 0; member < members; ++member, weights += job.taps * kLanes) {
      // Every lane of a group takes the same member of it.
      const Int32s group_starts = hn::And(hn::Iota(kI32, 0), hn::Set(kI32, static_cast<int32_t>(-members)));
      const int halvings = kMethod == Method::repeats ? job.halvings : 0;
      [[maybe_unused]] const auto sources =
          hn::IndicesFromVec(kF32, kMethod == Method::repeats ? hn::ShiftRightSame(hn::Iota(kI32, 0), halvings)
                                                              : group_starts + hn::Set(kI32, member));
      for (const Strip& strip : strips) {
        Floats taps[kTaps];
        INGOT_UNROLL
        for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load(weights + strip.weights + tap * kLanes);
        INGOT_UNROLL
        for (int i = 0; i < kSpan; ++i) {
          Floats value = load(strip.inputs[i] + shift + (channel >> halvings), lanes >> halvings);
          if constexpr (kMethod != Method::channels) value = hn::TableLookupLanes(value, sources);
          INGOT_UNROLL
          for (int tap = 0; tap < kTaps; ++tap) {
            if (serves(i, tap)) sums[(i - tap) / kStride] = hn::MulAdd(value, taps[tap], sums[(i - tap) / kStride]);
          }
        }
      }
    }
    INGOT_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (i == count) break;
      if constexpr (std::is_same_v<In, float>) {
        if (job.addend) sums[i] += load(job.addend + (pixel + i) * job.addend_pitch + channel, lanes);
        sums[i] = clamp(sums[i], splat(job.clamp.low), splat(job.clamp.high));
      }
      store(sums[i], job.output + (pixel + i) * job.output_pitch + channel, lanes);
    }
  }

#if HWY_TARGET == HWY_AVX3
  /// Each lane gets its channel's bytes from input column `i`, in the first `kRows` of `rows`.
  template <int kRows>
  static HWY_INLINE Int32s load_column(const Strip* rows, int i, int64_t offset, int64_t lanes) {
    const __m512i spread = _mm512_mullo_epi32(hn::Iota(kI32, 0).raw, _mm512_set1_epi32(0x01010101));
    __m512i column;
    INGOT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto bytes = load_lanes(rows[row].inputs[i] + offset, lanes);
      const __m512i repeated = _mm512_broadcast_i32x4(bytes.raw);
      column = row == 0 ? _mm512_shuffle_epi8(repeated, spread)
                        : _mm512_mask_shuffle_epi8(column, 0x1111111111111111U << row, repeated, spread);
    }
    return Int32s{std::is_signed_v<In> ? _mm512_xor_si512(column, _mm512_set1_epi8(-128)) : column};
  }

  template <int kRows>
  static HWY_INLINE void add_band(const Strip* rows, const float* weights, int64_t offset, int64_t lanes,
                                  Int32s (&sums)[kRun]) {
    Int32s taps[kTaps];
    INGOT_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) taps[tap] = hn::BitCast(kI32, load(weights + tap * kLanes));
    INGOT_UNROLL
    for (int i = 0; i < kSpan; ++i) {
      const Int32s column = load_column<kRows>(rows, i, offset, lanes);
      INGOT_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        if (serves(i, tap)) sums[(i - tap) / kStride] = add_byte_dots(column, taps[tap], sums[(i - tap) / kStride]);
      }
    }
  }

  static HWY_INLINE void convolve(const Depthwise& job, Strips strips, int64_t shift, int64_t pixel, int64_t count,
                                  int64_t channel, int64_t lanes, std::true_type /*by dots*/) {
    Int32s sums[kRun];
    INGOT_UNROLL
    for (Int32s& sum : sums) sum = hn::BitCast(kI32, load(job.bias + channel));
    const float* weights = job.weights + channel * dot_words(kTaps);
    add_band<std::min(kTaps, 4)>(strips.data(), weights, shift + channel, lanes, sums);
    if constexpr (kTaps > 4) add_band<kTaps - 4>(&strips[4], weights + kTaps * kLanes, shift + channel, lanes, sums);
    INGOT_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (i == count) break;
      store(hn::BitCast(kF32, sums[i]), job.output + (pixel + i) * job.output_pitch + channel, lanes);
    }
  }
#endif

  static void run(const Depthwise& given) {
    constexpr std::bool_constant<kMethod == Method::dots> kByDots;
    const Depthwise job = given;
    const Axis x = job.geometry->x;
    const int64_t channels = job.geometry->output_channels;
    const bool lists_padding = !std::is_same_v<In, float> && std::ranges::count(job.lines, nullptr) > 0;
    Strips strips;
    int64_t shift = 0;
    bool was_inside = false;
    for (int64_t pixel = 0; pixel < job.pixels; pixel += kRun) {
      const int64_t column = job.column + pixel;
      // Away from the borders, one list of inputs serves the whole line.
      const bool inside =
          !lists_padding && x.origin(column) >= 0 && x.origin(column + kRun - 1) + x.extent() <= x.input;
      if (std::exchange(was_inside, inside) && inside) {
        shift += kRun * x.stride * job.input_pitch;
      } else {
        strips = list_strips(job, column);
        shift = 0;
      }
      const int64_t count = std::min<int64_t>(kRun, job.pixels - pixel);
      int64_t channel = 0;
      for (; channel + kLanes <= channels; channel += kLanes)
        convolve(job, strips, shift, pixel, count, channel, kLanes, kByDots);
      if (channel < channels) convolve(job, strips, shift, pixel, count, channel, channels - channel, kByDots);
    }
  }

  static constexpr DepthwiseKernel kKernel = {run, kRun, sizeof(Strip)};
};

/// A line's last run takes as long as a whole one, so the length suits the width.
template <int kTaps, int... kRuns>
DepthwiseKernel choose_run(int64_t width) {
  const DepthwiseKernel kernels[] = {DepthwiseRuns<float, kTaps, 1, Method::channels, kRuns>::kKernel...};
  const auto cost = [&](const DepthwiseKernel& kernel) { return ceil_div(width, kernel.length) * (kernel.length + 2); };
  return *std::ranges::min_element(kernels, {}, cost);
}

/// Empty unless a strip can be as wide as the window.
template <class In, Method kMethod>
DepthwiseKernel choose_strips(const Axis& x) {
  if (x.dilation != 1 || x.stride > 2) return {};
  if (x.kernel == 3)
    return x.stride == 1 ? DepthwiseRuns<In, 3, 1, kMethod>::kKernel : DepthwiseRuns<In, 3, 2, kMethod>::kKernel;
  if (x.kernel == 5)
    return x.stride == 1 ? DepthwiseRuns<In, 5, 1, kMethod>::kKernel : DepthwiseRuns<In, 5, 2, kMethod>::kKernel;
  return x.kernel == 7 && x.stride == 1 ? DepthwiseRuns<In, 7, 1, kMethod>::kKernel : DepthwiseKernel();
}

template <class In>
DepthwiseKernel choose_for_type(const Axis& x) {
  const DepthwiseKernel wide = choose_strips<In, Method::channels>(x);
  return wide.run ? wide : DepthwiseRuns<In, 1, 1>::kKernel;
}

DepthwiseKernel choose_groups(int64_t stride) {
  return stride == 1 ? DepthwiseRuns<float, 3, 1, Method::groups>::kKernel
                     : DepthwiseRuns<float, 3, 2, Method::groups>::kKernel;
}

DepthwiseKernel choose_repeats(const Axis& x) {
  if (x.dilation == 1 && x.kernel == 3 && x.stride == 1) return DepthwiseRuns<float, 3, 1, Method::repeats>::kKernel;
  if (x.dilation == 1 && x.kernel == 7 && x.stride == 2) return DepthwiseRuns<float, 7, 2, Method::repeats>::kKernel;
  return DepthwiseRuns<float, 1, 1, Method::repeats>::kKernel;
}

DepthwiseKernel choose_dots([[maybe_unused]] const Axis& x, [[maybe_unused]] DType input) {
#if HWY_TARGET == HWY_AVX3
  return input == DType::int8 ? choose_strips<int8_t, Method::dots>(x) : choose_strips<uint8_t, Method::dots>(x);
#else
  return {};
#endif
}

DepthwiseKernel choose(const Axis& x, DType input) {
  if (input == DType::float32 && x.stride == 1 && x.dilation == 1) {
    if (x.kernel == 3) return choose_run<3, 5, 7, 8, 10>(x.output);
    if (x.kernel == 5) return choose_run<5, 7, 8, 10>(x.output);
    if (x.kernel == 7) return choose_run<7, 7, 8>(x.output);
  }
  if (input == DType::float32) return choose_for_type<float>(x);
  return input == DType::int8 ? choose_for_type<int8_t>(x) : choose_for_type<uint8_t>(x);
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

DepthwiseKernel depthwise_kernel(Isa isa, const Axis& x, DType input) { return INGOT_FOR_ISA(isa, choose)(x, input); }

DepthwiseKernel narrow_group_kernel(Isa isa, const Axis& x) { return INGOT_FOR_ISA(isa, choose_groups)(x.stride); }

DepthwiseKernel multiplier_kernel(Isa isa, const Axis& x) { return INGOT_FOR_ISA(isa, choose_repeats)(x); }

DepthwiseKernel depthwise_dot_kernel(Isa isa, const Geometry& geometry, DType input) {
  const bool suits = has_vnni(isa) && geometry.y.kernel == geometry.x.kernel;
  return suits ? INGOT_FOR_ISA(isa, choose_dots)(geometry.x, input) : DepthwiseKernel();
}

}  // namespace ingot::cpu
#endif
