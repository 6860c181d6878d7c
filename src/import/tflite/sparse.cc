#include "import/tflite/sparse.h"

#include "base/error.h"
#include "base/shape.h"
#include "ingot/graph.h"

namespace ingot::tflite {
namespace {

/// A level is an axis of the tensor, counted in blocks, or an axis within a block.
struct LevelField {
  enum : uint8_t { is_compressed, dense_size, segments_type, segments, indices_type, indices };
};

void check_layout(bool holds) { INGOT_CHECK(holds, invalid_model, "its sparse layout is damaged"); }

Ints index_list(const Table& level, int type_field) {
  enum : uint8_t { int32 = 1, uint16 };
  const Table list = level.table(type_field + 1);
  if (level.byte(type_field) == int32) return list.integers(0);
  return level.byte(type_field) == uint16 ? list.list<uint16_t, int64_t>(0) : list.list<uint8_t, int64_t>(0);
}

/// The elements that one step at each level moves by.
Ints level_strides(const Table& sparsity, const std::vector<Table>& levels, const Shape& shape) {
  const Ints order = sparsity.integers(0);
  const Ints blocked_axes = sparsity.integers(1);
  check_layout(order.size() == levels.size() && order.size() == shape.size() + blocked_axes.size());
  Shape axis_strides = dense_strides(shape);
  Ints strides(levels.size());
  for (size_t level = levels.size(); level-- > 0;) {
    check_layout(order[level] >= 0 && order[level] < std::ssize(order));
    const bool in_block = order[level] >= rank_of(shape);
    const int axis =
        normalize_axis(in_block ? blocked_axes[order[level] - shape.size()] : order[level], rank_of(shape));
    strides[level] = axis_strides[axis];
    if (in_block) axis_strides[axis] = checked_multiply(strides[level], levels[level].integer(LevelField::dense_size));
  }
  return strides;
}

}  // namespace

Tensor densify(const Table& sparsity, DType dtype, const Shape& shape, std::string_view values) {
  Tensor dense(dtype, shape);
  const std::vector<Table> levels = sparsity.tables(2);
  const Ints strides = level_strides(sparsity, levels, shape);
  CountedVector<int64_t> places = {0};
  for (size_t i = 0; i < levels.size(); ++i) {
    const bool compressed = levels[i].byte(LevelField::is_compressed);
    const Ints segments = index_list(levels[i], LevelField::segments_type);
    const Ints indices = index_list(levels[i], LevelField::indices_type);
    check_layout(!compressed || segments.size() > places.size());
    CountedVector<int64_t> children;
    for (size_t parent = 0; parent < places.size(); ++parent) {
      const int64_t first = compressed ? segments[parent] : 0;
      const int64_t last = compressed ? segments[parent + 1] : levels[i].integer(LevelField::dense_size);
      check_layout(first >= 0 && (!compressed || last <= std::ssize(indices)) &&
                   last - first <= dense.size() - std::ssize(children));
      for (int64_t k = first; k < last; ++k) {
        children.push_back(checked_add(places[parent], checked_multiply(compressed ? indices[k] : k, strides[i])));
        check_layout(children.back() >= 0 && children.back() < dense.size());
      }
    }
    places = std::move(children);
  }
  const size_t width = size_of(dtype);
  check_layout(values.size() == places.size() * width);
  for (size_t i = 0; i < places.size(); ++i) {
    std::memcpy(static_cast<char*>(dense.data()) + places[i] * width, &values[i * width], width);
  }
  return dense;
}

}  // namespace ingot::tflite
