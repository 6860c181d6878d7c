// Depthwise convolution and pooling, channels last. A thread computes TILE_Y by TILE_X pixels of one vector of
// channels, and reads each input once. Sums of 8-bit products stay below 2^24, so float arithmetic is exact for them.
// Set by the host: Element, Accumulator, MODE, HAS_ZERO, and KERNEL_, STRIDE_, DILATION_ and TILE_ for Y and X.

#define POOL MODE
#include "pool.cuh"

enum { kConvolve, kMax, kAverage };
constexpr int V = Epilogue::kVector;
constexpr bool kUnrolled = KERNEL_Y * KERNEL_X <= 49;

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

KERNEL(WindowParams, 128) {
  const bool active = thread_index() < p.items;
  int item = !active ? 0 : p.backwards ? p.items - 1 - thread_index() : thread_index();
  const int channel = take(item, p.vectors) * V;
  const int out_x = take(item, p.tiles_x) * TILE_X;
  const int out_y = take(item, p.tiles_y) * TILE_Y;
  const int top = out_y * STRIDE_Y - p.pad.y;
  const int left = out_x * STRIDE_X - p.pad.x;
  const Element* image = static_cast<const Element*>(p.x) + (item * p.input.y * p.input.x * p.pitch + channel);
  const auto load_weights = [&](int tap) {
    return Pack<float, V>::load<true>(p.weights + (tap * p.io.columns + channel));
  };

  let_next_kernel_launch();
  constexpr bool kWeightsFit = MODE == kConvolve && KERNEL_Y * KERNEL_X * V <= 100;
  Pack<float, V> weights[kWeightsFit ? KERNEL_Y * KERNEL_X : 1];
  UNROLL for (int tap = 0; tap < (kWeightsFit ? KERNEL_Y * KERNEL_X : 0); ++tap) weights[tap] = load_weights(tap);
  wait_for_inputs();
  if (!active) return;
  Epilogue::Values operands;
  Epilogue::load_columns(p.io, channel, operands);

  float sums[TILE_Y][TILE_X][V] = {};
  // Padding is read as the value that changes nothing.
  float neutrals[V];
  UNROLL for (int i = 0; i < V; ++i) neutrals[i] = MODE == kMax ? -infinity() : HAS_ZERO ? p.zero : 0;
  const auto neutral = Pack<Element, V>::of(neutrals);
  Pack<Element, V> maxima[TILE_Y * TILE_X];
  UNROLL for (auto& maximum : maxima) maximum = neutral;

  constexpr int kSpanY = (TILE_Y - 1) * STRIDE_Y + (KERNEL_Y - 1) * DILATION_Y + 1;
  constexpr int kSpanX = (TILE_X - 1) * STRIDE_X + (KERNEL_X - 1) * DILATION_X + 1;
#pragma unroll kUnrolled ? kSpanY : 1
  for (int y = 0; y < kSpanY; y += TILE_Y == 1 ? DILATION_Y : 1) {
#pragma unroll kUnrolled ? kSpanX : 1
    for (int x = 0; x < kSpanX; x += TILE_X == 1 ? DILATION_X : 1) {
      auto pixel = neutral;
      if (within(top + y, p.input.y) && within(left + x, p.input.x)) {
        pixel = Pack<Element, V>::load(image + ((top + y) * p.input.x + left + x) * p.pitch);
      }
      UNROLL for (int place = 0; place < TILE_Y * TILE_X; ++place) {
        const int tap_y = tap_between(y, place / TILE_X, KERNEL_Y, STRIDE_Y, DILATION_Y);
        const int tap_x = tap_between(x, place % TILE_X, KERNEL_X, STRIDE_X, DILATION_X);
        if (tap_y < 0 || tap_x < 0) continue;
        if (MODE == kMax) maxima[place] = larger(maxima[place], pixel);
        Pack<float, V> factors = {};
        if (MODE == kConvolve)
          factors = kWeightsFit ? weights[tap_y * KERNEL_X + tap_x] : load_weights(tap_y * KERNEL_X + tap_x);
        UNROLL for (int i = 0; i < V; ++i) {
          float& sum = sums[place / TILE_X][place % TILE_X][i];
          const float value = HAS_ZERO ? convert<float>(pixel[i]) - p.zero : convert<float>(pixel[i]);
          sum = MODE == kAverage ? sum + value : sum + value * factors[i];
        }
      }
    }
  }

  UNROLL for (int place = 0; place < TILE_Y * TILE_X; ++place) {
    const int y = place / TILE_X;
    const int x = place % TILE_X;
    if (out_y + y >= p.output.y || out_x + x >= p.output.x) continue;
    const int count = counted_taps(top + y * STRIDE_Y, KERNEL_Y, DILATION_Y, p.counted_begin.y, p.counted_end.y) *
                      counted_taps(left + x * STRIDE_X, KERNEL_X, DILATION_X, p.counted_begin.x, p.counted_end.x);
    Accumulator results[V];
    UNROLL for (int i = 0; i < V; ++i) {
      const float sum = sums[y][x][i];
      const float mean = FAST_MATH ? sum * fn::reciprocal(float(count)) : sum / float(count);
      if (MODE == kMax) results[i] = convert<Accumulator>(maxima[place][i]);
      if (MODE != kMax) results[i] = Accumulator(MODE == kAverage ? mean : sum);
    }
    const Row<Epilogue::kRowAxes> row(p.io, (item * p.output.y + out_y + y) * p.output.x + out_x + x);
    Epilogue::load_row(p.io, row, channel, operands);
    store_results<Epilogue>(p.io, row, channel, compute_results<Epilogue>(p.io, results, operands));
  }
}
