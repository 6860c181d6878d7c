#include "plan/views.h"

#include <algorithm>
#include <utility>

#include "base/shape.h"

namespace ingot {
namespace {

int64_t row_length(const Slot& slot) { return slot.shape.empty() ? 1 : slot.shape.back(); }

class ViewFinder {
 public:
  ViewFinder(const Schedule& schedule, const MemoryRules& rules)
      : schedule_(schedule),
        rules_(rules),
        fixed_(schedule.slots.size()),
        readers_(schedule),
        writers_(schedule.writers()) {
    views_.of_slot.reserve(schedule.slots.size());
    for (int i = 0; i < std::ssize(schedule.slots); ++i) {
      views_.of_slot.push_back({i, 0, std::max(row_length(schedule.slot(i)), padded(i))});
      fixed_[i] = schedule.slot(i).constant || padded(i) > 0;
    }
    for (const int slot : schedule.inputs) fixed_[slot] = true;
    for (const int slot : schedule.outputs) fixed_[slot] = true;
    views_.layer_is_free.resize(schedule.layers.size());
  }

  Views run() {
    for (size_t i = 0; i < schedule_.layers.size(); ++i) {
      const Layer& layer = schedule_.layers[i];
      if (!keeps_rows(schedule_, layer) || padded(layer.outputs[0]) == 0) continue;
      views_.of_slot[layer.outputs[0]] = views_.of_slot[layer.inputs[0]];
      views_.layer_is_free[i] = true;
    }
    // Backwards, producers are told to write where their results will be needed; forwards, readers look into results.
    for (int i = static_cast<int>(schedule_.layers.size()); i-- > 0;) {
      const Layer& layer = schedule_.layers[i];
      if (is_plain<work::Concat>(layer)) views_.layer_is_free[i] = place_parts(i);
      if (is_plain<work::Reshape>(layer) && fixed_[layer.outputs[0]] && !views_.layer_is_free[i]) {
        views_.layer_is_free[i] = place_dense(layer.inputs[0], layer.outputs[0], 0) ||
                                  place_spread(layer.inputs[0], layer.outputs[0], 0, spread_of(layer.outputs[0]));
      }
      if (is_plain<work::Transpose>(layer)) views_.layer_is_free[i] = place_transposed(layer);
    }
    for (int i = 0; i < std::ssize(schedule_.layers); ++i) {
      const Layer& layer = schedule_.layers[i];
      if (is_plain<work::Reshape>(layer) && place_dense(layer.outputs[0], layer.inputs[0], 0))
        views_.layer_is_free[i] = true;
      if (is_plain<work::Slice>(layer)) views_.layer_is_free[i] = place_slice(i);
      if (std::all_of(layer.outputs.begin(), layer.outputs.end(), [&](int slot) { return is_empty(slot); })) {
        views_.layer_is_free[i] = true;
      }
    }
    return std::move(views_);
  }

 private:
  template <class Kind>
  static bool is_plain(const Layer& layer) {
    return layer.is<Kind>() && layer.epilogue.empty();
  }
  int64_t padded(int slot) const { return rules_.own_pitch ? rules_.own_pitch(slot) : 0; }
  bool is_empty(int slot) const { return bytes_of(schedule_.slot(slot)) == 0; }
  bool is_spread(int slot) const { return !views_.of_slot[slot].spread.empty(); }
  bool is_dense(int slot) const {
    return !is_spread(slot) && views_.of_slot[slot].pitch == row_length(schedule_.slot(slot));
  }
  Spread spread_of(int slot) const {
    const View& view = views_.of_slot[slot];
    return is_spread(slot) ? view.spread : spread_of_rows(schedule_.slot(slot).shape, view.pitch);
  }

  /// Whether the slot has one reader, and what writes it can write it so. A Reshape passes the question on.
  bool can_spread(int slot, DType dtype, const Spread& spread) const {
    const Slot& stored = schedule_.slot(slot);
    if (!rules_.takes_spread || fixed_[slot] || is_empty(slot) || stored.dtype != dtype || readers_[slot].size() != 1)
      return false;
    const Layer& writer = schedule_.layers[writers_[slot]];
    const std::optional<std::vector<Spread>> axes = split_by_axis(spread, stored.shape);
    if (!axes || writer.outputs[0] != slot) return false;
    if (is_plain<work::Reshape>(writer)) return can_spread(writer.inputs[0], dtype, spread);
    if (is_plain<work::Concat>(writer) && (*axes)[writer.get<work::Concat>().axis].size() > 1) return false;
    return rules_.takes_spread(writer, *axes);
  }

  /// `offset` counts elements, and need not be aligned: the kernel then stores them one by one.
  bool place_spread(int slot, int parent, int64_t offset, const Spread& spread) {
    const DType dtype = schedule_.slot(parent).dtype;
    if (!can_spread(slot, dtype, spread)) return false;
    const View& outer = views_.of_slot[parent];
    views_.of_slot[slot] = {outer.root, outer.offset + offset * size_of(dtype), row_length(schedule_.slot(slot)),
                            spread};
    fixed_[slot] = true;
    return true;
  }

  std::vector<Spread> axes_of(int slot) const {
    return split_by_axis(spread_of(slot), schedule_.slot(slot).shape).value();
  }

  bool place_transposed(const Layer& transpose) {
    const int result = transpose.outputs[0];
    if (!rules_.takes_spread || is_empty(result)) return false;
    const Shape& order = transpose.get<work::Transpose>().permutation;
    std::vector<Spread> axes(order.size());
    for (size_t axis = 0; const Spread& runs : axes_of(result)) axes[order[axis++]] = runs;
    return place_spread(transpose.inputs[0], result, 0, joined(axes));
  }

  bool place_spread_part(int slot, int whole, int axis, int64_t start) {
    if (!rules_.takes_spread) return false;
    std::vector<Spread> axes = axes_of(whole);
    axes[axis][0].size = schedule_.slot(slot).shape[axis];
    return place_spread(slot, whole, start * axes[axis][0].stride, joined(axes));
  }

  bool place(int slot, int parent, size_t offset, int64_t pitch) {
    const View outer = views_.of_slot[parent];
    const Slot& host = schedule_.slot(parent);
    if (fixed_[slot] || host.constant || host.dtype != schedule_.slot(slot).dtype) return false;
    if ((outer.offset + offset) % std::max(rules_.view_alignment, size_of(host.dtype)) != 0) return false;
    views_.of_slot[slot] = {outer.root, outer.offset + offset, pitch};
    fixed_[slot] = true;
    return true;
  }

  bool place_dense(int slot, int parent, size_t offset) {
    return is_dense(parent) && place(slot, parent, offset, row_length(schedule_.slot(slot)));
  }

  /// Places `slot` as a range of `axis` of `parent`. `layer` is the one that this would spare.
  bool place_range(int slot, int parent, int axis, size_t offset, int layer) {
    const Slot& host = schedule_.slot(parent);
    if (is_spread(parent)) return false;
    const bool one_run = element_count(host.shape, 0, axis) == 1;
    if (one_run && place_dense(slot, parent, offset)) return true;
    const int64_t pitch = views_.of_slot[parent].pitch;
    if (axis != rank_of(host.shape) - 1 || !rules_.takes_pitch) return false;
    if (pitch * size_of(host.dtype) % rules_.view_alignment != 0) return false;
    // A Reshape that keeps the rows hands their pitch on to its input.
    const int writer = writers_[slot];
    const bool hands_on = writer >= 0 && writer != layer && keeps_rows(schedule_, schedule_.layers[writer]);
    if (!all_take_pitch(slot, layer, hands_on ? writer : layer)) return false;
    if (!hands_on) return place(slot, parent, offset, pitch);
    const int source = schedule_.layers[writer].inputs[0];
    if (fixed_[source] || !all_take_pitch(source, writer, writer) || !place(slot, parent, offset, pitch)) return false;
    views_.layer_is_free[writer] = place(source, slot, 0, pitch);
    return true;
  }

  /// Of the layers that read or write `slot`, but for two that are to be spared.
  bool all_take_pitch(int slot, int spared, int also_spared) const {
    const auto takes_it = [&](int toucher) {
      const Layer& other = schedule_.layers[toucher];
      return toucher == spared || toucher == also_spared ||
             (!is_plain<work::Reshape>(other) && rules_.takes_pitch(other, slot));
    };
    return std::ranges::all_of(readers_[slot], takes_it) && (writers_[slot] < 0 || takes_it(writers_[slot]));
  }

  bool place_parts(int index) {
    const Layer& concat = schedule_.layers[index];
    const int axis = concat.get<work::Concat>().axis;
    const std::vector<size_t> offsets = concat_offsets(schedule_, concat);
    std::map<int, int> listings;
    for (const int slot : concat.inputs) ++listings[slot];
    bool all_placed = true;
    int64_t end = 0;
    for (size_t part = 0; part < concat.inputs.size(); ++part) {
      const int slot = concat.inputs[part];
      if (is_empty(slot)) continue;
      const int64_t start = std::exchange(end, end + schedule_.slot(slot).shape[axis]);
      // A part that is listed twice is also copied from, which its own Concat may not be able to do with a pitch.
      all_placed &= listings[slot] == 1 && (place_range(slot, concat.outputs[0], axis, offsets[part], index) ||
                                            place_spread_part(slot, concat.outputs[0], axis, start));
    }
    return all_placed;
  }

  bool place_slice(int index) {
    const Layer& slice = schedule_.layers[index];
    const Slot& whole = schedule_.slot(slice.inputs[0]);
    const SliceRanges& ranges = slice.get<work::Slice>().ranges;
    int cut = -1;
    for (int axis = 0; axis < rank_of(whole.shape); ++axis) {
      if (ranges.steps[axis] != 1 && ranges.counts[axis] > 1) return false;
      if (ranges.counts[axis] == whole.shape[axis]) continue;
      if (cut >= 0) return false;
      cut = axis;
    }
    if (cut < 0) return place_dense(slice.outputs[0], slice.inputs[0], 0);
    const size_t offset = ranges.starts[cut] * dense_strides(whole.shape)[cut] * size_of(whole.dtype);
    return place_range(slice.outputs[0], slice.inputs[0], cut, offset, index);
  }

  const Schedule& schedule_;
  const MemoryRules& rules_;
  std::vector<bool> fixed_;  ///< The slot's place is settled.
  Readers readers_;
  std::vector<int> writers_;
  Views views_;
};

}  // namespace

bool keeps_rows(const Schedule& schedule, const Layer& layer) {
  if (!layer.is<work::Reshape>() || !layer.epilogue.empty()) return false;
  const Slot& from = schedule.slot(layer.inputs[0]);
  const Slot& to = schedule.slot(layer.outputs[0]);
  return from.dtype == to.dtype && row_length(from) == row_length(to);
}

std::vector<size_t> concat_offsets(const Schedule& schedule, const Layer& concat) {
  const Slot& whole = schedule.slot(concat.outputs[0]);
  const int axis = concat.get<work::Concat>().axis;
  const size_t stride = dense_strides(whole.shape)[axis] * size_of(whole.dtype);
  std::vector<size_t> offsets;
  size_t next = 0;
  for (const int part : concat.inputs)
    offsets.push_back(std::exchange(next, next + schedule.slot(part).shape[axis] * stride));
  return offsets;
}

Views find_views(const Schedule& schedule, const MemoryRules& rules) { return ViewFinder(schedule, rules).run(); }

}  // namespace ingot
