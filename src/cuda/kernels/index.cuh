// What gathers and scatters share. An index out of range is reported through `status`, and nothing is read or written
// for it. Set by the host: Element, Index, and AXES (indices per element).
#pragma once

/// Null if an index is out of range.
INLINE Element* indexed_element(const IndexParams& p, int row_index, int column) {
  const Row<Source::kRowAxes> row(p.source, row_index);
  const Access& data = p.source.operands[0];
  const Access& indices = p.source.operands[1];
  int offset = row.offset(data) + column * data.column_stride;
  bool is_valid = true;
  UNROLL for (int axis = 0; axis < AXES; ++axis) {
    int64 index = read<Index>(indices.data, row.offset(indices) + column * indices.column_stride + axis);
    is_valid &= resolve(index, p.sizes[axis]);
    offset += int(index) * p.strides[axis];
  }
  return is_valid ? static_cast<Element*>(const_cast<void*>(data.data)) + offset : nullptr;
}
