#include "cuda/steps/gemm_tiles.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "base/shape.h"

namespace ingot::cuda {
namespace {

constexpr GemmTile kHopperTiles[] = {
    {64, 32, 1},           {64, 64, 1},           {64, 96, 1},           {64, 128, 1},
    {128, 64, 1},          {128, 128, 2},         {128, 96, 2},          {128, 160, 2},
    {128, 192, 2},         {128, 256, 2},         {256, 128, 2},         {256, 32, 2, 1, true},
    {128, 64, 2, 1, true}, {256, 64, 2, 1, true}, {128, 96, 2, 1, true}, {128, 128, 2, 1, true},
};
constexpr GemmTile kPortableTiles[] = {
    {32, 32, 2, 1}, {128, 32, 4, 1}, {64, 64, 2, 2}, {128, 64, 2, 2}, {128, 128, 2, 4}};

/// Registers that a thread can spend on sums and early loads, after those for addresses.
int register_budget(const GemmTile& tile, const GemmWork& work) {
  return !work.hopper ? (work.exact_fp32 ? 128 : 144) : tile.down == 2 ? 192 : 112;
}

/// Decides what is loaded early. False if the tile does not fit the registers at all.
bool spend_registers(GemmTile& tile, const GemmWork& work) {
  const int threads = !work.hopper ? 32 * tile.down * tile.across : tile.take_turns ? 128 : 128 * tile.down;
  const int sums = tile.rows * tile.columns / threads;
  int spare = register_budget(tile, work) - sums - (work.phases > 1 ? sums * work.result_bytes / 4 : 0);
  if (work.measures_rows) spare -= tile.rows * 16 / threads;
  spare -= work.numbers_per_row * sums / (tile.columns / tile.across / 4);
  if (spare < 0) return false;
  // The budget has room for a fragment's scales and biases, but not for its zero point's corrections too.
  if (work.column_operand_bytes > 8) spare = std::max(0, spare - 3 * tile.vector(work));
  const auto afford = [&](int registers) { return registers <= spare && (spare -= registers, true); };
  tile.prefetch_rows = afford(sums * work.row_operand_bytes / 4);
  tile.prefetch_columns = afford(tile.columns / tile.across / 4 * work.column_operand_bytes / 4);
  tile.early_fragments =
      tile.prefetch_rows ? sums / tile.vector(work) : 4 * spare / (tile.vector(work) * work.row_operand_bytes);
  return true;
}

int resident_blocks(const GemmTile& tile, const GemmWork& work) { return work.hopper && tile.down == 2 ? 1 : 2; }

/// Loads of activations that `stages` steps in a row can be using at once.
int activation_slots(const Slide& slide, int stages) {
  int most = 0;
  for (int first = 0; first < slide.taps; ++first) {
    int slots = 1;
    for (int step = first + 1; step < first + stages; ++step) slots += slide.shift(step % slide.taps) == 0;
    most = std::max(most, slots);
  }
  return most;
}

/// Settles the grid and shared memory for a launch of `rows`. False if they do not fit.
bool lay_out(GemmTile& tile, int64_t rows, const GemmWork& work, const Target& target, int multiprocessors) {
  constexpr int kSplitBarrierBytes = 16;
  const int64_t share = ceil_div(work.depth_bytes / work.block_bytes, tile.split);
  const int resident = resident_blocks(tile, work);
  // Every block has room for as many warps' fragments as the one with the most.
  const int fragment = 32 * tile.vector(work);
  const int split_bytes =
      tile.split > 1 ? static_cast<int>(round_up(tile.rows * tile.columns / fragment, tile.split)) * fragment * 4 : 0;
  tile.launch_rows = rows;
  tile.tiles = ceil_div(rows, tile.rows) * ceil_div(work.columns, tile.columns) * work.groups;
  tile.blocks = tile.tiles * tile.split;
  if (!work.hopper) {
    tile.stages = 4;
    tile.threads = 32 * tile.down * tile.across;
    tile.shared_bytes =
        kSplitBarrierBytes + std::max(split_bytes, tile.stages * (tile.rows + tile.columns) * (work.block_bytes + 16));
    return tile.shared_bytes <= target.shared_bytes;
  }
  constexpr int kMostStages = 16;
  constexpr int kAlignmentAndBarriers = 1024 + 16 * kMostStages + kSplitBarrierBytes;
  const auto ring_bytes = [&](int stages) {
    return (activation_slots(tile.slide, stages) * tile.slide.loaded_rows(tile.rows) + stages * tile.columns) *
           work.block_bytes;
  };
  if (tile.split == 1) tile.blocks = std::min<int64_t>(tile.tiles, int64_t{multiprocessors} * resident);
  const int64_t needed = ceil_div(tile.tiles * tile.split, std::max<int64_t>(tile.blocks, 1)) * share * work.phases;
  const int room = (target.shared_bytes + 1024) / resident - 1024 - kAlignmentAndBarriers;
  tile.stages = 2;
  while (tile.stages < kMostStages && ring_bytes(tile.stages + 1) <= room &&
         (tile.stages < needed || ring_bytes(tile.stages) < split_bytes))
    ++tile.stages;
  tile.activation_slots = activation_slots(tile.slide, tile.stages);
  tile.threads = tile.down == 1 ? 192 : 384;
  tile.shared_bytes = ring_bytes(tile.stages) + kAlignmentAndBarriers;
  return ring_bytes(tile.stages) >= split_bytes;
}

/// In microseconds.
double estimate(const GemmTile& tile, const GemmWork& work, const Description& speeds, int multiprocessors) {
  const Description::Matrix& matrix = speeds.matrix;
  const double area = tile.rows * tile.columns;
  const auto depth = static_cast<double>(ceil_div(work.depth_bytes / work.block_bytes, tile.split) * work.block_bytes);
  const double products = work.exact_fp32 ? area / matrix.fma_products + (tile.rows + tile.columns) * 0.1
                          : work.hopper   ? std::max(area / matrix.wgmma_products,
                                                     tile.rows / 64.0 * (64 + tile.columns) / matrix.shared_bytes)
                                          : area / matrix.mma_products;
  // Two warpgroups that share a square tile come out a little behind one that has it alone.
  const double handicap = tile.down == 2 && !tile.take_turns && area == 128 * 128 ? 1.04 : 1;
  const double fetched_rows =
      1.0 * tile.slide.loaded_rows(tile.rows) * tile.slide.loads() / tile.slide.taps / (tile.paired ? 2 : 1);
  // The copy engine takes about as long for a short row as for one of 128 bytes.
  const double row_factor = !work.hopper ? 1 : !work.aligned_rows ? matrix.unaligned_factor : 128.0 / work.block_bytes;
  // Large blocks that are few have more of the cache each.
  const auto blocks = static_cast<double>(tile.tiles * tile.split * work.batches);
  const bool is_large_and_few = work.hopper && tile.down == 2 && blocks <= multiprocessors;
  const double cache_share = is_large_and_few ? std::clamp(0.75 * multiprocessors / blocks, 1.0, 1.5) : 1;
  // Small ones fetch weights before their inputs are ready, which counts in a short layer.
  const bool is_small = work.hopper && tile.down == 1;
  const bool stays_ahead = is_small && work.is_short && blocks <= multiprocessors;
  const double weight_rows = tile.columns * (stays_ahead ? matrix.early_share : 1);
  const double loads = (fetched_rows * row_factor + weight_rows) / (speeds.cache_bytes * cache_share) * handicap;
  // Under full load, power sets the clock, so work that takes no time of its own still counts. Blocks that read the
  // same weights at once cost the cache one read, but each pays for its activations; and small tiles read shared
  // memory more often. The weights are fitted to sustained runs of SSD300 at batch 32 on an H100, and of
  // ResNet-50 at batch 256 for integers.
  const double power =
      work.hopper ? fetched_rows / 400 + (area <= 128 * 128 && !work.integer ? 0.14 * products : 0) : 0;
  const double misalignment = tile.slide.taps > 1 && !work.rows_start_lines ? matrix.unaligned_slide : 1;
  const double short_steps = tile.slide.taps > 1 && work.block_bytes < 128 ? matrix.short_slide : 1;
  const double multiplying = work.phases * depth * (std::max(products * short_steps, loads) + power) * misalignment;
  // Operands' loads hide behind the products only if they start early, and others are at work meanwhile.
  const double exposed = !tile.prefetch_rows ? 2.5 : tile.take_turns ? 2 : 1;
  const double finishing = work.phases * (matrix.finish_start + area / 40) +
                           area * (work.result_bytes + exposed * work.row_operand_bytes) / matrix.stored_bytes;

  // A cluster cannot straddle the chip's groups of about 16 multiprocessors, and some groups are short of those.
  const int per_group = 16 * resident_blocks(tile, work);
  const int usable =
      tile.split > 2 ? multiprocessors * 7 / 8 * (per_group / tile.split * tile.split) / per_group : multiprocessors;
  const auto rounds = static_cast<double>(ceil_div(tile.tiles * tile.split * work.batches, std::max(1, usable)));
  const bool overlaps = tile.take_turns || resident_blocks(tile, work) > 1;

  double cycles = multiplying + finishing * (tile.take_turns ? 1.2 : 1) / tile.split;
  cycles += (rounds - 1) * (overlaps ? speeds.overlapped(multiplying, finishing) : multiplying + finishing);
  // Small blocks pay more for each tile; only with wide operands to wait for does their number make up for it.
  if (is_small && work.row_operand_bytes < 2) cycles += (rounds - 1) * matrix.small_tile_round;
  if (tile.split > 1) {
    cycles += is_small && work.is_short ? matrix.short_split_start + 0.38 * area + matrix.short_split_block * blocks
                                        : matrix.split_start + std::max(area / 6, work.hopper ? area / 2 - 2730 : 0);
  }
  if (tile.paired) cycles += matrix.pair_start;
  if (is_large_and_few && (tile.paired || tile.split > 3)) cycles += matrix.cluster_wait;

  const int64_t row_bytes =
      work.input_bytes + int64_t{work.columns} * work.groups * (work.result_bytes + work.row_operand_bytes);
  const double slowness = work.hopper && work.depth_bytes <= 32 ? matrix.short_row_factor : 1;
  return speeds.microseconds(cycles,
                             std::llround(slowness * static_cast<double>(tile.launch_rows * work.batches * row_bytes)),
                             tile.threads > 256 ? matrix.large_start : matrix.start, multiprocessors);
}

std::string tile_name(const GemmTile& tile) {
  return fmt::format("{}x{}{}{}{}{}", tile.rows, tile.columns, tile.take_turns ? " turns" : "",
                     tile.slide.taps > 1 ? " sliding" : "", tile.paired ? " paired" : "",
                     tile.split > 1 ? fmt::format(" split {}", tile.split) : "");
}

std::vector<GemmTile> gemm_tiles(const GemmWork& work, const Target& target, int multiprocessors) {
  std::vector<GemmTile> tiles;
  for (GemmTile tile :
       work.hopper ? std::span<const GemmTile>(kHopperTiles) : std::span<const GemmTile>(kPortableTiles)) {
    const bool wasteful = round_up(work.columns, tile.columns) * 3 > round_up(work.columns, 32) * 4;
    const bool needlessly_narrow = tile.rows > 64 && tile.columns < 128 && work.columns % 128 == 0 && tile.take_turns;
    const bool odd_fit =
        (tile.columns == 96 || tile.columns == 160) &&
        (tile.down == 1 ? work.columns > tile.columns : work.columns % 64 == 0 && work.columns % tile.columns != 0);
    const bool cuts_a_group = tile.columns % (4 * tile.vector(work)) != 0;
    if (wasteful || needlessly_narrow || odd_fit || cuts_a_group || !spend_registers(tile, work)) continue;
    const int blocks = work.depth_bytes / work.block_bytes;
    tile.can_split = target.hopper && !tile.take_turns && !work.measures_rows && work.phases == 1 && blocks >= 4 &&
                     tile.rows * tile.columns <= 128 * 128;
    const auto offer = [&](GemmTile form) {
      if (!lay_out(form, form.slide.taps > 1 ? work.sliding_rows() : work.rows, work, target, multiprocessors)) return;
      if (form.split > 1 && form.blocks * work.batches > int64_t{multiprocessors} * resident_blocks(form, work)) return;
      form.estimate = estimate(form, work, *target.speeds, multiprocessors);
      tiles.push_back(form);
    };
    for (const int split : {1, 2, 3, 4, 6, 8}) {
      tile.split = split;
      if (split == 1 || (tile.can_split && blocks >= 2 * split)) offer(tile);
    }
    if (!work.hopper || tile.down == 1) continue;
    tile.split = 1;
    const bool can_pair = multiprocessors % 2 == 0 && ceil_div(work.columns, tile.columns) % 2 == 0;
    tile.paired = true;
    if (can_pair) offer(tile);
    if (work.slide.taps == 1) continue;
    tile.slide = work.slide;
    tile.can_split = false;
    if (can_pair) offer(tile);
    tile.paired = false;
    offer(tile);
  }
  return tiles;
}

}  // namespace

std::string GemmTiling::name(const GemmWork& work) const {
  return (work.hopper       ? "wgmma "
          : work.exact_fp32 ? "fma "
                            : "mma ") +
         tile_name(body) + (tail ? " + " + tile_name(*tail) : "");
}

std::vector<GemmTiling> gemm_tilings(const GemmWork& work, const Target& target, int multiprocessors) {
  std::vector<GemmTiling> tilings;
  for (const GemmTile& tile : gemm_tiles(work, target, multiprocessors)) {
    tilings.push_back({tile});
    if (!work.hopper || tile.down == 1 || tile.split > 1 || tile.tiles <= multiprocessors) continue;
    const int64_t across = tile.tiles / ceil_div(tile.launch_rows, tile.rows);
    const int64_t body_rows = tile.tiles / multiprocessors * multiprocessors / across * tile.rows;
    GemmWork rest = work;
    rest.rows -= tile.slide.taps > 1 ? work.real_rows(body_rows) : body_rows;
    rest.slide = {};
    if (body_rows == 0 || rest.rows <= 0) continue;
    const std::vector<GemmTile> tails = gemm_tiles(rest, target, multiprocessors);
    GemmTiling two{tile, *std::min_element(tails.begin(), tails.end(), [](const GemmTile& a, const GemmTile& b) {
                     return a.estimate < b.estimate;
                   })};
    lay_out(two.body, body_rows, work, target, multiprocessors);
    two.body.estimate = estimate(two.body, work, *target.speeds, multiprocessors);
    if (two.estimate() < tile.estimate) tilings.push_back(two);
  }
  return tilings;
}

}  // namespace ingot::cuda
