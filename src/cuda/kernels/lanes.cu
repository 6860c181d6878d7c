// TopK and ArgMax. Set by the host: Element, Result, KIND, LARGEST, LAST, CAPACITY, TEAM.
#include "select.cuh"
#include "team.cuh"

#define RANK_EACH 0
#define SELECT 1
#define BEST 2
// A warp finds the few best of a short lane, one after another.
#define FEW 3
// A long lane is sorted in chunks, and each key then looks up how many of each chunk rank before it.
#define SELECT_CHUNK 4
#define MERGE 5
// The same for types that fit no key, which then holds only an index.
#define RANK_CHUNK 6
#define MERGE_RANKED 7

using T = Wide<Element>;

/// A run along the axis, in a tensor whose axis has `length` entries.
struct Lane {
  int first, step;

  INLINE Lane(const LaneParams& p, int index, int length)
      : first(index / p.inner * length * p.inner + index % p.inner), step(p.inner) {}
  INLINE int operator[](int i) const { return first + i * step; }
};

/// NaN counts as the largest value, except for ArgMax, where it always wins.
INLINE bool ranks_before(T a, int a_index, T b, int b_index) {
  if (a == b || (a != a && b != b)) return LAST ? a_index > b_index : a_index < b_index;
  if (a != a || b != b) return (a != a) == (LARGEST || KIND == BEST);
  return LARGEST ? a > b : a < b;
}

INLINE void write_entry(const LaneParams& p, int lane, int place, int index) {
  const int at = Lane(p, lane, p.k)[place];
  if (p.values)
    static_cast<Result*>(p.values)[at] = convert<Result>(read<Element>(p.x, Lane(p, lane, p.length)[index]));
  p.indices[at] = index;
}

KERNEL(LaneParams, KIND == SELECT || KIND == SELECT_CHUNK ? 1024 : 256) {
  begin_kernel();
#if KIND == RANK_EACH || KIND == RANK_CHUNK
  const int lane = thread_index() / p.length;
  const int index = thread_index() % p.length;
  if (lane >= p.lanes) return;
  const Lane in(p, lane, p.length);
  const T own = read<Element>(p.x, in[index]);
  int place = 0;
  const int chunk = index / p.chunk, end = min(p.length, (chunk + 1) * p.chunk);
  _Pragma("unroll 8") for (int i = chunk * p.chunk; i < end; ++i) place +=
      ranks_before(read<Element>(p.x, in[i]), i, own, index);
  if (KIND == RANK_EACH && place < p.k) write_entry(p, lane, place, index);
  if (KIND == RANK_CHUNK) {
    uint64* sorted = p.keys + int64(lane * p.chunks + chunk) * p.chunk_keys;
    if (place < p.chunk_keys) sorted[place] = sort_key(1, index);
    const int count = end - chunk * p.chunk;
    for (int unused = count + place; unused < p.chunk_keys; unused += count) sorted[unused] = 0;
  }
#elif KIND == SELECT || KIND == SELECT_CHUNK
  extern __shared__ uint64 keys[];
  const Lane in(p, blockIdx.x / p.chunks, p.length);
  const int first = blockIdx.x % p.chunks * p.chunk;
  const auto key = [&](int i) {
    const uint32 bits = ordered_bits(read<Element>(p.x, in[first + i]));
    return sort_key(LARGEST ? bits : ~bits, first + i);
  };
  const int count = select_largest(key, min(p.chunk, p.length - first), p.chunk_keys, keys, keys + CAPACITY, CAPACITY);
  for (int place = threadIdx.x; place < p.chunk_keys; place += blockDim.x) {
    if (KIND == SELECT) write_entry(p, blockIdx.x, place, index_in(keys[place]));
    if (KIND == SELECT_CHUNK) p.keys[int64(blockIdx.x) * p.chunk_keys + place] = place < count ? keys[place] : 0;
  }
#elif KIND == MERGE || KIND == MERGE_RANKED
  const int lane = team_index() / (p.chunks * p.chunk_keys);
  const uint64 own = lane < p.lanes ? p.keys[team_index()] : 0;
  const auto value_of = [&, in = Lane(p, lane, p.length)](uint64 key) { return read<Element>(p.x, in[index_in(key)]); };
  const T own_value = KIND == MERGE_RANKED && own != 0 ? value_of(own) : T(0);
  const auto beats_own = [&](uint64 key) {
    return KIND == MERGE ? key > own : key != 0 && ranks_before(value_of(key), index_in(key), own_value, index_in(own));
  };
  int place = 0;
  for (int chunk = threadIdx.x % TEAM; own != 0 && chunk < p.chunks; chunk += TEAM) {
    const uint64* sorted = p.keys + int64(lane * p.chunks + chunk) * p.chunk_keys;
    int before = 0;
    for (int step = 1 << (31 - __clz(p.chunk_keys)); step > 0; step /= 2) {
      if (before + step <= p.chunk_keys && beats_own(sorted[before + step - 1])) before += step;
    }
    place += before;
  }
  place = reduce_team(place, [](int a, int b) { return a + b; });
  if (own != 0 && place < p.k && threadIdx.x % TEAM == 0) write_entry(p, lane, place, index_in(own));
#elif KIND == FEW
  if (team_index() >= p.lanes) return;
  const Lane in(p, team_index(), p.length);
  uint64 last = ~0ULL, own = 0;
  for (int place = 0; place < p.k; ++place) {
    uint64 best = 0;
    _Pragma("unroll 8") for (int i = threadIdx.x % TEAM; i < p.length; i += TEAM) {
      const uint32 bits = ordered_bits(read<Element>(p.x, in[i]));
      const uint64 key = sort_key(LARGEST ? bits : ~bits, i);
      if (place == 0 || key < last) best = max(best, key);
    }
    last = reduce_team(best, [](uint64 a, uint64 b) { return max(a, b); });
    if (place == threadIdx.x % TEAM) own = last;
  }
  if (own != 0) write_entry(p, team_index(), threadIdx.x % TEAM, index_in(own));
#elif KIND == BEST
  const Lane in(p, min(team_index(), p.lanes - 1), p.length);
  const auto better = [&](int a, int b) {
    return ranks_before(read<Element>(p.x, in[a]), a, read<Element>(p.x, in[b]), b) ? a : b;
  };
  int best = min(int(threadIdx.x % TEAM), p.length - 1);
  T best_value = read<Element>(p.x, in[best]);
  _Pragma("unroll 8") for (int i = best + TEAM; i < p.length; i += TEAM) {
    const T value = read<Element>(p.x, in[i]);
    if (ranks_before(value, i, best_value, best)) best = i, best_value = value;
  }
  best = reduce_team(best, better);
  if (team_index() < p.lanes && threadIdx.x % TEAM == 0) write_entry(p, team_index(), 0, best);
#endif
}
