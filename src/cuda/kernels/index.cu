// Gather and scatter. An index out of range is reported through `status`, and nothing is read or written for it.
// Set by the host: Element, Index, AXES (indices per element), and for a scatter, SCATTER and `combine`.

constexpr int V = Epilogue::kVector;

/// Null if an index is out of range.
INLINE Element* indexed_element(const IndexParams& p, int row_index, int column) {
  const Row<Source::kRowAxes> row(p.source, row_index);
  const Access& data = p.source.operands[0];
  const Access& indices = p.source.operands[1];
  int offset = row.offset(data) + column * data.column_stride;
  UNROLL for (int axis = 0; axis < AXES; ++axis) {
    int64 index = read<Index>(indices.data, row.offset(indices) + column * indices.column_stride + axis);
    if (index < 0) index += p.sizes[axis];
    if (uint64(index) >= uint64(p.sizes[axis])) {
      *p.status = p.error;
      return nullptr;
    }
    offset += int(index) * p.strides[axis];
  }
  return static_cast<Element*>(const_cast<void*>(data.data)) + offset;
}

#if SCATTER
/// A warp takes 32 updates of a run at a time. The first lane of those that meet applies them all, in order.
INLINE void scatter_together(const IndexParams& p) {
  using T = Wide<Element>;
  const int item = thread_index() / 32;
  const int lane = threadIdx.x % 32;
  if (item >= p.items) return;
  for (int first = 0; first < p.run; first += 32) {
    const int row = item * p.run + first + lane;
    Element* element = first + lane < p.run ? indexed_element(p, row, 0) : nullptr;
    T update[1] = {};
    if (element) evaluate<Epilogue>(p.io, row, 0, update);
    const uint32 meeting = __match_any_sync(~0U, reinterpret_cast<uint64>(element));
    const bool leads = element && __ffs(meeting) - 1 == lane;
    Element value = leads ? *element : convert<Element>(T(0));
    for (uint32 left = leads ? meeting : 0; __any_sync(~0U, left != 0); left &= left - 1) {
      const T next = T(__shfl_sync(~0U, +update[0], left ? __ffs(left) - 1 : lane));
      if (left) value = convert<Element>(combine(convert<T>(value), next));
    }
    if (leads) *element = value;
    __syncwarp();
  }
}
#endif

KERNEL(IndexParams, 256) {
  begin_kernel();
#if SCATTER
  if (p.team > 1) return scatter_together(p);
#endif
  int item = thread_index();
  if (item >= p.items) return;
  const int column = take(item, p.vectors) * V;
  for (int row = item * p.run; row < (item + 1) * p.run; ++row) {
    Element* element = indexed_element(p, row, column);
    Wide<Element> values[V] = {};
#if SCATTER
    evaluate<Epilogue>(p.io, row, column, values);
    if (element) *element = convert<Element>(combine(convert<Wide<Element>>(*element), values[0]));
#else
    if (element) {
      const auto pack = Pack<Element, V>::load(element);
      UNROLL for (int i = 0; i < V; ++i) values[i] = pack[i];
    }
    finish<Epilogue>(p.io, row, column, values);
#endif
  }
}
