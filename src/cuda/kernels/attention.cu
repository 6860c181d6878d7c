// softmax(q kT * scale + bias) v in 16 bits, without storing the scores. A warp takes 16 queries through the keys, 64
// at a time, and rescales its sums whenever a row's maximum grows. Set by the host: Factor, DEPTH and VALUE_DEPTH
// (multiples of 16), WARPS, GROUPED, ZERO_NAN, HAS_BIAS, BIAS_KEY_STRIDE, Bias, Result, and PROBE (see
// cuda/fusion/overflow_watch.h).
#include "mma.cuh"

constexpr int kKeys = 64;
constexpr int kKeyPitch = 2 * DEPTH + 16;
constexpr int kValuePitch = 2 * VALUE_DEPTH + 16;
constexpr int kStageBytes = kKeys * (kKeyPitch + kValuePitch);
constexpr float kLog2E = 1.4426950408889634F;

template <class T>
INLINE const T* head_of(const AttentionParams& p, const AttentionParams::Heads& tensor) {
  const int head = quotient(blockIdx.x, p.query_blocks);
  int batch = head / p.heads;
  const int group = GROUPED ? take(batch, p.groups) : 0;
  return static_cast<const T*>(tensor.data) +
         (batch * tensor.batch + group * tensor.group + head % p.heads * tensor.head);
}

template <int kDepth>
INLINE void load_keys(const AttentionParams& p, const Factor* head, int pitch, int first, uint32 to) {
  UNROLL for (int round = 0; round < kKeys * kDepth / 8 / (32 * WARPS); ++round) {
    const uint32 i = round * 32 * WARPS + threadIdx.x;
    const int key = i / (kDepth / 8);
    const int column = i % (kDepth / 8) * 8;
    copy_16(to + key * (2 * kDepth + 16) + 2 * column, head + (min(first + key, p.keys - 1) * pitch + column),
            first + key < p.keys ? 16 : 0);
  }
}

/// Without the steps that would keep subnormal results, which vanish beside the largest, 1.
INLINE float exp_of_non_positive(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * kLog2E));
  return x;
}

INLINE uint32 two_halves(float a, float b) {
  const float pair[2] = {a, b};
  return Pack<Factor, 2>::of(pair).words[0];
}

KERNEL(AttentionParams, 32 * WARPS) {
  extern __shared__ __align__(16) char memory[];
  const int lane = threadIdx.x % 32;
  // The blocks of one head are neighbours, so they find its keys in the cache.
  int block = blockIdx.x;
  const int first_query = (take(block, p.query_blocks) * WARPS + threadIdx.x / 32) * 16 + lane / 4;
  const Factor* key_head = head_of<Factor>(p, p.k);
  const Factor* value_head = head_of<Factor>(p, p.v);
  const Bias* bias_head = head_of<Bias>(p, p.bias);
  const int queries[2] = {min(first_query, p.queries - 1), min(first_query + 8, p.queries - 1)};
  const auto load_stage = [&](int first) {
    const uint32 stage = shared_address(memory) + first / kKeys % 2 * kStageBytes;
    load_keys<DEPTH>(p, key_head, p.k.position, first, stage);
    load_keys<VALUE_DEPTH>(p, value_head, p.v.position, first, stage + kKeys * kKeyPitch);
    commit_copies();
  };
  begin_kernel();
  load_stage(0);

  uint32 q[DEPTH / 16][4];
  UNROLL for (int i = 0; i < DEPTH / 4; ++i) {
    const Factor* row = head_of<Factor>(p, p.q) + queries[i % 2] * p.q.position;
    q[i / 4][i % 4] = Pack<Factor, 2>::load(row + i / 2 * 8 + lane % 4 * 2).words[0];
  }
  float sums[VALUE_DEPTH / 2] = {};
  float largest[2] = {-infinity(), -infinity()};
  float totals[2] = {};
  float sample = 0;

  for (int first = 0; first < p.keys; first += kKeys) {
    float biases[kKeys / 2] = {};
    UNROLL for (int i = 0; i < (HAS_BIAS ? kKeys / 2 : 0); ++i) {
      const Bias* row = bias_head + (queries[i / 2 % 2] * p.bias.position + (first + lane % 4 * 2) * BIAS_KEY_STRIDE);
      if (first + lane % 4 * 2 + i / 4 * 8 + i % 2 < p.keys)
        biases[i] = read<Bias>(row, (i / 4 * 8 + i % 2) * BIAS_KEY_STRIDE);
    }
    wait_for_copies<0>();
    __syncthreads();
    if (first + kKeys < p.keys) load_stage(first + kKeys);
    if (first_query - lane / 4 >= p.queries) continue;
    const uint32 keys = shared_address(memory) + first / kKeys % 2 * kStageBytes;
    const uint32 values = keys + kKeys * kKeyPitch;

    float scores[kKeys / 2] = {};
    UNROLL for (int j = 0; j < kKeys / 16; ++j) {
      UNROLL for (int d = 0; d < DEPTH / 16; ++d) {
        uint32 k[4];
        load_matrices(k, keys + (16 * j + lane % 8 + lane / 16 * 8) * kKeyPitch + 32 * d + lane / 8 % 2 * 16);
        mma<Factor>(&scores[8 * j], q[d], k[0], k[1]);
        mma<Factor>(&scores[8 * j + 4], q[d], k[2], k[3]);
      }
    }

    // An infinity in a query spoils all of its scores, and one in a key those of every query. A branch that spared most
    // warps this would keep the products and the softmax from overlapping.
    UNROLL for (int i = 0; i < (PROBE ? kKeys / 2 : 0); i += 4) sample += scores[i] + scores[i + 1];
    if (PROBE) sample += scores[2];

    float next[2] = {largest[0], largest[1]};
    UNROLL for (int i = 0; i < kKeys / 2; ++i) {
      const int key = first + i / 4 * 8 + lane % 4 * 2 + i % 2;

      scores[i] = key < p.keys ? scores[i] * p.scale + biases[i] : -infinity();
      next[i / 2 % 2] = fmaxf(next[i / 2 % 2], scores[i]);
    }
    float centre[2];
    UNROLL for (int r = 0; r < 2; ++r) {
      next[r] = fmaxf(next[r], __shfl_xor_sync(~0U, next[r], 1));
      next[r] = fmaxf(next[r], __shfl_xor_sync(~0U, next[r], 2));
      centre[r] = next[r] == -infinity() ? 0 : next[r];  // every key so far is masked out
      const float shrink = exp_of_non_positive(largest[r] - centre[r]);
      largest[r] = next[r];
      totals[r] *= shrink;
      UNROLL for (int i = 0; i < VALUE_DEPTH / 4; ++i) sums[i / 2 * 4 + 2 * r + i % 2] *= shrink;
    }
    UNROLL for (int i = 0; i < kKeys / 2; ++i) {
      scores[i] = exp_of_non_positive(scores[i] - centre[i / 2 % 2]);
      totals[i / 2 % 2] += scores[i];
    }

    UNROLL for (int j = 0; j < kKeys / 16; ++j) {
      uint32 weights[4];
      UNROLL for (int i = 0; i < 4; ++i) weights[i] = two_halves(scores[8 * j + 2 * i], scores[8 * j + 2 * i + 1]);
      UNROLL for (int d = 0; d < VALUE_DEPTH / 16; ++d) {
        uint32 v[4];
        load_matrices<true>(v, values + (16 * j + lane % 16) * kValuePitch + 32 * d + lane / 16 * 16);
        mma<Factor>(&sums[8 * d], weights, v[0], v[1]);
        mma<Factor>(&sums[8 * d + 4], weights, v[2], v[3]);
      }
    }
  }

  UNROLL for (int r = 0; r < 2; ++r) {
    totals[r] += __shfl_xor_sync(~0U, totals[r], 1);
    totals[r] += __shfl_xor_sync(~0U, totals[r], 2);
    const float factor = 1 / totals[r];
    Result* row = const_cast<Result*>(head_of<Result>(p, p.result)) + queries[r] * p.result.position;
    UNROLL for (int i = 0; i < VALUE_DEPTH / 8; ++i) {
      const bool dropped = ZERO_NAN && !(totals[r] > 0);
      const float pair[2] = {dropped ? 0 : sums[4 * i + 2 * r] * factor,
                             dropped ? 0 : sums[4 * i + 2 * r + 1] * factor};
      if (first_query + 8 * r < p.queries) Pack<Result, 2>::of(pair).store(row + 8 * i + lane % 4 * 2);
    }
  }
  if (!PROBE) return;
  // One in a value spoils its column, even at a weight of 0. A row with a NaN in its mask shows nothing.
  float columns[2] = {};
  UNROLL for (int i = 0; i < VALUE_DEPTH / 2; i += 4) columns[i / 4 % 2] += sums[i] + sums[i + 1];
  sample += totals[0] == totals[0] ? columns[0] + columns[1] : 0;
  if (!(fabsf(sample) < infinity())) p.overflow[PROBE] = 1;
}
