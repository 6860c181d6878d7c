// Suppress. A block takes one class of one image, and sorts its candidates a round at a time, from the best down.
#include "rivals.cuh"
#include "select.cuh"

constexpr int kRound = 768, kCapacity = 1024;

/// Its low corner, and then its high one.
INLINE float4 corners(const SuppressParams& p, int index) {
  const float* box = p.boxes + 4 * int64(index);
  float4 given = {box[0], box[1], box[2], box[3]};
  if (p.centred) given = {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2};
  const auto [a, b, c, d] = given;
  return {c < a ? c : a, d < b ? d : b, a < c ? c : a, b < d ? d : b};
}

/// Rounds as the reference does, since the threshold may be met exactly.
INLINE bool overlaps(const float4& box, const float4& kept, float most) {
  const auto area = [](const float4& of) { return __fmul_rn(of.z - of.x, of.w - of.y); };
  const float width = (kept.z < box.z ? kept.z : box.z) - (kept.x > box.x ? kept.x : box.x);
  const float height = (kept.w < box.w ? kept.w : box.w) - (kept.y > box.y ? kept.y : box.y);
  const float inside = __fmul_rn(width, height);
  return most < 0 || (width > 0 && inside > 0 && __fdiv_rn(inside, area(box) + area(kept) - inside) > most);
}

KERNEL(SuppressParams, 1024, 1) {
  __shared__ uint64 keys[kCapacity], spare[kCapacity];
  __shared__ float4 boxes[kRound];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  int* kept = p.kept + blockIdx.x * p.room;
  float4* kept_boxes = static_cast<float4*>(p.kept_boxes) + blockIdx.x * p.room;
  begin_kernel();
  const int most = int(max(min(*p.most_boxes, int64(p.room)), int64(0)));
  const float most_overlap = *p.most_overlap;
  const float least_score = *p.least_score;
  int accepted = 0;
  uint64 last = ~uint64(0);
  for (int count = kRound; count == kRound && accepted < most;) {
    const auto key = [&](int i) {
      const float score = p.scores[blockIdx.x * p.count + i];
      const uint64 own = sort_key(ordered_bits(score), i);
      return score > least_score && own < last ? own : 0;
    };
    count = select_largest(key, p.count, kRound, keys, spare, kCapacity);
    if (threadIdx.x < count)
      boxes[threadIdx.x] = corners(p, blockIdx.x / p.classes * p.count + index_in(keys[threadIdx.x]));
    if (count > 0) last = keys[count - 1];
    __syncthreads();
    for (int first = 0; first < count && accepted < most; first += 32) {
      const int batch = min(32, count - first);
      const int own = first + min(warp, batch - 1);
      const float4 box = boxes[own];
      bool beaten = false;
      for (int i = lane; i < accepted; i += 32) beaten |= overlaps(box, kept_boxes[i], most_overlap);
      const uint32 winners =
          settle_rivals(beaten, lane < batch && overlaps(box, boxes[first + lane], most_overlap), batch);
      const int place = accepted + __popc(winners & ((1U << warp) - 1));
      if (lane == 0 && (winners >> warp & 1) && place < most) {
        kept_boxes[place] = box;
        kept[place] = index_in(keys[own]);
      }
      __syncthreads();
      accepted = min(accepted + __popc(winners), most);
    }
  }
  for (int i = accepted + threadIdx.x; i < p.room; i += blockDim.x) kept[i] = -1;
}
