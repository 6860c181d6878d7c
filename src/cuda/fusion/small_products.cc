// Decides which products of two activations read their factors where they lie, in place of repacked copies.
#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// Each block converts all that it reads, and waits for each part of the depth in turn.
bool is_small(const GemmForm& form, const ProgramOptions& options) {
  const int64_t blocks = form.batches * ceil_div(form.output.x / form.batches, SmallProductParams::kSide) *
                         ceil_div(form.group_columns, SmallProductParams::kSide);
  return form.group_channels <= 2 * SmallProductParams::kDepth &&
         (blocks <= options.plan.units || options.joins == ProgramOptions::Joins::also_for_few_rows);
}

/// Whether the Repack only converts one tensor, whose rows hold whole vectors and run along a matrix.
bool is_read_in_vectors(const Lowered& lowered, const Layer& repack) {
  if (repack.epilogue.size() != 1 || repack.operands.size() != 1) return false;
  const Note& note = lowered.note(repack);
  const Shape& stored = lowered.schedule.slot(repack.operands[0]).shape;
  const Shape& axes = note.axes.at(repack.operands[0]);
  const int last = rank_of(stored) - 1;
  return (axes[last] == last || axes[last - 1] == last) && stored[last] % SmallProductParams::kVector == 0;
}

}  // namespace

void read_factors_in_place(Lowered& lowered, const ProgramOptions& options) {
  if (options.plan.free_axes == FreeAxes::any) return;  // A new length would need a new kernel.
  Schedule& schedule = lowered.schedule;
  const PrivateWriters writers(schedule);
  for (Layer& layer : schedule.layers) {
    const std::optional<GemmForm>& form = lowered.note(layer).gemm;
    if (!form || form->batches == 0 || !is_half(form->element) || !is_small(*form, options)) continue;
    std::vector<std::optional<Layer>> repacks(2);
    std::vector<int> inputs(Note::kPrologueInputs, -1);
    bool reads_vectors = true;
    for (size_t side = 0; side < 2; ++side) {
      const Layer* writer = writers.of(layer.inputs[side], layer);
      if (writer && lowered.note(*writer).repack && is_read_in_vectors(lowered, *writer)) {
        repacks[side] = *writer;
      } else {
        reads_vectors &= form->group_channels % SmallProductParams::kVector == 0;
      }
      inputs.push_back(repacks[side] ? writer->operands[0] : layer.inputs[side]);
    }
    if (!reads_vectors || (!repacks[0] && !repacks[1])) continue;
    lowered.notes[layer.outputs[0]].repacks = repacks;
    layer.inputs = inputs;
    layer.operation = {};
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
