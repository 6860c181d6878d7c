// The cost model that chooses between direct convolution and the tile sizes and schedules of Winograd's method.
#include <algorithm>

#include "cpu/kernels/winograd.h"
#include "cpu/winograd.h"

namespace ingot::cpu {
namespace {

// Rates per core, fitted to the layers of ResNet-50, SSD300 and EfficientAD on Ice Lake.
constexpr double kVectorProductsPerCycle = 1.75;
constexpr double kMemoryBytesPerCycle = 3.5;
constexpr double kSharedCacheBytesPerCycle = 5;
constexpr double kTransformCyclesPerVector = 7;
/// Transformed weights are several times larger, so a small gain does not pay for them.
constexpr double kLeastGain = 1.15;
/// Bounds the transformed tiles of a cooperative block, so that they stay in the shared cache.
constexpr int64_t kSharedBlockBytes = 16 << 20;
/// Transformed weights of this size take about a millisecond to pack, which a new input size can afford for each layer.
constexpr double kQuicklyPackedBytes = 2 << 20;
/// Past this, tables of tiles and of padding would be out of proportion.
constexpr int64_t kLargestDilation = 64;

/// Arithmetic and prefetched traffic overlap, though never perfectly.
double overlapped(double a, double b) { return std::max(a, b) + 0.25 * std::min(a, b); }

class CostModel {
 public:
  CostModel(const Target& target, const Geometry& geometry, const Geometry* pool)
      : target_(target),
        geometry_(geometry),
        pool_(pool),
        lanes_(float_gemm(target.isa).lanes),
        inputs_(round_up(geometry.input_channels, lanes_)),
        outputs_(round_up(geometry.output_channels, lanes_)) {}

  double direct() const {
    return overlapped(product_cycles(geometry_.output_pixels(), geometry_.taps()),
                      weight_bytes(geometry_.taps()) / kMemoryBytesPerCycle);
  }

  /// Tiles of four outputs or five are near the best over the widest range of sizes.
  int side_for_any_size() const { return geometry_.x.kernel == 3 ? 6 : 8; }

  bool is_eligible() const {
    const Axis& y = geometry_.y;
    const Axis& x = geometry_.x;
    return !target_.lean && geometry_.groups == 1 && x.kernel == y.kernel && x.kernel >= 3 &&
           x.kernel <= kLargestFilter && x.stride == 1 && y.stride == 1 &&
           std::max(x.dilation, y.dilation) <= (pool_ ? 1 : kLargestDilation);
  }

  bool is_quickly_packed(int side) const { return weight_bytes(side * side) <= kQuicklyPackedBytes; }

  /// With a `settled_side`, which may be 0 for none, other sides are tried only if they are quickly packed.
  std::optional<WinogradPlan> best(std::optional<int> settled_side) const {
    if (!is_eligible()) return std::nullopt;
    const Axis& y = geometry_.y;
    const Axis& x = geometry_.x;
    std::optional<WinogradPlan> best;
    // Larger tiles come later, and must earn their larger weights and rounding errors.
    double to_beat = direct() / kLeastGain;
    for (int side = 4; side <= kLargestTile; side += 2) {
      const int outputs = side + 1 - static_cast<int>(x.kernel);
      if (outputs < 2 || (pool_ && (outputs % pool_->y.kernel != 0 || outputs % pool_->x.kernel != 0))) continue;
      if (settled_side && side != *settled_side && !is_quickly_packed(side)) continue;
      const int64_t tiles = geometry_.batch * std::ssize(tile_spans(y, pool_ ? &pool_->y : nullptr, outputs)) *
                            std::ssize(tile_spans(x, pool_ ? &pool_->x : nullptr, outputs));
      WinogradPlan plan = std::ranges::min(separate(side, tiles), cooperative(side, tiles), {}, &WinogradPlan::cycles);
      plan.outputs = outputs;
      if (plan.cycles >= to_beat) continue;
      best = plan;
      to_beat = plan.cycles * 0.95;
    }
    return best;
  }

 private:
  double vectors(int64_t floats) const { return static_cast<double>(floats) / static_cast<double>(lanes_); }
  double product_cycles(int64_t rows, int64_t taps = 1) const {
    // Starting and storing a sum costs as much as several products.
    const int64_t depth = taps * geometry_.input_channels + 8;
    return static_cast<double>(rows) * vectors(depth * outputs_) / kVectorProductsPerCycle;
  }
  double weight_bytes(int64_t matrices) const {
    return static_cast<double>(matrices * geometry_.input_channels * outputs_ * 4);
  }
  double transform_cycles(int64_t positions) const {
    return vectors(positions * (inputs_ + outputs_)) * kTransformCyclesPerVector;
  }
  int64_t tile_bytes(int side) const { return (side * side + 1) * std::max(inputs_, outputs_) * 4; }

  WinogradPlan separate(int side, int64_t tiles) const {
    const int64_t l2 = target_.caches.l2;
    const double weights = weight_bytes(side * side);
    const bool resident = weights <= 0.5 * static_cast<double>(l2);
    const int64_t most_tiles = std::clamp<int64_t>(l2 * (resident ? 3 : 6) / 10 / tile_bytes(side), 6, 96);
    const int64_t blocks = std::min(round_up(ceil_div(tiles, most_tiles), target_.threads), tiles);
    const double fetches =
        weights * static_cast<double>(resident ? target_.threads : blocks) / kSharedCacheBytesPerCycle;
    const double cycles =
        overlapped(product_cycles(tiles * side * side), fetches) + transform_cycles(tiles * side * side);
    const double idle = std::max(1.0, static_cast<double>(target_.threads) / static_cast<double>(blocks));
    return {.side = side, .blocks = blocks, .cycles = cycles * idle};
  }

  WinogradPlan cooperative(int side, int64_t tiles) const {
    const int64_t l2 = target_.caches.l2;
    const int64_t most_tiles = std::max<int64_t>(
        std::min(std::max(l2 * 6 / 10 / ((inputs_ + outputs_) * 4), int64_t{96}), kSharedBlockBytes / tile_bytes(side)),
        48);
    const int64_t blocks = ceil_div(tiles, most_tiles);
    const int64_t positions = tiles * side * side;
    const bool near = ceil_div(tiles, blocks) * tile_bytes(side) <= l2 * target_.threads / 2;
    const double traffic =
        static_cast<double>(positions * (inputs_ + outputs_) * 4) / kSharedCacheBytesPerCycle * (near ? 0.5 : 1);
    const double fetches = weight_bytes(side * side) * static_cast<double>(blocks) / kMemoryBytesPerCycle;
    const double cycles =
        overlapped(product_cycles(positions), fetches + traffic) + overlapped(transform_cycles(positions), traffic);
    return {.side = side, .blocks = blocks, .cooperative = true, .cycles = cycles};
  }

  const Target& target_;
  const Geometry& geometry_;
  const Geometry* pool_;
  int64_t lanes_, inputs_, outputs_;
};

/// The side that plans for all the sizes of a layer's input agree on, or 0 for none. Nothing if there is one size.
std::optional<int> settled_side(const Target& target, Geometry geometry) {
  if (target.free_axes == FreeAxes::none) return std::nullopt;
  geometry.batch = 1;
  const CostModel model(target, geometry, nullptr);
  if (target.free_axes == FreeAxes::any) return model.side_for_any_size();
  return model.best(std::nullopt).value_or(WinogradPlan()).side;
}

}  // namespace

std::vector<TileSpan> tile_spans(const Axis& axis, const Axis* pool, int outputs) {
  const int64_t size = pool ? std::min(axis.output, pool->output * pool->kernel) : axis.output;
  std::vector<TileSpan> spans;
  for (int64_t phase = 0; phase < axis.dilation; ++phase) {
    for (int64_t first = phase; first < size; first += outputs * axis.dilation) {
      spans.push_back({first, static_cast<int>(std::min<int64_t>(outputs, ceil_div(size - first, axis.dilation)))});
    }
  }
  return spans;
}

std::optional<WinogradPlan> plan_winograd(const Target& target, const Geometry& geometry, const Geometry* pool) {
  return CostModel(target, geometry, pool).best(settled_side(target, geometry));
}

std::optional<int> side_to_keep(const Target& target, const Geometry& geometry) {
  const CostModel model(target, geometry, nullptr);
  const int side = model.side_for_any_size();
  if (target.free_axes != FreeAxes::any || !model.is_eligible() || model.is_quickly_packed(side)) return std::nullopt;
  return side;
}

bool pays_to_fuse_pool(const Target& target, const Geometry& geometry, const Geometry& pool) {
  const auto cycles = [&](const Geometry* fused) {
    const std::optional<WinogradPlan> plan = plan_winograd(target, geometry, fused);
    return plan ? plan->cycles : CostModel(target, geometry, fused).direct();
  };
  const auto result_bytes = static_cast<double>(geometry.output_pixels() * geometry.output_channels * 4);
  return cycles(&pool) <= cycles(nullptr) + 2 * result_bytes / kMemoryBytesPerCycle;
}

}  // namespace ingot::cpu
