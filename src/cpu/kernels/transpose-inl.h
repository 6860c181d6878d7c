// Transpositions of floats and bytes. Included once per target.
#if defined(INGOT_CPU_TRANSPOSE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_TRANSPOSE_INL
#undef INGOT_CPU_TRANSPOSE_INL
#else
#define INGOT_CPU_TRANSPOSE_INL
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

HWY_INLINE void transpose_4x4(const float* from, int64_t from_pitch, float* to, int64_t to_pitch) {
  const hn::Full128<float> tag;
  const auto a = hn::LoadU(tag, from);
  const auto b = hn::LoadU(tag, from + from_pitch);
  const auto c = hn::LoadU(tag, from + 2 * from_pitch);
  const auto d = hn::LoadU(tag, from + 3 * from_pitch);
  const auto low_ac = hn::InterleaveLower(tag, a, c);
  const auto low_bd = hn::InterleaveLower(tag, b, d);
  const auto high_ac = hn::InterleaveUpper(tag, a, c);
  const auto high_bd = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, low_ac, low_bd), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, low_ac, low_bd), tag, to + to_pitch);
  hn::StoreU(hn::InterleaveLower(tag, high_ac, high_bd), tag, to + 2 * to_pitch);
  hn::StoreU(hn::InterleaveUpper(tag, high_ac, high_bd), tag, to + 3 * to_pitch);
}

/// Each round takes the even elements of all the vectors before the odd ones.
template <class D, class T>
HWY_INLINE void transpose_vectors(D tag, const T* from, int64_t from_pitch, T* to, int64_t to_pitch) {
  constexpr int kSide = hn::MaxLanes(D());
  constexpr int kRounds = std::countr_zero<unsigned>(kSide);
  hn::Vec<D> vectors[kSide];
  INGOT_UNROLL
  for (int i = 0; i < kSide; ++i) vectors[i] = hn::LoadU(tag, from + i * from_pitch);
  INGOT_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    hn::Vec<D> parted[kSide];
    INGOT_UNROLL
    for (int i = 0; i < kSide / 2; ++i) {
      parted[i] = hn::ConcatEven(tag, vectors[2 * i + 1], vectors[2 * i]);
      parted[kSide / 2 + i] = hn::ConcatOdd(tag, vectors[2 * i + 1], vectors[2 * i]);
    }
    INGOT_UNROLL
    for (int i = 0; i < kSide; ++i) vectors[i] = parted[i];
  }
  INGOT_UNROLL
  for (int i = 0; i < kSide; ++i) hn::StoreU(vectors[i], tag, to + i * to_pitch);
}

inline void transpose_bytes(const uint8_t* from, int64_t from_pitch, uint8_t* to, int64_t to_pitch, int64_t rows,
                            int64_t columns) {
  // The last squares overlap those before them.
  for (int64_t left = 0; left < columns; left += 16) {
    for (int64_t top = 0; top < rows; top += 16) {
      const int64_t row = std::min(top, rows - 16);
      const int64_t column = std::min(left, columns - 16);
      transpose_vectors(hn::Full128<uint8_t>(), from + row * from_pitch + column, from_pitch,
                        to + column * to_pitch + row, to_pitch);
    }
  }
}

inline void transpose(const void* source, int64_t from_pitch, void* target, int64_t to_pitch, int64_t rows,
                      int64_t columns) {
  const auto* from = static_cast<const float*>(source);
  auto* to = static_cast<float*>(target);
  if (rows == 3 && to_pitch == 3) {  // The planes of a colour picture.
    for (; columns >= kLanes; columns -= kLanes, from += kLanes, to += 3 * kLanes) {
      hn::StoreInterleaved3(load(from), load(from + from_pitch), load(from + 2 * from_pitch), kF32, to);
    }
  }
  if (rows == 2 && to_pitch == 2) {  // A shuffle of two groups of channels.
    for (; columns >= kLanes; columns -= kLanes, from += kLanes, to += 2 * kLanes) {
      hn::StoreInterleaved2(load(from), load(from + from_pitch), kF32, to);
    }
  }
  if (columns == 3 && from_pitch == 3) {  // The pixels of one, to its planes.
    for (; rows >= kLanes; rows -= kLanes, from += 3 * kLanes, to += kLanes) {
      Floats planes[3];
      hn::LoadInterleaved3(kF32, from, planes[0], planes[1], planes[2]);
      for (int i = 0; i < 3; ++i) store(planes[i], to + i * to_pitch);
    }
  }
  // Squares of 16 use whole cache lines on both sides.
  for (int64_t left = 0; left < columns; left += 16) {
    const int64_t right = std::min(columns, left + 16);
    for (int64_t top = 0; top < rows; top += 16) {
      const int64_t bottom = std::min(rows, top + 16);
      if (kLanes == 16 && bottom - top == 16 && right - left == 16) {
        transpose_vectors(kF32, from + top * from_pitch + left, from_pitch, to + left * to_pitch + top, to_pitch);
        continue;
      }
      // Rows that are far apart may share a set of the cache, so each line of the result is finished at once.
      if (to_pitch > from_pitch && bottom - top == 16 && right - left == 16) {
        for (int i = 0; i < 16; ++i) {
          const int64_t row = top + i % 4 * 4;
          const int64_t column = left + i / 4 * 4;
          transpose_4x4(from + row * from_pitch + column, from_pitch, to + column * to_pitch + row, to_pitch);
        }
        continue;
      }
      for (int64_t row = top; row < bottom; row += 4) {
        int64_t column = left;
        for (; column + 4 <= right && row + 4 <= bottom; column += 4) {
          transpose_4x4(from + row * from_pitch + column, from_pitch, to + column * to_pitch + row, to_pitch);
        }
        for (int64_t i = row; i < std::min(bottom, row + 4); ++i) {
          for (int64_t j = column; j < right; ++j)
            std::memcpy(to + j * to_pitch + i, from + i * from_pitch + j, sizeof(float));
        }
      }
    }
  }
}

inline void interleave_bytes(const uint8_t* from, int64_t pitch, int64_t planes, uint8_t* to, int64_t pixels) {
  const hn::Full128<uint8_t> tag;
  for (; pixels >= 16; pixels -= 16, from += 16, to += 16 * planes) {
    const auto first = hn::LoadU(tag, from);
    const auto second = hn::LoadU(tag, from + pitch);
    planes == 2 ? hn::StoreInterleaved2(first, second, tag, to)
                : hn::StoreInterleaved3(first, second, hn::LoadU(tag, from + 2 * pitch), tag, to);
  }
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (int64_t i = 0; i < pixels; ++i) to[i * planes + plane] = from[plane * pitch + i];
  }
}

inline void split_bytes(const uint8_t* from, uint8_t* to, int64_t pitch, int64_t pixels) {
  const hn::Full128<uint8_t> tag;
  for (; pixels >= 16; pixels -= 16, from += 48, to += 16) {
    hn::Vec<decltype(tag)> planes[3];
    hn::LoadInterleaved3(tag, from, planes[0], planes[1], planes[2]);
    for (int i = 0; i < 3; ++i) hn::StoreU(planes[i], tag, to + i * pitch);
  }
  for (int64_t i = 0; i < 3 * pixels; ++i) to[i % 3 * pitch + i / 3] = from[i];
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
