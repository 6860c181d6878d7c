#include "cpu/kernels/rows.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/rows.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/transpose-inl.h"
#include "cpu/kernels/weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

template <Combiner kCombiner>
HWY_INLINE Floats combine(Floats a, Floats b) {
  if (kCombiner == Combiner::product) return a * b;
  return kCombiner == Combiner::sum ? a + b : kCombiner == Combiner::max ? larger(a, b) : smaller(a, b);
}

template <Combiner kCombiner>
HWY_INLINE Floats neutral() {
  if (kCombiner == Combiner::product) return splat(1);
  return splat(kCombiner == Combiner::sum ? 0 : kCombiner == Combiner::max ? -INFINITY : INFINITY);
}

/// `kVectors` vectors of channels from `channel` on; the last has `last_lanes`.
template <Combiner kCombiner, class In, int kVectors>
HWY_INLINE void pool_channels(const Pooling& pooling, int64_t pixel, int64_t channel, int64_t last_lanes) {
  using Out = std::conditional_t<kCombiner == Combiner::sum, float, In>;
  const In* row = static_cast<const In*>(pooling.input) + pixel * pooling.pixel_step + channel;
  Floats totals[kVectors];
  INGOT_UNROLL
  for (int v = 0; v < kVectors; ++v) totals[v] = neutral<kCombiner>();
  for (int64_t y = 0; y < pooling.height; ++y, row += pooling.row_step) {
    for (int64_t x = 0; x < pooling.width; ++x) {
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Floats value = load(row + x * pooling.column_step + v * kLanes, v == kVectors - 1 ? last_lanes : kLanes);
        totals[v] = combine<kCombiner>(totals[v], value);
      }
    }
  }
  Out* output = static_cast<Out*>(pooling.output) + pixel * pooling.output_pitch + channel;
  INGOT_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    // The mean of whole numbers is often whole, or a tie, so it is rounded as the reference does. Only the reciprocal
    // of a power of two, whose mantissa is 0, is exact.
    if (kCombiner == Combiner::sum) {
      totals[v] = std::bit_cast<uint32_t>(pooling.divisor) << 9 == 0 ? totals[v] * splat(1 / pooling.divisor)
                                                                     : totals[v] / splat(pooling.divisor);
    }
    store(totals[v], output + v * kLanes, v == kVectors - 1 ? last_lanes : kLanes);
  }
}

template <Combiner kCombiner, class In>
void pool(const Pooling& given) {
  const Pooling pooling = given;
  for (int64_t pixel = 0; pixel < pooling.pixels; ++pixel) {
    int64_t channel = 0;
    for (; channel + 4 * kLanes <= pooling.channels; channel += 4 * kLanes) {
      pool_channels<kCombiner, In, 4>(pooling, pixel, channel, kLanes);
    }
    for (; channel + kLanes < pooling.channels; channel += 2 * kLanes) {
      pool_channels<kCombiner, In, 2>(pooling, pixel, channel, pooling.channels - channel - kLanes);
    }
    if (channel < pooling.channels)
      pool_channels<kCombiner, In, 1>(pooling, pixel, channel, pooling.channels - channel);
  }
}

/// Needs no conversion, so a vector holds four times the channels.
template <Combiner kCombiner, class Byte>
void pool_bytes(const Pooling& given) {
  const Pooling pooling = given;
  const hn::ScalableTag<Byte> tag;
  for (int64_t pixel = 0; pixel < pooling.pixels; ++pixel) {
    for (int64_t channel = 0; channel < pooling.channels; channel += 4 * kLanes) {
      const int64_t lanes = std::min(4 * kLanes, pooling.channels - channel);
      const Byte* row = static_cast<const Byte*>(pooling.input) + pixel * pooling.pixel_step + channel;
      auto best = hn::Set(tag, kCombiner == Combiner::max ? hwy::LimitsMin<Byte>() : hwy::LimitsMax<Byte>());
      for (int64_t y = 0; y < pooling.height; ++y, row += pooling.row_step) {
        for (int64_t x = 0; x < pooling.width; ++x) {
          const Byte* from = row + x * pooling.column_step;
          const auto value = lanes == 4 * kLanes ? hn::LoadU(tag, from) : load_first(tag, from, lanes);
          best = kCombiner == Combiner::max ? hn::Max(best, value) : hn::Min(best, value);
        }
      }
      Byte* output = static_cast<Byte*>(pooling.output) + pixel * pooling.output_pitch + channel;
      lanes == 4 * kLanes ? hn::StoreU(best, tag, output) : store_first(best, tag, output, lanes);
    }
  }
}

/// `kStride` is 1, 2, or 0 for any.
template <Combiner kCombiner, int kStride>
void pool_lines_by(const LinePooling& given) {
  const LinePooling job = given;
  const Axis& x = job.x;
  for (int64_t i = 0; i < x.output; i += kLanes) {
    const int64_t count = x.output - i;
    const Int32s places = hn::IfThenElseZero(hn::FirstN(kI32, std::min(count, kLanes)), hn::Iota(kI32, 0)) *
                          hn::Set(kI32, static_cast<int32_t>(x.stride));
    const auto tap = [&](const float* from) HWY_ATTR __attribute__((always_inline)) {
      if (kStride == 0) return hn::GatherIndex(kF32, from, places);
      return kStride == 1 ? load(from) : hn::ConcatEven(kF32, load(from + kLanes), load(from));
    };
    const Floats divisors =
        kCombiner == Combiner::sum ? load_or(job.divisors + i, count, splat(1)) * splat(job.divisor) : splat(1);
    for (int64_t line = 0; line < job.lines; ++line) {
      const float* from = job.input + line * job.pitch + i * x.stride;
      Floats total = tap(from);
      for (int64_t k = 1; k < x.kernel; ++k) total = combine<kCombiner>(total, tap(from + k * x.dilation));
      store(kCombiner == Combiner::sum ? total / divisors : total, job.output + line * x.output + i, count);
    }
  }
}

template <Combiner kCombiner>
constexpr std::array kLinePools = {pool_lines_by<kCombiner, 0>, pool_lines_by<kCombiner, 1>,
                                   pool_lines_by<kCombiner, 2>};

void pool_lines(const LinePooling& job) {
  (job.divisors ? kLinePools<Combiner::sum> : kLinePools<Combiner::max>)[job.x.stride > 2 ? 0 : job.x.stride](job);
}

template <class Byte>
PoolKernel byte_pool_kernel(Combiner combiner) {
  if (combiner == Combiner::sum) return pool<Combiner::sum, Byte>;
  return combiner == Combiner::max ? pool_bytes<Combiner::max, Byte> : pool_bytes<Combiner::min, Byte>;
}

PoolKernel pool_kernel(Combiner combiner, DType dtype) {
  if (dtype == DType::int8) return byte_pool_kernel<int8_t>(combiner);
  if (dtype == DType::uint8) return byte_pool_kernel<uint8_t>(combiner);
  if (combiner == Combiner::sum) return pool<Combiner::sum, float>;
  if (combiner == Combiner::product) return pool<Combiner::product, float>;
  return combiner == Combiner::max ? pool<Combiner::max, float> : pool<Combiner::min, float>;
}

/// The result is in every lane. Long rows are halved, which keeps the rounding error of a sum small.
template <Combiner kCombiner>
Floats reduce_row(const float* row, int64_t length) {
  if (length > 256 * kLanes) {
    const int64_t half = length / 2 / kLanes * kLanes;
    return combine<kCombiner>(reduce_row<kCombiner>(row, half), reduce_row<kCombiner>(row + half, length - half));
  }
  Floats even = neutral<kCombiner>();
  Floats odd = even;
  int64_t i = 0;
  for (; i + 4 * kLanes <= length; i += 4 * kLanes) {
    even = combine<kCombiner>(even, combine<kCombiner>(load(row + i), load(row + i + kLanes)));
    odd = combine<kCombiner>(odd, combine<kCombiner>(load(row + i + 2 * kLanes), load(row + i + 3 * kLanes)));
  }
  for (; i < length; i += kLanes) {
    even = combine<kCombiner>(even, first_or(load(row + i, length - i), length - i, neutral<kCombiner>()));
  }
  const Floats total = combine<kCombiner>(even, odd);
  if (kCombiner == Combiner::sum) return hn::SumOfLanes(kF32, total);
  if (kCombiner == Combiner::product) {
    float lanes[kLanes];
    store(total, lanes);
    return splat(static_cast<float>(std::accumulate(lanes, lanes + kLanes, 1.0, std::multiplies())));
  }
  if (!hn::AllTrue(kF32, total == total)) return splat(NAN);
  return kCombiner == Combiner::max ? hn::MaxOfLanes(kF32, total) : hn::MinOfLanes(kF32, total);
}

template <Combiner kCombiner>
void reduce_rows(const float* input, int64_t rows, int64_t length, float divisor, float* output) {
  int64_t row = 0;
  // Short rows take a lane each.
  const Int32s starts = hn::Iota(kI32, 0) * hn::Set(kI32, static_cast<int32_t>(std::min<int64_t>(length, 8)));
  for (; length <= 8 && row + kLanes <= rows; row += kLanes) {
    Floats total = neutral<kCombiner>();
    for (int64_t i = 0; i < length; ++i)
      total = combine<kCombiner>(total, hn::GatherIndex(kF32, input + row * length + i, starts));
    store(total / splat(divisor), output + row);
  }
  for (; row < rows; ++row) output[row] = hn::GetLane(reduce_row<kCombiner>(input + row * length, length)) / divisor;
}

void reduce(Combiner combiner, const float* input, int64_t rows, int64_t length, float divisor, float* output) {
  constexpr std::array kKernels = {reduce_rows<Combiner::sum>, reduce_rows<Combiner::max>, reduce_rows<Combiner::min>,
                                   reduce_rows<Combiner::product>};
  kKernels.at(static_cast<size_t>(combiner))(input, rows, length, divisor, output);
}

int64_t find(const float* row, int64_t length, float value) {
  for (int64_t i = 0; i < length; i += kLanes) {
    const auto lane =
        hn::FindFirstTrue(kF32, first_or(load(row + i, length - i), length - i, splat(NAN)) == splat(value));
    if (lane >= 0) return i + lane;
  }
  return -1;
}

/// Moves the powers that are 1 into `peaks`. Summed apart, they cannot round the small ones away.
HWY_INLINE Floats without_peaks(Floats power, Floats& peaks) {
  const Floats ones = hn::IfThenElseZero(power == splat(1), power);
  peaks += ones;
  return power - ones;
}

void best_of_columns(const float* input, int64_t columns, int64_t length, int64_t pitch, bool largest, bool last,
                     int64_t* places) {
  const Floats sign = splat(largest ? 1 : -1);
  for (; columns > 0; columns -= kLanes, input += kLanes, places += kLanes) {
    Floats best = load(input + (last ? length - 1 : 0) * pitch, columns) * sign;
    Int32s steps = hn::Zero(kI32);
    for (int32_t step = 1; step < length; ++step) {
      const Floats value = load(input + (last ? length - 1 - step : step) * pitch, columns) * sign;
      const auto is_better = hn::AndNot(value <= best, best == best);
      best = hn::IfThenElse(is_better, value, best);
      steps = hn::IfThenElse(hn::RebindMask(kI32, is_better), hn::Set(kI32, step), steps);
    }
    int32_t lanes[kLanes];
    store_lanes(steps, lanes);
    for (int64_t i = 0; i < std::min(columns, kLanes); ++i) places[i] = last ? length - 1 - lanes[i] : lanes[i];
  }
}

/// Calls `body(first, count)` for each whole vector of a row, with a constant count, and then for the rest.
HWY_INLINE void for_each_vector(int64_t length, const auto& body) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) body(i, kLanes);
  if (i < length) body(i, length - i);
}

/// Each pass over a row waits for the sum of the last, so several rows take each pass in turn.
template <bool kLog>
void softmax_of_few(const float* input, float* output, int64_t rows, int64_t length, int64_t pitch) {
  float peaks[kLanes], sums[kLanes];
  for (int64_t row = 0; row < rows; ++row)
    peaks[row] = hn::GetLane(reduce_row<Combiner::max>(input + row * pitch, length));
  for (int64_t row = 0; row < rows; ++row) {
    const Floats peak = splat(peaks[row]);
    Floats total = splat(0);
    Floats ones = total;
    for_each_vector(length, [&](int64_t i, int64_t count) HWY_ATTR {
      const Floats shifted = load(input + row * pitch + i, count) - peak;
      const Floats power = first_or(exp_of_nonpositive(shifted), count, splat(0));
      total += kLog ? without_peaks(power, ones) : power;
      store(kLog ? shifted : power, output + row * pitch + i, count);
    });
    sums[row] = hn::GetLane(hn::SumOfLanes(kF32, total));
    if (kLog) sums[row] += hn::GetLane(hn::SumOfLanes(kF32, ones)) - 1;
  }
  for (int64_t row = 0; row < rows; ++row) sums[row] = kLog ? std::log1p(sums[row]) : 1 / sums[row];
  for (int64_t row = 0; row < rows; ++row, output += pitch) {
    const Floats sum = splat(sums[row]);
    for_each_vector(length, [&](int64_t i, int64_t count) HWY_ATTR {
      const Floats value = load(output + i, count);
      store(kLog ? value - sum : value * sum, output + i, count);
    });
  }
}

void softmax_columns(const float* input, float* output, int64_t columns, int64_t length, int64_t pitch, bool log) {
  for (; columns > 0; columns -= kLanes, input += kLanes, output += kLanes) {
    Floats peak = neutral<Combiner::max>();
    for (int64_t i = 0; i < length; ++i) peak = larger(peak, load(input + i * pitch, columns));
    Floats total = splat(0);
    Floats peaks = total;
    for (int64_t i = 0; i < length; ++i) {
      const Floats shifted = load(input + i * pitch, columns) - peak;
      const Floats power = exp_of_nonpositive(shifted);
      total += log ? without_peaks(power, peaks) : power;
      store(log ? shifted : power, output + i * pitch, columns);
    }
    float offsets[kLanes] = {};
    if (log) {
      store(total + (peaks - splat(1)), offsets);
      for (float& offset : offsets) offset = -std::log1p(offset);
    }
    const Floats gain = log ? splat(1) : splat(1) / total;
    for (int64_t i = 0; i < length; ++i) {
      store(hn::MulAdd(load(output + i * pitch, columns), gain, load(offsets)), output + i * pitch, columns);
    }
  }
}

void softmax(const float* input, float* output, int64_t rows, int64_t length, int64_t pitch, bool log) {
  // Short rows take a lane each.
  constexpr int64_t kShort = 8, kAtOnce = 64;
  for (; length <= kShort && rows > 0; rows -= kAtOnce, input += kAtOnce * pitch, output += kAtOnce * pitch) {
    const int64_t count = std::min(kAtOnce, rows);
    float columns[kShort * kAtOnce];
    for (int64_t i = 0; i < length; ++i) {
      for (int64_t row = 0; row < count; ++row) columns[i * kAtOnce + row] = input[row * pitch + i];
    }
    softmax_columns(columns, columns, count, length, kAtOnce, log);
    for (int64_t i = 0; i < length; ++i) {
      for (int64_t row = 0; row < count; ++row) output[row * pitch + i] = columns[i * kAtOnce + row];
    }
  }
  const int64_t few = std::clamp<int64_t>(2048 / length, 1, kLanes);
  for (; rows > 0; rows -= few, input += few * pitch, output += few * pitch)
    (log ? softmax_of_few<true> : softmax_of_few<false>)(input, output, std::min(few, rows), length, pitch);
}

struct FloatWeights {
  static HWY_INLINE Floats power(Floats x, float shrink) { return power_of_two(x, shrink); }
  static HWY_INLINE Floats keep(Floats first, Floats second, float* row, int64_t i, int64_t count) {
    store(first, row + i);
    if (count > kLanes) store(second, row + i + kLanes);
    return first + second;
  }
};

void divide_sums(const Weighing& given, const float* blank) {
  const Weighing job = given;
  for (int64_t query = 0; query < job.queries; ++query) {
    const Floats total = hn::SumOfLanes(kF32, load(job.totals + query * kLanes));
    const Floats gain = splat(1) / total;
    float* sums = job.sums + query * job.sums_pitch;
    for (int64_t i = 0; i < job.columns; i += kLanes)
      store(load(sums + i, job.columns - i) * gain, sums + i, job.columns - i);
    if (blank && !(hn::GetLane(total) > 0)) std::copy_n(blank, job.columns, sums);
  }
}

float magnitude(const float* input, int64_t rows, int64_t length, int64_t pitch) {
  // Magnitudes are in the order of their bits, and NaNs come last.
  Int32s largest = hn::Zero(kI32);
  for (; rows > 0; --rows, input += pitch) {
    for (int64_t i = 0; i < length; i += kLanes)
      largest = hn::Max(largest, hn::BitCast(kI32, hn::Abs(load(input + i, length - i))));
  }
  return hn::GetLane(hn::BitCast(kF32, hn::MaxOfLanes(kI32, largest)));
}

float copy_scaled(const float* input, int64_t rows, int64_t length, int64_t pitch, float scale, float* output) {
  Int32s largest = hn::Zero(kI32);
  for (; rows > 0; --rows, input += pitch) {
    for (int64_t i = 0; i < length; i += kLanes, output += kLanes) {
      const Floats value = load(input + i, length - i) * splat(scale);
      store(value, output);
      largest = hn::Max(largest, hn::BitCast(kI32, hn::Abs(value)));
    }
  }
  return hn::GetLane(hn::BitCast(kF32, hn::MaxOfLanes(kI32, largest)));
}

/// In every lane, the sums of a row's distances from a number, and of their squares.
struct Distances {
  Floats sum, squares;
};

Distances distances_from(Floats centre, const float* row, int64_t length) {
  if (length > 256 * kLanes) {
    const int64_t half = length / 2 / kLanes * kLanes;
    const Distances left = distances_from(centre, row, half);
    const Distances right = distances_from(centre, row + half, length - half);
    return {left.sum + right.sum, left.squares + right.squares};
  }
  Floats sum = splat(0);
  Floats squares = sum;
  for (int64_t i = 0; i < length; i += kLanes) {
    const Floats distance = first_or(load(row + i, length - i) - centre, length - i, splat(0));
    sum += distance;
    squares = hn::MulAdd(distance, distance, squares);
  }
  return {hn::SumOfLanes(kF32, sum), hn::SumOfLanes(kF32, squares)};
}

void layer_norm(const float* input, float* output, int64_t rows, int64_t length, float epsilon, bool centres) {
  const Floats count = splat(static_cast<float>(length));
  for (int64_t row = 0; row < rows; ++row, input += length, output += length) {
    const Floats centre = centres ? reduce_row<Combiner::sum>(input, length) / count : splat(0);
    // The mean is `centre + rest`. Far from 0, the rounding error of `centre` can be as large as the deviation.
    const auto [sum, squares] = distances_from(centre, input, length);
    const Floats rest = centres ? sum / count : splat(0);
    const Floats variance = at_least(squares / count - rest * rest, splat(0));
    const Floats gain = splat(1) / hn::Sqrt(variance + splat(epsilon));
    for (int64_t i = 0; i < length; i += kLanes)
      store((load(input + i, length - i) - centre - rest) * gain, output + i, length - i);
  }
}

void column_distances(const float* input, int64_t rows, int64_t columns, float* sums, float* squares) {
  for (int64_t i = 0; i < columns; i += kLanes) {
    const Floats centre = load(input + i, columns - i);
    Floats sum = splat(0);
    Floats square = sum;
    for (int64_t row = 0; row < rows; ++row) {
      const Floats distance = load(input + row * columns + i, columns - i) - centre;
      sum += distance;
      square = hn::MulAdd(distance, distance, square);
    }
    store(sum, sums + i, columns - i);
    store(square, squares + i, columns - i);
  }
}

void scale_columns(const float* input, const float* terms, float* output, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < columns; i += kLanes) {
    const int64_t count = columns - i;
    const Floats centre = load(terms + i, count);
    const Floats rest = load(terms + columns + i, count);
    const Floats gain = load(terms + 2 * columns + i, count);
    for (int64_t at = i; at < rows * columns; at += columns)
      store((load(input + at, count) - centre - rest) * gain, output + at, count);
  }
}

void blend(const float* input, const int32_t* indices, const float* weights, int taps, float* output, int64_t rows,
           int64_t length) {
  // An infinite neighbour that has no weight must not turn the result into NaN.
  for (int64_t row = 0; row < rows; ++row, indices += taps, weights += taps, output += length) {
    if (length == 1) {
      float sum = 0;
      for (int tap = 0; tap < taps; ++tap) sum += weights[tap] == 0 ? 0 : weights[tap] * input[indices[tap]];
      *output = sum;
      continue;
    }
    int64_t i = 0;
    for (; i + 4 * kLanes <= length; i += 4 * kLanes) {
      Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
      for (int tap = 0; tap < taps; ++tap) {
        if (weights[tap] == 0) continue;
        INGOT_UNROLL
        for (int v = 0; v < 4; ++v)
          sums[v] = hn::MulAdd(splat(weights[tap]), load(input + indices[tap] * length + i + v * kLanes), sums[v]);
      }
      INGOT_UNROLL
      for (int v = 0; v < 4; ++v) store(sums[v], output + i + v * kLanes);
    }
    for (; i < length; i += kLanes) {
      Floats sum = splat(0);
      for (int tap = 0; tap < taps; ++tap) {
        const Floats weight = splat(weights[tap]);
        const Floats pixel = load(input + indices[tap] * length + i, length - i);
        sum = hn::MulAdd(weight, hn::IfThenZeroElse(weight == splat(0), pixel), sum);
      }
      store(sum, output + i, length - i);
    }
  }
}

void add_rows(const float* const* sources, int64_t terms, int64_t rows, int64_t length, const float* bias, Clamp bounds,
              float* output, int64_t pitch) {
  for (int64_t row = 0; row < rows; ++row, sources += terms, output += pitch) {
    for (int64_t i = 0; i < length; i += kLanes) {
      Floats sum = load(bias + i);
      for (int64_t term = 0; term < terms; ++term) sum += load(sources[term] + i);
      store(clamp(sum, splat(bounds.low), splat(bounds.high)), output + i, length - i);
    }
  }
}

constexpr RowKernels kRowKernels = {kLanes,         pool_kernel,      pool_lines,       reduce,
                                    find,           best_of_columns,  softmax,          weigh_scores<FloatWeights>,
                                    divide_sums,    magnitude,        copy_scaled,      softmax_columns,
                                    layer_norm,     column_distances, scale_columns,    blend,
                                    add_rows,       transpose,        interleave_bytes, split_bytes,
                                    transpose_bytes};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

const RowKernels& row_kernels(Isa isa) { return INGOT_FOR_ISA(isa, kRowKernels); }

}  // namespace ingot::cpu
#endif
