// DetectionOutput, as ops/detection.h defines it, in two launches. With MERGE 0, a block takes one class of one image
// and lists the boxes that it accepts; with MERGE 1, a block takes the best of an image's lists.
// Set by the host: MERGE, and CAPACITY, the keys that fit in shared memory.
#include "rivals.cuh"
#include "select.cuh"

INLINE float4 decode(const DetectionParams& p, int image, int label, int prior) {
  const auto four = [](const float* data, int index) { return reinterpret_cast<const float4*>(data)[index]; };
  const int location = image * p.prior_count + prior;
  float4 l = four(p.offsets, p.share_location ? location : location * p.classes + label);
  const float4 box = four(p.priors, prior);
  if (!p.variance_in_offsets) {
    const float4 v = four(p.priors, p.prior_count + prior);
    l = {l.x * v.x, l.y * v.y, l.z * v.z, l.w * v.w};
  }
  const float width = p.code == 0 ? 1 : box.z - box.x;
  const float height = p.code == 0 ? 1 : box.w - box.y;
  if (p.code != 1) return {box.x + l.x * width, box.y + l.y * height, box.z + l.z * width, box.w + l.w * height};
  const float x = (box.x + box.z) / 2 + l.x * width;
  const float y = (box.y + box.w) / 2 + l.y * height;
  const float half_width = width * expf(l.z) / 2;
  const float half_height = height * expf(l.w) / 2;
  return {x - half_width, y - half_height, x + half_width, y + half_height};
}

INLINE bool overlaps(const float4& a, const float4& b, float threshold) {
  const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x);
  const float height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
  if (!(width > 0 && height > 0)) return 0 > threshold;
  const float shared = width * height;
  return shared / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared) > threshold;
}

/// Moves the accepted boxes and their keys to the front, and returns their number.
INLINE int suppress(const DetectionParams& p, float4* boxes, uint64* keys, int count) {
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  float threshold = p.nms_threshold;
  int accepted = 0;
  for (int first = 0; first < count && accepted < p.kept_per_class;) {
    // While the threshold still changes with every box, they go one by one.
    const int batch = p.eta != 1 && threshold > 0.5F ? 1 : min(32, count - first);
    const float4 box = boxes[first + min(warp, batch - 1)];
    const uint64 key = keys[first + min(warp, batch - 1)];
    bool beaten = false;
    for (int i = lane; i < accepted; i += 32) beaten |= overlaps(box, boxes[i], threshold);
    const uint32 kept =
        settle_rivals(beaten, lane < min(warp, batch) && overlaps(box, boxes[first + lane], threshold), batch);
    if (lane == 0 && (kept >> warp & 1)) {
      const int place = accepted + __popc(kept & ((1U << warp) - 1));
      boxes[place] = box;
      keys[place] = key;
    }
    __syncthreads();
    if (kept && threshold > 0.5F) threshold *= p.eta;
    accepted += __popc(kept);
    first += batch;
  }
  return accepted;
}

KERNEL(DetectionParams, 1024) {
  extern __shared__ __align__(16) uint64 keys[];
  uint64* spare = keys + CAPACITY;  // and then the boxes, which take twice the room
  begin_kernel();
#if !MERGE
  const int image = blockIdx.x / p.classes;
  const int label = blockIdx.x % p.classes;
  const auto key = [&](int prior) {
    const float score = p.scores[(image * p.prior_count + prior) * p.classes + label];
    return score > p.confidence_threshold ? sort_key(ordered_bits(score), label * p.prior_count + prior) : 0;
  };
  const int count = label == p.background ? 0 : select_largest(key, p.prior_count, p.top_k, keys, spare, CAPACITY);
  auto* boxes = reinterpret_cast<float4*>(spare);
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    boxes[i] = decode(p, image, label, index_in(keys[i]) - label * p.prior_count);
  __syncthreads();
  const int accepted = suppress(p, boxes, keys, count);
  for (int i = threadIdx.x; i < p.kept_per_class; i += blockDim.x) {
    p.accepted[blockIdx.x * p.kept_per_class + i] = i < accepted ? keys[i] : 0;
  }
#else
  const int image = blockIdx.x;
  const int listed = p.classes * p.kept_per_class;
  const auto key = [&](int i) { return p.accepted[image * listed + i]; };
  const int count = select_largest(key, listed, p.keep_top_k, keys, spare, CAPACITY);
  if (threadIdx.x == 0) p.count[image] = count;
  for (int i = threadIdx.x; i < p.keep_top_k; i += blockDim.x) {
    float row[7] = {float(image), -1};
    if (i < count) {
      const int label = index_in(keys[i]) / p.prior_count;
      const float4 box = decode(p, image, label, index_in(keys[i]) % p.prior_count);
      const float corners[4] = {box.x, box.y, box.z, box.w};
      row[1] = float(label);
      row[2] = from_ordered_bits(uint32(keys[i] >> 32));
      UNROLL for (int j = 0; j < 4; ++j) row[3 + j] = p.clip ? fn::clip(corners[j], 0.0F, 1.0F) : corners[j];
    }
    UNROLL for (int j = 0; j < 7; ++j) p.rows[(image * p.keep_top_k + i) * 7 + j] = row[j];
  }
#endif
}
