// RoiAlign: a thread averages the samples of one bin, for VECTORS vectors of channels. LANES neighbouring threads
// share a bin, and a block takes neighbouring bins, which share their pixels. Places are worked out in FP64, since
// the number of samples and whether one is inside both jump. Set by the host, besides those: Place, Index, ALIGNED.

constexpr int V = Source::kVector;

/// Of one bin, along one axis.
struct Samples {
  double start, step;
  int count, size, bin;

  INLINE Samples(const PointParams& p, int region, int axis, int bin, int bins) : size(p.sizes[1 - axis]), bin(bin) {
    const double from = read<Place>(p.places, 4 * region + axis);
    const double length = (read<Place>(p.places, 4 * region + 2 + axis) - from) * p.scale;
    step = (ALIGNED ? length : fn::max(length, 1.0)) / bins;
    count = p.samples > 0 ? p.samples : max(convert<int>(ceilf(float(step))), 0);
    start = from * p.scale - (ALIGNED ? 0.5 : 0);
    step /= count;
  }

  /// The pixel before sample `i`, and the weight of the one after. False if it is over a pixel outside.
  INLINE bool find(int i, int& below, float& past) const {
    const double position = start + (double(bin) * count + i + 0.5) * step;
    const double inside = fmin(fmax(position, 0.0), size - 1.0);
    below = int(inside);
    past = float(inside - below);
    return position >= -1 && position <= size;
  }
};

KERNEL(PointParams, 256, 2) {
  begin_kernel();
  int group = blockIdx.x;
  const int column = (take(group, p.vectors) * VECTORS * LANES + threadIdx.x % LANES) * V;
  const int row = group * (256 / LANES) + threadIdx.x / LANES;
  if (row >= p.items) return;
  int region = row;
  const int bin_x = take(region, p.bins_x);
  const int bin_y = take(region, p.bins_y);
  const Samples across(p, region, 0, bin_x, p.bins_x.value), down(p, region, 1, bin_y, p.bins_y.value);
  const int64 picture = read<Index>(p.pictures, region);
  const bool is_valid = uint64(picture) < uint64(p.picture_count) && max(across.count, down.count) <= p.most_samples;
  if (!is_valid) *p.status = p.error;

  float sums[VECTORS][V] = {};
  for (int i = 0; is_valid && i < down.count; ++i) {
    int y, x;
    float past_y, past_x;
    if (!down.find(i, y, past_y)) continue;
    for (int j = 0; j < across.count; ++j) {
      if (!across.find(j, x, past_x)) continue;
      UNROLL for (int corner = 0; corner < 4; ++corner) {
        const float weight = (corner / 2 ? past_y : 1 - past_y) * (corner % 2 ? past_x : 1 - past_x);
        const int line = int(picture) * down.size + min(y + corner / 2, down.size - 1);
        const int pixel = line * across.size + min(x + corner % 2, across.size - 1);
        UNROLL for (int v = 0; v < VECTORS; ++v) {
          float values[V] = {};
          if (weight != 0) evaluate<Source>(p.source, pixel, column + v * LANES * V, values);
          UNROLL for (int k = 0; k < V; ++k) sums[v][k] += weight * values[k];
        }
      }
    }
  }
  const float share = 1 / fmaxf(float(down.count) * across.count, 1);
  UNROLL for (int v = 0; v < VECTORS; ++v) {
    UNROLL for (float& sum : sums[v]) sum *= share;
    finish<Epilogue>(p.io, row, column + v * LANES * V, sums[v]);
  }
}
