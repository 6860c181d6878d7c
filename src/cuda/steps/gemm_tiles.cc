#include "cuda/steps/gemm_tiles.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "base/shape.h"
#include "cuda/steps/cost.h"

namespace ingot::cuda {
namespace {

constexpr GemmTile kHopperTiles[] = {
    {64, 32, 1},           {64, 64, 1},           {64, 128, 1},          {128, 64, 1},           {128, 128, 2},
    {128, 160, 2},         {128, 192, 2},         {128, 256, 2},         {256, 128, 2},          {256, 32, 2, 1, true},
    {128, 64, 2, 1, true}, {256, 64, 2, 1, true}, {128, 96, 2, 1, true}, {128, 128, 2, 1, true},
};
constexpr GemmTile kPortableTiles[] = {
    {32, 32, 2, 1}, {128, 32, 4, 1}, {64, 64, 2, 2}, {128, 64, 2, 2}, {128, 128, 2, 4}};

/// Registers that a thread can spend on sums and early loads, after those for addresses.
int register_budget(const GemmTile& tile, const GemmWork& work) {
  return !work.hopper ? (work.exact_fp32 ? 128 : 144) : tile.down == 2 ? 192 : 128;
}

/// Decides what is loaded early. False if the tile does not fit the registers at all.
bool spend_registers(GemmTile& tile, const GemmWork& work) {
  const int threads = !work.hopper ? 32 * tile.down * tile.across : tile.take_turns ? 128 : 128 * tile.down;
  const int sums = tile.rows * tile.columns / threads;
  int spare = register_budget(tile, work) - sums - (work.phases > 1 ? sums * work.result_bytes / 4 : 0);
  if (spare < 0) return false;
  const auto afford = [&](int registers) { return registers <= spare && (spare -= registers, true); };
  tile.prefetch_rows = afford(sums * work.row_operand_bytes / 4);
  tile.prefetch_columns = afford(tile.columns / tile.across / 4 * work.column_operand_bytes / 4);
  return true;
}

int resident_blocks(const GemmTile& tile, const GemmWork& work) { return work.hopper && tile.down == 2 ? 1 : 2; }

/// Settles the grid and shared memory. False if they do not fit.
bool lay_out(GemmTile& tile, const GemmWork& work, const Target& target, int multiprocessors) {
  const int64_t share = ceil_div(work.depth_bytes / work.block_bytes, tile.split);
  const int resident = resident_blocks(tile, work);
  // Each warp's fragment takes 1 KiB, and every block has room for as many as the one with the most.
  const int split_bytes =
      tile.split > 1 ? static_cast<int>(round_up(tile.rows * tile.columns / 256, tile.split)) * 1024 : 0;
  tile.tiles = ceil_div(work.rows, tile.rows) * ceil_div(work.columns, tile.columns) * work.groups;
  tile.blocks = tile.tiles * tile.split;
  if (work.hopper) {
    constexpr int kAlignmentAndBarriers = 1024 + 256;
    const int stage_bytes = (tile.rows + tile.columns) * work.block_bytes;
    if (tile.split == 1) tile.blocks = std::min<int64_t>(tile.tiles, int64_t{multiprocessors} * resident);
    const int64_t needed = ceil_div(tile.tiles * tile.split, tile.blocks) * share * work.phases;
    const int room = ((target.shared_bytes + 1024) / resident - 1024 - kAlignmentAndBarriers) / stage_bytes;
    tile.stages = static_cast<int>(
        std::min<int64_t>({room, 16, std::max({needed, int64_t{2}, ceil_div(split_bytes, stage_bytes)})}));
    tile.threads = tile.down == 1 ? 160 : 384;
    tile.shared_bytes = tile.stages * stage_bytes + kAlignmentAndBarriers;
    return tile.stages * stage_bytes >= split_bytes;
  }
  tile.stages = 4;
  tile.threads = 32 * tile.down * tile.across;
  tile.shared_bytes = std::max(split_bytes, tile.stages * (tile.rows + tile.columns) * (work.block_bytes + 16));
  return tile.shared_bytes <= target.shared_bytes;
}

/// In microseconds. The rates are per multiprocessor and clock cycle.
double estimate(const GemmTile& tile, const GemmWork& work, int multiprocessors) {
  const double area = tile.rows * tile.columns;
  const auto depth = static_cast<double>(ceil_div(work.depth_bytes / work.block_bytes, tile.split) * work.block_bytes);
  const double products = work.exact_fp32 ? area / 4 / 100 + (tile.rows + tile.columns) * 0.1
                          : work.hopper   ? std::max(area / 4096, tile.rows / 64.0 * (64 + tile.columns) / 110)
                                          : area / 2000;
  // Two warpgroups that share a square tile come out a little behind one that has it alone.
  const double handicap = tile.down == 2 && !tile.take_turns && area == 128 * 128 ? 1.04 : 1;
  const double loads = (tile.rows * (work.aligned_rows || !work.hopper ? 1 : 5) + tile.columns) / 56.0 * handicap;
  const double multiplying = work.phases * depth * std::max(products, loads);
  // Operands' loads hide behind the products only if they start early, and others are at work meanwhile.
  const double exposed = !tile.prefetch_rows ? 2.5 : tile.take_turns ? 2 : 1;
  const double finishing =
      work.phases * (200 + area / 40) + area * (work.result_bytes + exposed * work.row_operand_bytes) / 32;

  // A cluster cannot straddle the chip's groups of about 16 multiprocessors, and some groups are short of those.
  const int per_group = 16 * resident_blocks(tile, work);
  const int usable =
      tile.split > 2 ? multiprocessors * 7 / 8 * (per_group / tile.split * tile.split) / per_group : multiprocessors;
  const auto rounds = static_cast<double>(ceil_div(tile.tiles * tile.split * work.batches, std::max(1, usable)));
  const bool overlaps = tile.take_turns || resident_blocks(tile, work) > 1;

  double cycles = multiplying + finishing * (tile.take_turns ? 1.2 : 1) / tile.split;
  cycles += (rounds - 1) * (overlaps ? overlapped(multiplying, finishing) : multiplying + finishing);
  // Small blocks pay more for each tile; only with operands to wait for does their number make up for it.
  if (work.hopper && tile.down == 1 && work.row_operand_bytes == 0) cycles += (rounds - 1) * 600;
  if (tile.split > 1) cycles += 1600 + area / 8;
  const int64_t row_bytes =
      work.input_bytes + int64_t{work.columns} * work.groups * (work.result_bytes + work.row_operand_bytes);
  return kernel_microseconds(cycles, work.rows * work.batches * row_bytes, tile.threads > 256 ? 3500 : 2500,
                             multiprocessors);
}

std::string tile_name(const GemmTile& tile) {
  return fmt::format("{}x{}{}{}", tile.rows, tile.columns, tile.take_turns ? " turns" : "",
                     tile.split > 1 ? fmt::format(" split {}", tile.split) : "");
}

std::vector<GemmTile> gemm_tiles(const GemmWork& work, const Target& target, int multiprocessors) {
  std::vector<GemmTile> tiles;
  for (GemmTile tile :
       work.hopper ? std::span<const GemmTile>(kHopperTiles) : std::span<const GemmTile>(kPortableTiles)) {
    const bool wasteful = round_up(work.columns, tile.columns) * 3 > round_up(work.columns, 32) * 4;
    const bool needlessly_narrow = tile.rows > 64 && tile.columns < 128 && work.columns % 128 == 0 && tile.take_turns;
    const bool odd_fit =
        (tile.columns == 96 || tile.columns == 160) && work.columns % 64 == 0 && work.columns % tile.columns != 0;
    if (wasteful || needlessly_narrow || odd_fit || !spend_registers(tile, work)) continue;
    const int blocks = work.depth_bytes / work.block_bytes;
    tile.can_split =
        target.hopper && !tile.take_turns && work.phases == 1 && blocks >= 4 && tile.rows * tile.columns <= 128 * 128;
    for (const int split : {1, 2, 3, 4, 6, 8}) {
      tile.split = split;
      if (split > 1 && (!tile.can_split || blocks < 2 * split)) break;
      if (!lay_out(tile, work, target, multiprocessors)) continue;
      if (split > 1 && tile.blocks * work.batches > int64_t{multiprocessors} * resident_blocks(tile, work)) break;
      tile.estimate = estimate(tile, work, multiprocessors);
      tiles.push_back(tile);
    }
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
    tilings.push_back({tile, work.rows});
    if (!work.hopper || tile.down == 1 || tile.split > 1) continue;
    const int64_t across = tile.tiles / ceil_div(work.rows, tile.rows);
    GemmWork body = work;
    GemmWork rest = work;
    body.rows = tile.tiles / multiprocessors * multiprocessors / across * tile.rows;
    rest.rows = work.rows - body.rows;
    if (body.rows == 0 || rest.rows <= 0) continue;
    const std::vector<GemmTile> tails = gemm_tiles(rest, target, multiprocessors);
    GemmTiling two{tile, body.rows,
                   *std::min_element(tails.begin(), tails.end(),
                                     [](const GemmTile& a, const GemmTile& b) { return a.estimate < b.estimate; })};
    lay_out(two.body, body, target, multiprocessors);
    two.body.estimate = estimate(two.body, body, multiprocessors);
    if (two.estimate() < tile.estimate) tilings.push_back(two);
  }
  return tilings;
}

}  // namespace ingot::cuda
