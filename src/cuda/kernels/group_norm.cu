// Group and instance norms of tensors whose channels are last, in three launches: each slab's moments, each group's
// mean and factor, and the result. The first is left out if the layer before has left sums.
// Set by the host: STAGE, TEAM, and for the last, Epilogue. A bundle is neighbouring channels of one group, which the
// first launch merges.
#include "team.cuh"

#define MEASURE 0
#define MERGE 1
#define MERGE_SUMS 3

INLINE int slab_length(const GroupNormParams& p, int slab) {
  return min(p.slab_pixels, p.pixels.value - slab * p.slab_pixels);
}

INLINE float total(float sum) {
  return reduce_team(sum, [](float a, float b) { return a + b; });
}

/// Of `count` numbers in `sets` sets, which a team shares out; this thread's start at `first`. `set(i, size)` gives
/// one.
template <class Set>
INLINE Moments merged(int first, int sets, float count, Set set) {
  float size;
  const float origin = set(0, size).mean;
  float sum = 0;
  _Pragma("unroll 4") for (int i = first; i < sets; i += TEAM) {
    const float distance = set(i, size).mean - origin;
    sum += size * distance;
  }
  const float mean = origin + total(sum) / count;
  float spread = 0;
  _Pragma("unroll 4") for (int i = first; i < sets; i += TEAM) {
    const Moments one = set(i, size);
    spread += one.spread + size * (one.mean - mean) * (one.mean - mean);
  }
  return {mean, total(spread)};
}

#if STAGE == MEASURE

KERNEL(GroupNormParams, 256, 4) {
  constexpr int V = Source::kVector;
  __shared__ float means[256 * V], spreads[256 * V];
  int sample = p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const int first_vector = take(sample, p.chunks) * p.across.value;
  const int slab = take(sample, p.slabs);
  const int length = slab_length(p, slab);
  const int lines = min(quotient(256, p.across), length);
  int line = threadIdx.x;
  const int vector = first_vector + take(line, p.across);
  const int first_row = sample * p.pixels.value + slab * p.slab_pixels;
  begin_kernel();

  if (line < lines && vector < p.vectors.value) {
    // Distances from a thread's first pixel are small wherever the spread is.
    float origins[V], sums[V] = {}, squares[V] = {};
    evaluate<Source>(p.source, first_row + line, vector * V, origins);
    float count = 1;
    _Pragma("unroll 4") for (int pixel = line + lines; pixel < length; pixel += lines, ++count) {
      float values[V];
      evaluate<Source>(p.source, first_row + pixel, vector * V, values);
      UNROLL for (int i = 0; i < V; ++i) {
        const float distance = values[i] - origins[i];
        sums[i] += distance;
        squares[i] += distance * distance;
      }
    }
    UNROLL for (int i = 0; i < V; ++i) {
      means[threadIdx.x * V + i] = origins[i] + sums[i] / count;
      spreads[threadIdx.x * V + i] = fn::max(squares[i] - sums[i] * (sums[i] / count), 0.0F);
    }
  }
  __syncthreads();

  const int first_column = threadIdx.x / TEAM * p.bundle.value;
  const int column = min(first_column, p.across.value * V - p.bundle.value);
  const int channel = first_vector * V + first_column;
  const int each = length / lines;
  const auto of_line = [&](int i, float& size) {
    const int own = column + take(i, p.bundle);
    size = each + (i < length - each * lines);
    const int at = i * p.across.value * V + own;
    return Moments{means[at], spreads[at]};
  };
  const Moments moments = merged(threadIdx.x % TEAM, lines * p.bundle.value, float(length) * p.bundle.value, of_line);
  if (threadIdx.x % TEAM == 0 && column == first_column && channel < p.source.columns)
    p.slab_moments[quotient(sample * p.source.columns + channel, p.bundle) * p.slabs.value + slab] = moments;
}

#elif STAGE == MERGE || STAGE == MERGE_SUMS

/// Of `count` numbers, from the `parts` at `sums`.
INLINE Moments from_sums(const float2* sums, int parts, float count) {
  double sum = 0, squares = 0;
  _Pragma("unroll 8") for (int i = threadIdx.x % TEAM; i < parts; i += TEAM) {
    const float2 part = sums[i];
    sum += part.x, squares += part.y;
  }
  const auto add = [](double a, double b) { return a + b; };
  sum = reduce_team(sum, add);
  squares = reduce_team(squares, add);
  return {float(sum / count), fn::max(float(squares - sum * sum / count), 0.0F)};
}

KERNEL(GroupNormParams, 256) {
  const int channels = p.groups.value * p.group_channels.value;
  int sample = min(team_index(), p.items - 1);
  const int first_channel = take(sample, p.groups) * p.group_channels.value;
  const int first_set = quotient(sample * channels + first_channel, p.bundle) * p.slabs.value;
  const auto of_slab = [&](int set, float& size) {
    const Moments moments = p.slab_moments[first_set + set];
    size = float(slab_length(p, take(set, p.slabs))) * p.bundle.value;
    return moments;
  };
  const float count = float(p.pixels.value) * p.group_channels.value;
  begin_kernel();
  const int sets = p.slabs.value * quotient(p.group_channels.value, p.bundle);
  const auto* sums = static_cast<const float2*>(p.sums) + first_set;
  const Moments group =
      STAGE == MERGE ? merged(threadIdx.x % TEAM, sets, count, of_slab) : from_sums(sums, sets, count);
  for (int i = threadIdx.x % TEAM; team_index() < p.items && i < p.group_channels.value; i += TEAM) {
    p.means[sample * channels + first_channel + i] = group.mean;
    p.factors[sample * channels + first_channel + i] = 1 / sqrtf(group.spread / count + p.epsilon);
  }
}

#else

KERNEL(GroupNormParams, 256) {
  constexpr int V = Source::kVector;
  begin_kernel();
  if (thread_index() >= p.items) return;
  // From where the first launch ended.
  int row = p.backwards ? thread_index() : p.items - 1 - thread_index();
  const int column = take(row, p.vectors) * V;
  const int at = quotient(row, p.pixels) * p.source.columns + column;
  const auto means = Pack<float, V>::load(p.means + at);
  const auto factors = Pack<float, V>::load(p.factors + at);
  float values[V];
  evaluate<Source>(p.source, row, column, values);
  UNROLL for (int i = 0; i < V; ++i) values[i] = (values[i] - means[i]) * factors[i];
  finish<Epilogue>(p.io, row, column, values);
}

#endif
