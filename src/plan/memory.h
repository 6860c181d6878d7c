// Decides where each tensor of a schedule lives.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "plan/schedule.h"
#include "plan/spread.h"

namespace ingot {

struct SlotPlacement {
  enum class Space : uint8_t { unused, constant, input, output, arena };
  Space space = Space::unused;
  int index = 0;      ///< Which input or output of the schedule.
  size_t offset = 0;  ///< Bytes into the arena, input or output.
  /// Elements from one row (a run of the last axis) to the next. More than that axis's size only in a pitched view.
  int64_t pitch = 0;
  Spread spread = {};  ///< In place of the pitch, for a result that is written to where a move would put it.
};

struct MemoryRules {
  /// Whether the layer's kernel can read or write this slot with gaps between its rows. If so for all that touch it, a
  /// part of a Concat or Slice on the last axis becomes a view.
  std::function<bool(const Layer&, int slot)> takes_pitch = {};
  /// Whether the layer's kernel can write its result with these runs for each axis. If so, the Transposes and Concats
  /// that alone read it become views.
  std::function<bool(const Layer&, const std::vector<Spread>& axes)> takes_spread = {};
  /// Whether the layer's kernel may write its output over this slot, which has the output's type and shape, is read
  /// only as an operand, and is not needed afterwards.
  std::function<bool(const Layer&, int slot)> overwrites = {};
  /// A pitch for a slot whose rows are to be padded, which all its layers must take; 0 for any other slot. A Reshape
  /// that keeps the rows is a view if both its slots have one.
  std::function<int64_t(int slot)> own_pitch = {};
  /// Views start at multiples of this many bytes, and so do the rows of pitched ones.
  size_t view_alignment = 4;
  /// Tensors of their own start at multiples of this many bytes.
  size_t alignment = 64;
  /// Memory is reused only between layers that depend on each other anyway, so that branches can run side by side.
  bool concurrent = false;
  /// A tensor that takes another's memory has the same middle, where it can. Threads that divide each in order then
  /// write where they worked before, and not to lines in another core's cache. The arena may grow a little.
  bool centres = false;
};

struct MemoryPlan {
  std::vector<SlotPlacement> placements;  ///< One per slot.
  /// For each layer that remains, the earlier ones that must finish first. Only if `concurrent`.
  std::vector<std::vector<int>> dependencies;
  /// For each Concat that remains, by its output: the `concat_offsets` of its parts.
  std::map<int, std::vector<size_t>> part_offsets;
  size_t arena_bytes = 0;
  size_t peak_live_bytes = 0;
};

/// Places every slot, and removes from `schedule` the moves that became views, and layers
/// whose results are all empty. In a Concat that remains, the parts that already lie in the output have
/// `is_in_place` true and need no copy.
MemoryPlan plan_memory(Schedule& schedule, const MemoryRules& rules);

bool is_in_place(const Schedule& schedule, const MemoryPlan& memory, const Layer& concat, size_t part);

}  // namespace ingot
