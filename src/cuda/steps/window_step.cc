// Depthwise convolution and pooling.
#include "cuda/steps/window.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

work::Slices slices_of(const Layer& layer) {
  return layer.is<work::Pool>() ? work::Slices() : layer.get<work::Product>().slices;
}

/// Along a line. Those of a run take a dilation's pixels in turns.
int64_t tiles_across(const Window& window, const WindowTile& tile) {
  const int64_t spacing = tile.y == 1 && tile.x > 1 && window.strides[1] == 1 ? window.dilations[1] : 1;
  return ceil_div(window.output[1], spacing * tile.x) * spacing;
}

int64_t window_items(const Window& window, const WindowTile& tile) {
  return window.batch * ceil_div(window.output[0], tile.y) * tiles_across(window, tile) *
         (window.output_channels / tile.vector);
}

Launch window_launch(LayerScope& scope, const WindowTile& tile) {
  Draft<WindowParams> draft(scope);
  describe_window(scope, scope.layer, tile, draft, draft.p);
  return draft.finish_for_items("window.cu", draft.p.items, 128);
}

/// In microseconds: the instructions that all threads issue, and the time that one takes alone.
double window_estimate(const LayerScope& scope, const WindowTile& tile) {
  const Window& window = window_of(scope.layer);
  const bool has_weights = !scope.layer.is<work::Pool>();
  const int multiprocessors = scope.options.plan.units;
  const int64_t slices = slices_of(scope.layer).taps;
  const auto taps = static_cast<double>(slices * element_count(window.kernel));
  const auto loads = static_cast<double>(slices * window_loads(window, tile));
  const double instructions = 60 + loads * (12 + tile.vector) + (has_weights ? taps * 3 * tile.vector : 0) +
                              tile.y * tile.x * (15 + tile.vector * (taps + 3));
  const double issuing =
      static_cast<double>(window_items(window, tile)) * instructions / (scope.speeds().instructions * multiprocessors);
  return scope.speeds().microseconds(issuing, 0, 4 * instructions, multiprocessors);
}

/// Of the threads' tiles, in one block of kernels/window_staged.cu.
struct Staging {
  int tiles_y, tiles_x;

  static constexpr WindowTile kTile = {2, 7, 2};
  static constexpr int kChannels = 32;
  int threads() const { return tiles_y * tiles_x * kChannels / kTile.vector; }
  Shape blocks(const Window& window) const {
    return {window.batch, ceil_div(window.output[0], int64_t{tiles_y} * kTile.y),
            ceil_div(window.output[1], int64_t{tiles_x} * kTile.x), ceil_div(window.output_channels, kChannels)};
  }
};

bool can_stage(LayerScope& scope) {
  const Window& window = window_of(scope.layer);
  const int64_t taps = element_count(window.kernel);
  return is_planar_depthwise(scope.schedule, scope.layer) && is_half(scope.input(0).dtype) && taps > 25 && taps <= 49 &&
         element_count(window.strides) * element_count(window.dilations) == 1 &&
         scope.strided(scope.layer.inputs[0]).is_packed(scope.input(0).shape, 8);
}

Launch staged_launch(LayerScope& scope, const Staging& staging) {
  const Window& window = window_of(scope.layer);
  Draft<WindowParams> draft(scope);
  draft.define("TILES_Y", staging.tiles_y);
  draft.define("TILES_X", staging.tiles_x);
  describe_window(scope, scope.layer, Staging::kTile, draft, draft.p);
  const Shape blocks = staging.blocks(window);
  draft.p.items = static_cast<int>(element_count(blocks));
  draft.p.tiles_y = divisor(blocks[1]);
  draft.p.tiles_x = divisor(blocks[2]);
  draft.p.vectors = divisor(blocks[3]);
  const int64_t pixels = (staging.tiles_y * Staging::kTile.y + window.kernel[0] - 1) *
                         (staging.tiles_x * Staging::kTile.x + window.kernel[1] - 1);
  return draft.finish("window_staged.cu", draft.p.items, staging.threads(), pixels * Staging::kChannels * 2);
}

/// In microseconds, as for `window_estimate`. Threads with no tile of their own still take their registers.
double staged_estimate(const LayerScope& scope, const Staging& staging) {
  const Window& window = window_of(scope.layer);
  const WindowTile& tile = Staging::kTile;
  const int multiprocessors = scope.options.plan.units;
  const auto taps = static_cast<double>(element_count(window.kernel));
  const double instructions = 200 + static_cast<double>(window_loads(window, tile)) * (1 + tile.vector) + 2 * taps +
                              tile.y * tile.x * (15 + tile.vector * (taps + 3));
  const auto threads =
      static_cast<double>(ceil_div(element_count(staging.blocks(window)), multiprocessors) * staging.threads());
  return scope.speeds().microseconds(threads * instructions / scope.speeds().instructions, 0, 1500 + 4 * instructions,
                                     multiprocessors);
}

bool takes_window(const Schedule& schedule, const Layer& layer, const Note& /*note*/) {
  const auto* pool = layer.as<work::Pool>();
  if (!pool) return is_depthwise(schedule, layer);
  const DType dtype = schedule.slot(layer.inputs[0]).dtype;
  return pool->is_planar() && (is_8bit(dtype) || computed_type(dtype) == DType::float32);
}

/// `window_tiles`, or where those are single pixels, also runs along one axis. Their code grows with the filter's
/// width.
std::vector<WindowTile> tiles_and_runs(LayerScope& scope) {
  std::vector<WindowTile> tiles = window_tiles(scope, scope.layer);
  const Window& window = window_of(scope.layer);
  if (tiles.size() > 1 || scope.layer.is<work::Pool>()) return tiles;
  const int vector = tiles[0].vector;
  const int64_t height = window.kernel[0];
  const int64_t width = window.kernel[1];
  if (width > window.strides[1] && width <= 128 && std::min(window.strides[1], window.dilations[1]) == 1) {
    tiles.push_back({1, 4, vector});
    if (width >= 7) tiles.push_back({1, width >= 15 ? 12 : 8, vector});
  } else if (width == 1 && height > window.strides[0] && height <= 32 && window.dilations[0] == 1) {
    tiles.push_back({height >= 15 ? 8 : 4, 1, vector});
  }
  return tiles;
}

Offers window_offers(LayerScope& scope) {
  Offers offers;
  for (const WindowTile& tile : tiles_and_runs(scope)) {
    offers.push_back({fmt::format("window {}x{}", tile.y, tile.x), window_estimate(scope, tile),
                      [tile, &scope] { return std::vector{window_launch(scope, tile)}; }});
  }
  if (!can_stage(scope)) return offers;
  for (const Staging& staging : {Staging{4, 1}, Staging{4, 2}}) {
    offers.push_back(
        {fmt::format("window staged {}x{}", staging.tiles_y * Staging::kTile.y, staging.tiles_x * Staging::kTile.x),
         staged_estimate(scope, staging), [staging, &scope] { return std::vector{staged_launch(scope, staging)}; }});
  }
  return offers;
}

}  // namespace

int64_t window_loads(const Window& window, const WindowTile& tile) {
  const auto span = [&](int axis, int count) {
    return std::min(count * window.kernel[axis], (count - 1) * window.strides[axis] + window.kernel[axis]);
  };
  return span(0, tile.y) * span(1, tile.x);
}

std::vector<WindowTile> window_tiles(LayerScope& scope, const Layer& layer) {
  const Slot& x = scope.schedule.slot(layer.inputs[0]);
  const Window& window = window_of(layer);
  const bool convolves = !layer.is<work::Pool>();
  const int64_t taps = element_count(window.kernel);
  int vector = convolves ? (taps <= 9 ? 4 : 2) : static_cast<int>(16 / size_of(x.dtype));
  while (!scope.strided(layer.inputs[0]).is_packed(x.shape, vector)) vector /= 2;
  const bool overlaps = window.kernel[0] > window.strides[0] && window.kernel[1] > window.strides[1];
  const bool dense = window.strides[0] == 1;
  std::vector<WindowTile> tiles = {{1, 1, vector}};
  if (!overlaps || taps > 49 || element_count(window.dilations) > 1) return tiles;
  if (convolves || dense) tiles.push_back({2, 2, vector});
  if (convolves && dense && slices_of(layer).taps == 1) tiles.push_back({4, 2, vector});
  return tiles;
}

void describe_window(LayerScope& scope, const Layer& layer, const WindowTile& tile, LaunchDraft& draft,
                     WindowParams& p) {
  const Window& window = window_of(layer);
  const DType element = scope.schedule.slot(layer.inputs[0]).dtype;
  const bool pools = layer.is<work::Pool>();
  const work::Slices slices = slices_of(layer);
  const std::string mode = !pools ? "convolve" : layer.get<work::Pool>().is_max ? "max" : "average";
  const int zero = pools ? 0 : input_zero_point(scope.schedule, layer);
  const DType sum = !pools && layer.get<work::Product>().integer ? DType::int32 : DType::float32;
  const DType accumulator = mode == "max" ? computed_type(element) : sum;
  draft.add_code(fmt::format(
      "#include \"window.cuh\"\nstruct Window {{\n  using Element = {};\n  using Sum = {};\n  using Accumulator = {};\n"
      "  static constexpr auto kMode = WindowMode::{};\n  static constexpr bool kHasZero = {};\n",
      type_name(element), type_name(sum), type_name(accumulator), mode, zero != 0));
  for (const int axis : {0, 1}) {
    draft.add_code(
        fmt::format("  static constexpr int kKernel{0} = {1}, kStride{0} = {2}, kDilation{0} = {3}, kTile{0} = {4};\n",
                    axis == 0 ? 'Y' : 'X', window.kernel[axis], window.strides[axis], window.dilations[axis],
                    axis == 0 ? tile.y : tile.x));
  }
  // Known at compile time, these turn most address arithmetic into offsets within the load instructions.
  draft.add_code(fmt::format("  static constexpr int kChannels = {}, kPitch = {}, kSlices = {};\n}};\n",
                             window.output_channels, scope.pitch(layer.inputs[0]), slices.taps));
  ExpressionSpec epilogue = scope.epilogue_of(layer);
  epilogue.vector = tile.vector;
  draft.add_expression("WindowEpilogue", p.io, epilogue, !pools || scope.fast_math());
  draft.point(p.x, scope.address(layer.inputs[0]));
  if (!pools) draft.point(p.weights, scope.add_constant(depthwise_weights(scope.schedule, layer)));

  p.items = static_cast<int>(window_items(window, tile));
  p.backwards = scope.runs_backwards();
  p.vectors = divisor(window.output_channels / tile.vector);
  p.tiles_y = divisor(ceil_div(window.output[0], tile.y));
  p.tiles_x = divisor(tiles_across(window, tile));
  p.input = p.counted_end = pair_of(window.input);
  p.output = pair_of(window.output);
  p.pad = pair_of(window.pad_begin);
  if (pools && layer.get<work::Pool>().counts_padding) {
    p.counted_begin = {-p.pad.y, -p.pad.x};
    p.counted_end = pair_of({window.input[0] + window.pad_end[0], window.input[1] + window.pad_end[1]});
  }
  p.zero = zero;
  p.stack = stack_of(slices);
}

void add_window_kernels(Kernels& table) {
  table.push_back({
      .name = "window",
      .summary = "Depthwise convolutions, and pools of one or two axes",
      .takes = takes_window,
      .offers = window_offers,
      .example =
          [](Example& e) {
            return average_pool(conv(e.picture(3), e.weights({e.size(1, 40), 3, 1, 1})), {3, 2},
                                {.strides = {2}, .pads = {1}});
          },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
