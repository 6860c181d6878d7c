// Sample: a thread takes one vector of channels at one point. If the picture is IN_PLANES, those of a block take
// the same channels.
// Set by the host: AXES, TAPS (1, 2 or 4 along each axis), PADDING, ALIGNED.

enum { kZeros, kBorder, kReflection };
constexpr int V = Source::kVector;

INLINE float confined(float position, int size) {
  if (PADDING == kReflection) {
    constexpr float kEdge = ALIGNED ? 0 : -0.5F;
    position = kEdge + fabsf(remainderf(position - kEdge, 2 * max(size - ALIGNED, 1)));
  }
  return PADDING == kZeros ? position : fn::clip(position, 0.0F, float(size - 1));
}

/// Along one axis. A pixel that is outside has no weight.
struct Taps {
  int places[TAPS];
  float weights[TAPS];

  INLINE void find(float position, int size) {
    const float centre = TAPS == 4 ? position : confined(position, size);
    const float below = TAPS == 1 ? rintf(centre) : floorf(centre);
    UNROLL for (int tap = 0; tap < TAPS; ++tap) {
      constexpr float kA = -0.75F;
      const float place = TAPS == 4 ? confined(below + (tap - 1), size) : below + tap;
      const float d = fabsf(centre - below - (TAPS == 4 ? tap - 1 : tap));
      const float weight = TAPS == 1      ? 1
                           : TAPS == 2    ? (tap == 0 ? 1 - d : centre - below)
                           : tap % 3 != 0 ? (d * (kA + 2) - (kA + 3)) * d * d + 1
                                          : (((d - 5) * d + 8) * d - 4) * kA;
      const bool is_inside = place >= 0 && place < size;
      places[tap] = is_inside ? int(place) : 0;
      weights[tap] = is_inside ? weight : 0;
    }
  }
};

template <int kAxis>
INLINE void add_corners(const PointParams& p, const Taps (&taps)[AXES], int pixel, int column, float weight,
                        float (&sums)[V]) {
  if constexpr (kAxis == AXES) {
    float values[V];
    evaluate<Source>(p.source, pixel, column, values);
    // A pixel without weight may be infinite.
    UNROLL for (int i = 0; i < V; ++i) sums[i] += weight != 0 ? weight * values[i] : 0;
  } else {
#pragma unroll TAPS == 4 && kAxis + 1 < AXES ? 1 : TAPS
    for (int tap = 0; tap < TAPS; ++tap) {
      add_corners<kAxis + 1>(p, taps, pixel * p.sizes[kAxis] + taps[kAxis].places[tap], column,
                             weight * taps[kAxis].weights[tap], sums);
    }
  }
}

KERNEL(PointParams, 256) {
  begin_kernel();
  int point = IN_PLANES ? blockIdx.x : thread_index();
  const int column = take(point, p.vectors) * V;
  if (IN_PLANES) point = point * 256 + threadIdx.x;
  if (point >= p.items) return;
  Taps taps[AXES];
  UNROLL for (int axis = 0; axis < AXES; ++axis) {
    float position[1];
    evaluate<Positions>(p.positions, point, axis, position);
    taps[axis].find(position[0], p.sizes[axis]);
  }
  float sums[V] = {};
  add_corners<0>(p, taps, quotient(point, p.points), column, 1, sums);
  finish<Epilogue>(p.io, point, column, sums);
}
