// What surrounds an integer matrix product: bringing its left factor into form, and requantising its sums.
#pragma once

#include <optional>

#include "cpu/kernels/gemm.h"
#include "cpu/kernels/interpreter.h"
#include "cpu/kernels/shortcuts.h"

namespace ingot::cpu {

struct Affine {
  float scale = 1;
  float zero_point = 0;
};

/// The function of a sum that a layer has in place of a clamp.
enum class Activation : uint8_t { clamp, silu, hard_swish, gelu };

/// Whether a quotient by it can come from its reciprocal.
inline bool is_usable_step(float step) { return step > 1e-18F && step < 1e18F; }

/// A Quantize and the Dequantize that undoes it.
struct Rounding {
  Clamp clamp;  ///< Tight enough that quantisation cannot saturate.
  float step, reciprocal;
};

/// quantize(clamp(round(sum * scale + bias) + dequantize(addend))), each operation rounded to float32 as the reference
/// does.
struct Requantization {
  const float* scale;  ///< Per column, readable for whole vectors.
  const float* bias;
  Affine bytes;                      ///< Dequantises a "sum" of 8 bits, which then takes no other scale or bias.
  std::optional<Rounding> rounding;  ///< Only with an addend.
  Affine addend;
  Clamp clamp;  ///< Tight enough that quantisation cannot saturate. Even without it, the steps fit an int32.
  Affine result;
  float reciprocal;         ///< Of the result's scale.
  int32_t lowest, highest;  ///< The ends of the clamp, quantised.
  bool signed_addend, signed_result;

  // Only for `IntegerKernels::activate`, whose clamp is the layer's own, and which has no addend.
  Affine gate;  ///< The slope and offset inside a hard swish.
  const float*
      factors;  ///< Null, or per column what takes the activation's result to steps, in place of `result.scale`.
};

/// `addend` is at the block's first element.
using RequantizeKernel = void (*)(const Requantization& requantization, const Block& block, const void* addend,
                                  int64_t addend_pitch);

/// clamp((sum + offset) * scale + bias + addend) in float32, as dynamic quantisation has it after a product.
struct Rescaling {
  /// At the block's first column.
  struct Columns {
    const float* data;
    bool varies;
  } offset, scale, bias;
  const float* addend;  ///< Null, or at the block's first element.
  int64_t addend_pitch;
  Clamp clamp;
};

/// A product of `unsigned_quads` over a whole panel, whose sums become 8-bit codes. It has no `c` and no `addend`.
struct CodesGemm : Gemm<int32_t> {
  const Requantization* how = nullptr;
  const Shortcuts* shortcuts = nullptr;
  int64_t column = 0;
  uint8_t* codes = nullptr;
  int64_t codes_pitch = 0;
  const uint8_t* residual = nullptr;  ///< The requantisation's addend. It may be null, or `codes`.
  int64_t residual_pitch = 0;

  void keep(const RowSpan& span, int64_t fetching) {
    Gemm::keep(span, fetching);
    span.follow(codes, codes_pitch);
    span.follow(residual, residual_pitch);
  }
};
using CodesKernel = void (*)(const CodesGemm& gemm);
/// Null without AVX-512 VNNI.
CodesKernel codes_gemm(Isa isa);

/// Gathers each row's runs of bytes into one, with `flip` XORed into each byte. To widen, each then becomes an int16
/// with `zero_point` subtracted. Pitches count bytes. Up to 64 bytes after a row may be overwritten.
struct Staging {
  int64_t rows;
  const uint8_t* input;  ///< Used if there is no table.
  int64_t input_pitch;
  const void* const* table;
  int64_t segments, length, offset;
  uintptr_t readable_begin, readable_end;  ///< Memory that nothing writes meanwhile.
  uint8_t flip;
  int16_t zero_point;
  void* output;
  int64_t output_pitch;
};

struct IntegerKernels {
  void (*stage_bytes)(const Staging& staging);
  void (*stage_widened)(const Staging& staging);
  /// The sum of each row's `length` bytes, which are int8 if `is_signed`.
  void (*sum_rows)(const uint8_t* input, int64_t pitch, int64_t rows, int64_t length, bool is_signed, int32_t* sums);
  /// `output[i * pitch + j] = row_factors[i] * column_factors[j]`, in whole vectors.
  void (*outer_product)(const int32_t* row_factors, int64_t rows, const int32_t* column_factors, int64_t columns,
                        int32_t* output, int64_t pitch);
  /// Sums are int32, float32 or 8-bit, an addend is 8-bit, and the result is 8-bit or float32.
  RequantizeKernel (*requantize)(DType sums, std::optional<DType> addend, DType result);
  /// For sums of int32 or float32.
  RequantizeKernel (*activate)(DType sums, Activation activation, DType result);
  /// For sums of int32.
  void (*rescale)(const Rescaling& how, const Block& block);
  /// `table` has 256 entries, and is aligned to 16 bytes. `to` may be `from`.
  void (*look_up)(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count);
};

const IntegerKernels& integer_kernels(Isa isa);

}  // namespace ingot::cpu
