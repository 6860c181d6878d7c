// Products on Intel's AMX. They read the same panels as the vector kernels.
#include "cpu/kernels/bf16.h"
#include "cpu/kernels/matrix_units.h"
#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/amx.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/gemm-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// A tile register holds 16 rows of 16 words. Four hold sums, two by two, and two each hold a and b.
constexpr int64_t kSide = 16;
constexpr int kFirstOfA = 4;
constexpr int kFirstOfB = 6;

/// For a strip of up to 32 rows.
void shape_tiles(int64_t rows) {
  struct alignas(64) {
    uint8_t palette = 1;
    uint8_t reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {};
  } shapes;
  const auto upper = static_cast<uint8_t>(std::min(rows, kSide));
  const auto lower = static_cast<uint8_t>(std::max<int64_t>(rows - kSide, 1));
  std::ranges::copy(std::array<uint8_t, 8>{upper, upper, lower, lower, upper, lower, kSide, kSide}, shapes.rows);
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

template <int kTile, class Word>
HWY_INLINE void load_tile(const Word* from, int64_t pitch) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(kTile) : "memory");
}

template <int kTile, class Word>
HWY_INLINE void store_tile(Word* to, int64_t pitch) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(pitch), "i"(kTile) : "memory");
}

template <class Word, int kRow, int kColumn>
HWY_INLINE void multiply_tiles() {
  constexpr int kSums = 2 * kRow + kColumn;
  if constexpr (std::is_same_v<Word, float>) {
    asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2"
                 :
                 : "i"(kFirstOfB + kColumn), "i"(kFirstOfA + kRow), "i"(kSums));
  } else {
    asm volatile("tdpbusd %%tmm%c0, %%tmm%c1, %%tmm%c2"
                 :
                 : "i"(kFirstOfB + kColumn), "i"(kFirstOfA + kRow), "i"(kSums));
  }
}

/// Takes one panel in strips of 32 rows. A tile's rows lie at even steps and are whole, so rows that a table lists, and
/// the last words of any, are copied first.
template <class Word>
class TiledPanel {
 public:
  explicit TiledPanel(const Gemm<Word>& gemm)
      : gemm_(gemm),
        width_((gemm.columns + kSide - 1) / kSide * kSide),
        depth_(gemm.segments * gemm.depth),
        whole_(depth_ / kSide * kSide),
        next_a_(gemm.next_a, gemm.b, steps() * kFetchesOfA),
        next_b_(gemm.next_b, gemm.b, steps() * kFetchesOfB) {
    if (whole_ == depth_) return;
    std::fill(std::copy(gemm.b + whole_ * width_, gemm.b + depth_ * width_, last_of_b_), last_of_b_ + kSide * width_,
              0);
  }

  void run() {
    for (int64_t top = 0; top < gemm_.rows; top += 2 * kSide) {
      const int64_t rows = std::min(2 * kSide, gemm_.rows - top);
      if (top == 0 || rows < 2 * kSide) shape_tiles(rows);
      int64_t done = gemm_.table ? 0 : whole_;
      if (done > 0) add(rows, static_cast<const Word*>(gemm_.a) + top * gemm_.a_pitch, gemm_.a_pitch, 0, done);
      for (; done < depth_; done += kCopiedWords) {
        const int64_t end = std::min(done + kCopiedWords, depth_);
        for (int64_t row = 0; row < rows; ++row) copy_row(top + row, done, end, copied_[row]);
        add(rows, copied_[0], kCopiedPitch, done, end);
      }
      for (int64_t row = 0; row < rows; ++row) finish_row(top + row, sums_[row]);
    }
    // Other code on this thread may shape the tiles its own way, and a switch of threads need not save them.
    asm volatile("tilerelease");
  }

 private:
  static constexpr int64_t kWidest = kPanelVectors * kLanes;
  static constexpr int64_t kCopiedWords = 128;
  static constexpr int64_t kCopiedPitch = kCopiedWords + kSide;
  /// Cache lines, in each step of two tiles by two.
  static constexpr int kFetchesOfA = 4;
  static constexpr int kFetchesOfB = 16;

  int64_t steps() const { return (gemm_.rows + 31) / 32 * ((width_ + 31) / 32) * ((depth_ + kSide - 1) / kSide); }

  /// The words from `first` to `end`, and zeros up to a whole tile.
  void copy_row(int64_t row, int64_t first, int64_t end, Word* to) const {
    for (int64_t segment = first / gemm_.depth; first < end; ++segment) {
      const Word* from = gemm_.table
                             ? static_cast<const Word*>(gemm_.table[row * gemm_.a_pitch + segment]) + gemm_.a_offset
                             : static_cast<const Word*>(gemm_.a) + row * gemm_.a_pitch;
      from += first - segment * gemm_.depth;
      const int64_t count = std::min(end, (segment + 1) * gemm_.depth) - first;
      for (int64_t i = 0; i < count; i += kLanes) store_lanes(load_lanes(from + i, count - i), to + i);
      first += count;
      to += count;
    }
    store_lanes(hn::Zero(hn::ScalableTag<Word>()), to);
  }

  /// Adds the words from `first` to `end` to a strip's sums. `a` starts at the first of them.
  void add(int64_t rows, const Word* a, int64_t pitch, int64_t first, int64_t end) {
    for (int64_t left = 0; left < width_; left += 2 * kSide) {
      const bool is_wide = left + kSide < width_;
      const auto part = rows > kSide
                            ? (is_wide ? &TiledPanel::add_part<true, true> : &TiledPanel::add_part<true, false>)
                            : (is_wide ? &TiledPanel::add_part<false, true> : &TiledPanel::add_part<false, false>);
      (this->*part)(left, a, pitch, first, end);
    }
  }

  template <bool kTall, bool kWide>
  void add_part(int64_t left, const Word* a, int64_t pitch, int64_t first, int64_t end) {
    alignas(64) static constexpr Word kZeros[kWidest] = {};
    const Word* start = (first > 0 ? sums_[0] : gemm_.bias ? gemm_.bias : kZeros) + left;
    const int64_t start_pitch = first > 0 ? kWidest : 0;
    load_tile<0>(start, start_pitch);
    if (kWide) load_tile<1>(start + kSide, start_pitch);
    if (kTall) load_tile<2>(start + kSide * start_pitch, start_pitch);
    if (kTall && kWide) load_tile<3>(start + kSide * start_pitch + kSide, start_pitch);

    const int64_t width = width_;
    Lookahead next_a = next_a_;
    Lookahead next_b = next_b_;
    for (int64_t k = first; k < end; k += kSide, a += kSide) {
      const Word* b = (k < whole_ ? gemm_.b + k * width : last_of_b_) + left;
      load_tile<kFirstOfA>(a, pitch);
      load_tile<kFirstOfB>(b, width);
      multiply_tiles<Word, 0, 0>();
      if (kWide) load_tile<kFirstOfB + 1>(b + kSide, width);
      if (kWide) multiply_tiles<Word, 0, 1>();
      if (kTall) load_tile<kFirstOfA + 1>(a + kSide * pitch, pitch);
      if (kTall) multiply_tiles<Word, 1, 0>();
      if (kTall && kWide) multiply_tiles<Word, 1, 1>();
      for (int i = 0; i < kFetchesOfA && next_a.step > 0; ++i) next_a.advance();
      for (int i = 0; i < kFetchesOfB && next_b.step > 0; ++i) next_b.advance();
    }
    next_a_ = next_a;
    next_b_ = next_b;

    store_tile<0>(&sums_[0][left], kWidest);
    if (kWide) store_tile<1>(&sums_[0][left + kSide], kWidest);
    if (kTall) store_tile<2>(&sums_[kSide][left], kWidest);
    if (kTall && kWide) store_tile<3>(&sums_[kSide][left + kSide], kWidest);
  }

  template <int kVectors = kPanelVectors>
  HWY_INLINE void finish_row(int64_t row, const Word* sums) const {
    if constexpr (kVectors > 1) {
      if (width_ < kVectors * kLanes) return finish_row<kVectors - 1>(row, sums);
    }
    hn::Vec<hn::ScalableTag<Word>> vectors[1][kVectors];
    INGOT_UNROLL
    for (int v = 0; v < kVectors; ++v) vectors[0][v] = load_lanes(sums + v * kLanes);
    finish_tile(
        gemm_, [row](int) { return row; }, vectors);
  }

  alignas(64) Word sums_[2 * kSide][kWidest];
  alignas(64) Word copied_[2 * kSide][kCopiedPitch];
  alignas(64) Word last_of_b_[kSide * kWidest];
  const Gemm<Word>& gemm_;
  int64_t width_, depth_, whole_;
  Lookahead next_a_, next_b_;
};

template <class Word>
void multiply_in_tiles(const Gemm<Word>& gemm, void (*in_vectors)(const Gemm<Word>&)) {
  // Shaping and releasing the tiles takes as long as a few hundred products of vectors.
  constexpr int64_t kLeastProducts = 1024;
  const int64_t depth = gemm.segments * gemm.depth;
  if (gemm.rows < 4 || depth < kSide / 2 || gemm.rows * depth * gemm.columns < kLeastProducts * kLanes)
    return in_vectors(gemm);
  TiledPanel<Word>(gemm).run();
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE && HWY_ARCH_X86
namespace ingot::cpu {

void multiply_bytes_in_tiles(const Gemm<int32_t>& gemm) {
  N_AVX3::multiply_in_tiles(gemm, integer_gemm(Isa::avx512_vnni, IntegerFactors::unsigned_quads).run);
}

void multiply_bf16_in_tiles(const Gemm<float>& gemm) {
  N_AVX3::multiply_in_tiles(gemm, bf16_kernels(Isa::avx512_bf16).gemm.run);
}

}  // namespace ingot::cpu
#endif
