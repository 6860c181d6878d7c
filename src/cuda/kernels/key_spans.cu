// The `KeySpan` of each `kSpanQueries` rows of an attention mask. Set by the host: Bias, and TEAM as 32.
#include "team.cuh"

/// A key whose bias lies this far below its row's largest is hidden. FP16's lowest number is just past it.
constexpr float kHidingGap = 65000;
constexpr int kWarps = 32;

INLINE KeySpan span_of_row(const Bias* row, int keys) {
  const auto least = [](int a, int b) { return min(a, b); };
  float top = -infinity();
  KeySpan span = {keys, 0, keys, keys};
  _Pragma("unroll 4") for (int key = threadIdx.x % 32; key < keys; key += 32) {
    const float bias = read<Bias>(row, key);
    top = fmaxf(top, bias);
    if (bias == 0) span.plain_begin = min(span.plain_begin, key);
  }
  top = reduce_team(top, [](float a, float b) { return fmaxf(a, b); });
  span.plain_begin = reduce_team(span.plain_begin, least);
  _Pragma("unroll 4") for (int key = threadIdx.x % 32; key < keys; key += 32) {
    const float bias = read<Bias>(row, key);
    if (!(bias < top - kHidingGap) && bias != -infinity()) span.begin = min(span.begin, key), span.end = key + 1;
    if (bias != 0 && key > span.plain_begin) span.plain_end = min(span.plain_end, key);
  }
  return {reduce_team(span.begin, least), -reduce_team(-span.end, least), span.plain_begin,
          reduce_team(span.plain_end, least)};
}

KERNEL(KeySpanParams, 32 * kWarps) {
  __shared__ KeySpan of_warps[kWarps];
  int matrix = blockIdx.x;
  const int first = take(matrix, p.blocks) * kSpanQueries;
  begin_kernel();
  KeySpan span = {p.keys, 0, 0, p.keys};
  for (int row = first + threadIdx.x / 32; row < min(first + kSpanQueries, p.rows); row += kWarps)
    span = span.merged(span_of_row(static_cast<const Bias*>(p.bias) + (matrix * p.rows + row) * p.keys, p.keys));
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = span;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (const KeySpan& other : of_warps) span = span.merged(other);
  p.spans[blockIdx.x] = span;
}
