// A pointwise convolution and the depthwise one after it, as one kernel.
#include <fmt/core.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/steps/wgmma.h"
#include "cuda/steps/window.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

constexpr int kPairThreads = 256;

/// What a block computes, and what a thread takes of that.
struct PairTile {
  int groups = 1;  ///< Of 32 channels.
  WindowTile item;
  Pair outputs, patch;
  double estimate = 0;

  int pixels() const { return patch.y * patch.x; }
};

class PairLayer {
 public:
  explicit PairLayer(LayerScope& scope)
      : scope_(scope), pair_(*scope.note.pair), form_(pair_.form), window_(window_of(pair_.depthwise)) {}

  /// The most promising tiles for one kernel, of all those that cut the picture evenly and fit in shared memory.
  std::vector<PairTile> tiles(int groups, const WindowTile& item) const {
    constexpr size_t kMostTiles = 3;
    std::vector<PairTile> tiles;
    const std::vector<Cut> across = cuts(1);
    for (const Cut& y : cuts(0)) {
      for (const Cut& x : across) {
        PairTile tile{groups, item, {y.outputs, x.outputs}, {y.inputs, x.inputs}};
        if (shared_bytes(tile) > scope_.options.target.shared_bytes) continue;
        tile.estimate = estimate(tile);
        tiles.push_back(tile);
      }
    }
    std::stable_sort(tiles.begin(), tiles.end(),
                     [](const PairTile& a, const PairTile& b) { return a.estimate < b.estimate; });
    tiles.resize(std::min(tiles.size(), kMostTiles));
    return tiles;
  }

  Launch launch(const PairTile& tile) const {
    Draft<PointwiseDepthwiseParams> draft(scope_);
    PointwiseDepthwiseParams& p = draft.p;
    draft.define_type("Accumulator", is_8bit(form_.element) ? DType::int32 : DType::float32);
    draft.define("GROUPS", tile.groups);
    draft.define("BLOCKS", form_.depth_bytes() / form_.block_bytes);
    draft.define("BLOCK_BYTES", form_.block_bytes);
    draft.define("ELEMENT_BYTES", form_.element_bytes());
    draft.define("OFFSET_ROWS", weight_rows() - 32);
    draft.add_code(wgmma_code(weight_rows(), form_.element));
    ExpressionSpec epilogue = scope_.epilogue_of(pair_.pointwise);
    epilogue.vector = 8;
    draft.add_expression("Epilogue", p.io, epilogue, true);
    describe_window(scope_, pair_.depthwise, tile.item, draft, p.window);
    draft.add_tensor_map(p.a_map, patch_map(tile));
    draft.add_tensor_map(
        p.b_map,
        weights_map(form_, scope_.add_constant(packed_weights(scope_.schedule, pair_.pointwise, form_, false)), 32));
    p.tile = tile.outputs;
    p.frame = frame(tile);
    p.patch_width = divisor(tile.patch.x);
    p.patch_pixels = tile.pixels();
    p.patch_bytes = static_cast<int>(round_up(tile.pixels(), 8)) * form_.block_bytes;
    p.column_tiles = divisor(column_tiles(tile));
    p.tiles_y = divisor(ceil_div(window_.output[0], tile.outputs.y));
    p.tiles_x = divisor(ceil_div(window_.output[1], tile.outputs.x));
    p.items_across = divisor(ceil_div(tile.outputs.x, tile.item.x));
    p.weight_offset = form_.weight_offset;
    return draft.finish("pointwise_depthwise.cu", blocks(tile), kPairThreads, claimed_bytes(tile));
  }

 private:
  /// Tiles of this many outputs along an axis, and the most inputs that one of them reads.
  struct Cut {
    int outputs, inputs;
  };

  std::vector<Cut> cuts(int axis) const {
    constexpr int64_t kMostSide = 256;  // of the copy engine's box
    const int64_t size = window_.output[axis];
    std::vector<Cut> found;
    for (int64_t outputs = 1; outputs <= std::min(size, kMostSide); ++outputs) {
      if (ceil_div(size, ceil_div(size, outputs)) != outputs) continue;
      int64_t inputs = 1;
      for (int64_t first = 0; first < size; first += outputs) {
        const int64_t begin = first * window_.strides[axis] - window_.pad_begin[axis];
        const int64_t end =
            begin + (std::min(outputs, size - first) - 1) * window_.strides[axis] + window_.kernel[axis];
        inputs = std::max(inputs, std::min(end, window_.input[axis]) - std::max<int64_t>(begin, 0));
      }
      if (inputs <= kMostSide) found.push_back({static_cast<int>(outputs), static_cast<int>(inputs)});
    }
    return found;
  }

  /// For a group. The tensor cores take integer columns in sixteens.
  int weight_rows() const { return form_.weight_offset != 0 ? 48 : 32; }

  int64_t column_tiles(const PairTile& tile) const { return ceil_div(form_.group_columns, int64_t{32} * tile.groups); }

  int64_t blocks(const PairTile& tile) const {
    return window_.batch * ceil_div(window_.output[0], tile.outputs.y) * ceil_div(window_.output[1], tile.outputs.x) *
           column_tiles(tile);
  }

  /// The places that the windows cover, with those of the outputs by which threads' tiles overhang the block's.
  Pair frame(const PairTile& tile) const {
    return pair_of({(round_up(tile.outputs.y, tile.item.y) - 1) * window_.strides[0] + window_.kernel[0],
                    (round_up(tile.outputs.x, tile.item.x) - 1) * window_.strides[1] + window_.kernel[1]});
  }

  int64_t shared_bytes(const PairTile& tile) const {
    constexpr int kBarrierBytes = 1024;
    const int64_t rows = round_up(tile.pixels(), 8);
    const auto product_bytes = static_cast<int64_t>(size_of(scope_.schedule.slot(pair_.pointwise.outputs[0]).dtype));
    // The tensor cores read whole blocks of 64 rows.
    const int64_t after_patch = std::max(int64_t{frame(tile).y} * frame(tile).x * 32 * tile.groups * product_bytes,
                                         (round_up(rows, 64) - rows) * form_.block_bytes);
    return kBarrierBytes + (tile.groups * weight_rows() + rows) * form_.depth_bytes() + after_patch;
  }

  /// For a block that has its multiprocessor to itself, once its loads have arrived.
  double block_cycles(const PairTile& tile) const {
    const auto units = static_cast<double>(ceil_div(tile.pixels(), 64) * tile.groups);
    const double products = units * form_.depth_bytes() * (64 + weight_rows()) / scope_.speeds().pair.shared_bytes +
                            std::ceil(units / 2) * 660;
    const WindowTile& item = tile.item;
    const int64_t items =
        ceil_div(tile.outputs.y, item.y) * ceil_div(tile.outputs.x, item.x) * 32 * tile.groups / item.vector;
    const int64_t instructions = 30 + window_loads(window_, item) * (is_8bit(form_.element) ? 1 : 1 + item.vector) +
                                 int64_t{item.y} * item.x * (8 + item.vector * (element_count(window_.kernel) + 3));
    return products + 2.5 * static_cast<double>(ceil_div(items, kPairThreads) * instructions);
  }

  /// Two blocks may land on one multiprocessor while another has none. So where each can have its own, they ask for too
  /// much shared memory to share.
  int64_t claimed_bytes(const PairTile& tile) const {
    const bool spreads = blocks(tile) <= scope_.options.plan.units;
    return std::max<int64_t>(shared_bytes(tile), spreads ? scope_.options.target.shared_bytes / 2 : 0);
  }

  /// In microseconds.
  double estimate(const PairTile& tile) const {
    const Description& speeds = scope_.speeds();
    const int multiprocessors = scope_.options.plan.units;
    const int64_t resident = 2 * claimed_bytes(tile) + 1024 <= scope_.options.target.shared_bytes ? 2 : 1;
    const double crowding = resident == 2 ? speeds.pair.crowding : 1;
    const auto waves = static_cast<double>(ceil_div(blocks(tile), resident * multiprocessors));
    const auto bytes = static_cast<double>(blocks(tile) * (tile.pixels() + 32 * tile.groups) * form_.depth_bytes());
    return speeds.microseconds(
        bytes / speeds.pair.cache_bytes / multiprocessors + waves * (crowding * block_cycles(tile) + 70), 0,
        speeds.pair.start, multiprocessors);
  }

  TensorMapSpec patch_map(const PairTile& tile) const {
    const int input = pair_.pointwise.inputs[0];
    TensorMapSpec map = pixels_map(form_, scope_.address(input),
                                   activation_strides(form_, scope_.schedule.slot(input), scope_.pitch(input)));
    map.box_rows = tile.patch.x;
    map.box_lines = tile.patch.y;
    return map;
  }

  LayerScope& scope_;
  const PointwiseDepthwise& pair_;
  const GemmForm& form_;
  Window window_;
};

Offers pointwise_depthwise_offers(LayerScope& scope) {
  const auto layer = std::make_shared<PairLayer>(scope);
  Offers offers;
  for (int groups = 1; groups <= (scope.note.pair->form.group_columns > 32 ? 2 : 1); ++groups) {
    for (const WindowTile& item : window_tiles(scope, scope.note.pair->depthwise)) {
      if (item.y > 2) continue;  // its longer code takes back what it saves
      for (const PairTile& tile : layer->tiles(groups, item)) {
        offers.push_back(
            {fmt::format("pair {}x{}x{} window {}x{}", tile.outputs.y, tile.outputs.x, 32 * groups, item.y, item.x),
             tile.estimate, [layer, tile] { return std::vector{layer->launch(tile)}; }});
      }
    }
  }
  return offers;
}

}  // namespace

void add_pointwise_depthwise_kernels(Kernels& table) {
  table.push_back({
      .name = "pair",
      .summary = "On Hopper, a small pointwise convolution and the depthwise one after it",
      .takes = [](const Schedule&, const Layer&, const Note& note) { return note.pair.has_value(); },
      .offers = pointwise_depthwise_offers,
      .example =
          [](Example& e) {
            const int64_t width = 8 * e.size(1, 9);
            const Value wide = relu(conv(e.picture(16), e.weights({width, 16, 1, 1})));
            return conv(wide, e.weights({width, 1, 3, 3}), {}, {.groups = width});
          },
      .takes_epilogue = true,
      .takes_pitch = true,
  });
}

}  // namespace ingot::cuda
