// Decides which convolutions add up their results for the group norm after them.
#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// Past this, the matrix kernel may be the quicker one, and it has no registers to spare for sums.
constexpr int64_t kMostInputChannels = 32;

bool can_sum(const Lowered& lowered, const Layer& layer) {
  const Note& note = lowered.note(layer);
  if (!note.patch || note.pool || note.depthwise || note.stem || note.gemm->stack || note.sums) return false;
  return note.patch->passes == 1 && note.patch->window.input_channels <= kMostInputChannels &&
         is_half(lowered.schedule.slot(layer.outputs[0]).dtype) && has_only_channel_operands(lowered.schedule, layer);
}

}  // namespace

void sum_before_group_norms(Lowered& lowered, const ProgramOptions& options) {
  constexpr int64_t kWarps = 4;
  Schedule& schedule = lowered.schedule;
  const std::vector<int> writers = schedule.writers();
  for (Layer& norm : schedule.layers) {
    if (!norm.is<work::GroupNorm>() || writers[norm.inputs[0]] < 0) continue;
    Layer& convolution = schedule.layers[writers[norm.inputs[0]]];
    if (!can_sum(lowered, convolution)) continue;
    const PatchForm& form = *lowered.note(convolution).patch;
    const int blocks = form.summing_blocks(options.target);
    const int64_t tiles = ceil_div(form.window.output[0], int64_t{8} * blocks) * ceil_div(form.window.output[1], 8);
    const int64_t parts = kWarps * std::min(tiles, int64_t{options.plan.units} * form.warpgroups(blocks));
    const int sums =
        schedule.add_slot({"", DType::float32, {form.window.batch, form.window.output_channels, parts, 2}});
    convolution.outputs.push_back(sums);
    lowered.notes[convolution.outputs[0]].sums = true;
    norm.inputs.push_back(sums);
    convolution.operation = norm.operation = {};
  }
}

}  // namespace ingot::cuda
