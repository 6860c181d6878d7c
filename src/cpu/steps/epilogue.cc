#include "cpu/steps/epilogue.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/compile.h>

#include "base/dtype.h"
#include "base/error.h"

namespace ingot::cpu {
namespace {

Affine affine_of(const Instruction& instruction) {
  return {static_cast<float>(instruction.alpha), static_cast<float>(instruction.beta)};
}

/// The clamp that equals `first` and then `second`.
Clamp compose(Clamp first, Clamp second) {
  return {std::clamp(first.low, second.low, second.high), std::clamp(first.high, second.low, second.high)};
}

/// The values that 8-bit codes stand for.
Clamp range_of(DType codes, Affine affine) {
  const float lowest = (codes == DType::int8 ? -128.0F : 0.0F) - affine.zero_point;
  return {lowest * affine.scale, (lowest + 255) * affine.scale};
}

/// Follows the accumulator through an expression for as long as each value has one reader.
class Chain {
 public:
  Chain(const Schedule& schedule, const Layer& layer)
      : schedule_(schedule), layer_(layer), code_(layer.epilogue), result_(schedule.slot(layer.outputs[0])) {
    const auto start = std::ranges::find(code_, Function::accumulator, &Instruction::function);
    if (start != code_.end()) move_to(static_cast<int>(start - code_.begin()));
  }

  /// The reader of the current value, if it is this function.
  const Instruction* next(Function function) const {
    return next_ >= 0 && code_[next_].function == function ? &code_[next_] : nullptr;
  }
  void advance() { move_to(next_); }

  /// Takes `function` if its other argument is a constant that depends only on the column.
  Tensor take_constant(Function function) {
    if (!next(function)) return {};
    Tensor constant;
    if (other().function == Function::literal) {
      constant = Tensor::scalar(static_cast<float>(other().alpha));
    } else if (const Slot* slot = columns_of(other())) {
      constant = slot->constant;
    }
    if (constant) advance();
    return constant;
  }

  /// Takes `function` if its other argument is a float32 tensor that depends only on the column. Returns that, or -1.
  int take_columns(Function function) {
    if (!next(function) || !columns_of(other())) return -1;
    const int taken = layer_.operands[other().arguments[0]];
    advance();
    return taken;
  }

  /// Takes the addition of a tensor of the result's shape, which is float32, or 8-bit and dequantised if there is
  /// an `affine` to say how. Returns its slot, or -1.
  int take_addend(Affine* affine = nullptr) {
    const bool dequantized = affine != nullptr;
    if (!next(Function::add) || dequantized != (other().function == Function::dequantize)) return -1;
    const Instruction& source = dequantized ? code_[other().arguments[0]] : other();
    const Slot* slot = slot_of(source);
    if (!slot || slot->shape != result_.shape ||
        !(dequantized ? is_8bit(slot->dtype) : slot->dtype == DType::float32)) {
      return -1;
    }
    if (dequantized) *affine = affine_of(other());
    advance();
    return layer_.operands[source.arguments[0]];
  }

  /// Takes any Clips and Relus.
  std::optional<Clamp> take_clamp() {
    std::optional<Clamp> clamp;
    for (;; advance()) {
      const Instruction* clip = next(Function::clip);
      if (clip && clip->alpha <= clip->beta) {
        clamp = compose(clamp.value_or(Clamp()), {static_cast<float>(clip->alpha), static_cast<float>(clip->beta)});
      } else if (next(Function::relu)) {
        clamp = compose(clamp.value_or(Clamp()), {.low = 0});
      } else {
        return clamp;
      }
    }
  }

  /// Takes a clamp, a Quantize, the Dequantize that undoes it and a dequantised addend; or none of them.
  void take_rounding_and_addend(ExpressionPrefix& prefix) {
    const int start = current_;
    const Clamp clamp = take_clamp().value_or(Clamp());
    if (const Instruction* there = next(Function::quantize); there && is_8bit(there->dtype)) {
      advance();
      const Instruction* back = next(Function::dequantize);
      const Affine affine = affine_of(*there);
      if (back && back->alpha == there->alpha && back->beta == there->beta && is_usable_step(affine.scale)) {
        advance();
        prefix.addend = take_addend(&prefix.addend_affine);
      }
      if (prefix.addend >= 0)
        prefix.rounding = {compose(clamp, range_of(there->dtype, affine)), affine.scale, 1 / affine.scale};
    }
    if (!prefix.rounding) move_to(start);
  }

  /// Takes a Gelu, or the product of the current value with its own sigmoid or hard sigmoid.
  void take_activation(ExpressionPrefix& prefix) {
    if (next(Function::gelu)) {
      prefix.activation = Activation::gelu;
      return advance();
    }
    const int gate = current_ + 1;
    const int product = gate + 1;
    if (product >= std::ssize(code_) || code_[product].function != Function::mul ||
        readers_of(code_, current_) != std::vector{gate, product} || readers_of(code_, gate) != std::vector{product})
      return;
    if (code_[gate].function != Function::sigmoid && code_[gate].function != Function::hard_sigmoid) return;
    prefix.activation = code_[gate].function == Function::sigmoid ? Activation::silu : Activation::hard_swish;
    prefix.gate = affine_of(code_[gate]);
    move_to(product);
  }

  Expression rest() const {
    if (code_.empty() || current_ == std::ssize(code_) - 1) return {};
    Expression rest = code_;
    if (current_ >= 0) rest[current_] = {Function::accumulator, code_[current_].dtype};
    return without_dead_code(std::move(rest));
  }

 private:
  void move_to(int position) {
    current_ = position;
    const std::vector<int> readers = readers_of(code_, position);
    next_ = readers.size() == 1 ? readers[0] : -1;
  }

  const Instruction& other() const {
    const auto& arguments = code_[next_].arguments;
    return code_[arguments[arguments[0] == current_ ? 1 : 0]];
  }
  const Slot* slot_of(const Instruction& instruction) const {
    if (instruction.function != Function::operand) return nullptr;
    return &schedule_.slot(layer_.operands[instruction.arguments[0]]);
  }
  const Slot* columns_of(const Instruction& instruction) const {
    const Slot* slot = slot_of(instruction);
    const bool suits = slot && slot->dtype == DType::float32 && !slot->shape.empty() &&
                       element_count(slot->shape) == slot->shape.back();
    return suits ? slot : nullptr;
  }

  const Schedule& schedule_;
  const Layer& layer_;
  const Expression& code_;
  const Slot& result_;
  int current_ = -1;
  int next_ = -1;
};

/// `values`, or else `absent`, for each of `columns` and a vector more.
const float* per_column(const StepContext& context, const Tensor& values, float absent, int64_t columns) {
  const bool uniform = !values || values.size() == 1;
  const float value = values ? values.values<float>()[0] : absent;
  const std::string recipe = fmt::format(FMT_COMPILE("cpu columns {} {}"), columns, std::bit_cast<uint32_t>(value));
  return context.pack<float>(recipe, uniform ? std::vector<Tensor>() : std::vector{values}, [&] {
    Buffer buffer(columns * sizeof(float) + kCacheLine);
    for (int64_t i = 0; i < columns; ++i) buffer.as<float>()[i] = uniform ? value : values.values<float>()[i];
    return buffer;
  });
}

/// Whether the fused kernel, which does not expect NaNs, overflow or underflow, can stand for the expression.
bool suits_requantization(const ExpressionPrefix& prefix, DType result) {
  if (!prefix.rest.empty()) return false;
  if (!prefix.quantization) return result == DType::float32 && !prefix.factors && !prefix.rounding;
  const float step = prefix.quantization->scale;
  const auto all_below = [&](const Tensor& values, float absent, float steps) {
    const auto is_below = [&](float value) { return std::abs(value) <= steps * step; };
    return values ? std::ranges::all_of(values.values<float>(), is_below) : is_below(absent);
  };
  if (prefix.factors || prefix.activation != Activation::clamp) {
    // Then no int32 sum overflows on its way to steps.
    const auto is_modest = [](const Tensor& values) {
      return !values || std::ranges::all_of(values.values<float>(), [](float x) { return std::abs(x) < 1e12F; });
    };
    return (prefix.factors ? step == 1 : step > 1e-12F && step < 1e12F) && is_modest(prefix.scale) &&
           is_modest(prefix.bias) && is_modest(prefix.factors) && std::abs(prefix.gate.scale) < 1e12F &&
           std::isfinite(prefix.gate.zero_point) && prefix.clamp.low < 1e12F && prefix.clamp.high > -1e12F;
  }
  // Any int32 sum, with the bias and the addend, then comes to fewer than 2^31 steps.
  return is_usable_step(step) && all_below({}, prefix.rounding.value_or(Rounding()).step, 1 << 20) &&
         (prefix.dequantization ? all_below({}, prefix.dequantization->scale, 1 << 20)
                                : all_below(prefix.scale, 1, 0.5F)) &&
         all_below(prefix.bias, 0, 1 << 28) &&
         all_below({}, prefix.addend < 0 ? 0 : prefix.addend_affine.scale, 1 << 20);
}

std::optional<Shortcuts> shortcuts_for(const StepContext& context, const Requantization& how) {
  const Rounding rounding = how.rounding.value_or(Rounding());
  const std::string recipe =
      fmt::format(FMT_COMPILE("cpu shortcuts {} {} {}, {} {} {}, {} {} {} {}"), rounding.step, rounding.clamp.low,
                  rounding.clamp.high, how.addend.scale, how.addend.zero_point, how.signed_addend, how.result.scale,
                  how.result.zero_point, how.lowest, how.highest);
  return *context.cache.get<std::optional<Shortcuts>>(recipe, {}, [&] { return find_shortcuts(how); });
}

int last_axis(const StepContext& context, const Layer& layer) {
  return std::max(rank_of(context.slot(layer.outputs[0]).shape) - 1, 0);
}

}  // namespace

ExpressionPrefix::ExpressionPrefix(const Schedule& schedule, const Layer& layer, Stages stages) {
  Chain chain(schedule, layer);
  const bool integer = stages == Stages::requantization;
  const Instruction* cast = chain.next(Function::cast);
  const Instruction* dequantize = integer && layer.is<work::Map>() ? chain.next(Function::dequantize) : nullptr;
  if (stages == Stages::none ||
      (integer && !dequantize && !(!layer.is<work::Map>() && cast && cast->dtype == DType::float32))) {
    rest = chain.rest();
    return;
  }
  if (integer) chain.advance();
  if (dequantize) {
    dequantization = affine_of(*dequantize);
  } else {
    if (integer) scale = chain.take_constant(Function::mul);
    bias = chain.take_constant(Function::add);
  }
  if (stages != Stages::bias_and_clamp) addend = chain.take_addend(integer ? &addend_affine : nullptr);
  if (integer && !dequantize && addend < 0) chain.take_rounding_and_addend(*this);
  const std::optional<Clamp> bounds = chain.take_clamp();
  clamp = bounds.value_or(Clamp());
  if (integer && !dequantize && addend < 0 && !bounds) chain.take_activation(*this);
  if (integer && !dequantize && addend < 0) factors = chain.take_constant(Function::mul);
  if (const Instruction* quantize = chain.next(Function::quantize); quantize && integer) {
    quantization = affine_of(*quantize);
    chain.advance();
  }
  rest = chain.rest();
}

bool requantizes_in_one_pass(const Schedule& schedule, const Layer& layer) {
  return suits_requantization({schedule, layer, Stages::requantization}, schedule.slot(layer.outputs[0]).dtype);
}

FloatEpilogue::FloatEpilogue(const StepContext& context, const Layer& layer, Stages stages)
    : interpret_(interpreter(context.target.isa)) {
  const ExpressionPrefix prefix(context.schedule, layer, stages);
  const int64_t columns = context.matrix(layer.outputs[0]).columns;
  const auto* product = layer.as<work::Product>();
  // A dense layer's panels then read nothing past the end.
  if (product && product->is_matrices() && prefix.bias.size() == columns && columns % (kCacheLine / 4) == 0) {
    bias = prefix.bias.values<float>().data();
  } else if (stages != Stages::none) {
    bias = per_column(context, prefix.bias, 0, columns);
  }
  if (prefix.addend >= 0) addend = context.matrix(prefix.addend);
  clamp = prefix.clamp;
  if (!prefix.rest.empty()) rest_ = compile_program(context, layer, prefix.rest, last_axis(context, layer));
}

std::optional<RescalingEpilogue> RescalingEpilogue::match(const StepContext& context, const Layer& layer) {
  Chain chain(context.schedule, layer);
  const Instruction* cast = chain.next(Function::cast);
  if (!cast || cast->dtype != DType::float32 || context.slot(layer.outputs[0]).dtype != DType::float32) return {};
  chain.advance();
  const auto matrix = [&](int slot) { return slot < 0 ? Matrix() : context.matrix(slot); };
  RescalingEpilogue found;
  found.offset_ = matrix(chain.take_columns(Function::add));
  found.scale_ = matrix(chain.take_columns(Function::mul));
  found.bias_ = matrix(chain.take_columns(Function::add));
  found.addend_ = matrix(chain.take_addend());
  found.clamp_ = chain.take_clamp().value_or(Clamp());
  found.kernels_ = &integer_kernels(context.target.isa);
  found.rest = chain.rest();
  // The output may have overwritten an operand by then.
  if (std::ranges::count(found.rest, Function::operand, &Instruction::function) > 0) return {};
  return found;
}

void RescalingEpilogue::finish(const Frame& frame, const Block& block) const {
  static constexpr float kZero = -0.0F;
  static constexpr float kOne = 1;
  const auto columns = [&](const Matrix& from, const float& absent) -> Rescaling::Columns {
    if (from.slot < 0) return {&absent, false};
    return {frame.at<float>(from, 0, from.columns > 1 ? block.column : 0), from.columns > 1};
  };
  kernels_->rescale({columns(offset_, kZero), columns(scale_, kOne), columns(bias_, kZero),
                     frame.at<float>(addend_, block.row, block.column), addend_.pitch, clamp_},
                    block);
}

IntegerEpilogue::IntegerEpilogue(const StepContext& context, const Layer& layer, DType sums)
    : interpret_(interpreter(context.target.isa)) {
  const ExpressionPrefix prefix(context.schedule, layer, Stages::requantization);
  const DType result = context.slot(layer.outputs[0]).dtype;
  if (!suits_requantization(prefix, result)) {
    if (sums == DType::int32) rescaling_ = RescalingEpilogue::match(context, layer);
    if (rescaling_ && !rescaling_->rest.empty())
      program_ = compile_program(context, layer, rescaling_->rest, last_axis(context, layer));
    if (rescaling_) return;
    Expression code = layer.epilogue.empty() ? Expression(1) : layer.epilogue;
    for (Instruction& instruction : code) {
      if (instruction.function == Function::accumulator) instruction.dtype = sums;
    }
    program_ = compile_program(context, layer, code, last_axis(context, layer));
    return;
  }
  const int64_t columns = context.matrix(layer.outputs[0]).columns;
  requantization_ = {.scale = per_column(context, prefix.scale, 1, columns),
                     .bias = per_column(context, prefix.bias, 0, columns),
                     .bytes = prefix.dequantization.value_or(Affine()),
                     .rounding = prefix.rounding,
                     .addend = prefix.addend_affine,
                     .clamp = prefix.clamp};
  if (prefix.factors || prefix.activation != Activation::clamp) {
    requantization_.result = prefix.quantization.value_or(Affine());
    requantization_.gate = prefix.gate;
    if (prefix.factors) requantization_.factors = per_column(context, prefix.factors, 1, columns);
    requantize_ = integer_kernels(context.target.isa).activate(sums, prefix.activation, result);
    return;
  }
  if (prefix.quantization) {
    const auto [scale, zero_point] = requantization_.result = *prefix.quantization;
    requantization_.reciprocal = 1 / scale;
    requantization_.signed_result = result == DType::int8;
    requantization_.clamp = compose(prefix.clamp, range_of(result, *prefix.quantization));
    requantization_.lowest = static_cast<int32_t>(std::nearbyint(requantization_.clamp.low / scale) + zero_point);
    requantization_.highest = static_cast<int32_t>(std::nearbyint(requantization_.clamp.high / scale) + zero_point);
  }
  std::optional<DType> addend_type;
  if (prefix.addend >= 0) {
    addend_ = context.matrix(prefix.addend);
    addend_type = context.slot(prefix.addend).dtype;
    requantization_.signed_addend = addend_type == DType::int8;
  }
  requantize_ = integer_kernels(context.target.isa).requantize(sums, addend_type, result);
  if (prefix.quantization && sums == DType::int32 && codes_gemm(context.target.isa))
    shortcuts_ = shortcuts_for(context, requantization_);
}

void IntegerEpilogue::hand_to(CodesGemm& gemm, const Frame& frame, int64_t row, int64_t column) const {
  gemm.how = &requantization_;
  gemm.shortcuts = &*shortcuts_;
  gemm.column = column;
  gemm.residual = frame.at<uint8_t>(addend_, row, column);
  gemm.residual_pitch = addend_.pitch;
}

void IntegerEpilogue::finish(const Frame& frame, const Block& block) const {
  if (requantize_)
    return requantize_(requantization_, block, frame.at<void>(addend_, block.row, block.column), addend_.pitch);
  Block left = block;
  if (rescaling_) {
    rescaling_->finish(frame, block);
    left.accumulator = block.output;
    left.accumulator_pitch = block.output_pitch;
  }
  if (program_) interpret_(*program_, frame.addresses, left);
}

}  // namespace ingot::cpu
