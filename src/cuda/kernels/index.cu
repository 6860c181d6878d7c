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

KERNEL(IndexParams, 256) {
  begin_kernel();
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
