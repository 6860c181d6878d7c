// Pooling in an epilogue, on results as they would be stored. POOL is 0 for none, 1 for max and 2 for average.
#pragma once

#include "functions.cuh"

/// Takes `next` into a window's result. An average adds `next * scale`.
template <class T>
INLINE Pack<T, 8> pool_step(const Pack<T, 8>& so_far, const Pack<T, 8>& next, bool first, float scale) {
  if constexpr (kSame<T, float16>) {
    const float scales[2] = {scale, scale};
    const uint32 factor = Pack<T, 2>::of(scales).words[0];
    Pack<T, 8> result;
    UNROLL for (int i = 0; i < 4; ++i) {
      const uint32 old = first ? (POOL == 1 ? next.words[i] : 0) : so_far.words[i];
      if (POOL == 1) asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(result.words[i]) : "r"(next.words[i]), "r"(old));
      if (POOL == 2)
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result.words[i]) : "r"(next.words[i]), "r"(factor), "r"(old));
    }
    return result;
  } else if constexpr (sizeof(T) == 1) {
    Pack<T, 8> result;
    UNROLL for (int i = 0; i < 2; ++i) {
      const uint32 old = first ? next.words[i] : so_far.words[i];
      result.words[i] = kSame<T, int8> ? __vmaxs4(old, next.words[i]) : __vmaxu4(old, next.words[i]);
    }
    return result;
  } else {
    Wide<T> result[8];
    UNROLL for (int i = 0; i < 8; ++i) {
      result[i] = POOL == 1 ? fn::max(first ? next[i] : so_far[i], next[i]) : (first ? 0 : so_far[i]) + next[i] * scale;
    }
    return Pack<T, 8>::of(result);
  }
}
