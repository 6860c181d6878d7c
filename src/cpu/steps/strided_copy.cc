#include "cpu/steps/strided_copy.h"

#include <cstring>

namespace ingot::cpu {
namespace {

template <class Word>
void copy_words(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step, int64_t count) {
  if (from_step == 2 && to_step == 1) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[2 * i];
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_step * int64_t{sizeof(Word)}, from + i * from_step * int64_t{sizeof(Word)}, sizeof(Word));
  }
}

}  // namespace

StridedCopy::StridedCopy(const StepContext& context, const Shape& shape, const Side& from, const Side& to)
    : from_(from),
      to_(to),
      element_bytes_(context.matrix(to.slot).element_bytes),
      kernels_(&row_kernels(context.target.isa)) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Loop loop{shape[axis], from.strides[axis], to.strides[axis]};
    if (loop.size == 1) continue;
    if (!outer_.empty() && outer_.back().from == loop.from * loop.size && outer_.back().to == loop.to * loop.size) {
      outer_.back() = {outer_.back().size * loop.size, loop.from, loop.to};
    } else {
      outer_.push_back(loop);
    }
  }
  if (!outer_.empty()) {
    columns_ = outer_.back();
    outer_.pop_back();
  }
  if (!outer_.empty()) {
    const auto dense = std::ranges::find(outer_, 1, &Loop::from);
    // Every other element is quicker to pick than pairs are to transpose.
    auto rows = dense != outer_.end() && columns_.from != 2 ? dense : outer_.end() - 1;
    // Finding a plane takes longer than copying a few short runs, such as those of a pixel shuffle.
    if (columns_.from == 1 && rows == outer_.end() - 1 && rows != outer_.begin() && rows->size <= 4 &&
        columns_.size <= 256 && rows[-1].size > 8) {
      inner_ = outer_.back();
      outer_.pop_back();
      rows = outer_.end() - 1;
    }
    rows_ = *rows;
    outer_.erase(rows);
  }
  for (const Loop& loop : outer_) planes_ *= loop.size;
  std::ranges::reverse(outer_);
}

void StridedCopy::copy_plane(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const {
  const int64_t size = element_bytes_;
  if (size == 4 && rows_.from == 1 && columns_.to == 1) {
    return kernels_->transpose(from, columns_.from, to, rows_.to, columns, rows);
  }
  if (size == 1 && rows_.from == 1 && columns_.to == 1 && (columns == 2 || columns == 3) && rows_.to == columns) {
    return kernels_->interleave_bytes(reinterpret_cast<const uint8_t*>(from), columns_.from, columns,
                                      reinterpret_cast<uint8_t*>(to), rows);
  }
  if (size == 1 && rows_.from == 1 && columns_.to == 1 && rows == 3 && columns_.from == 3)
    return kernels_->split_bytes(reinterpret_cast<const uint8_t*>(from), reinterpret_cast<uint8_t*>(to), rows_.to,
                                 columns);
  if (size == 1 && rows_.from == 1 && columns_.to == 1 && std::min(rows, columns) >= 16) {
    return kernels_->transpose_bytes(reinterpret_cast<const uint8_t*>(from), columns_.from,
                                     reinterpret_cast<uint8_t*>(to), rows_.to, columns, rows);
  }
  const auto copy = size == 1   ? copy_words<uint8_t>
                    : size == 2 ? copy_words<uint16_t>
                    : size == 4 ? copy_words<uint32_t>
                                : copy_words<uint64_t>;
  if (columns * size < 16 && columns < rows) {
    for (int64_t i = 0; i < columns; ++i) {
      copy(from + i * columns_.from * size, rows_.from, to + i * columns_.to * size, rows_.to, rows);
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    const std::byte* source = from + row * rows_.from * size;
    std::byte* target = to + row * rows_.to * size;
    if (columns_.to == 1 && from_.slot < 0) {
      std::memset(target, 0, columns * size);
    } else if (columns_.to == 1 && columns_.from == 1) {
      std::memcpy(target, source, columns * size);
    } else {
      copy(source, columns_.from, target, columns_.to, columns);
    }
  }
}

void StridedCopy::run(const Frame& frame) const {
  if (planes_ * inner_.size * rows_.size * columns_.size == 0) return;
  static constexpr uint64_t kZero = 0;
  const auto* from = from_.slot < 0 ? reinterpret_cast<const std::byte*>(&kZero) : frame.at<std::byte>(from_.slot);
  // A plane is cut across its rows, in whole cache lines of a transposed input, unless it has only one. A transposed
  // one that is long is cut across its length, so that both sides of a piece stay in the cache.
  const bool is_long = rows_.from == 1 && columns_.to == 1 && columns_.size > std::max<int64_t>(rows_.size, 1024);
  const bool by_rows = rows_.size > 1 && !is_long;
  const Loop& cut = by_rows ? rows_ : columns_;
  const int64_t breadth = by_rows ? columns_.size : rows_.size;
  const int64_t piece = std::min(round_up(ceil_div(kGrain / 2, breadth), cut.from == 1 ? 16
                                                                         : is_long     ? 64
                                                                                       : 1),
                                 cut.size);
  const int64_t pieces = ceil_div(cut.size, piece);
  frame.pool.run_ranges(planes_ * pieces, ceil_div(kGrain, piece * breadth), [&](int64_t first, int64_t last, int) {
    for (int64_t task = first; task < last; ++task) {
      const int64_t start = task % pieces * piece;
      int64_t source = from_.offset + start * cut.from;
      int64_t target = to_.offset + start * cut.to;
      int64_t plane = task / pieces;
      for (const Loop& loop : outer_) {
        source += plane % loop.size * loop.from;
        target += plane % loop.size * loop.to;
        plane /= loop.size;
      }
      const int64_t count = std::min(piece, cut.size - start);
      for (int64_t i = 0; i < inner_.size; ++i, source += inner_.from, target += inner_.to) {
        copy_plane(from + source * element_bytes_, frame.at<std::byte>(to_.slot) + target * element_bytes_,
                   by_rows ? count : breadth, by_rows ? breadth : count);
      }
    }
  });
}

}  // namespace ingot::cpu
