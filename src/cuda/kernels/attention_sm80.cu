// Attention on `mma.sync`. A block of four warps takes one item, and keeps its queries in registers.
#include "attention.cuh"
#include "mma.cuh"

constexpr int kKeyPitch = 2 * kDepth + 16;
constexpr int kValuePitch = 2 * kValueDepth + 16;
constexpr int kStageBytes = KEYS * (kKeyPitch + kValuePitch);

template <int kReal, int kPadded>
INLINE void load_keys(const AttentionParams& p, const Factor* head, int pitch, int first, uint32 to) {
  UNROLL for (int start = 0; start < KEYS * kPadded / 8; start += 128) {
    const uint32 i = start + threadIdx.x % 128;
    const int key = i / (kPadded / 8);
    const int column = i % (kPadded / 8) * 8;
    if (key >= KEYS) break;
    copy_16(to + key * (2 * kPadded + 16) + 2 * column,
            head + (min(first + key, p.keys - 1) * pitch + min(column, kReal - 8)),
            first + key < p.keys && column < kReal ? 16 : 0);
  }
}

KERNEL(AttentionParams, 128) {
  extern __shared__ __align__(16) char memory[];
  const int lane = threadIdx.x % 32;
  const Item item(p, blockIdx.x);
  const int query = item.block * kSpanQueries + threadIdx.x / 32 * 16 + lane / 4;
  const Factor* key_head = item.row<Factor>(p.k, 0);
  const Factor* value_head = item.row<Factor>(p.v, 0);
  const auto stage_of = [&](uint32 first) { return shared_address(memory) + first / KEYS % 2 * kStageBytes; };
  const auto load_stage = [&](int first) {
    load_keys<DEPTH, kDepth>(p, key_head, p.k.position, first, stage_of(first));
    load_keys<VALUE_DEPTH, kValueDepth>(p, value_head, p.v.position, first, stage_of(first) + KEYS * kKeyPitch);
    commit_copies();
  };
  begin_kernel();
  const KeySpan span = span_of<1>(p, item);
  int first = first_key(span);
  load_stage(first);

  uint32 q[kDepth / 16][4] = {};
  UNROLL for (int i = 0; i < DEPTH / 4; ++i) {
    const Factor* row = item.row<Factor>(p.q, min(query + i % 2 * 8, p.queries - 1));
    q[i / 4][i % 4] = Pack<Factor, 2>::load(row + i / 2 * 8 + lane % 4 * 2).words[0];
  }
  Attender rows;
  do {
    wait_for_copies<0>();
    __syncthreads();
    if (first + KEYS < span.end) load_stage(first + KEYS);
    if (query - lane / 4 >= p.queries) continue;
    const uint32 keys = stage_of(first);
    const uint32 values = keys + KEYS * kKeyPitch;

    float scores[KEYS / 2] = {};
    uint32 weights[KEYS / 16][4];
    UNROLL for (int j = 0; j < KEYS / 16; ++j) {
      UNROLL for (int d = 0; d < kDepth / 16; ++d) {
        uint32 k[4];
        load_matrices(k, keys + (16 * j + lane % 8 + lane / 16 * 8) * kKeyPitch + 32 * d + lane / 8 % 2 * 16);
        mma<Factor>(&scores[8 * j], q[d], k[0], k[1]);
        mma<Factor>(&scores[8 * j + 4], q[d], k[2], k[3]);
      }
    }
    rows.weigh<KEYS>(p, blockIdx.x, query, span, first, scores, weights);
    UNROLL for (int j = 0; j < KEYS / 16; ++j) {
      UNROLL for (int d = 0; d < kValueDepth / 16; ++d) {
        uint32 v[4];
        load_matrices<true>(v, values + (16 * j + lane % 16) * kValuePitch + 32 * d + lane / 16 * 16);
        mma<Factor>(&rows.sums[8 * d], weights[j], v[0], v[1]);
        mma<Factor>(&rows.sums[8 * d + 4], weights[j], v[2], v[3]);
      }
    }
  } while ((first += KEYS) < span.end);
  rows.store(p, Item(p, blockIdx.x), query);
}
