// The matrix product behind convolutions, dense layers, Winograd and attention.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "cpu/device/topology.h"

namespace ingot::cpu {

struct Clamp {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// Memory that the next call will read. A kernel fetches it bit by bit while it computes.
struct Upcoming {
  const void* data = nullptr;
  int64_t bytes = 0;

  /// One of `count` equal parts.
  Upcoming part(int64_t index, int64_t count) const {
    return {static_cast<const char*>(data) + index * (bytes / count), bytes / count};
  }
};

/// `rows` of a product, from `first` on and `step` apart.
struct RowSpan {
  int64_t first, rows, step;
  int64_t fetched_before, fetched;  ///< Its share of what is upcoming, in rows.

  template <class T>
  void follow(T*& start, int64_t& pitch) const {
    if (start) start += first * pitch;
    pitch *= step;
  }
};

/// c = clamp(a b + bias + addend), for one panel of b. `Word` is float, or int32_t for sums of integers, in which case
/// each word of a and b holds several factors and nothing is clamped. Pitches and depths count words.
template <class Word>
struct Gemm {
  int64_t rows = 0;
  int64_t columns = 0;  ///< At most the kernel's `panel_columns`.

  /// Row i of a is `depth` words from `a + i * a_pitch`. With a `table` it is instead `segments` runs of that length,
  /// and run s starts `a_offset` words after `table[i * a_pitch + s]`.
  const void* a = nullptr;
  int64_t a_pitch = 0;
  int64_t depth = 0;
  const void* const* table = nullptr;
  int64_t segments = 1;
  int64_t a_offset = 0;
  const void* zeros = nullptr;  ///< An entry of the table that needs no multiplying.

  /// [segments * depth, columns rounded up to whole vectors].
  const Word* b = nullptr;
  /// For bounded factors: more rows of b, and for each the word of a that it multiplies, in rising order.
  const Word* extra_b = nullptr;
  std::span<const int32_t> extra_words;

  Word* c = nullptr;
  int64_t c_pitch = 0;
  const Word* bias = nullptr;      ///< Null, or readable for whole vectors.
  const Word* row_bias = nullptr;  ///< In its place, for `float_gemm`.
  const Word* addend = nullptr;    ///< May be null, or c itself.
  int64_t addend_pitch = 0;
  Clamp clamp;

  Upcoming next_a;
  Upcoming next_b;
  /// Null, or where an epilogue will store what it makes of c. It is fetched meanwhile. The pitch counts bytes.
  const std::byte* destination = nullptr;
  int64_t destination_pitch = 0;

  /// Leaves out the other rows. It needs a table. `fetching` is the sum of all the spans' shares.
  void keep(const RowSpan& span, int64_t fetching) {
    rows = span.rows;
    span.follow(table, a_pitch);
    span.follow(c, c_pitch);
    span.follow(addend, addend_pitch);
    span.follow(destination, destination_pitch);
    for (Upcoming* next : {&next_a, &next_b}) {
      if (!next->data) continue;
      *next = {static_cast<const char*>(next->data) + next->bytes * span.fetched_before / fetching,
               next->bytes * span.fetched / fetching};
    }
  }
};

/// Rows of floats that are each `segments` runs of `length`, from `offset` on.
struct Runs {
  int64_t rows;
  const float* input;  ///< Used if there is no table.
  int64_t input_pitch = 0;
  const void* const* table = nullptr;
  int64_t segments = 1;
  int64_t length;
  int64_t offset = 0;

  const float* run(int64_t row, int64_t segment) const {
    return offset + (table ? static_cast<const float*>(table[row * segments + segment]) : input + row * input_pitch);
  }
};

template <class Word>
struct GemmKernel {
  void (*run)(const Gemm<Word>& gemm);
  int64_t lanes;
  int64_t panel_columns;
  int64_t tile_rows;  ///< Of a full panel.
  /// Set for a matrix unit, which takes as long for fewer rows than this, and wants them at even steps.
  int64_t strip_rows = 0;
};

GemmKernel<float> float_gemm(Isa isa);
/// For a few columns, which would leave most lanes of a panel empty. Its vectors run along the depth, so b is
/// [columns, segments * depth]. It takes up to `panel_columns`.
GemmKernel<float> thin_gemm(Isa isa);

/// What a word holds for an instruction set's exact integer product.
enum class IntegerFactors : uint8_t {
  int16_pairs,     ///< Two int16 of a, and two of b.
  unsigned_quads,  ///< Four uint8 of a, and four int8 of b.
  /// The same, for an instruction that sums each two products in 16 bits. Two weights of one sign must add up to 128 at
  /// most, or that would saturate.
  bounded_quads,
  /// With AVX2, the same for weights of about 7 bits, whose products are added up in 16 bits over two words. So the
  /// bound holds for the four weights in the same half of words 2i and 2i + 1.
  bounded_octets,
  /// Like `bounded_quads` for any weights, at one more instruction. A row of b is their magnitudes, and then a row of
  /// masks. The mask makes a byte x of a into the int8 x - 128, or into 127 - x if its weight is negative.
  masked_quads,
  signed_quads,  ///< Four int8 of a, and four of b.
  /// The same in pairs of words: depths are even, and b is [depth / 2, columns, 2].
  signed_octets,
};
constexpr bool are_signed_bytes(IntegerFactors factors) { return factors >= IntegerFactors::signed_quads; }
/// The words that a depth must be a multiple of.
constexpr int64_t words_at_once(IntegerFactors factors) { return factors == IntegerFactors::signed_octets ? 2 : 1; }
IntegerFactors integer_factors(Isa isa);
/// For weights that are too large for `bounded_quads`.
constexpr IntegerFactors unbounded_factors(Isa isa) {
  return isa == Isa::avx2 ? IntegerFactors::masked_quads : IntegerFactors::int16_pairs;
}
/// `factors` are one of the instruction set's, or `int16_pairs`.
GemmKernel<int32_t> integer_gemm(Isa isa, IntegerFactors factors);

}  // namespace ingot::cpu
