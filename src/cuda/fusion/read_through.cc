#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"
#include "plan/parts.h"

namespace ingot::cuda {
namespace {

class ViewTracer {
 public:
  explicit ViewTracer(const Lowered& lowered)
      : schedule_(lowered.schedule), writers_(schedule_.writers()), may_have_gaps_(writers_.size()) {
    for (const auto& [slot, pitch] : lowered.pitches) may_have_gaps_[slot] = true;
    for (const Layer& layer : schedule_.layers) {
      if (!layer.is<work::Concat>()) continue;
      for (const int slot : layer.inputs) may_have_gaps_[slot] = true;
    }
  }

  struct Source {
    int slot;
    OperandView view;
    bool spares_a_copy = false;
  };

  /// Where the slot's rows can be read instead, if that spares a copy.
  std::optional<Source> better_source(int slot) const {
    const Source source = trace(slot);
    const work::Part& part = source.view.part;
    if (!source.spares_a_copy || part.shape.empty() || rank_of(part.shape) > kMostRowAxes + 1) return std::nullopt;
    const bool reads_well = part.strides.back() == 1 || (part.shape.back() <= kFewColumns && source.view.turn == 0);
    return reads_well && part.shape.back() > 1 ? std::optional(source) : std::nullopt;
  }

  /// Whether a move is likely to be a copy. `find_views` has the last word.
  bool copies(const Layer& move) const {
    const Slot& from = schedule_.slot(move.inputs[0]);
    const Shape& to = schedule_.slot(move.outputs[0]).shape;
    const auto* slice = move.as<work::Slice>();
    if (!slice || to.empty()) return move.is<work::Expand>();
    const SliceRanges& ranges = slice->ranges;
    if (std::ranges::any_of(ranges.steps, [](int64_t step) { return step != 1; })) return true;
    const auto cut = static_cast<int>(std::ranges::mismatch(from.shape, to).in1 - from.shape.begin());
    if (cut >= rank_of(to) - 1)
      return (ranges.starts.back() | from.shape.back()) * size_of(from.dtype) % kViewAlignment != 0;
    return element_count(to, 0, cut) > 1 || !std::equal(to.begin() + cut + 1, to.end(), from.shape.begin() + cut + 1);
  }

 private:
  /// Longer chains of moves are read from their middle.
  static constexpr int kMostSteps = 16;

  const Layer* writer_of(int slot) const { return writers_[slot] < 0 ? nullptr : &schedule_.layers[writers_[slot]]; }

  bool can_read(int slot, int in_place_of) const {
    return !may_have_gaps_[slot] && schedule_.slot(slot).dtype == schedule_.slot(in_place_of).dtype;
  }

  Source trace(int slot, int steps_left = kMostSteps) const {
    const Layer* writer = steps_left > 0 ? writer_of(slot) : nullptr;
    std::optional<Source> source;
    if (writer && writer->is<work::Concat>()) source = turned(*writer, steps_left - 1);
    if (is_plain_move(schedule_, writer) && can_read(writer->inputs[0], slot))
      source = through(*writer, trace(writer->inputs[0], steps_left - 1));
    return source.value_or(Source{slot, {whole_part(schedule_.slot(slot))}});
  }

  std::optional<Source> through(const Layer& move, Source source) const {
    const std::optional<work::Part> part = moved(schedule_, move, source.view.part);
    if (!part) return std::nullopt;
    if (const int64_t turn = source.view.turn; turn > 0) {
      if (move.is<work::Slice>() || part->strides.back() != 1 || part->shape.back() % (2 * turn) != 0)
        return std::nullopt;
    }
    // Rows with gaps between them are no view once they are reshaped.
    const Layer* before = writer_of(move.inputs[0]);
    source.spares_a_copy |= copies(move) || (move.is<work::Reshape>() && before && before->is<work::Slice>());
    source.view.part = *part;
    return source;
  }

  /// What the slot is the negative of, if a Neg alone computes it.
  std::optional<Source> before_negation(int slot, int steps_left) const {
    const Layer* writer = writer_of(slot);
    while (is_plain_move(schedule_, writer) && writer->is<work::Reshape>()) writer = writer_of(writer->inputs[0]);
    if (!writer || !writer->is<work::Map>() || writer->epilogue.size() != 2 ||
        writer->epilogue[1].function != Function::neg || !can_read(writer->operands[0], slot) ||
        bytes_of(schedule_.slot(writer->operands[0])) != bytes_of(schedule_.slot(slot)))
      return std::nullopt;
    Source source = trace(writer->operands[0], steps_left);
    const std::optional<work::Part> part = reshaped(source.view.part, schedule_.slot(slot).shape);
    if (!part) return std::nullopt;
    source.view.part = *part;
    return source;
  }

  /// For a Concat of -b and a, where each row of b follows that of a in one tensor.
  std::optional<Source> turned(const Layer& concat, int steps_left) const {
    const Slot& result = schedule_.slot(concat.outputs[0]);
    const int last = rank_of(result.shape) - 1;
    if (concat.inputs.size() != 2 || concat.get<work::Concat>().axis != last || !concat.epilogue.empty() ||
        !is_float(result.dtype) || bytes_of(result) == 0)
      return std::nullopt;
    const std::optional<Source> b = before_negation(concat.inputs[0], steps_left);
    const std::optional<Source> a = b ? std::optional(trace(concat.inputs[1], steps_left)) : std::nullopt;
    if (!a || a->slot != b->slot || a->view.turn + b->view.turn > 0 || schedule_.slot(a->slot).dtype != result.dtype)
      return std::nullopt;
    work::Part part = a->view.part;
    const int64_t run = part.shape.back();
    if (part.shape != b->view.part.shape || b->view.part.offset != part.offset + run) return std::nullopt;
    for (int axis = 0; axis <= last; ++axis) {
      const int64_t stride = axis == last ? 1 : part.strides[axis];
      if (part.shape[axis] > 1 && (part.strides[axis] != stride || b->view.part.strides[axis] != stride))
        return std::nullopt;
    }
    part.shape = result.shape;
    part.strides.back() = 1;
    return Source{a->slot, {part, run}, true};
  }

  const Schedule& schedule_;
  std::vector<int> writers_;
  std::vector<bool> may_have_gaps_;  ///< By slot. A view needs its source dense, which would cost these a copy.
};

}  // namespace

void read_through_moves(Lowered& lowered) {
  Schedule& schedule = lowered.schedule;
  const ViewTracer tracer(lowered);
  // Backwards, so that the layers which a trace meets are still as they were.
  for (auto layer = schedule.layers.rbegin(); layer != schedule.layers.rend(); ++layer) {
    const int result = layer->outputs[0];
    if (layer->is<work::Slice>() && is_plain_move(schedule, &*layer) && tracer.copies(*layer)) {
      const auto source = tracer.better_source(result);
      if (!source || source->slot == layer->inputs[0]) continue;
      const DType stored = schedule.slot(result).dtype;
      layer->work = {};
      layer->operation = {};
      layer->inputs.clear();
      layer->epilogue = {{Function::operand, is_half(stored) ? DType::float32 : stored, {0, -1, -1}}};
      layer->operands = {source->slot};
      lowered.notes[result].views[0] = source->view;
    } else if (layer->is<work::Map>() && !lowered.note(*layer).repack) {
      for (int i = 0; i < std::ssize(layer->operands); ++i) {
        const auto source = tracer.better_source(layer->operands[i]);
        if (!source || source->view.part.shape.size() != schedule.slot(result).shape.size()) continue;
        layer->operands[i] = source->slot;
        lowered.notes[result].views[i] = source->view;
      }
    }
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
