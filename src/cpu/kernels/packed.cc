#include "cpu/kernels/packed.h"

#include <algorithm>
#include <utility>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/packed.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// Calls `visit(k, i, steps)` for each code k + i below `count` of a block, for one vector of columns.
template <int kBits, class Visit>
HWY_INLINE void for_each_code(const uint32_t* block, int64_t width, int64_t count, const Visit& visit) {
  constexpr int kPerWord = 32 / kBits;
  const Floats zero_point = load(reinterpret_cast<const float*>(block) + width);
  const Int32s mask = hn::Set(kI32, (1 << kBits) - 1);
  const auto* words = reinterpret_cast<const int32_t*>(block) + 2 * width;
  for (int64_t k = 0; k < count; k += kPerWord, words += width) {
    Int32s codes = load_lanes(words);
    const auto next = [&](int64_t i) HWY_ATTR __attribute__((always_inline)) {
      visit(k, i, hn::ConvertTo(kF32, hn::And(codes, mask)) - zero_point);
      codes = hn::ShiftRight<kBits>(codes);
    };
    if (HWY_LIKELY(k + kPerWord <= count)) {
      INGOT_UNROLL
      for (int i = 0; i < kPerWord; ++i) next(i);
    } else {
      for (int64_t i = 0; i < count - k; ++i) next(i);
    }
  }
}

template <int kBits>
HWY_INLINE int64_t block_words(const PackedPanel& panel) {
  return (2 + (panel.block * kBits + 31) / 32) * panel.width;
}

template <int kBits>
void unpack(const PackedPanel& given, float* weights) {
  const PackedPanel panel = given;
  const uint32_t* block = panel.words;
  for (int64_t first = 0; first < panel.depth; first += panel.block, block += block_words<kBits>(panel)) {
    for (int64_t column = 0; column < panel.width; column += kLanes) {
      const Floats scale = load(reinterpret_cast<const float*>(block) + column);
      float* to = weights + first * panel.width + column;
      for_each_code<kBits>(block + column, panel.width, std::min(panel.block, panel.depth - first),
                           [&](int64_t k, int64_t i, Floats steps)
                               HWY_ATTR { store(steps * scale, to + (k + i) * panel.width); });
    }
  }
}

template <int kBits>
void multiply_row(const PackedPanel& given, const float* row, float* sums) {
  const PackedPanel panel = given;
  std::fill_n(sums, panel.width, 0.0F);
  const uint32_t* block = panel.words;
  for (int64_t first = 0; first < panel.depth; first += panel.block, block += block_words<kBits>(panel)) {
    for (int64_t column = 0; column < panel.width; column += kLanes) {
      Floats parts[] = {splat(0), splat(0)};
      for_each_code<kBits>(block + column, panel.width, std::min(panel.block, panel.depth - first),
                           [&](int64_t k, int64_t i, Floats steps) HWY_ATTR {
                             parts[0] = std::exchange(parts[1], hn::MulAdd(splat(row[first + k + i]), steps, parts[0]));
                           });
      store(hn::MulAdd(parts[0] + parts[1], load(reinterpret_cast<const float*>(block) + column), load(sums + column)),
            sums + column);
    }
  }
}

PackedKernels choose_packed(int64_t bits) {
  if (bits == 2) return {unpack<2>, multiply_row<2>};
  return bits == 4 ? PackedKernels{unpack<4>, multiply_row<4>} : PackedKernels{unpack<8>, multiply_row<8>};
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

PackedKernels packed_kernels(Isa isa, int64_t bits) { return INGOT_FOR_ISA(isa, choose_packed)(bits); }

}  // namespace ingot::cpu
#endif
