// One row times weights that stay packed, as [columns, blocks, bytes]. A warp takes COLUMNS columns, and each of its
// threads a word of their codes at a time. Set by the host: BITS and COLUMNS.
#define TEAM 32
#include "team.cuh"

constexpr int kCodes = 32 / BITS;

/// 1 + code / 2^BITS, which takes no conversion.
INLINE float code_as_fraction(uint32 word, int i) {
  constexpr int kLowest = 23 - BITS;
  const uint32 moved = i * BITS <= kLowest ? word << (kLowest - i * BITS) : word >> (i * BITS - kLowest);
  return __uint_as_float(moved & ((1 << BITS) - 1) << kLowest | 0x3f800000);
}

KERNEL(PackedParams, 128) {
  const int first = thread_index() / 32 * COLUMNS;
  float sums[COLUMNS] = {};
  begin_kernel();
  _Pragma("unroll 4") for (int word = threadIdx.x % 32; word < p.words; word += 32) {
    float x[kCodes];
    evaluate<Source>(p.source, 0, word * kCodes, x);
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      const int first_block = min(first + c, p.io.columns - 1) * p.blocks;
      const int block = first_block + quotient(word, p.block_words);
      const uint32 codes = __ldg(p.codes + first_block * p.block_words.value + word);
      const float zero = 1 + __ldg(p.zeros + block) / (1 << BITS);
      float sum = 0;
      UNROLL for (int i = 0; i < kCodes; ++i) sum += x[i] * (code_as_fraction(codes, i) - zero);
      sums[c] += sum * (__ldg(p.scales + block) * (1 << BITS));
    }
  }
  float own[1] = {};
  UNROLL for (int c = 0; c < COLUMNS; ++c) {
    const float total = reduce_team(sums[c], [](float a, float b) { return a + b; });
    if (threadIdx.x % 32 == c) own[0] = total;
  }
  const int column = first + threadIdx.x % 32;
  if (threadIdx.x % 32 < COLUMNS && column < p.io.columns) finish<Epilogue>(p.io, 0, column, own);
}
