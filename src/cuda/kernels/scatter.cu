// Scatters. Updates that may meet form a run, and are applied in order.
// Set by the host, besides what index.cuh lists: `combine`, and METHOD, which is one of these:
#define PLAIN 0
#define ATOMIC 1
#define IN_LINES 2

#include "index.cuh"

/// For a whole warp. The first lane of those that meet applies their updates, in order.
INLINE void apply_together(Element* element, Wide<Element> update) {
  using T = Wide<Element>;
  const int lane = threadIdx.x % 32;
  Element value = element ? *element : convert<Element>(T(0));
  const uint32 meeting =
      __match_any_sync(~0U, uint32(reinterpret_cast<uint64>(element) / sizeof(Element)) << 1 | !element);
  const bool leads = element && __ffs(meeting) - 1 == lane;
  for (uint32 left = leads ? meeting : 0; __any_sync(~0U, left != 0); left &= left - 1) {
    const T next = T(__shfl_sync(~0U, +update, left ? __ffs(left) - 1 : lane));
    if (left) value = convert<Element>(combine(convert<T>(value), next));
  }
  if (leads) *element = value;
  __syncwarp();
}

#if METHOD == IN_LINES
/// A block takes 8 runs. Each has its own line of the data, which passes through shared memory on its way to the
/// result.
INLINE void scatter_in_lines(const IndexParams& p) {
  constexpr int kRounds = 4;
  // Padded, so that the lines start in different banks.
  __shared__ Element lines[8][(kScatterLineBytes + 16) / sizeof(Element)];
  __shared__ Wide<Element> updates[8][32 * kRounds + 4];
  __shared__ int places[8][32 * kRounds + 4];
  const Access& result = p.source.operands[0];
  const Access& indices = p.source.operands[1];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  // Neighbouring threads move elements that lie side by side.
  const int line = p.strides[0] == 1 ? warp : threadIdx.x % 8;
  const int start = p.strides[0] == 1 ? lane : threadIdx.x / 8;
  const int item = min(int(blockIdx.x) * 8 + line, p.items - 1);
  const int offset = Row<Source::kRowAxes>(p.source, item * p.run).offset(result);

  int64 index[kRounds];
  Wide<Element> update[kRounds][1];
  const auto load = [&](int first) {
    UNROLL for (int i = 0; i < kRounds; ++i) {
      const int row = item * p.run + min(first + 32 * i + start, p.run - 1);
      evaluate<Epilogue>(p.io, row, 0, update[i]);
      index[i] = read<Index>(indices.data, Row<Source::kRowAxes>(p.source, row).offset(indices));
    }
  };
  load(0);
  const Element* from = static_cast<const Element*>(p.source.operands[2].data) + offset;
  _Pragma("unroll 4") for (int i = start; i < p.sizes[0]; i += 32) lines[line][i] = from[i * p.strides[0]];
  for (int first = 0; first < p.run; first += 32 * kRounds) {
    UNROLL for (int i = 0; i < kRounds; ++i) {
      const bool is_valid = resolve(index[i], p.sizes[0]);
      if (!is_valid) *p.status = p.error;
      places[line][32 * i + start] = is_valid && first + 32 * i + start < p.run ? int(index[i]) : -1;
      updates[line][32 * i + start] = update[i][0];
    }
    if (first + 32 * kRounds < p.run) load(first + 32 * kRounds);
    __syncthreads();
    UNROLL for (int i = 0; i < kRounds; ++i) {
      const int place = places[warp][32 * i + lane];
      apply_together(place < 0 ? nullptr : &lines[warp][place], updates[warp][32 * i + lane]);
    }
    __syncthreads();
  }
  if (blockIdx.x * 8 + line >= p.items) return;
  Element* to = static_cast<Element*>(const_cast<void*>(result.data)) + offset;
  _Pragma("unroll 4") for (int i = start; i < p.sizes[0]; i += 32) to[i * p.strides[0]] = lines[line][i];
}
#elif METHOD == ATOMIC
/// A thread takes a run. Its additions to one element are done in order, and it need wait for none of them.
INLINE void add_without_waiting(const IndexParams& p) {
  constexpr int kAtOnce = 16;
  if (thread_index() >= p.items) return;
  for (int first = 0; first < p.run; first += kAtOnce) {
    float* elements[kAtOnce];
    float updates[kAtOnce][1];
    UNROLL for (int i = 0; i < kAtOnce; ++i) {
      const int row = thread_index() * p.run + min(first + i, p.run - 1);
      evaluate<Epilogue>(p.io, row, 0, updates[i]);
      elements[i] = indexed_element(p, row, 0);
    }
    UNROLL for (int i = 0; i < kAtOnce; ++i) {
      if (!elements[i]) *p.status = p.error;
      if (elements[i] && first + i < p.run) atomicAdd(elements[i], updates[i][0]);
    }
  }
}
#else
/// A warp takes a run, and waits for the indices and updates of several rounds at once.
INLINE void scatter_together(const IndexParams& p) {
  constexpr int kRounds = 4;
  const int item = thread_index() / 32;
  if (item >= p.items) return;
  for (int first = 0; first < p.run; first += 32 * kRounds) {
    Element* elements[kRounds];
    Wide<Element> updates[kRounds][1];
    bool all_valid = true;
    UNROLL for (int i = 0; i < kRounds; ++i) {
      const int place = first + 32 * i + threadIdx.x % 32;
      const int row = item * p.run + min(place, p.run - 1);
      evaluate<Epilogue>(p.io, row, 0, updates[i]);
      elements[i] = indexed_element(p, row, 0);
      all_valid &= elements[i] != nullptr;
      if (place >= p.run) elements[i] = nullptr;
    }
    if (!all_valid) *p.status = p.error;
    UNROLL for (int i = 0; i < kRounds; ++i) apply_together(elements[i], updates[i][0]);
  }
}

/// A thread takes a run.
INLINE void scatter(const IndexParams& p) {
  const int item = thread_index();
  if (item >= p.items) return;
  for (int row = item * p.run; row < (item + 1) * p.run; ++row) {
    Element* element = indexed_element(p, row, 0);
    if (!element) *p.status = p.error;
    Wide<Element> update[1];
    evaluate<Epilogue>(p.io, row, 0, update);
    if (element) *element = convert<Element>(combine(convert<Wide<Element> >(*element), update[0]));
  }
}
#endif

KERNEL(IndexParams, 256) {
  begin_kernel();
#if METHOD == IN_LINES
  scatter_in_lines(p);
#elif METHOD == ATOMIC
  add_without_waiting(p);
#else
  p.team > 1 ? scatter_together(p) : scatter(p);
#endif
}
