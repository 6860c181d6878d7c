// Products on Intel's AMX. They read the same panels as the vector kernels.
#include "cpu/kernels/bf16.h"
#include "cpu/kernels/matrix_units.h"
#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/amx.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/codes-inl.h"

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

/// For what is too large for the first-level cache, and would only push the other factor out of it.
template <int kTile, class Word>
HWY_INLINE void stream_tile(const Word* from, int64_t pitch) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(kTile) : "memory");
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

/// Fetches an `Upcoming` range over some steps, in a few cache lines each.
class Fetcher {
 public:
  Fetcher(const Upcoming& upcoming, int64_t steps, int64_t most_lines)
      : lines_(std::min(most_lines, (upcoming.bytes + 64 * steps - 1) / (64 * steps))),
        ahead_(upcoming, nullptr, steps * lines_) {}

  HWY_INLINE void step() {
    for (int64_t i = 0; i < lines_; ++i) ahead_.advance();
  }

 private:
  int64_t lines_;
  Lookahead ahead_;
};

/// Takes one panel in strips of 32 rows. A tile's rows are whole, so the last words of each are copied first. The
/// vector units finish a strip while the tiles multiply the next. `Codes` is void, or the `CodesProduct` that does so.
template <class Word, class Codes = void>
class TiledPanel {
 public:
  explicit TiledPanel(const Gemm<Word>& gemm)
      : gemm_(gemm),
        width_((gemm.columns + kSide - 1) / kSide * kSide),
        whole_(gemm.depth / kSide * kSide),
        rows_per_step_((kTileStripRows / kRowsAtOnce + strip_steps() - 1) / strip_steps() * kRowsAtOnce),
        next_a_(gemm.next_a, steps(), 4),
        next_b_(gemm.next_b, steps(), 16) {
    if (whole_ == gemm.depth) return;
    std::fill(std::copy(gemm.b + whole_ * width_, gemm.b + gemm.depth * width_, last_of_b_),
              last_of_b_ + kSide * width_, 0);
  }

  void run() {
    // Tiles can start from the bias or the addend, and go straight to the result.
    const bool needs_finishing = kMakesCodes || gemm_.columns != width_ || (gemm_.bias && gemm_.addend) ||
                                 gemm_.clamp.low != Clamp().low || gemm_.clamp.high != Clamp().high;
    for (int64_t top = 0; top < gemm_.rows; top += kTileStripRows) {
      const int64_t rows = std::min(kTileStripRows, gemm_.rows - top);
      if (top == 0 || rows < kTileStripRows) shape_tiles(rows);
      Strip strip{rows,
                  static_cast<const Word*>(gemm_.a) + top * gemm_.a_pitch,
                  gemm_.bias ? gemm_.bias : kZeros,
                  0,
                  sums_of(top),
                  kWidest};
      for (int64_t row = 0; whole_ < gemm_.depth && row < rows; ++row)
        store_lanes(load_lanes(strip.a + row * gemm_.a_pitch + whole_, gemm_.depth - whole_), last_of_a_[row]);
      if (!needs_finishing) {
        strip.to = gemm_.c + top * gemm_.c_pitch;
        strip.to_pitch = gemm_.c_pitch;
        if (gemm_.addend) strip.from = gemm_.addend + top * gemm_.addend_pitch;
        if (gemm_.addend) strip.from_pitch = gemm_.addend_pitch;
      }
      if constexpr (kMakesCodes) {
        for (int64_t row = top; row < top + rows; ++row) Codes::template fetch<1>(gemm_, row);
      }
      multiply(strip);
      if (needs_finishing) multiplied_ = top + rows;
    }
    finish_rows(kTileStripRows);
    // Other code on this thread may shape the tiles its own way, and a switch of threads need not save them.
    asm volatile("tilerelease");
  }

 private:
  static constexpr int64_t kWidest = kPanelVectors * kLanes;
  alignas(64) static constexpr Word kZeros[kWidest] = {};
  static constexpr bool kMakesCodes = !std::is_void_v<Codes>;
  static constexpr int kRowsAtOnce = kMakesCodes ? 4 : 1;
  /// Of b, on Sapphire Rapids.
  static constexpr int64_t kMostCachedWords = 2048;

  struct Strip {
    int64_t rows;
    const Word* a;
    const Word* from;  ///< What its sums start as.
    int64_t from_pitch;
    Word* to;
    int64_t to_pitch;
  };

  /// A step multiplies two tiles by two.
  int64_t strip_steps() const { return (width_ + 31) / 32 * ((gemm_.depth + kSide - 1) / kSide); }
  int64_t steps() const { return (gemm_.rows + 31) / 32 * strip_steps(); }
  Word* sums_of(int64_t row) { return sums_[static_cast<uint64_t>(row) % (2 * kTileStripRows)]; }

  void multiply(const Strip& strip) {
    for (int64_t left = 0; left < width_; left += 2 * kSide) {
      const bool is_wide = left + kSide < width_;
      const auto part =
          strip.rows > kSide
              ? (is_wide ? &TiledPanel::multiply_part<true, true> : &TiledPanel::multiply_part<true, false>)
              : (is_wide ? &TiledPanel::multiply_part<false, true> : &TiledPanel::multiply_part<false, false>);
      (this->*part)(strip, left);
    }
  }

  template <bool kTall, bool kWide>
  void multiply_part(const Strip& strip, int64_t left) {
    const Word* from = strip.from + left;
    load_tile<0>(from, strip.from_pitch);
    if (kWide) load_tile<1>(from + kSide, strip.from_pitch);
    if (kTall) load_tile<2>(from + kSide * strip.from_pitch, strip.from_pitch);
    if (kTall && kWide) load_tile<3>(from + kSide * strip.from_pitch + kSide, strip.from_pitch);

    const int64_t width = width_;
    const bool streams = gemm_.depth * width > kMostCachedWords;
    Fetcher next_a = next_a_;
    Fetcher next_b = next_b_;
    for (int64_t k = 0; k < gemm_.depth; k += kSide) {
      const Word* a = k < whole_ ? strip.a + k : last_of_a_[0];
      const int64_t pitch = k < whole_ ? gemm_.a_pitch : kSide;
      const Word* b = (k < whole_ ? gemm_.b + k * width : last_of_b_) + left;
      load_tile<kFirstOfA>(a, pitch);
      streams ? stream_tile<kFirstOfB>(b, width) : load_tile<kFirstOfB>(b, width);
      multiply_tiles<Word, 0, 0>();
      if (kWide) streams ? stream_tile<kFirstOfB + 1>(b + kSide, width) : load_tile<kFirstOfB + 1>(b + kSide, width);
      if (kWide) multiply_tiles<Word, 0, 1>();
      if (kTall) load_tile<kFirstOfA + 1>(a + kSide * pitch, pitch);
      if (kTall) multiply_tiles<Word, 1, 0>();
      if (kTall && kWide) multiply_tiles<Word, 1, 1>();
      next_a.step();
      next_b.step();
      if (finished_ < multiplied_) finish_rows(rows_per_step_);
    }
    next_a_ = next_a;
    next_b_ = next_b;

    Word* to = strip.to + left;
    store_tile<0>(to, strip.to_pitch);
    if (kWide) store_tile<1>(to + kSide, strip.to_pitch);
    if (kTall) store_tile<2>(to + kSide * strip.to_pitch, strip.to_pitch);
    if (kTall && kWide) store_tile<3>(to + kSide * strip.to_pitch + kSide, strip.to_pitch);
  }

  HWY_NOINLINE void finish_rows(int64_t most) {
    const int64_t end = std::min(finished_ + most, multiplied_);
    int64_t row = std::exchange(finished_, end);
    for (; row + kRowsAtOnce <= end; row += kRowsAtOnce) finish<kRowsAtOnce>(row);
    for (; kRowsAtOnce > 1 && row < end; ++row) finish<1>(row);
  }

  template <int kRows, int kVectors = kPanelVectors>
  HWY_INLINE void finish(int64_t row) {
    if constexpr (kVectors > 1 && !kMakesCodes) {
      if (width_ < kVectors * kLanes) return finish<kRows, kVectors - 1>(row);
    }
    hn::Vec<hn::ScalableTag<Word>> vectors[kRows][kVectors];
    INGOT_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      vectors[i / kVectors][i % kVectors] = load_lanes(sums_of(row) + i / kVectors * kWidest + i % kVectors * kLanes);
    if constexpr (kMakesCodes) {
      Codes::finish(gemm_, row, vectors);
    } else {
      finish_tile(
          gemm_, [row](int i) { return row + i; }, vectors);
    }
  }

  alignas(64) Word sums_[2 * kTileStripRows][kWidest];
  alignas(64) Word last_of_a_[2 * kSide][kSide];
  alignas(64) Word last_of_b_[kSide * kWidest];
  const Gemm<Word>& gemm_;
  int64_t width_, whole_, rows_per_step_;
  int64_t finished_ = 0, multiplied_ = 0;  ///< Rows.
  Fetcher next_a_, next_b_;
};

template <class Word>
bool pays_for_tiles(const Gemm<Word>& gemm) {
  // Shaping and releasing the tiles takes as long as a few hundred products of vectors.
  constexpr int64_t kLeastProducts = 1024;
  return !gemm.table && gemm.rows >= 4 && gemm.depth >= kSide / 2 &&
         gemm.rows * gemm.depth * gemm.columns >= kLeastProducts * kLanes;
}

template <class Word>
void multiply_in_tiles(const Gemm<Word>& gemm, void (*in_vectors)(const Gemm<Word>&)) {
  pays_for_tiles(gemm) ? TiledPanel<Word>(gemm).run() : in_vectors(gemm);
}

void make_codes_in_tiles(const CodesGemm& gemm, CodesKernel in_vectors) {
  if (!pays_for_tiles(gemm)) return in_vectors(gemm);
  gemm.residual ? TiledPanel<int32_t, CodesProduct<true>>(gemm).run()
                : TiledPanel<int32_t, CodesProduct<false>>(gemm).run();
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

void multiply_to_codes_in_tiles(const CodesGemm& gemm) {
  N_AVX3::make_codes_in_tiles(gemm, codes_gemm(Isa::avx512_vnni));
}

void multiply_bf16_in_tiles(const Gemm<float>& gemm) {
  N_AVX3::multiply_in_tiles(gemm, bf16_kernels(Isa::avx512_bf16).gemm.run);
}

}  // namespace ingot::cpu
#endif
