// Decides which pointwise convolutions run in the kernel of the depthwise convolution after them.
#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

// With these, the weights and the pixels of one window fit in shared memory.
constexpr int kMostPairedDepthBytes = 2048;
constexpr int64_t kMostPairedTaps = 49;

std::optional<GemmForm> paired_form(const Lowered& lowered, const Layer& first, const Layer& depthwise) {
  const Schedule& schedule = lowered.schedule;
  const Note& note = lowered.note(first);
  if (!is_convolution(first) || !note.gemm || note.pool || first.inputs[0] < 0) return {};
  if (note.gemm->element == DType::float32 || !note.gemm->is_pointwise() || note.gemm->stack) return {};
  if (!has_only_channel_operands(schedule, first)) return {};
  const Slot& between = schedule.slot(depthwise.inputs[0]);
  const Window& window = window_of(depthwise);
  if (between.dtype == DType::float32 || element_count(window.kernel) > kMostPairedTaps ||
      element_count(window.dilations) > 1)
    return {};
  const std::optional<GemmForm> form = with_whole_weights(*note.gemm, schedule, first);
  return form && form->depth_bytes() <= kMostPairedDepthBytes ? form : std::nullopt;
}

/// A pair saves a launch, but reads its input again for every 64 channels. The limit is where the two break even in
/// MobileNets and EfficientNet on an H100.
bool pays_to_pair(const GemmForm& form, int multiprocessors) {
  constexpr int64_t kMostBytesPerMultiprocessor = 56 << 10;
  const int64_t pixels = int64_t{form.images} * form.output.y * form.output.x;
  return pixels * form.depth_bytes() * ceil_div(form.group_columns, 64) <=
         kMostBytesPerMultiprocessor * multiprocessors;
}

}  // namespace

void pair_pointwise_with_depthwise(Lowered& lowered, const ProgramOptions& options) {
  if (!options.target.hopper) return;
  const PrivateWriters writers(lowered.schedule);
  for (Layer& layer : lowered.schedule.layers) {
    if (!is_planar_depthwise(lowered.schedule, layer)) continue;
    const Layer* first = writers.of(layer.inputs[0], layer);
    const std::optional<GemmForm> form = first ? paired_form(lowered, *first, layer) : std::nullopt;
    if (!form || !pays_to_pair(*form, options.plan.units)) continue;
    lowered.notes[layer.outputs[0]].pair = {*first, layer, *form};
    lowered.give_inputs_of(layer, *first);
  }
  lowered.schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
