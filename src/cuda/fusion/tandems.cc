// Decides which dense layers run in the kernel of the one before them.
#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

// A thread keeps its part of a row of the input, and of the second layer's sums, in registers.
constexpr int kMostDepthBytes = 256;
constexpr int kMostColumns = 128;
/// With fewer tiles, loading all the weights into every multiprocessor takes back what is saved.
constexpr int64_t kLeastRowsPerMultiprocessor = 512;

std::optional<Tandem::Part> as_part(const Lowered& lowered, const Layer& layer) {
  const Note& note = lowered.note(layer);
  if (!note.gemm || !layer.has_input(0) || note.pool || note.row_places || note.sums) return {};
  const GemmForm& form = *note.gemm;
  if (form.element == DType::float32 || !form.is_pointwise() || form.repack || form.stack || form.batches > 0 ||
      form.parts > 1 || lowered.schedule.slot(layer.inputs[0]).shape.back() != form.group_channels)
    return {};
  return Tandem::Part{layer, form, note.norm};
}

bool fits(const Tandem& tandem, const ProgramOptions& options) {
  const GemmForm& first = tandem.first.form;
  const GemmForm& second = tandem.second.form;
  const int64_t rows = int64_t{first.images} * first.output.y * first.output.x;
  const int depth_bytes = first.group_channels * first.element_bytes();
  return depth_bytes % 64 == 0 && depth_bytes <= kMostDepthBytes && first.group_columns % Tandem::kPassColumns == 0 &&
         first.group_columns > first.group_channels && first.element_bytes() == second.element_bytes() &&
         second.group_columns <= kMostColumns && !tandem.second.norm.epsilon &&
         tandem.first.layer.precision == tandem.second.layer.precision &&
         tandem.shared_bytes() <= options.target.shared_bytes &&
         (rows >= kLeastRowsPerMultiprocessor * options.plan.units ||
          options.joins == ProgramOptions::Joins::also_for_few_rows);
}

/// Has the tandem compute an operand of `first` too, if an 8-bit layer of little depth gives that to it alone. Floats
/// have had such sums merged into one product.
void absorb_side(Lowered& lowered, Layer& first, Tandem& tandem, const ProgramOptions& options,
                 const std::function<const Layer*(int slot)>& private_writer) {
  constexpr int kMostSideDepth = 128;
  Schedule& schedule = lowered.schedule;
  for (int i = 0; i < std::ssize(first.operands) && is_8bit(tandem.first.form.element); ++i) {
    const Slot result = schedule.slot(first.operands[i]);
    const Layer* writer = private_writer(first.operands[i]);
    Tandem wider = tandem;
    wider.side = writer ? as_part(lowered, *writer) : std::nullopt;
    if (!wider.side || !is_8bit(wider.side->form.element) || !is_8bit(result.dtype) || result.shape.size() != 4 ||
        result.shape != schedule.slot(first.outputs[0]).shape || !has_only_channel_operands(schedule, *writer) ||
        writer->precision != first.precision || wider.side->form.group_channels % 64 != 0 ||
        wider.side->form.group_channels > kMostSideDepth || !fits(wider, options))
      continue;
    // The first layer's epilogue keeps a place for it, which the kernel fills.
    const Shape one(4, 1);
    wider.side_operand = i;
    wider.first.layer.operands[i] = first.operands[i] =
        schedule.add_slot({"", result.dtype, one, Tensor::scalar(0).cast(result.dtype).reshaped(one)});
    Schedule::absorb(first, *writer);
    tandem = std::move(wider);
    return;
  }
}

}  // namespace

void join_dense_layers(Lowered& lowered, const ProgramOptions& options) {
  if (!options.target.hopper) return;
  Schedule& schedule = lowered.schedule;
  const std::vector<int> private_writers = schedule.private_writers();
  std::vector<int> writers = schedule.writers();
  for (Layer& second : schedule.layers) {
    const int at = second.has_input(0) ? writers[second.inputs[0]] : -1;
    const auto later = at >= 0 ? as_part(lowered, second) : std::nullopt;
    const auto earlier = later ? as_part(lowered, schedule.layers[at]) : std::nullopt;
    if (!earlier || !fits({*earlier, *later}, options)) continue;
    // The two run where the first did, since others may need its result before the second's turn.
    if (std::ranges::any_of(second.operands, [&](int slot) { return writers[slot] >= at; })) continue;

    Layer& first = schedule.layers[at];
    const bool is_private = private_writers[first.outputs[0]] >= 0;
    Tandem tandem{*earlier, *later};
    absorb_side(lowered, first, tandem, options,
                [&](int slot) { return private_writers[slot] >= 0 ? &schedule.layers[writers[slot]] : nullptr; });
    Schedule::absorb(second, first);
    first.members = second.members;
    first.work.flops = second.work.flops;
    first.operation = {};
    // Only the operands of the layer that gives the first output may be overwritten by it.
    const std::vector<int> others = is_private ? std::exchange(first.operands, second.operands) : second.operands;
    const int x = std::exchange(first.inputs[0], -1);
    first.inputs.resize(Note::kPrologueInputs, -1);
    first.inputs.push_back(x);
    if (tandem.side) first.inputs.push_back(tandem.side->layer.inputs[0]);
    first.inputs.insert(first.inputs.end(), others.begin(), others.end());
    if (is_private) first.outputs.clear();
    first.outputs.push_back(std::exchange(second.outputs, {})[0]);
    writers[first.outputs.back()] = at;
    lowered.notes[first.outputs[0]] = {.tandem = std::move(tandem)};
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
