#include "cuda/fusion/overflow_watch.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"
#include "plan/attention_views.h"

namespace ingot::cuda {
namespace {

constexpr int kNever = std::numeric_limits<int>::max();

bool is_float_convolution(const Layer& layer) { return is_convolution(layer) && !layer.get<work::Product>().integer; }

bool is_probing_product(const Schedule& schedule, const Layer& layer) {
  return (is_float_matmul(layer) || (is_float_convolution(layer) && window_of(layer).groups == 1)) &&
         is_matrix_product(schedule, layer) && schedule.slot(layer.inputs[1]).constant;
}

/// The inputs in which the layer's kernel can notice an infinity.
std::vector<int> probed_slots(const Schedule& schedule, const Layer& layer) {
  if (layer.is<work::Attention>()) return {layer.inputs.begin(), layer.inputs.begin() + 3};
  return is_probing_product(schedule, layer) ? std::vector{layer.inputs[0]} : std::vector<int>();
}

bool is_constant_operand(const Schedule& schedule, const Layer& layer, int position) {
  const Instruction& step = layer.epilogue[position];
  return step.function == Function::literal ||
         (step.function == Function::operand && schedule.slot(layer.operands[step.arguments[0]]).constant);
}

/// Whether every pixel of the input is in some window, and attention takes its inputs whole.
bool reads_every_pixel(const Lowered& lowered, const Layer& layer) {
  if (layer.is<work::Attention>() && layer.has_input(work::Attention::kBias)) return false;  // it may skip keys
  for (int port = 0; port < 3 && layer.is<work::Attention>(); ++port) {
    const Shape& stored = lowered.schedule.slot(layer.inputs[port]).shape;
    if (element_count(attention_part(lowered.schedule, layer, port).shape) != element_count(stored)) return false;
  }
  if (!is_float_convolution(layer)) return true;
  const Window& window = window_of(layer);
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const int64_t end = (window.output[i] - 1) * window.strides[i] + window.kernel[i] - window.pad_begin[i];
    if (window.dilations[i] != 1 || window.strides[i] > window.kernel[i] || end < window.input[i]) return false;
  }
  return !lowered.note(layer).pool;
}

/// Whether any element of `slot` that is not finite makes one of the layer's results so.
bool carries_infinities(const Lowered& lowered, const Layer& layer, int slot) {
  const bool sums = layer.is<work::Reduce>() || layer.is_norm() ||
                    (is_float_convolution(layer) && is_planar_depthwise(lowered.schedule, layer) &&
                     reads_every_pixel(lowered, layer));
  const bool copies = layer.is<work::Reshape>() || layer.is<work::Transpose>() || layer.is<work::Concat>();
  const bool reaches_accumulator =
      (sums || copies) &&
      (layer.inputs[0] == slot || (layer.is<work::Concat>() && std::ranges::count(layer.inputs, slot) > 0));
  std::vector<bool> spoiled;
  for (const Instruction& step : layer.epilogue) {
    using enum Function;
    const auto& arguments = step.arguments;
    bool is_spoiled = step.function == accumulator && reaches_accumulator;
    if (step.function == operand) is_spoiled = layer.operands[arguments[0]] == slot;
    if (step.function == add || step.function == sub || step.function == mul)
      is_spoiled = spoiled[arguments[0]] || spoiled[arguments[1]];
    if (step.function == div) is_spoiled = spoiled[arguments[0]];
    spoiled.push_back(is_spoiled);
  }
  return !lowered.note(layer).pool && (spoiled.empty() ? reaches_accumulator : spoiled.back());
}

/// Whether the work itself gives finite results for finite inputs.
bool is_tame_work(const Layer& layer) {
  using namespace work;
  if (const auto* product = layer.as<Product>()) return product->is_matrices() || product->is_convolution();
  if (const auto* reduce = layer.as<Reduce>()) return layer.has_input(0) && reduce->kind == Reduction::mean;
  if (const auto* gather = layer.as<Gather>()) return gather->picks == Picks::slices;
  return layer.is<Map>() || layer.is<Concat>() || layer.is<Expand>() || layer.is_norm() || layer.is<Pool>() ||
         layer.is<Reshape>() || layer.is<Resize>() || layer.is<work::Slice>() || layer.is<Transpose>() ||
         layer.is<RowMoments>();
}

/// By slot: it holds only finite numbers, unless FP16 has overflowed or an earlier probe has met an infinity.
std::vector<bool> finite_slots(const Schedule& schedule) {
  std::vector<bool> finite;
  for (const Slot& slot : schedule.slots) finite.push_back(slot.constant || !is_float(slot.dtype));
  for (const Layer& layer : schedule.layers) {
    const std::vector<int> sources = is_probing_product(schedule, layer) ? layer.operands : layer.reads();
    const bool holds =
        keeps_finite(schedule, layer) && std::ranges::all_of(sources, [&](int slot) { return bool(finite[slot]); });
    for (const int slot : layer.outputs)
      finite[slot] =
          finite[slot] || (holds && (schedule.slot(slot).dtype == DType::float16 || layer.is<work::RowMoments>()));
  }
  return finite;
}

}  // namespace

bool keeps_finite(const Schedule& schedule, const Layer& layer) {
  using enum Function;
  constexpr Function kTame[] = {abs,     accumulator, add,          cast,       clip, dequantize, elu, erf,
                                gelu,    gelu_tanh,   hard_sigmoid, leaky_relu, max,  min,        mul, neg,
                                operand, prelu,       relu,         sigmoid,    sub,  tanh};
  if (!is_tame_work(layer)) return false;
  return std::ranges::all_of(layer.epilogue, [&](const Instruction& step) {
    if (step.function == literal) return std::isfinite(step.alpha);
    if (step.function == div) return is_constant_operand(schedule, layer, step.arguments[1]);
    return std::ranges::count(kTame, step.function) > 0;
  });
}

bool is_bounded(const Instruction& step) {
  using enum Function;
  constexpr double kLargestHalf = 65504;
  if (step.function == clip) return std::max(std::abs(step.alpha), std::abs(step.beta)) <= kLargestHalf;
  return step.function == sigmoid || step.function == hard_sigmoid || step.function == tanh;
}

OverflowWatch plan_overflow_watch(const Lowered& lowered) {
  const Schedule& schedule = lowered.schedule;
  const std::vector<bool> finite = finite_slots(schedule);
  const auto are_finite = [&](const std::vector<int>& slots) {
    return std::ranges::all_of(slots, [&](int slot) { return bool(finite[slot]); });
  };
  const Readers readers(schedule);
  OverflowWatch watch{std::vector(schedule.slots.size(), ResultTest::for_overflow)};
  // For an infinity in each slot, the first layer that is sure to blame it, and the first that might excuse it.
  std::vector<int> blamed_at(schedule.slots.size(), kNever);
  std::vector<int> excused_at(schedule.slots.size(), kNever);
  for (int i = static_cast<int>(schedule.layers.size()) - 1; i >= 0; --i) {
    const Layer& layer = schedule.layers[i];
    int excused = kNever;
    for (const int result : layer.outputs) {
      // A bounded result has no test to spare, so it is not worth a probe.
      if (finite[result] && (layer.epilogue.empty() || !is_bounded(layer.epilogue.back())))
        watch.tests[result] = blamed_at[result] < excused_at[result] ? ResultTest::none : ResultTest::for_infinity;
      excused = std::min(excused, excused_at[result]);
    }
    const int result = layer.outputs[0];
    for (const int slot : layer.reads()) {
      excused_at[slot] = std::min(excused_at[slot], excused);
      if (watch.is_untested(result) && carries_infinities(lowered, layer, slot))
        blamed_at[slot] = std::min(blamed_at[slot], blamed_at[result]);
    }
    const std::vector<int> probed = probed_slots(schedule, layer);
    for (const int input : probed) {
      if (!are_finite(probed)) {
        excused_at[input] = i;
      } else if (std::ranges::count(readers[input], i) == std::ssize(readers[input]) ||
                 reads_every_pixel(lowered, layer)) {
        blamed_at[input] = i;
      }
    }
  }

  if (std::ranges::count(schedule.slots, DType::float16, &Slot::dtype) == 0) return watch;
  // All that can probe do so, since layers then share more of their code, which small batches wait for.
  for (const Layer& layer : schedule.layers) {
    if (const std::vector<int> probed = probed_slots(schedule, layer); !probed.empty())
      watch.probes[layer.outputs[0]] = are_finite(probed) ? Flag::reads_overflow : Flag::reads_non_finite;
  }
  return watch;
}

}  // namespace ingot::cuda
