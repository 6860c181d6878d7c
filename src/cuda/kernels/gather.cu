// Gathers. Set by the host, besides what index.cuh lists: ITEMS and OWN_INDICES.
#include "index.cuh"

constexpr int V = Epilogue::kVector;

#if OWN_INDICES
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
  gather(p);
}
