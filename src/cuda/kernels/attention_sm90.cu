// Attention on Hopper. One warp feeds rings of queries, keys and values through the copy engine. Each warpgroup takes
// 64 of an item's queries; or with SPLITS_KEYS, all take the same queries, and the tiles of keys in turn. One's softmax
// hides behind the others' products by itself: barriers or pipelines that enforce it gain nothing.
// Set by the host, besides what attention.cuh lists: WARPGROUPS, SPLITS_KEYS, RESIDENT, QUERY_STAGES, STAGES,
// KEY_PARTS, KEY_ROW_BYTES, VALUE_ROW_BYTES, and a wgmma() for the sums and for the scores of whole and half tiles.
#include "attention.cuh"
#include "barrier.cuh"

constexpr int kSplit = SPLITS_KEYS ? WARPGROUPS : 1;
constexpr int kSpans = WARPGROUPS / kSplit;
constexpr int kQueries = kSpanQueries * kSpans;
// A parity tells only two laps apart, so a warpgroup must see every lap of the stages that it uses.
static_assert(STAGES % kSplit == 0);

/// Tiles of `kRows` by `kColumns`, each in slabs of `kRowBytes` across. A tile's number counts all that the ring has
/// held.
template <int kRows, int kColumns, int kRowBytes, uint32 kStages>
struct TileRing {
  static constexpr int kSlabBytes = kRows * kRowBytes;
  static constexpr int kTileBytes = 2 * kRows * kColumns;
  uint32 base, barriers;

  INLINE uint32 tile(uint32 number) const { return base + number % kStages * kTileBytes; }
  INLINE uint32 end() const { return base + kStages * kTileBytes; }
  INLINE uint32 full(uint32 number) const { return barriers + number % kStages * 16; }
  INLINE uint32 empty(uint32 number) const { return full(number) + 8; }

  INLINE void wait_until_free(uint32 number) const { wait_for(empty(number), ~(number / kStages) & 1); }

  /// Loads the first `parts` of the `kParts` that a tile's rows come in.
  template <int kParts>
  INLINE void load(uint32 number, const TensorMap& map, const AttentionParams::Heads& heads, const Item& item,
                   int position, int parts) const {
    if (!is_elected()) return;
    arrive_and_expect(full(number), kTileBytes / kParts * parts);
    UNROLL for (int part = 0; part < kParts; ++part) {
      UNROLL for (int slab = 0; slab < kTileBytes / kSlabBytes; ++slab) {
        if (part > 0 && part >= parts) return;
        copy_rows(tile(number) + slab * kSlabBytes + part * kSlabBytes / kParts, map, full(number),
                  slab * kRowBytes / 2, position + part * kRows / kParts, heads.head ? item.head : 0,
                  heads.group ? item.group : 0, heads.batch ? item.batch : 0);
      }
    }
  }
  INLINE uint64 await(uint32 number, int row = 0) const {
    wait_for(full(number), number / kStages & 1);
    return swizzled_descriptor<kRowBytes>(tile(number) + row * kRowBytes, kSlabBytes);
  }
  INLINE void release(uint32 number) const { arrive_if(threadIdx.x % 32 == 0, empty(number)); }
  /// From a tile's descriptor to that of these columns, or rows.
  static constexpr int columns(int first) { return (2 * first / kRowBytes * kSlabBytes + 2 * first % kRowBytes) / 16; }
  static constexpr int rows(int first) { return first * kRowBytes / 16; }
};

template <class T>
INLINE T* shared_pointer(uint32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

struct Rings {
  static constexpr int kStages = QUERY_STAGES + 2 * STAGES;
  TileRing<kQueries, kDepth, KEY_ROW_BYTES, QUERY_STAGES> q;
  TileRing<KEYS, kDepth, KEY_ROW_BYTES, STAGES> k;
  TileRing<KEYS, kValueDepth, VALUE_ROW_BYTES, STAGES> v;

  INLINE explicit Rings(uint32 base) : q{base}, k{q.end()}, v{k.end()} {
    q.barriers = v.end();
    k.barriers = q.barriers + 16 * QUERY_STAGES;
    v.barriers = k.barriers + 16 * STAGES;
  }
  /// Each item's `KeySpan` comes with its queries, which spares the warpgroups the wait for it.
  INLINE uint32 span(uint32 round) const { return q.barriers + 16 * (kStages + round % QUERY_STAGES); }
  INLINE uint32 end() const { return span(0) + 16 * QUERY_STAGES; }
};

INLINE void produce(const AttentionParams& p, const Rings& rings) {
  uint32 tile = 0;
  for (int index = blockIdx.x, round = 0; index < p.items; index += gridDim.x, ++round) {
    const Item item(p, index);
    const KeySpan span = span_of<kSpans>(p, item);
    rings.q.wait_until_free(round);
    if (HAS_BIAS) {
      *shared_pointer<KeySpan>(rings.span(round)) = span;
      __syncwarp();
    }
    rings.q.load<1>(round, p.q_map, p.q, item, item.block * kQueries, 1);
    int first = first_key(span);
    do {
      const int parts = first + KEYS / 2 < span.end ? KEY_PARTS : 1;
      rings.k.wait_until_free(tile);
      rings.k.load<KEY_PARTS>(tile, p.k_map, p.k, item, first, parts);
      rings.v.wait_until_free(tile);
      rings.v.load<KEY_PARTS>(tile++, p.v_map, p.v, item, first, parts);
    } while ((first += KEYS) < span.end);
  }
}

template <int kCount, class Start>
INLINE void multiply(float (&sums)[kCount], Start start) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  start();
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  UNROLL for (int i = 0; i < kCount; ++i) pin(sums[i]);
}

/// Takes in the first `kKeys` keys of a tile. `weigh` comes between the two products.
template <int kKeys, class Weigh>
INLINE void attend(const Rings& rings, uint64 q, uint32 tile, Attender& rows, Weigh weigh) {
  float scores[kKeys / 2];
  uint32 weights[kKeys / 16][4];
  const uint64 k = rings.k.await(tile);
  multiply(scores, [&] {
    UNROLL for (int d = 0; d < kDepth; d += 16) wgmma(scores, q + rings.q.columns(d), k + rings.k.columns(d), d);
  });
  rings.k.release(tile);
  weigh(scores, weights);
  const uint64 v = rings.v.await(tile);
  UNROLL for (float& sum : rows.sums) pin(sum);
  multiply(rows.sums, [&] {
    UNROLL for (int key = 0; key < kKeys; key += 16) wgmma(rows.sums, weights[key / 16], v + rings.v.rows(key), 1);
  });
  rings.v.release(tile);
}

INLINE void sync_consumers() { asm volatile("bar.sync 1, %0;" ::"n"(128 * WARPGROUPS) : "memory"); }

/// Leaves the whole result with the first warpgroup.
INLINE void merge_splits(Attender& rows, int warpgroup, int round, float* shared) {
  constexpr int kPart = 128 * Attender::kSharedWords;
  if (round > 0) sync_consumers();
  if (warpgroup > 0) rows.share(shared + (warpgroup - 1) * kPart + threadIdx.x % 128, 128);
  sync_consumers();
  if (warpgroup > 0) return;
  UNROLL for (int part = 0; part < kSplit - 1; ++part) rows.merge(shared + part * kPart + threadIdx.x, 128);
}

INLINE void consume(const AttentionParams& p, const Rings& rings, int warpgroup, float* shared) {
  uint32 tile = 0;
  for (int index = blockIdx.x, round = 0; index < p.items; index += gridDim.x, ++round) {
    const int query = Item(p, index).block * kQueries + threadIdx.x / 32 % (4 * kSpans) * 16 + threadIdx.x % 32 / 4;
    const uint64 q = rings.q.await(round, warpgroup % kSpans * kSpanQueries);
    const KeySpan span = HAS_BIAS ? *shared_pointer<KeySpan>(rings.span(round)) : span_of<kSpans>(p, Item(p, index));
    Attender rows;
    int first = first_key(span);
    do {
      if (tile % kSplit != warpgroup % kSplit) continue;
      if (first + KEYS / 2 < span.end) {
        attend<KEYS>(rings, q, tile, rows,
                     [&](auto&... tile) { rows.weigh<KEYS>(p, index, query, span, first, tile...); });
      } else {
        attend<KEYS / 2>(rings, q, tile, rows,
                         [&](auto&... tile) { rows.weigh<KEYS / 2>(p, index, query, span, first, tile...); });
      }
    } while (++tile, (first += KEYS) < span.end);
    rings.q.release(round);
    if (SPLITS_KEYS) merge_splits(rows, warpgroup, round, shared);
    if (warpgroup < kSpans) rows.store(p, Item(p, index), query);
  }
}

// With several warpgroups the loading warp is part of a whole one too, so that it can give them its registers.
KERNEL(AttentionParams, WARPGROUPS == 1 ? 160 : 128 * (WARPGROUPS + 1), RESIDENT) {
  extern __shared__ char memory[];
  const Rings rings((shared_address(memory) + 1023) & ~1023);
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (threadIdx.x == 128 * WARPGROUPS) prefetch_map(p.q_map), prefetch_map(p.k_map), prefetch_map(p.v_map);
  if (threadIdx.x < Rings::kStages) {
    init_barrier(rings.q.barriers + 16 * threadIdx.x, 1);
    init_barrier(rings.q.barriers + 16 * threadIdx.x + 8, 4 * (threadIdx.x < QUERY_STAGES ? WARPGROUPS : kSpans));
    publish_barriers();
    publish_to_async_units();
  }
  __syncthreads();
  if (warp >= 4 * WARPGROUPS) {
    if (WARPGROUPS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(WARPGROUPS * RESIDENT == 2 ? 40 : 32));
    if (WARPGROUPS > 1 && warp > 4 * WARPGROUPS) return;
    wait_for_inputs();
    produce(p, rings);
    let_next_kernel_launch();
  } else {
    if (WARPGROUPS > 1)
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(RESIDENT == 2 ? 104 : WARPGROUPS == 2 ? 232 : 160));
    let_next_kernel_launch();
    wait_for_inputs();
    consume(p, rings, WARPGROUPS > 1 ? warp / 4 : 0, shared_pointer<float>(rings.end()));
  }
}
