// Pooling in an epilogue, on results as they would be stored. Its kind is 0 for none, 1 for max and 2 for average.
#pragma once

#include "functions.cuh"

template <class T, int V>
INLINE Pack<T, V> larger(const Pack<T, V>& a, const Pack<T, V>& b) {
  Pack<T, V> result;
  if constexpr (kIsHalf<T> || sizeof(T) == 1) {
    UNROLL for (int i = 0; i < result.kWords; ++i) {
      if (kSame<T, float16>)
        asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(result.words[i]) : "r"(a.words[i]), "r"(b.words[i]));
      if (kSame<T, bfloat16>)
        asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(result.words[i]) : "r"(a.words[i]), "r"(b.words[i]));
      if (sizeof(T) == 1)
        result.words[i] = kSame<T, int8> ? __vmaxs4(a.words[i], b.words[i]) : __vmaxu4(a.words[i], b.words[i]);
    }
  } else {
    Wide<T> values[V];
    UNROLL for (int i = 0; i < V; ++i) values[i] = fn::max(a[i], b[i]);
    result = Pack<T, V>::of(values);
  }
  return result;
}

/// Takes `next` into a window's result. An average adds `next * scale`.
template <int kPool, class T>
INLINE Pack<T, 8> pool_step(const Pack<T, 8>& so_far, const Pack<T, 8>& next, bool first, float scale) {
  Pack<T, 8> result;
  UNROLL for (int i = 0; i < result.kWords; ++i) result.words[i] = !first       ? so_far.words[i]
                                                                   : kPool == 1 ? next.words[i]
                                                                                : 0;
  if constexpr (kPool == 1) {
    result = larger(result, next);
  } else if constexpr (kSame<T, float16>) {
    const float scales[2] = {scale, scale};
    const uint32 factor = Pack<T, 2>::of(scales).words[0];
    UNROLL for (int i = 0; i < 4;
                ++i) asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(result.words[i]) : "r"(next.words[i]), "r"(factor));
  } else {
    Wide<T> values[8];
    UNROLL for (int i = 0; i < 8; ++i) values[i] = result[i] + next[i] * scale;
    result = Pack<T, 8>::of(values);
  }
  return result;
}
