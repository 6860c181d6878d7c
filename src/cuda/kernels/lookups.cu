// Rows of several embedding tables, side by side. An index out of range is reported through `status`, and gives zeros.
// Set by the host: Index.

KERNEL(LookupParams, 256) {
  constexpr int V = Epilogue::kVector;
  const LookupParams::Table& table = p.tables[blockIdx.y];
  int row = thread_index();
  const int vector = take(row, table.vectors);
  begin_kernel();
  if (row >= p.rows) return;
  int64 index = read<Index>(table.indices, row * table.index_stride);
  if (index < 0) index += table.rows;
  float values[V] = {};
  if (uint64(index) < uint64(table.rows)) {
    const auto pack = Pack<float, V>::load<true>(table.data + (int(index) * table.vectors.value + vector) * V);
    UNROLL for (int i = 0; i < V; ++i) values[i] = pack[i];
  } else {
    *p.status = p.error;
  }
  finish<Epilogue>(p.io, row, table.first_column + vector * V, values);
}
