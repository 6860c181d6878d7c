// Splits a layer's expression into the stages that its kernel applies in registers, and a rest for the interpreter.
#pragma once

#include <optional>

#include "cpu/kernels/gemm.h"
#include "cpu/kernels/integer.h"
#include "cpu/steps/program.h"

namespace ingot::cpu {

/// The stages that a kernel has, beside bias and clamp.
enum class Stages : uint8_t {
  none,  ///< Not even those.
  bias_and_clamp,
  with_addend,    ///< A float32 tensor of the result's shape, added before the clamp.
  requantization  ///< Cast, scale, bias, a rounding and a dequantised addend, clamp or activation, factors and
                  ///< quantisation.
};

/// The longest start of a layer's expression that has those stages, in that order. Any may be missing.
struct ExpressionPrefix {
  ExpressionPrefix(const Schedule& schedule, const Layer& layer, Stages stages);

  Tensor scale, bias;                    ///< One value, or one per column.
  std::optional<Affine> dequantization;  ///< Of an 8-bit accumulator, in place of a scale and a bias.
  std::optional<Rounding> rounding;
  int addend = -1;
  Affine addend_affine;
  Clamp clamp;
  Activation activation = Activation::clamp;
  Affine gate;
  Tensor factors;
  std::optional<Affine> quantization;
  /// Empty, or the expression that remains; its accumulator is the prefix's result.
  Expression rest;
};

/// Whether an `IntegerEpilogue` would need no interpreter.
bool requantizes_in_one_pass(const Schedule& schedule, const Layer& layer);

/// For kernels that sum in float32.
class FloatEpilogue {
 public:
  FloatEpilogue(const StepContext& context, const Layer& layer, Stages stages = Stages::with_addend);

  /// If so, the kernel writes to scratch memory, and `finish` takes it from there to the output.
  bool has_rest() const { return rest_.has_value(); }
  void finish(const Frame& frame, const Block& block) const { interpret_(*rest_, frame.addresses, block); }

  const float* bias = nullptr;  ///< Readable for whole vectors from any column. Null only for `Stages::none`.
  Matrix addend;
  Clamp clamp;

 private:
  std::optional<Program> rest_;
  Interpreter interpret_;
};

/// An expression of int32 sums that is a `Rescaling`, whose numbers may be computed, and then any function of that
/// alone.
class RescalingEpilogue {
 public:
  /// Nothing if the layer has another form.
  static std::optional<RescalingEpilogue> match(const StepContext& context, const Layer& layer);
  void finish(const Frame& frame, const Block& block) const;

  Expression rest;  ///< Empty, or that function, which `finish` leaves out.

 private:
  Matrix offset_, scale_, bias_, addend_;
  Clamp clamp_;
  const IntegerKernels* kernels_ = nullptr;
};

/// For kernels that leave exact sums of integers in scratch memory, as int32 or float32, and for expressions that start
/// from an 8-bit tensor.
class IntegerEpilogue {
 public:
  IntegerEpilogue(const StepContext& context, const Layer& layer, DType sums);
  /// Whether it takes one pass, with constant scales.
  bool is_fused() const { return requantize_ != nullptr; }
  /// Whether it only requantises to 8 bits, which a `CodesGemm` can do in its place.
  bool gives_plain_codes() const { return shortcuts_.has_value(); }
  /// Has `gemm` do so, for the tile that starts at this row and column.
  void hand_to(CodesGemm& gemm, const Frame& frame, int64_t row, int64_t column) const;
  /// An accumulator of four-byte elements is readable for whole vectors.
  void finish(const Frame& frame, const Block& block) const;

 private:
  Requantization requantization_{};
  RequantizeKernel requantize_ = nullptr;
  std::optional<Shortcuts> shortcuts_;
  Matrix addend_;
  std::optional<RescalingEpilogue> rescaling_;
  std::optional<Program> program_;
  Interpreter interpret_;
};

}  // namespace ingot::cpu
