// The k largest of many 64-bit keys, in order, by a whole block. Keys are distinct, except 0, which stands for none.
#pragma once

#include "common.cuh"

/// Bits that compare as unsigned integers the way the floats do. NaN is above everything, and the zeros are equal.
INLINE uint32 ordered_bits(float x) {
  const uint32 bits = __float_as_uint(x + 0.0F);
  return x != x ? ~0U : bits >> 31 ? ~bits : bits | 0x80000000;
}

INLINE float from_ordered_bits(uint32 bits) { return __uint_as_float(bits >> 31 ? bits & 0x7fffffff : ~bits); }

/// The high half ranks; among equals, the lower index does.
INLINE uint64 sort_key(uint32 rank, uint32 index) { return uint64(rank) << 32 | ~index; }
INLINE uint32 index_in(uint64 key) { return ~uint32(key); }

/// A bound that at least k keys reach (or all, if there are fewer) and at most `capacity` do. It is found a byte at a
/// time, from the top.
template <class Key>
INLINE uint64 selection_bound(Key key, int count, int k, int capacity) {
  __shared__ int histogram[256];
  __shared__ int chosen[3];  // the digit, the keys above its bin, and the keys in it
  uint64 prefix = 0;
  int above = 0;
  for (int shift = 56;; shift -= 8) {
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) histogram[bin] = 0;
    __syncthreads();
    _Pragma("unroll 4") for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const uint64 candidate = key(i);
      if (candidate != 0 && (candidate ^ prefix) >> shift < 256) atomicAdd(&histogram[candidate >> shift & 255], 1);
    }
    __syncthreads();
    if (threadIdx.x < 32) {
      const int top = 255 - 8 * threadIdx.x;
      int own = 0;
      for (int i = 0; i < 8; ++i) own += histogram[top - i];
      int through = own;
      for (int distance = 1; distance < 32; distance *= 2) {
        const int other = __shfl_up_sync(~0U, through, distance);
        if (threadIdx.x >= distance) through += other;
      }
      int before = above + through - own;
      for (int digit = top; digit > top - 8 && before < k; before += histogram[digit--]) {
        if (before + histogram[digit] >= k || digit == 0)
          chosen[0] = digit, chosen[1] = before, chosen[2] = histogram[digit];
      }
    }
    __syncthreads();
    prefix |= uint64(chosen[0]) << shift;
    above = chosen[1];
    if (above + chosen[2] <= capacity || shift == 0) return prefix;
  }
}

/// Leaves the largest keys in `sorted`, falling, and returns how many there are, up to k. `sorted` and `spare` are in
/// shared memory, and hold `capacity` >= k keys each. Every thread of the block must call it.
template <class Key>
INLINE int select_largest(Key key, int count, int k, uint64* sorted, uint64* spare, int capacity) {
  __shared__ int found;
  const uint64 bound = count <= capacity ? 0 : selection_bound(key, count, k, capacity);
  if (threadIdx.x == 0) found = 0;
  __syncthreads();
  _Pragma("unroll 4") for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const uint64 candidate = key(i);
    if (candidate != 0 && candidate >= bound) spare[atomicAdd(&found, 1)] = candidate;
  }
  __syncthreads();
  // A key's place is the number of larger ones, whatever order they were collected in. Two threads count for each.
  for (int base = 0; base < found; base += blockDim.x / 2) {
    const int i = base + threadIdx.x / 2;
    const uint64 own = i < found ? spare[i] : 0;
    int place = 0;
    _Pragma("unroll 8") for (int j = threadIdx.x % 2; j < (i < found ? found : 0); j += 2) place += spare[j] > own;
    place += __shfl_xor_sync(~0U, place, 1);
    if (i < found) sorted[place] = own;
  }
  __syncthreads();
  return min(found, k);
}
