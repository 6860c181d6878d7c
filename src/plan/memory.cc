#include "plan/memory.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/shape.h"
#include "plan/occupancy.h"
#include "plan/views.h"

namespace ingot {
namespace {

/// Past this many layers, the table of which follows which would be too large, and they run in order.
constexpr size_t kMostConcurrentLayers = 2048;

/// A piece of the arena, with the layers that use it in running order.
struct Buffer {
  size_t bytes = 0;
  size_t offset = 0;
  std::vector<int> users;
  std::vector<int> writers;  ///< Only where layers run side by side.

  Occupancy::Range range() const { return {offset, offset + bytes}; }
};

class ArenaPlanner {
 public:
  ArenaPlanner(Schedule& schedule, const MemoryRules& rules)
      : schedule_(schedule),
        rules_(rules),
        views_(find_views(schedule, rules)),
        concurrent_(rules.concurrent && schedule.layers.size() <= kMostConcurrentLayers),
        buffers_(schedule.slots.size()),
        buffer_of_(schedule.slots.size()) {
    std::iota(buffer_of_.begin(), buffer_of_.end(), 0);
    plan_.placements.resize(schedule.slots.size());
    for (int i = 0; i < std::ssize(schedule.inputs); ++i) plan_.placements[schedule.inputs[i]] = {Space::input, i};
    for (int i = 0; i < std::ssize(schedule.outputs); ++i) plan_.placements[schedule.outputs[i]] = {Space::output, i};
  }

  MemoryPlan run() {
    if (rules_.concurrent) find_dependencies();
    drop_free_layers();
    collect_buffers();
    if (rules_.overwrites) share_overwritten_buffers();
    assign_offsets();
    plan_.peak_live_bytes = peak_live_bytes();
    for (const Layer& layer : schedule_.layers) {
      if (layer.is<work::Concat>()) plan_.part_offsets[layer.outputs[0]] = concat_offsets(schedule_, layer);
    }
    for (int slot = 0; slot < std::ssize(schedule_.slots); ++slot) {
      const View& view = views_.of_slot[slot];
      SlotPlacement placement = plan_.placements[view.root];
      const Buffer& buffer = buffers_[buffer_of_[view.root]];
      if (schedule_.slot(slot).constant) placement.space = Space::constant;
      if (!buffer.users.empty()) placement.space = Space::arena;
      placement.offset = buffer.offset + view.offset;
      placement.pitch = view.pitch;
      placement.spread = view.spread;
      plan_.placements[slot] = std::move(placement);
    }
    return std::move(plan_);
  }

 private:
  using Space = SlotPlacement::Space;

  /// Who waits for whom, among the layers that are not free. It runs through those that are.
  void find_dependencies() {
    std::vector<std::vector<int>> makers(schedule_.slots.size());
    for (size_t i = 0; i < schedule_.layers.size(); ++i) {
      const Layer& layer = schedule_.layers[i];
      const int index = static_cast<int>(plan_.dependencies.size());
      std::vector<int> before;
      if (concurrent_) {
        for (const int slot : layer.reads()) before.insert(before.end(), makers[slot].begin(), makers[slot].end());
        std::sort(before.begin(), before.end());
        before.erase(std::unique(before.begin(), before.end()), before.end());
      } else if (index > 0) {
        before = {index - 1};
      }
      for (const int slot : layer.outputs) makers[slot] = views_.layer_is_free[i] ? before : std::vector{index};
      if (views_.layer_is_free[i]) continue;
      if (concurrent_) {
        std::vector<bool>& ancestors = ancestors_.emplace_back(index);
        for (const int parent : before) {
          ancestors[parent] = true;
          for (int older = 0; older < parent; ++older) ancestors[older] = ancestors[older] || ancestors_[parent][older];
        }
        const std::vector<int> direct = before;
        std::erase_if(before, [&](int parent) {
          return std::any_of(direct.begin(), direct.end(), [&](int other) { return finishes_before(parent, other); });
        });
      }
      plan_.dependencies.push_back(std::move(before));
    }
  }

  void drop_free_layers() {
    std::vector<Layer> kept;
    kept.reserve(std::count(views_.layer_is_free.begin(), views_.layer_is_free.end(), false));
    for (size_t i = 0; i < schedule_.layers.size(); ++i) {
      if (!views_.layer_is_free[i]) kept.push_back(std::move(schedule_.layers[i]));
    }
    schedule_.layers = std::move(kept);
  }

  int64_t padded_bytes(int root) const {
    const Slot& slot = schedule_.slot(root);
    const int64_t rows = element_count(slot.shape, 0, std::max(0, rank_of(slot.shape) - 1));
    return rows * views_.of_slot[root].pitch * static_cast<int64_t>(size_of(slot.dtype));
  }

  void collect_buffers() {
    const auto use = [&](int slot, int layer, bool writes) {
      const int root = views_.of_slot[slot].root;
      if (schedule_.slot(root).constant || plan_.placements[root].space != Space::unused) return;
      Buffer& buffer = buffers_[root];
      if (buffer.users.empty()) buffer.bytes = round_up(padded_bytes(root), static_cast<int64_t>(rules_.alignment));
      if (buffer.users.empty() || buffer.users.back() != layer) buffer.users.push_back(layer);
      if (writes && concurrent_) buffer.writers.push_back(layer);
    };
    for (int i = 0; i < std::ssize(schedule_.layers); ++i) {
      schedule_.layers[i].for_each_read([&](int slot) { use(slot, i, false); });
      for (const int slot : schedule_.layers[i].outputs) use(slot, i, true);
    }
  }

  bool finishes_before(int first, int second) const {
    return first < second && (!concurrent_ || ancestors_[second][first]);
  }

  int buffer_for(int slot) const { return buffer_of_[views_.of_slot[slot].root]; }

  /// Whether the slot fills a buffer of the arena.
  bool fills_buffer(int slot) const {
    const int root = views_.of_slot[slot].root;
    return !buffers_[buffer_of_[root]].users.empty() && views_.of_slot[slot].spread.empty() &&
           padded_bytes(root) == static_cast<int64_t>(bytes_of(schedule_.slot(slot)));
  }

  bool may_overwrite(int index, int operand) const {
    const Layer& layer = schedule_.layers[index];
    const Slot& result = schedule_.slot(layer.outputs[0]);
    const Slot& old = schedule_.slot(operand);
    if (old.dtype != result.dtype || old.shape != result.shape || !fills_buffer(operand)) return false;
    const std::vector<int> reads = layer.reads();
    const auto shares = [&](int slot) { return buffer_for(slot) == buffer_for(operand); };
    const std::vector<int>& users = buffers_[buffer_for(operand)].users;
    return std::count_if(reads.begin(), reads.end(), shares) == 1 && users.back() == index &&
           (!concurrent_ ||
            std::all_of(users.begin(), users.end() - 1, [&](int user) { return finishes_before(user, index); })) &&
           rules_.overwrites(layer, operand);
  }

  void share_overwritten_buffers() {
    for (int i = 0; i < std::ssize(schedule_.layers); ++i) {
      const Layer& layer = schedule_.layers[i];
      if (!fills_buffer(layer.outputs[0])) continue;
      const auto operand =
          std::find_if(layer.operands.begin(), layer.operands.end(), [&](int slot) { return may_overwrite(i, slot); });
      if (operand == layer.operands.end()) continue;
      const int root = views_.of_slot[layer.outputs[0]].root;
      const Buffer merged = std::exchange(buffers_[root], {});
      buffer_of_[root] = buffer_for(*operand);
      std::vector<int>& users = buffers_[buffer_of_[root]].users;
      users.insert(users.end(), merged.users.begin() + 1, merged.users.end());
    }
  }

  bool dies_before(const Buffer& a, const Buffer& b) const {
    const auto precedes_writers = [&](int user) {
      return std::ranges::all_of(b.writers, [&](int writer) { return finishes_before(user, writer); });
    };
    return a.users.back() < b.users.front() && (!concurrent_ || std::ranges::all_of(a.users, precedes_writers));
  }

  /// Largest first, each into the smallest gap among the buffers that are live with it, unless it can be centred.
  void assign_offsets() {
    std::vector<Buffer*> order;
    for (Buffer& buffer : buffers_) {
      if (!buffer.users.empty() && buffer.bytes > 0) order.push_back(&buffer);
    }
    std::stable_sort(order.begin(), order.end(), [](const Buffer* a, const Buffer* b) { return a->bytes > b->bytes; });
    constexpr size_t kMostComparedInPairs = 100;
    std::optional<Occupancy> occupancy;
    if (!concurrent_ && order.size() > kMostComparedInPairs) occupancy.emplace(schedule_.layers.size());
    std::vector<Occupancy::Range> taken;
    std::vector<size_t> middles;
    for (size_t placed = 0; placed < order.size(); ++placed) {
      Buffer& buffer = *order[placed];
      taken.clear();
      if (occupancy) taken = occupancy->during(buffer.users.front(), buffer.users.back());
      for (size_t i = 0; !occupancy && i < placed; ++i) {
        const Buffer& other = *order[i];
        if (!dies_before(other, buffer) && !dies_before(buffer, other)) taken.push_back(other.range());
      }
      const std::optional<size_t> centred = centred_place(middles, taken, buffer.bytes);
      buffer.offset = centred ? *centred : smallest_gap(taken, buffer.bytes);
      if (rules_.centres && !centred) middles.push_back(buffer.offset + buffer.bytes / 2);
      if (occupancy) occupancy->add(buffer.users.front(), buffer.users.back(), buffer.range());
      plan_.arena_bytes = std::max(plan_.arena_bytes, buffer.range().second);
    }
  }

  /// A free place around one of the last `middles`, which are those of buffers that are no smaller.
  std::optional<size_t> centred_place(std::span<const size_t> middles, std::span<const Occupancy::Range> taken,
                                      size_t bytes) const {
    constexpr size_t kMostTried = 16;
    for (const size_t middle : middles.last(std::min(middles.size(), kMostTried))) {
      const size_t start = (middle - bytes / 2) / rules_.alignment * rules_.alignment;
      const auto overlaps = [&](Occupancy::Range other) { return other.first < start + bytes && start < other.second; };
      if (std::ranges::none_of(taken, overlaps)) return start;
    }
    return {};
  }

  static size_t smallest_gap(std::span<Occupancy::Range> taken, size_t bytes) {
    std::sort(taken.begin(), taken.end());
    size_t end = 0;
    std::optional<std::pair<size_t, size_t>> best;  // size and start
    for (const auto& [from, to] : taken) {
      if (from >= end + bytes && (!best || from - end < best->first)) best = {from - end, end};
      end = std::max(end, to);
    }
    return best ? best->second : end;
  }

  size_t peak_live_bytes() const {
    std::vector<size_t> born(schedule_.layers.size());
    std::vector<size_t> dying(born.size());
    for (const Buffer& buffer : buffers_) {
      if (buffer.users.empty()) continue;
      born[buffer.users.front()] += buffer.bytes;
      dying[buffer.users.back()] += buffer.bytes;
    }
    size_t peak = 0;
    for (size_t step = 0, live = 0; step < born.size(); live -= dying[step++])
      peak = std::max(peak, live += born[step]);
    return peak;
  }

  Schedule& schedule_;
  const MemoryRules& rules_;
  Views views_;
  bool concurrent_;
  std::vector<std::vector<bool>> ancestors_;
  std::vector<Buffer> buffers_;  ///< By the slot that is their root.
  std::vector<int> buffer_of_;   ///< Differs from the root where a result overwrites an operand.
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan plan_memory(Schedule& schedule, const MemoryRules& rules) { return ArenaPlanner(schedule, rules).run(); }

bool is_in_place(const Schedule& schedule, const MemoryPlan& memory, const Layer& concat, size_t part) {
  if (bytes_of(schedule.slot(concat.inputs[part])) == 0) return true;
  const SlotPlacement& whole = memory.placements[concat.outputs[0]];
  const SlotPlacement& piece = memory.placements[concat.inputs[part]];
  if (!piece.spread.empty() || !whole.spread.empty()) return !piece.spread.empty();
  // The two are live together, so only a view can lie at this address.
  return piece.space == whole.space && piece.index == whole.index &&
         piece.offset == whole.offset + memory.part_offsets.at(concat.outputs[0])[part];
}

}  // namespace ingot
