#include "plan/stacks.h"

#include <algorithm>

#include "base/shape.h"

namespace ingot {
namespace {

/// For each slice of some tensor, the one of `slot` that it holds, or -1 for zeros.
struct Tap {
  int slot;
  Shape sources;
};

class StackFinder {
 public:
  StackFinder(const Schedule& schedule, const std::vector<int>& writers) : schedule_(schedule), writers_(writers) {}

  template <class Kind>
  const Layer* writer(int slot) const {
    const Layer* layer = writers_[slot] < 0 ? nullptr : &schedule_.layers[writers_[slot]];
    return layer && layer->is<Kind>() && layer->epilogue.empty() ? layer : nullptr;
  }

  int before_reshapes(int slot) const {
    const Layer* reshape = writer<work::Reshape>(slot);
    return reshape && schedule_.slot(reshape->inputs[0]).shape.size() > 1 &&
                   schedule_.slot(reshape->inputs[0]).shape.back() == schedule_.slot(slot).shape.back()
               ? before_reshapes(reshape->inputs[0])
               : slot;
  }

  /// Looks through a Pad, and a Slice before it, where they work on the slices alone.
  Tap slices_of(int slot) const {
    Tap slices{slot, axis_range(0, schedule_.slot(slot).shape[1])};
    if (const Layer* layer = writer<work::Pad>(slot); layer && !layer->has_input(2)) {
      const auto& pad = layer->get<work::Pad>();
      Ints others = pad.pads;
      others[1] = others[6] = 0;
      if (pad.mode != work::Pad::Mode::constant || others != Ints(10)) return slices;
      const auto sources = pad.sources(1, schedule_.slot(layer->inputs[0]).shape[1]);
      slices = {layer->inputs[0], {sources.begin(), sources.end()}};
    }
    if (const Layer* layer = writer<work::Slice>(slices.slot)) {
      SliceRanges ranges = layer->get<work::Slice>().ranges;
      const Shape& whole = schedule_.slot(layer->inputs[0]).shape;
      ranges.counts[1] = whole[1];
      if (ranges.counts != whole || std::ranges::min(ranges.steps) < 1) return slices;
      for (int64_t& source : slices.sources) source = source < 0 ? -1 : ranges.starts[1] + source * ranges.steps[1];
      slices.slot = layer->inputs[0];
    }
    return slices;
  }

 private:
  const Schedule& schedule_;
  const std::vector<int>& writers_;
};

/// The window whose taps read `taps`, among those that a GPU's copy engine can follow.
std::optional<work::Slices> window_through(const std::vector<Tap>& taps, int64_t inputs) {
  constexpr int kMostStep = 8;
  constexpr int kMostPad = 15;
  const auto fits = [&](const work::Slices& stack) {
    for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
      for (int64_t z = 0; z < std::ssize(taps[tap].sources); ++z) {
        const int64_t source = z * stack.stride + tap * stack.dilation - stack.pad;
        if (taps[tap].sources[z] != (source >= 0 && source < inputs ? source : -1)) return false;
      }
    }
    return true;
  };
  work::Slices stack{inputs, std::ssize(taps[0].sources), std::ssize(taps)};
  for (stack.stride = 1; stack.stride <= kMostStep; ++stack.stride) {
    for (stack.dilation = 1; stack.dilation <= kMostStep; ++stack.dilation) {
      for (stack.pad = 0; stack.pad <= kMostPad; ++stack.pad) {
        if (fits(stack)) return stack;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<StackedVolume> stacked_volume(const Schedule& schedule, const std::vector<int>& writers, int slot) {
  const StackFinder finder(schedule, writers);
  const Layer* reshape = finder.writer<work::Reshape>(slot);
  if (!reshape) return std::nullopt;
  const Shape& stacked = schedule.slot(reshape->inputs[0]).shape;
  if (stacked.size() != 5 ||
      schedule.slot(slot).shape != Shape{stacked[0] * stacked[1], stacked[2], stacked[3], stacked[4]})
    return std::nullopt;
  std::vector<Tap> taps;
  const Layer* concat = finder.writer<work::Concat>(reshape->inputs[0]);
  const bool has_many = concat && concat->get<work::Concat>().axis == 4;
  for (const int part : has_many ? concat->inputs : std::vector{reshape->inputs[0]})
    taps.push_back(finder.slices_of(part));
  if (taps[0].slot == reshape->inputs[0]) return std::nullopt;
  const Slot& volume = schedule.slot(taps[0].slot);
  if (std::ranges::count(taps, taps[0].slot, &Tap::slot) != std::ssize(taps) || bytes_of(volume) == 0)
    return std::nullopt;
  std::optional<work::Slices> stack = window_through(taps, volume.shape[1]);
  if (!stack) return std::nullopt;
  return StackedVolume{taps[0].slot, *stack};
}

std::optional<StackedVolume> shifted_volume(const Schedule& schedule, const std::vector<int>& writers,
                                            const std::vector<int>& slots) {
  const StackFinder finder(schedule, writers);
  const Shape& images = schedule.slot(slots[0]).shape;
  std::vector<Tap> taps;
  Shape whole;
  for (const int slot : slots) {
    const int source = finder.before_reshapes(slot);
    const Shape& shape = schedule.slot(source).shape;
    const bool is_volume = shape.size() == 5 && shape[2] == images[1] && shape[3] == images[2];
    Tap& tap = taps.emplace_back(is_volume ? finder.slices_of(source) : Tap{source, {}});
    if (tap.slot == source) {
      tap.sources.clear();
    } else if (whole.empty() || whole == schedule.slot(tap.slot).shape) {
      whole = schedule.slot(tap.slot).shape;
    } else {
      return std::nullopt;
    }
    tap.slot = finder.before_reshapes(tap.slot);
  }
  if (whole.empty() || element_count(whole) == 0 ||
      std::ranges::count(taps, taps[0].slot, &Tap::slot) != std::ssize(taps))
    return std::nullopt;
  for (Tap& tap : taps) {
    if (tap.sources.empty()) tap.sources = axis_range(0, whole[1]);
  }
  const std::optional<work::Slices> stack = window_through(taps, whole[1]);
  return stack ? std::optional(StackedVolume{taps[0].slot, *stack}) : std::nullopt;
}

}  // namespace ingot
