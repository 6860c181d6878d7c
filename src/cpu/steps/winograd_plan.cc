// The cost model that chooses between direct convolution and the tile sizes and schedules of Winograd's method.
#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/steps/winograd.h"

namespace ingot::cpu {
namespace {

// Rates per core, fitted to the layers of ResNet-50, SSD300 and EfficientAD on Ice Lake.
constexpr double kVectorProductsPerCycle = 1.75;
/// Without VNNI, a product of 16-bit pairs takes two instructions on x86, and four on Arm.
constexpr double kPairProductsPerCycle = 1.3;
constexpr double kNeonPairProductsPerCycle = 0.65;
/// Not fitted: half of AMX's peak.
constexpr double kTileProductsPerCycle = 8;
constexpr double kMemoryBytesPerCycle = 3.5;
constexpr double kSharedCacheBytesPerCycle = 5;
constexpr double kTransformCyclesPerVector = 7;
/// On Zen 5, whose adders work beside its multipliers.
constexpr double kTransformCyclesWithAdders = 4;
/// On Zen 5, for a transform along one axis.
constexpr double kLineCyclesPerVector = 3;
/// With more of a long filter's channels and pieces in one product, too few tiles would fit the cache.
constexpr int64_t kDeepestPass = 384;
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
  CostModel(const Target& target, const WinogradLayer& layer)
      : target_(target),
        layer_(layer),
        lanes_(float_gemm(target.isa).lanes),
        groups_(layer.geometry.groups),
        depth_(ceil_div(layer.geometry.input_channels / groups_, layer.integer ? 2 : 1)),
        inputs_(round_up(groups_ * depth_ / (shares_slices(layer.geometry) ? layer.geometry.z.kernel : 1), lanes_)),
        words_(ceil_div(depth_, layer.in_bf16 ? 2 : 1)),
        outputs_(groups_ * round_up(layer.geometry.output_channels / groups_, lanes_)),
        rate_(!layer.integer || has_vnni(target.isa) ? kVectorProductsPerCycle
              : target.isa >= Isa::neon              ? kNeonPairProductsPerCycle
                                                     : kPairProductsPerCycle) {}

  double direct() const {
    const IntegerFactors factors = layer_.integer ? integer_factors(target_.isa) : IntegerFactors::int16_pairs;
    const bool quads = factors != IntegerFactors::int16_pairs;
    const int64_t depth = ceil_div(layer_.geometry.taps() * depth_, quads || layer_.direct_in_bf16 ? 2 : 1);
    // Three instructions, where a pair takes two.
    const double rate = factors == IntegerFactors::bounded_quads                      ? rate_ * 2 / 3
                        : target_.isa == Isa::amx && (quads || layer_.direct_in_bf16) ? kTileProductsPerCycle
                        : factors == IntegerFactors::signed_octets                    ? 2 * kVectorProductsPerCycle
                        : quads                                                       ? kVectorProductsPerCycle
                                                                                      : rate_;
    return overlapped(products(layer_.geometry.output_pixels(), depth) / rate,
                      static_cast<double>(depth * outputs_ * 4) / kMemoryBytesPerCycle);
  }

  /// Tiles of four outputs or five are near the best over the widest range of sizes.
  int side_for_any_size() const { return std::min(layer_.geometry.x.kernel == 3 ? 6 : 8, layer_.largest_side); }

  bool is_quickly_packed(int side) const { return weight_bytes(side * side) <= kQuicklyPackedBytes; }

  /// With a `settled_side`, which may be 0 for none, other sides are tried only if they are quickly packed.
  std::optional<WinogradPlan> best(std::optional<int> settled_side) const {
    const Axis& y = layer_.geometry.y;
    const Axis& x = layer_.geometry.x;
    const Geometry* pool = layer_.pool;
    std::optional<WinogradPlan> best;
    // Larger tiles come later, and must earn their larger weights and rounding errors.
    double to_beat = direct() / kLeastGain;
    for (int side = 4; side <= layer_.largest_side; side += 2) {
      const int outputs = side + 1 - static_cast<int>(x.kernel);
      if (outputs < 2 || (pool && (outputs % pool->y.kernel != 0 || outputs % pool->x.kernel != 0))) continue;
      if (settled_side && side != *settled_side && !is_quickly_packed(side)) continue;
      const int64_t tiles = layer_.geometry.batch * std::ssize(tile_spans(y, pool ? &pool->y : nullptr, outputs)) *
                            std::ssize(tile_spans(x, pool ? &pool->x : nullptr, outputs));
      WinogradPlan plan = std::ranges::min(separate(side, tiles), cooperative(side, tiles), {}, &WinogradPlan::cycles);
      plan.outputs = outputs;
      plan.in_bf16 = layer_.in_bf16;
      if (plan.cycles >= to_beat) continue;
      best = plan;
      to_beat = plan.cycles * 0.95;
    }
    return best;
  }

  std::optional<LinePlan> best_lines() const {
    const Lines lines(layer_.geometry);
    const int64_t l2 = target_.caches.l2;
    const int64_t at_once = ceil_div(lines.pieces, ceil_div(lines.pieces * depth_, kDeepestPass));
    const double weights = weight_bytes(kLargestTile * lines.pieces);
    const bool resident = weights <= 0.5 * static_cast<double>(l2);
    const int64_t bytes = kLargestTile * (at_once * depth_ + outputs_) * 4;
    const int64_t most_tiles = std::clamp<int64_t>(l2 * (resident ? 2 : 6) / 10 / bytes, 24, 96);
    const int64_t blocks = std::min(round_up(ceil_div(lines.tiles(), most_tiles), target_.threads), lines.tiles());
    const int64_t positions = kLargestTile * lines.tiles();
    const double fetches =
        std::max(weights / kMemoryBytesPerCycle,
                 weights * static_cast<double>(resident ? target_.threads : blocks) / kSharedCacheBytesPerCycle);
    const double transforms =
        vectors(positions * (lines.pieces * (inputs_ + lanes_) + outputs_ + lanes_)) * kLineCyclesPerVector;
    const double cycles = overlapped(products(positions, lines.pieces * depth_) / rate_, fetches) + transforms;
    const double idle = std::max(1.0, static_cast<double>(target_.threads) / static_cast<double>(blocks));
    return cycles * idle < direct() / kLeastGain ? std::optional(LinePlan{blocks, at_once}) : std::nullopt;
  }

 private:
  double vectors(int64_t floats) const { return static_cast<double>(floats) / static_cast<double>(lanes_); }
  double products(int64_t rows, int64_t depth) const {
    // Starting and storing a sum costs as much as several products.
    return static_cast<double>(rows) * vectors((depth + 8) * outputs_);
  }
  double product_cycles(int64_t rows) const { return products(rows, words_) / rate_; }
  double weight_bytes(int64_t matrices) const { return static_cast<double>(matrices * words_ * outputs_ * 4); }
  double transform_cycles(int64_t positions) const {
    const bool has_adders = target_.has_spare_adders && target_.isa >= Isa::avx512;
    return vectors(positions * (inputs_ + outputs_)) *
           (has_adders ? kTransformCyclesWithAdders : kTransformCyclesPerVector);
  }
  int64_t tile_bytes(int side) const { return (side * side + 1) * std::max(inputs_, outputs_) * 4; }

  WinogradPlan separate(int side, int64_t tiles) const {
    const int64_t l2 = target_.caches.l2;
    const double weights = weight_bytes(side * side);
    const bool resident = weights <= 0.5 * static_cast<double>(l2);
    const int64_t most_tiles =
        std::clamp<int64_t>(l2 * (resident ? (layer_.integer ? 2 : 3) : 6) / 10 / tile_bytes(side), 6, 96);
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
  const WinogradLayer& layer_;
  int64_t lanes_, groups_;
  int64_t
      depth_;  ///< A group's input channels, in the words of a product. So are `inputs_`, those that a tile transforms.
  int64_t inputs_;
  int64_t words_;  ///< The depth once it is transformed.
  int64_t outputs_;
  double rate_;  ///< Vector products per cycle.
};

/// The side that plans for all the sizes of a layer's input agree on, or 0 for none. Nothing if there is one size.
std::optional<int> settled_side(const Target& target, WinogradLayer layer) {
  if (target.free_axes == FreeAxes::none) return std::nullopt;
  layer.geometry.batch = layer.geometry.z.output;
  layer.pool = nullptr;
  const CostModel model(target, layer);
  if (target.free_axes == FreeAxes::any) return model.side_for_any_size();
  return model.best(std::nullopt).value_or(WinogradPlan()).side;
}

/// The same layer with its products in BF16, if that is quicker for one picture.
WinogradLayer in_best_precision(const Target& target, const WinogradLayer& layer) {
  if (!layer.direct_in_bf16 || target.isa == Isa::amx || target.free_axes == FreeAxes::any ||
      layer.geometry.groups > 1 || layer.geometry.is_volume())
    return layer;
  WinogradLayer narrow = layer;
  narrow.in_bf16 = true;
  narrow.largest_side = 4;
  const auto cycles = [&](WinogradLayer one) {
    if (target.free_axes == FreeAxes::first) one.geometry.batch = 1;
    return CostModel(target, one).best(std::nullopt).value_or(WinogradPlan{.cycles = INFINITY}).cycles;
  };
  return cycles(narrow) * kLeastGain < cycles(layer) ? narrow : layer;
}

}  // namespace

CountedVector<TileSpan> tile_spans(const Axis& axis, const Axis* pool, int outputs) {
  const int64_t size = pool ? std::min(axis.output, pool->output * pool->kernel) : axis.output;
  CountedVector<TileSpan> spans;
  for (int64_t phase = 0; phase < axis.dilation; ++phase) {
    for (int64_t first = phase; first < size; first += outputs * axis.dilation) {
      spans.push_back({first, static_cast<int>(std::min<int64_t>(outputs, ceil_div(size - first, axis.dilation)))});
    }
  }
  return spans;
}

bool suits_winograd(const Target& target, const WinogradLayer& layer) {
  const Axis& y = layer.geometry.y;
  const Axis& x = layer.geometry.x;
  const int64_t groups = layer.geometry.groups;
  const bool takes_groups = groups == 1 || (!layer.integer && !layer.geometry.is_volume() &&
                                            2 * layer.geometry.output_channels / groups > float_gemm(target.isa).lanes);
  return !target.lean && takes_groups && x.kernel == y.kernel && x.kernel >= 3 && x.kernel <= kLargestFilter &&
         x.stride == 1 && y.stride == 1 && std::max(x.dilation, y.dilation) <= (layer.pool ? 1 : kLargestDilation);
}

std::optional<WinogradPlan> plan_winograd(const Target& target, const WinogradLayer& layer) {
  if (!suits_winograd(target, layer)) return std::nullopt;
  const WinogradLayer chosen = in_best_precision(target, layer);
  return CostModel(target, chosen).best(settled_side(target, chosen));
}

bool Lines::suits(const Geometry& geometry) {
  const Axis& along = geometry.y.is_identity() ? geometry.x : geometry.y;
  return geometry.groups == 1 && !geometry.is_volume() && (geometry.y.is_identity() || geometry.x.is_identity()) &&
         along.stride == 1 && along.kernel >= 3 && along.kernel <= kMostTaps;
}

Lines::Lines(const Geometry& geometry) {
  const bool across = geometry.y.is_identity();
  const Axis& along = across ? geometry.x : geometry.y;
  const int64_t width = across ? 1 : geometry.x.input;
  count = geometry.batch * (across ? geometry.y.input : 1);
  input_length = along.input * width;
  output_length = along.output * width;
  pad = checked_multiply(along.pad_begin, width);
  taps = along.kernel;
  step = checked_multiply(along.dilation, width);
  const auto products_per_output = [&](int64_t size) {
    return static_cast<double>(ceil_div(taps, size)) / static_cast<double>(kLargestTile + 1 - size);
  };
  piece_taps = std::ranges::min(std::array<int64_t, 3>{5, 4, 3}, {}, products_per_output);
  pieces = ceil_div(taps, piece_taps);
  outputs = kLargestTile + 1 - static_cast<int>(piece_taps);
  const int64_t chunk = checked_multiply(step, outputs);
  tiles_per_line = output_length / chunk * step + std::min(step, output_length % chunk);
}

std::optional<LinePlan> plan_line_winograd(const Target& target, const Geometry& geometry) {
  if (target.lean || !Lines::suits(geometry)) return std::nullopt;
  WinogradLayer one{geometry};
  one.geometry.batch = 1;
  if (target.free_axes == FreeAxes::first && !CostModel(target, one).best_lines()) return std::nullopt;
  return CostModel(target, {geometry}).best_lines();
}

bool pays_to_fuse_pool(const Target& target, const Geometry& geometry, const Geometry& pool) {
  const auto cycles = [&](const Geometry* fused) {
    const std::optional<WinogradPlan> plan = plan_winograd(target, {geometry, fused});
    return plan ? plan->cycles : CostModel(target, {geometry, fused}).direct();
  };
  const auto result_bytes = static_cast<double>(geometry.output_pixels() * geometry.output_channels * 4);
  return cycles(&pool) <= cycles(nullptr) + 2 * result_bytes / kMemoryBytesPerCycle;
}

}  // namespace ingot::cpu
