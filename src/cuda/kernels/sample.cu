// Resize and Pad. Set by the host: Element, Fill, Accumulator, AXES, HAS_OUTSIDE, and kTaps with one entry per axis; 0
// means that the axis has no table.

/// The elements that share their taps. Where the last axis has a table, a thread's only share those of the other axes.
constexpr int V = kTaps[AXES - 1] > 0 ? 1 : Epilogue::kVector;

template <int kAxis>
INLINE void gather_taps(const SampleParams& p, const int (&at)[AXES], int offset, float weight,
                        Accumulator (&sums)[V]) {
  if constexpr (kAxis == AXES) {
    const auto values = Pack<Element, V>::load(static_cast<const Element*>(p.x) + offset);
    UNROLL for (int i = 0; i < V; ++i) {
      // A tap without weight does not count, since its input may be infinite. A branch would hold up the next load.
      if (weight != 0) sums[i] = WEIGHTED ? Accumulator(sums[i] + weight * values[i]) : Accumulator(values[i]);
    }
  } else if constexpr (kTaps[kAxis] == 0) {
    gather_taps<kAxis + 1>(p, at, offset + at[kAxis] * p.axes[kAxis].stride, weight, sums);
  } else {
    constexpr int kCount = kTaps[kAxis];
#pragma unroll kCount <= 4 ? kCount : 1
    for (int tap = 0; tap < kCount; ++tap) {
      const int entry = p.axes[kAxis].table + at[kAxis] * kCount + tap;
      const float share = WEIGHTED ? __ldg(p.weights + entry) : 1;
      gather_taps<kAxis + 1>(p, at, offset + __ldg(p.indices + entry) * p.axes[kAxis].stride, weight * share, sums);
    }
  }
}

template <int kAxis>
INLINE bool is_outside(const SampleParams& p, const int (&at)[AXES]) {
  if constexpr (kAxis == AXES) {
    return false;
  } else {
    constexpr int kCount = kTaps[kAxis];
    return (kCount > 0 && __ldg(p.indices + p.axes[kAxis].table + at[kAxis] * kCount) < 0) ||
           is_outside<kAxis + 1>(p, at);
  }
}

KERNEL(SampleParams, 256) {
  begin_kernel();
  int item = thread_index();
  if (item >= p.items) return;
  int at[AXES];
  const int column = take(item, p.axes[AXES - 1].size) * Epilogue::kVector;
  const int row = item;
  UNROLL for (int axis = AXES - 2; axis >= 0; --axis) at[axis] = take(item, p.axes[axis].size);

  Accumulator results[Epilogue::kVector];
  UNROLL for (int first = 0; first < Epilogue::kVector; first += V) {
    at[AXES - 1] = column + first;
    Accumulator sums[V] = {};
    if (HAS_OUTSIDE && is_outside<0>(p, at)) {
      UNROLL for (int i = 0; i < V; ++i) sums[i] = convert<Accumulator>(read<Fill>(p.fill, 0));
    } else {
      gather_taps<0>(p, at, 0, 1, sums);
    }
    UNROLL for (int i = 0; i < V; ++i) results[first + i] = sums[i];
  }
  finish<Epilogue>(p.io, row, column, results);
}
