// Gather and scatter. An index out of range is reported through `status`, and nothing is read or written for it.
// Set by the host: Element, Index, AXES (indices per element); for a gather, ITEMS and OWN_INDICES; and for a scatter,
// `combine` and SCATTER, which is 2 if it may add with atomics.

constexpr int V = Epilogue::kVector;

/// Null if an index is out of range.
INLINE Element* indexed_element(const IndexParams& p, int row_index, int column) {
  const Row<Source::kRowAxes> row(p.source, row_index);
  const Access& data = p.source.operands[0];
  const Access& indices = p.source.operands[1];
  int offset = row.offset(data) + column * data.column_stride;
  bool is_valid = true;
  UNROLL for (int axis = 0; axis < AXES; ++axis) {
    int64 index = read<Index>(indices.data, row.offset(indices) + column * indices.column_stride + axis);
    if (index < 0) index += p.sizes[axis];
    is_valid &= uint64(index) < uint64(p.sizes[axis]);
    offset += int(index) * p.strides[axis];
  }
  return is_valid ? static_cast<Element*>(const_cast<void*>(data.data)) + offset : nullptr;
}

#if SCATTER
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
#endif

#if SCATTER == 2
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
#endif

#if SCATTER
/// A thread takes a run.
INLINE void scatter(const IndexParams& p) {
  const int item = thread_index();
  if (item >= p.items) return;
  for (int row = item * p.run; row < (item + 1) * p.run; ++row) {
    Element* element = indexed_element(p, row, 0);
    if (!element) *p.status = p.error;
    Wide<Element> update[1];
    evaluate<Epilogue>(p.io, row, 0, update);
    if (element) *element = convert<Element>(combine(convert<Wide<Element>>(*element), update[0]));
  }
}
#elif OWN_INDICES
/// Each element of a thread's vector has its own index, and those lie side by side.
INLINE void gather(const IndexParams& p) {
  int item = thread_index();
  if (item >= p.items) return;
  const int row_in_run = take(item, p.rows_in_turn);
  const int column = take(item, p.vectors) * V;
  const int row_index = item * p.rows_in_turn.value + row_in_run;
  const Row<Source::kRowAxes> row(p.source, row_index);
  const Access& data = p.source.operands[0];
  const Access& places = p.source.operands[1];
  const auto indices = Pack<Index, V>::load(static_cast<const Index*>(places.data) + (row.offset(places) + column));
  Wide<Element> values[V] = {};
  bool all_valid = true;
  UNROLL for (int i = 0; i < V; ++i) {
    const Index index = indices[i] < 0 ? indices[i] + p.sizes[0] : indices[i];
    const bool is_valid = index >= 0 && index < p.sizes[0];
    const int offset = row.offset(data) + (column + i) * data.column_stride + int(index) * p.strides[0];
    if (is_valid) values[i] = read<Element>(data.data, offset);
    all_valid &= is_valid;
  }
  if (!all_valid) *p.status = p.error;
  finish<Epilogue>(p.io, row_index, column, values);
}
#else
/// A thread takes ITEMS vectors, and waits for all their indices at once.
INLINE void gather(const IndexParams& p) {
  const auto item = [](int i) { return int((blockIdx.x * ITEMS + i) * 256 + threadIdx.x); };
  if (item(0) >= p.items) return;
  int rows[ITEMS], columns[ITEMS];
  const Element* elements[ITEMS];
  UNROLL for (int i = 0; i < ITEMS; ++i) {
    rows[i] = min(item(i), p.items - 1);
    columns[i] = take(rows[i], p.vectors) * V;
    elements[i] = indexed_element(p, rows[i], columns[i]);
  }
  Pack<Element, V> packs[ITEMS] = {};
  UNROLL for (int i = 0; i < ITEMS; ++i) {
    if (elements[i]) packs[i] = Pack<Element, V>::load(elements[i]);
  }
  UNROLL for (int i = 0; i < ITEMS; ++i) {
    if (!elements[i]) *p.status = p.error;
    Wide<Element> values[V];
    UNROLL for (int e = 0; e < V; ++e) values[e] = packs[i][e];
    if (item(i) < p.items) finish<Epilogue>(p.io, rows[i], columns[i], values);
  }
}
#endif

KERNEL(IndexParams, 256) {
  begin_kernel();
#if SCATTER == 2
  add_without_waiting(p);
#elif SCATTER
  p.team > 1 ? scatter_together(p) : scatter(p);
#else
  gather(p);
#endif
}
