// A patch is copied in chunks of 16 bytes, and each may come from a tensor of its own. Parts of a Concat then keep rows
// without gaps, which memory moves in units of 64 bytes, and a picture that is only repeated is never enlarged.
#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// If the axis repeats each of `inputs` a power of two times, the logarithm of that.
std::optional<int> repeating_shift(const ResizeAxis& axis, int64_t inputs, int64_t outputs) {
  if (axis.identity) return 0;
  const auto times = static_cast<uint64_t>(outputs / inputs);
  if (axis.taps != 1 || !axis.outside.empty() || outputs % inputs != 0 || !std::has_single_bit(times)) return {};
  const int shift = std::countr_zero(times);
  for (int64_t i = 0; i < outputs; ++i) {
    if (axis.indices[i] != i >> shift) return {};
  }
  return shift;
}

struct Piece {
  int slot;
  Pair shift = {};
  const Layer* resize = nullptr;
};

Piece piece_for(const Schedule& schedule, int slot, const Layer* resize) {
  if (!resize || !resize->epilogue.empty() || !resize->get<work::Resize>().nearest) return {slot};
  const std::vector<ResizeAxis>& axes = *resize->get<work::Resize>().tables;
  const Slot& small = schedule.slot(resize->inputs[0]);
  const Slot& large = schedule.slot(slot);
  if (small.dtype != large.dtype || !axes[0].identity || !axes[3].identity) return {slot};
  const std::optional<int> y = repeating_shift(axes[1], small.shape[1], large.shape[1]);
  const std::optional<int> x = repeating_shift(axes[2], small.shape[2], large.shape[2]);
  return y && x ? Piece{resize->inputs[0], {*y, *x}, resize} : Piece{slot};
}

/// Nothing unless the patch kernel is about as quick as any: with one narrow pass, and tiles for every warpgroup.
std::optional<PatchForm> quick_form(const Lowered& lowered, const Layer& layer, const ProgramOptions& options) {
  const Note& note = lowered.note(layer);
  if (!note.gemm || !layer.has_input(0) || note.gemm->stack || note.gemm->repack || note.gemm->folded_pitch > 0)
    return {};
  const std::optional<PatchForm> form =
      patch_form(layer, *note.gemm, note.pool ? &note.pool->window : nullptr, options.target);
  if (!form || form->passes * form->columns > 64) return {};
  const Window& window = form->window;
  const int64_t tiles = window.batch * ceil_div(window.output[0], 8) * ceil_div(window.output[1], 8);
  const bool pays = tiles >= int64_t{2} * PatchForm::kWarpgroups * options.plan.units;
  return pays || options.joins == ProgramOptions::Joins::also_for_few_rows ? form : std::nullopt;
}

}  // namespace

void read_in_pieces(Lowered& lowered, const ProgramOptions& options) {
  constexpr int64_t kUnitBytes = 64;
  Schedule& schedule = lowered.schedule;
  const PrivateWriters writers(schedule);
  for (Layer& layer : schedule.layers) {
    const std::optional<PatchForm> form = quick_form(lowered, layer, options);
    if (!form || schedule.slot(layer.inputs[0]).shape.size() != 4) continue;
    const Layer* concat = writers.of<work::Concat>(layer.inputs[0], layer);
    if (concat && (concat->get<work::Concat>().axis != 3 || !concat->epilogue.empty())) continue;
    std::vector<Piece> pieces;
    for (const int part : concat ? concat->inputs : std::vector{layer.inputs[0]})
      pieces.push_back(piece_for(schedule, part, writers.of<work::Resize>(part, layer)));
    const auto row_bytes = [&](const Piece& piece) {
      return schedule.slot(piece.slot).shape[3] * static_cast<int64_t>(size_of(form->element));
    };
    const auto suits = [&](const Piece& piece) {
      return schedule.slot(piece.slot).dtype == form->element && row_bytes(piece) > 0 && row_bytes(piece) % 16 == 0;
    };
    const auto gains = [&](const Piece& piece) { return piece.resize || (concat && row_bytes(piece) < kUnitBytes); };
    if (pieces.size() > kMostPatchPieces || !std::ranges::all_of(pieces, suits) || std::ranges::none_of(pieces, gains))
      continue;

    Note& note = lowered.notes[layer.outputs[0]];
    note.patch = form;
    layer.inputs.resize(Note::kPrologueInputs, -1);
    layer.inputs[0] = -1;
    layer.operation = {};
    if (concat) Schedule::absorb(layer, *concat);
    for (const Piece& piece : pieces) {
      layer.inputs.push_back(piece.slot);
      note.piece_shifts.push_back(piece.shift);
      if (piece.resize) Schedule::absorb(layer, *piece.resize);
    }
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
