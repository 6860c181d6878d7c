#include "ops/elements.h"

#include <algorithm>
#include <cstring>

#include "base/shape.h"

namespace ingot {
namespace {

/// Calls `visit` with an unsigned zero as wide as an element of `dtype`.
template <class Visit>
void visit_element_size(DType dtype, Visit&& visit) {
  const size_t size = size_of(dtype);
  if (size == 1) return visit(uint8_t{});
  if (size == 2) return visit(uint16_t{});
  if (size == 4) return visit(uint32_t{});
  return visit(uint64_t{});
}

template <class Word>
void copy_word(const void* from, int64_t source, void* to, int64_t target) {
  std::memcpy(static_cast<Word*>(to) + target, static_cast<const Word*>(from) + source, sizeof(Word));
}

/// Works in tiles, so that a transposition uses the whole of each cache line on both sides.
template <class Word>
void copy_plane(const Word* from, Word* to, const Walk::Axis rows, const Walk::Axis columns) {
  constexpr int64_t kTile = 32;
  for (int64_t top = 0; top < rows.size; top += kTile) {
    for (int64_t left = 0; left < columns.size; left += kTile) {
      const int64_t right = std::min(left + kTile, columns.size);
      for (int64_t row = top; row < std::min(top + kTile, rows.size); ++row) {
        for (int64_t column = left; column < right; ++column) {
          copy_word<Word>(from, row * rows.strides[0] + column * columns.strides[0], to,
                          row * rows.strides[1] + column * columns.strides[1]);
        }
      }
    }
  }
}

}  // namespace

template <class Wide>
void load_lane(const Tensor& tensor, Lane lane, Wide* values) {
  visit_dtype(tensor.dtype(), [&]<class T>(T) {
    const auto* from = static_cast<const T*>(tensor.data());
    for (int64_t i = 0; i < lane.count; ++i) values[i] = convert<Wide>(from[lane.offset + i * lane.step]);
  });
}

template <class Wide>
void store_lane(Tensor& tensor, Lane lane, const Wide* values) {
  visit_dtype(tensor.dtype(), [&]<class T>(T) {
    auto* to = static_cast<T*>(tensor.data());
    for (int64_t i = 0; i < lane.count; ++i) to[lane.offset + i * lane.step] = convert<T>(values[i]);
  });
}

template void load_lane(const Tensor&, Lane, double*);
template void load_lane(const Tensor&, Lane, int64_t*);
template void load_lane(const Tensor&, Lane, uint64_t*);
template void store_lane(Tensor&, Lane, const double*);
template void store_lane(Tensor&, Lane, const int64_t*);
template void store_lane(Tensor&, Lane, const uint64_t*);

void load_sort_keys(const Tensor& x, Lane lane, bool largest_first, uint64_t nan_key, CountedVector<uint64_t>& keys) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  keys.resize(lane.count);
  visit_wide_type(x.dtype(), [&]<class Wide>(Wide) {
    CountedVector<Wide> values(lane.count);
    load_lane(x, lane, values.data());
    for (int64_t i = 0; i < lane.count; ++i) {
      auto key = std::bit_cast<uint64_t>(values[i] + 0);  // Adding zero turns -0 into 0.
      if constexpr (std::is_signed_v<Wide>) key = std::is_floating_point_v<Wide> && (key & kSign) ? ~key : key ^ kSign;
      keys[i] = std::isnan(values[i]) ? nan_key : largest_first ? ~key : key;
    }
  });
}

Lanes::Lanes(const Shape& shape, int64_t axis) {
  const int along = normalize_axis(axis, rank_of(shape));
  outer_ = element_count(shape, 0, along);
  length_ = shape[along];
  inner_ = element_count(shape, along + 1, rank_of(shape));
}

Walk::Walk(const Shape& shape, const std::vector<Shape>& strides) {
  for (size_t i = 0; i < shape.size(); ++i) {
    done_ = done_ || shape[i] == 0;
    if (shape[i] == 1) continue;
    Axis axis{shape[i]};
    bool merges = !axes_.empty();
    for (size_t operand = 0; operand < strides.size(); ++operand) {
      axis.strides[operand] = strides[operand][i];
      merges = merges && axes_.back().strides[operand] == axis.strides[operand] * axis.size;
    }
    if (merges) {
      axes_.back() = {axes_.back().size * axis.size, axis.strides};
    } else {
      axes_.push_back(axis);
    }
  }
  position_.resize(axes_.size());
}

Walk::Axis Walk::take_innermost() {
  if (axes_.empty()) return {};
  const Axis axis = axes_.back();
  axes_.pop_back();
  return axis;
}

Walk::Axis Walk::take_densest(size_t operand) {
  if (axes_.empty()) return {};
  const auto densest = std::min_element(axes_.begin(), axes_.end(), [&](const Axis& a, const Axis& b) {
    return std::abs(a.strides[operand]) < std::abs(b.strides[operand]);
  });
  const Axis axis = *densest;
  axes_.erase(densest);
  return axis;
}

void Walk::next() {
  for (size_t i = axes_.size(); i-- > 0;) {
    const bool wraps = ++position_[i] == axes_[i].size;
    const int64_t move = wraps ? 1 - axes_[i].size : 1;
    for (size_t operand = 0; operand < kMostOperands; ++operand) offsets_[operand] += move * axes_[i].strides[operand];
    if (!wraps) return;
    position_[i] = 0;
  }
  done_ = true;
}

void copy_block(const Shape& shape, const Tensor& from, const StridedView& source, Tensor& to,
                const StridedView& target) {
  Walk walk(shape, {source.strides, target.strides});
  const Walk::Axis columns = walk.take_innermost();
  const bool contiguous = columns.strides[0] == 1 && columns.strides[1] == 1 && columns.size >= 8;
  const Walk::Axis rows = contiguous ? Walk::Axis{} : walk.take_densest(0);
  visit_element_size(from.dtype(), [&]<class Word>(Word) {
    for (; !walk.done(); walk.next()) {
      const Word* first = static_cast<const Word*>(from.data()) + (source.offset + walk.offset(0));
      Word* into = static_cast<Word*>(to.data()) + (target.offset + walk.offset(1));
      if (contiguous) {
        std::memmove(into, first, columns.size * sizeof(Word));
      } else {
        copy_plane(first, into, rows, columns);
      }
    }
  });
}

void copy_elements(const Tensor& from, int64_t source, Tensor& to, int64_t target, int64_t count) {
  const size_t size = size_of(from.dtype());
  std::memmove(static_cast<std::byte*>(to.data()) + target * size,
               static_cast<const std::byte*>(from.data()) + source * size, count * size);
}

void convert_into(const Tensor& from, Tensor& to) {
  if (from.dtype() == to.dtype()) return copy_elements(from, 0, to, 0, to.size());
  visit_wide_type(from.dtype(), [&]<class Wide>(Wide) {
    std::array<Wide, 256> values{};
    for (int64_t first = 0; first < to.size(); first += std::ssize(values)) {
      const Lane lane{first, std::min(std::ssize(values), to.size() - first)};
      load_lane(from, lane, values.data());
      store_lane(to, lane, values.data());
    }
  });
}

void take_slices(const Tensor& from, int axis, std::span<const int64_t> indices, Tensor& to) {
  if (to.size() == 0) return;
  const int64_t outer = element_count(from.shape(), 0, axis);
  const int64_t inner = element_count(from.shape(), axis + 1, rank_of(from.shape()));
  visit_element_size(from.dtype(), [&]<class Word>(Word) {
    Word* into = static_cast<Word*>(to.data());
    for (int64_t block = 0; block < outer; ++block) {
      const Word* slices = static_cast<const Word*>(from.data()) + block * from.shape()[axis] * inner;
      for (const int64_t index : indices) {
        if (inner == 1) {
          copy_word<Word>(slices, index, into, 0);
        } else {
          std::memcpy(into, slices + index * inner, inner * sizeof(Word));
        }
        into += inner;
      }
    }
  });
}

}  // namespace ingot
