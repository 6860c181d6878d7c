// The names of Ingot's operators and attributes. The library's own code spells them only through these, so a
// misspelling does not compile. Text is for files, messages and the public `Graph::add`.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

#include "ingot/graph.h"

// clang-format off
/// Those of engine file format 1.
#define INGOT_FIRST_OPERATORS(X) \
  X(Abs) X(Acos) X(Acosh) X(Add) X(And) X(ArgMax) X(Asin) \
  X(Asinh) X(Atan) X(Atanh) X(Attention) X(BatchNorm) X(BitCast) X(BitNot) \
  X(Cast) X(Ceil) X(Clip) X(Concat) X(Conv) X(ConvInteger) X(ConvTranspose) \
  X(Cos) X(Cosh) X(CumProd) X(CumSum) X(Dequantize) X(Det) X(DetectionOutput) \
  X(Div) X(Elu) X(Equal) X(Erf) X(Exp) X(Expand) X(FMod) \
  X(Fail) X(Floor) X(Gather) X(GatherElements) X(GatherND) X(Gelu) X(GeluTanh) \
  X(HardSigmoid) X(Identity) X(If) X(IsNaN) X(LayerNorm) X(LeakyRelu) X(Less) \
  X(LessOrEqual) X(Log) X(LogCumSumExp) X(Loop) X(MatMul) X(MatMulInteger) X(Max) \
  X(Min) X(Mod) X(Mul) X(Neg) X(Noise) X(NonMaxSuppression) X(NonZero) \
  X(Not) X(Or) X(PRelu) X(Pad) X(Pool) X(PoolIndices) X(Pow) \
  X(PriorBox) X(Quantize) X(Range) X(Reciprocal) X(Reduce) X(Relu) X(Reshape) \
  X(Resize) X(RoiAlign) X(Round) X(ScatterElements) X(ScatterND) X(Shape) X(ShiftLeft) \
  X(ShiftRight) X(Sigmoid) X(Sign) X(Sin) X(Sinh) X(Slice) X(Softmax) \
  X(Softplus) X(Sqrt) X(Squeeze) X(Sub) X(Tan) X(Tanh) X(TopK) \
  X(Transpose) X(Unique) X(Unsqueeze) X(Where) X(Xor)
/// As text these start with "ingot.", which no custom operator's name may.
#define INGOT_LATER_OPERATORS(X) X(DFT) X(FreshNoise) X(GroupNorm) X(PackedMatMul) X(Partition) \
  X(RMSNorm) X(Recurrent) X(STFT) X(Sample) X(Suppress)
// clang-format on

namespace ingot {

enum class Op : uint8_t {
#define INGOT_ENUMERATOR(name) name,
  INGOT_FIRST_OPERATORS(INGOT_ENUMERATOR) INGOT_LATER_OPERATORS(INGOT_ENUMERATOR)
#undef INGOT_ENUMERATOR
      Custom
};

constexpr bool is_one_of(Op op, std::initializer_list<Op> ops) { return std::ranges::find(ops, op) != ops.end(); }

/// Reads an attribute, as in `attr::axis(node)`, and stands for its name, as in `{{attr::axis, 1}}`.
template <class Kind>
struct AttributeKey {
  const Kind& operator()(const Attributes& attributes) const;
  const Kind& operator()(const Node& node) const { return (*this)(node.attributes()); }
  constexpr operator std::string_view() const { return name; }  // NOLINT(google-explicit-constructor)
  operator std::string() const { return std::string(name); }    // NOLINT(google-explicit-constructor)

  std::string_view name;
};

namespace attr {
inline constexpr AttributeKey<std::string> activations{"activations"};
inline constexpr AttributeKey<int64_t> aligned{"aligned"};
inline constexpr AttributeKey<int64_t> allow_zero{"allow_zero"};
inline constexpr AttributeKey<double> alpha{"alpha"};
inline constexpr AttributeKey<Attributes::Reals> alphas{"alphas"};
inline constexpr AttributeKey<int64_t> antialias{"antialias"};
inline constexpr AttributeKey<Attributes::Reals> aspect_ratios{"aspect_ratios"};
inline constexpr AttributeKey<std::string> auto_pad{"auto_pad"};
inline constexpr AttributeKey<int64_t> axis{"axis"};
inline constexpr AttributeKey<int64_t> background{"background"};
inline constexpr AttributeKey<int64_t> batch_axes{"batch_axes"};
inline constexpr AttributeKey<double> beta{"beta"};
inline constexpr AttributeKey<Attributes::Reals> betas{"betas"};
inline constexpr AttributeKey<int64_t> bits{"bits"};
inline constexpr AttributeKey<Graph> body{"body"};
inline constexpr AttributeKey<int64_t> carried{"carried"};
inline constexpr AttributeKey<int64_t> ceil_mode{"ceil_mode"};
inline constexpr AttributeKey<std::string> cell{"cell"};
inline constexpr AttributeKey<int64_t> centered{"centered"};
inline constexpr AttributeKey<int64_t> channels_last{"channels_last"};
inline constexpr AttributeKey<int64_t> classes{"classes"};
inline constexpr AttributeKey<int64_t> clip{"clip"};
inline constexpr AttributeKey<std::string> code{"code"};
inline constexpr AttributeKey<double> confidence_threshold{"confidence_threshold"};
inline constexpr AttributeKey<std::string> coordinates{"coordinates"};
inline constexpr AttributeKey<int64_t> count_padding{"count_padding"};
inline constexpr AttributeKey<int64_t> coupled{"coupled"};
inline constexpr AttributeKey<double> cubic_a{"cubic_a"};
inline constexpr AttributeKey<Ints> dilations{"dilations"};
inline constexpr AttributeKey<std::string> direction{"direction"};
inline constexpr AttributeKey<Graph> else_branch{"else"};
inline constexpr AttributeKey<double> epsilon{"epsilon"};
inline constexpr AttributeKey<double> eta{"eta"};
inline constexpr AttributeKey<int64_t> exclude_outside{"exclude_outside"};
inline constexpr AttributeKey<int64_t> exclusive{"exclusive"};
inline constexpr AttributeKey<double> extrapolation{"extrapolation"};
inline constexpr AttributeKey<int64_t> flip{"flip"};
inline constexpr AttributeKey<int64_t> groups{"groups"};
inline constexpr AttributeKey<double> hides_from{"hides_from"};
inline constexpr AttributeKey<Ints> image_size{"image_size"};
inline constexpr AttributeKey<int64_t> inverse{"inverse"};
inline constexpr AttributeKey<int64_t> keep_axes{"keep_axes"};
inline constexpr AttributeKey<int64_t> keep_top_k{"keep_top_k"};
inline constexpr AttributeKey<Ints> kernel{"kernel"};
inline constexpr AttributeKey<std::string> kind{"kind"};
inline constexpr AttributeKey<int64_t> largest{"largest"};
inline constexpr AttributeKey<int64_t> last{"last"};
inline constexpr AttributeKey<int64_t> log{"log"};
inline constexpr AttributeKey<double> max{"max"};
inline constexpr AttributeKey<Attributes::Reals> max_sizes{"max_sizes"};
inline constexpr AttributeKey<std::string> message{"message"};
inline constexpr AttributeKey<double> min{"min"};
inline constexpr AttributeKey<Attributes::Reals> min_sizes{"min_sizes"};
inline constexpr AttributeKey<std::string> mode{"mode"};
inline constexpr AttributeKey<double> nms_threshold{"nms_threshold"};
inline constexpr AttributeKey<double> offset{"offset"};
inline constexpr AttributeKey<int64_t> one_sided{"one_sided"};
inline constexpr AttributeKey<Ints> output_padding{"output_padding"};
inline constexpr AttributeKey<std::string> padding{"padding"};
inline constexpr AttributeKey<Ints> pads{"pads"};
inline constexpr AttributeKey<Ints> permutation{"permutation"};
inline constexpr AttributeKey<std::string> reduction{"reduction"};
inline constexpr AttributeKey<int64_t> reset_last{"reset_last"};
inline constexpr AttributeKey<int64_t> reverse{"reverse"};
inline constexpr AttributeKey<std::string> rounding{"rounding"};
inline constexpr AttributeKey<int64_t> samples{"samples"};
inline constexpr AttributeKey<double> scale{"scale"};
inline constexpr AttributeKey<int64_t> seed{"seed"};
inline constexpr AttributeKey<Ints> shape{"shape"};
inline constexpr AttributeKey<int64_t> share_location{"share_location"};
inline constexpr AttributeKey<Ints> size{"size"};
inline constexpr AttributeKey<int64_t> sorted{"sorted"};
inline constexpr AttributeKey<Attributes::Reals> steps{"steps"};
inline constexpr AttributeKey<Ints> strides{"strides"};
inline constexpr AttributeKey<Graph> then_branch{"then"};
inline constexpr AttributeKey<std::string> to{"to"};
inline constexpr AttributeKey<int64_t> top_k{"top_k"};
inline constexpr AttributeKey<std::string> type{"type"};
inline constexpr AttributeKey<int64_t> uniform{"uniform"};
inline constexpr AttributeKey<int64_t> variance_in_offsets{"variance_in_offsets"};
inline constexpr AttributeKey<Attributes::Reals> variances{"variances"};
inline constexpr AttributeKey<int64_t> zero_nan{"zero_nan"};
}  // namespace attr

}  // namespace ingot
