// The register tile of every matrix product. Included once per target.
#if defined(INGOT_CPU_GEMM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_GEMM_INL
#undef INGOT_CPU_GEMM_INL
#else
#define INGOT_CPU_GEMM_INL
#endif

#include <array>
#include <utility>

#include "cpu/kernels/gemm.h"
#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// A tile's sums, one row of b and one broadcast word of a must fit in registers, and each row of a takes a pointer.
inline constexpr int kPanelVectors = kRegisters / 8;
/// A product that needs more registers says how many rows are left.
template <class Product>
constexpr int tile_rows(int vectors) {
  if constexpr (requires { Product::kRows; }) return vectors == kPanelVectors ? Product::kRows : 8;
  return vectors == kPanelVectors ? 6 : 8;
}

/// Keeps a running address as it is written. Otherwise the compiler works each out ahead by multiplying, and spills
/// them all, which takes as long as a shallow tile's products.
template <class Address>
HWY_INLINE Address stepped(Address address) {
  asm volatile("" : "+r"(address));
  return address;
}

/// Walks over an `Upcoming` range, one step per turn of the innermost loop.
struct Lookahead {
  uintptr_t address;
  uintptr_t step;

  Lookahead(const Upcoming& upcoming, const void* fallback, int64_t turns)
      : address(reinterpret_cast<uintptr_t>(upcoming.data ? upcoming.data : fallback)),
        step(upcoming.bytes > 0 ? std::min<int64_t>(64, upcoming.bytes / std::max<int64_t>(turns, 1) + 1) : 0) {}

  HWY_INLINE void advance() {
    prefetch_to_l2(address);
    address += step;
  }
};

/// Adds the addend, clamps and stores. `places` is the tile's first row of c, or a function that gives each of them.
template <class Word, class Places, class Vector, int kRows, int kVectors>
HWY_INLINE void finish_tile(const Gemm<Word>& gemm, const Places& places, Vector (&sums)[kRows][kVectors]) {
  const int64_t last_lanes = gemm.columns - (kVectors - 1) * kLanes;
  const auto row_at = [&](auto* start, auto* previous, int64_t pitch, int i) {
    if constexpr (std::is_integral_v<Places>) {
      return i == 0 ? start + places * pitch : stepped(previous + pitch);
    } else {
      return start + places(i) * pitch;
    }
  };
  if (const Word* addend = gemm.addend) {
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      addend = row_at(gemm.addend, addend, gemm.addend_pitch, i);
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[i][v] += load_lanes(addend + v * kLanes, v == kVectors - 1 ? last_lanes : kLanes);
    }
  }
  if constexpr (std::is_same_v<Word, float>) {
    if (gemm.clamp.low != Clamp().low) {
      INGOT_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i / kVectors][i % kVectors] = at_least(sums[i / kVectors][i % kVectors], splat(gemm.clamp.low));
      }
    }
    if (gemm.clamp.high != Clamp().high) {
      INGOT_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i / kVectors][i % kVectors] = at_most(sums[i / kVectors][i % kVectors], splat(gemm.clamp.high));
      }
    }
  }
  const int64_t pitch = gemm.c_pitch;
  Word* const start = gemm.c;
  Word* c = start;
  INGOT_UNROLL
  for (int i = 0; i < kRows; ++i) {
    c = row_at(start, c, pitch, i);
    INGOT_UNROLL
    for (int v = 0; v < kVectors; ++v) store_lanes(sums[i][v], c + v * kLanes, v == kVectors - 1 ? last_lanes : kLanes);
  }
}

/// `Product` gives the type `Word`, and `multiply_add(a, b, sum)` on vectors of them. One whose results do not go to c
/// also has `fetch` and `finish`, for the start and the end of a tile.
template <class Product, int kVectors>
struct GemmPanel {
  using Word = typename Product::Word;
  using Tag = hn::ScalableTag<Word>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t kWidth = kVectors * kLanes;
  static constexpr bool kHasMasks = requires { Product::kHasMasks; };
  /// From one row of b to the next.
  static constexpr int64_t kPitch = kHasMasks ? 2 * kWidth : kWidth;
  static constexpr bool kStoresSums = !requires { Product::template fetch<1>; };
  /// Words of depth per turn: narrow tiles need several to hide the loop's own instructions.
  static constexpr int kUnroll = kLanes == 16 && kVectors > 2 ? 1 : 2;

  template <int kRows>
  static HWY_INLINE void accumulate(const char* const (&a)[kRows], int64_t k, const Word* b,
                                    Vector (&sums)[kRows][kVectors]) {
    Vector factors[kVectors];
    INGOT_UNROLL
    for (int v = 0; v < kVectors; ++v) factors[v] = hn::LoadU(Tag(), b + v * kLanes);
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      Word word;
      std::memcpy(&word, a[i] + k * sizeof(Word), sizeof(Word));
      const Vector broadcast = hn::Set(Tag(), word);
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kHasMasks) {
          sums[i][v] = Product::multiply_add(broadcast, factors[v], b + kWidth + v * kLanes, sums[i][v]);
        } else {
          sums[i][v] = Product::multiply_add(broadcast, factors[v], sums[i][v]);
        }
      }
    }
  }

  /// So few sums would each wait for their own last product, so several sets of them take turns. Returns the depth
  /// done.
  template <int kRows>
  static HWY_INLINE int64_t accumulate_apart(const char* const (&a)[kRows], int64_t depth, const Word*& b,
                                             Vector (&sums)[kRows][kVectors], Lookahead& next_b) {
    constexpr int kSets = kRows * kVectors <= 2 ? 4 : 2;
    Vector others[kSets - 1][kRows][kVectors];
    INGOT_UNROLL
    for (int i = 0; i < (kSets - 1) * kRows * kVectors; ++i)
      others[i / kVectors / kRows][i / kVectors % kRows][i % kVectors] = hn::Zero(Tag());
    int64_t k = 0;
    for (; k + kSets <= depth; k += kSets, b += kSets * kPitch) {
      INGOT_UNROLL
      for (int set = 0; set < kSets; ++set) {
        if (set % kUnroll == 0) next_b.advance();
        accumulate<kRows>(a, k + set, b + set * kPitch, set == 0 ? sums : others[set - 1]);
      }
    }
    INGOT_UNROLL
    for (int i = 0; i < (kSets - 1) * kRows * kVectors; ++i)
      sums[i / kVectors % kRows][i % kVectors] += others[i / kVectors / kRows][i / kVectors % kRows][i % kVectors];
    return k;
  }

  template <int kRows>
  static HWY_INLINE bool are_all(const char* const (&a)[kRows], const char* zeros) {
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if (HWY_LIKELY(a[i] != zeros)) return false;
    }
    return true;
  }

  template <int kRows, int64_t kWrittenBytes = 0>
  static HWY_INLINE void prefetch_tile(const auto* tile, int64_t pitch) {
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i, tile += pitch) {
      INGOT_UNROLL
      for (int64_t byte = 0; byte < kWidth * 4; byte += 64)
        byte < kWrittenBytes ? prefetch_to_write(tile, byte) : prefetch(tile, byte);
    }
  }

  template <int kRows>
  static HWY_INLINE void fetch_results(const Gemm<Word>& gemm, int64_t row) {
    if constexpr (kStoresSums) {
      prefetch_tile<kRows, kWidth * 4>(gemm.c + row * gemm.c_pitch, gemm.c_pitch);
      // Zen 3 is about 1% quicker without.
      if (HWY_TARGET != HWY_AVX2 && gemm.addend && gemm.addend != gemm.c)
        prefetch_tile<kRows>(gemm.addend + row * gemm.addend_pitch, gemm.addend_pitch);
      // Sums of integers may become bytes, and the lines past those may be another thread's.
      constexpr int64_t kLeastBytes = std::is_same_v<Word, float> ? kWidth * 4 : kWidth;
      if (gemm.destination)
        prefetch_tile<kRows, kLeastBytes>(gemm.destination + row * gemm.destination_pitch, gemm.destination_pitch);
    } else {
      Product::template fetch<kRows>(gemm, row);
    }
  }

  /// `count` tiles of `kRows` rows, from `row` on.
  template <int kRows>
  static HWY_NOINLINE void tiles(const Gemm<Word>& gemm, int64_t row, int64_t count, Lookahead (&lookaheads)[2]) {
    Lookahead next_a = lookaheads[0];
    Lookahead next_b = lookaheads[1];
    const int64_t depth = gemm.depth;
    const char* const zeros = gemm.zeros ? static_cast<const char*>(gemm.zeros) + gemm.a_offset * 4 : nullptr;
    for (; count > 0; --count, row += kRows) {
      Vector sums[kRows][kVectors];
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vector bias = gemm.bias ? hn::LoadU(Tag(), gemm.bias + v * kLanes) : hn::Zero(Tag());
        INGOT_UNROLL
        for (int i = 0; i < kRows; ++i) sums[i][v] = bias;
      }
      if (kStoresSums && gemm.row_bias) {
        INGOT_UNROLL
        for (int at = 0; at < kRows * kVectors; ++at)
          sums[at / kVectors][at % kVectors] = hn::Set(Tag(), gemm.row_bias[row + at / kVectors]);
      }
      fetch_results<kRows>(gemm, row);
      const Word* b = gemm.b;
      [[maybe_unused]] size_t extra = 0;
      int64_t segment = 0;
      do {
        const char* a[kRows];
        if (gemm.table) {
          const void* const* entry = gemm.table + row * gemm.a_pitch + segment;
          INGOT_UNROLL
          for (int i = 0; i < kRows; ++i) {
            if (i > 0) entry = stepped(entry + gemm.a_pitch);
            a[i] = static_cast<const char*>(*entry) + gemm.a_offset * 4;
          }
        } else {
          a[0] = static_cast<const char*>(gemm.a) + row * gemm.a_pitch * 4;
          INGOT_UNROLL
          for (int i = 1; i < kRows; ++i) a[i] = stepped(a[i - 1] + gemm.a_pitch * 4);
        }
        int64_t k = 0;
        if (are_all(a, zeros)) {
          k = depth;
          b += depth * kPitch;
        } else if constexpr (kRows * kVectors <= 4) {
          k = accumulate_apart<kRows>(a, depth, b, sums, next_b);
        }
        for (; k + kUnroll <= depth; k = stepped(k + kUnroll), b = stepped(b + kUnroll * kPitch)) {
          next_a.advance();
          next_b.advance();
          next_a.address = stepped(next_a.address);
          next_b.address = stepped(next_b.address);
          if constexpr (requires { Product::kJoinsWords; }) {
            static_assert(kUnroll == 2);
            Product::accumulate_two(a, k, b, sums);
          } else {
            INGOT_UNROLL
            for (int u = 0; u < kUnroll; ++u) accumulate<kRows>(a, k + u, b + u * kPitch, sums);
          }
        }
        if (kUnroll > 1 && k < depth) {
          accumulate<kRows>(a, k, b, sums);
          b += kPitch;
        }
        if constexpr (requires { Product::kTakesExtras; }) {
          for (; extra < gemm.extra_words.size() && gemm.extra_words[extra] < (segment + 1) * depth; ++extra)
            accumulate<kRows>(a, gemm.extra_words[extra] - segment * depth, gemm.extra_b + extra * kWidth, sums);
        }
      } while (++segment < gemm.segments);
      if constexpr (kStoresSums) {
        finish_tile(gemm, row, sums);
      } else {
        Product::finish(gemm, row, sums);
      }
    }
    lookaheads[0] = next_a;
    lookaheads[1] = next_b;
  }

  template <size_t... kLess>
  static constexpr auto tile_functions(std::index_sequence<kLess...>) {
    return std::array{&tiles<kLess + 1>...};
  }

  static void run(const Gemm<Word>& gemm) {
    constexpr int kMostRows = tile_rows<Product>(kVectors);
    static constexpr auto kTiles = tile_functions(std::make_index_sequence<kMostRows>());
    // Rows are spread evenly, since a short last tile would leave the arithmetic units waiting.
    const int64_t count = (gemm.rows + kMostRows - 1) / kMostRows;
    const int64_t rows = gemm.rows / count;
    const int64_t longer = gemm.rows % count;
    const int64_t turns = count * gemm.segments * (gemm.depth / kUnroll);
    Lookahead lookaheads[2] = {{gemm.next_a, gemm.b, turns}, {gemm.next_b, gemm.b, turns}};
    if (longer > 0) kTiles[rows](gemm, 0, longer, lookaheads);
    kTiles[rows - 1](gemm, longer * (rows + 1), count - longer, lookaheads);
  }
};

template <class Product, int kVectors = kPanelVectors>
void multiply_panel(const Gemm<typename Product::Word>& gemm) {
  if constexpr (kVectors > 1) {
    if (gemm.columns <= (kVectors - 1) * kLanes) return multiply_panel<Product, kVectors - 1>(gemm);
  }
  GemmPanel<Product, kVectors>::run(gemm);
}

template <class Product>
inline constexpr GemmKernel<typename Product::Word> kGemmKernel = {
    multiply_panel<Product>, kLanes, kPanelVectors* kLanes, tile_rows<Product>(kPanelVectors)};

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
