// What planning assumes of a GPU's speed. To carry it to another GPU, compare the estimates with `--tune`'s timings,
// which `--verbose` prints side by side.
#pragma once

#include <algorithm>
#include <cstdint>

#include "plan/kernel_table.h"

namespace ingot::cuda {

/// Rates are per multiprocessor and clock cycle, and times are in cycles, unless they say otherwise.
struct Description {
  double cycles_per_microsecond;
  double memory_bytes;  ///< From or to the device's memory.
  double cache_bytes;   ///< From the second-level cache, by the copy engine.
  /// Of the shorter of two kinds of work that go on at once, the share that does not hide behind the longer.
  double unhidden_share;
  double instructions;  ///< Of one thread each.

  /// Of the matrix kernels. Products count a byte of depth for each element of a tile.
  struct Matrix {
    double wgmma_products, mma_products, fma_products;
    double shared_bytes;      ///< That wgmma reads.
    double unaligned_factor;  ///< On loads whose rows start inside a sector.
    double unaligned_slide;   ///< On all the products, if taps slide over rows that start inside a cache line.
    double short_slide;       ///< On the tensor cores' time, if taps slide over rows of under 128 bytes.
    double short_row_factor;  ///< On memory's time, if a row of the input is a sector or less.
    double stored_bytes;
    double start, large_start;  ///< For blocks of up to 256 threads, and of more.
    double finish_start, small_tile_round, split_start, pair_start;
    double cluster_wait;  ///< For whole multiprocessors to come free together, in a launch too short to hide it.
    double norm_share;    ///< What measuring the rows adds to a product.
    /// In a layer of up to so many products, blocks of one warpgroup have the costs that follow.
    double short_products;
    double early_share;                           ///< Of the weights' loads.
    double short_split_start, short_split_block;  ///< Once, and for each block.
  } matrix;

  struct FewRows {
    double start, round, cache_bytes;
  } few_rows;

  struct Patch {
    double start, tile_start, integer_tile_start, weight_bytes, loaded_bytes, shared_bytes;
  } patch;

  struct Halving {
    double start, tile, column;
  } halving;

  /// Of the kernel for a pointwise and a depthwise convolution.
  struct Pair {
    double start, cache_bytes, shared_bytes;
    double crowding;  ///< How much longer two blocks take than one, on one multiprocessor.
  } pair;

  /// Of Hopper's attention, with heads of 64.
  struct Attention {
    double start;
    double key, shared_key;       ///< The second counts for each warpgroup on the multiprocessor.
    double searched_key;          ///< In place of that, if each tile is searched for its largest scores.
    double item_keys, tile_keys;  ///< What starting each costs, in keys.
    double doubling_depth;        ///< Of keys and values together, that would make a key take twice as long.
  } attention;

  /// For kernels with no estimate of their own, on the whole device. The reference's include the copies to the host.
  Rates tuned, general, reference;

  const Rates& of(Tier tier) const { return tier == Tier::tuned ? tuned : tier == Tier::general ? general : reference; }
  double overlapped(double a, double b) const { return std::max(a, b) + unhidden_share * std::min(a, b); }
  /// For a kernel that starts in `start`, keeps a multiprocessor busy for `cycles`, and moves `bytes` of memory.
  double microseconds(double cycles, int64_t bytes, double start, int multiprocessors) const {
    return (start + overlapped(cycles, static_cast<double>(bytes) / memory_bytes / multiprocessors)) /
           cycles_per_microsecond;
  }
};

/// An H100 SXM, fitted to `--tune`'s timings of the networks in docs/performance.md. The tiers' rates are round
/// estimates, which only rank layers for the warning about untuned ones.
inline constexpr Description kH100 = {
    .cycles_per_microsecond = 1700,
    .memory_bytes = 14,
    .cache_bytes = 56,
    .unhidden_share = 0.15,
    .instructions = 100,
    .matrix = {.wgmma_products = 4096,
               .mma_products = 2000,
               .fma_products = 400,
               .shared_bytes = 110,
               .unaligned_factor = 5,
               .unaligned_slide = 1.2,
               .short_slide = 1.5,
               .short_row_factor = 1.2,
               .stored_bytes = 32,
               .start = 2500,
               .large_start = 3500,
               .finish_start = 200,
               .small_tile_round = 600,
               .split_start = 1300,
               .pair_start = 500,
               .cluster_wait = 1500,
               .norm_share = 0.6,
               .short_products = 1.3e9,
               .early_share = 0.5,
               .short_split_start = 300,
               .short_split_block = 8},
    .few_rows = {.start = 1750, .round = 660, .cache_bytes = 46},
    .patch = {.start = 3000,
              .tile_start = 120,
              .integer_tile_start = 250,
              .weight_bytes = 80,
              .loaded_bytes = 40,
              .shared_bytes = 100},
    .halving = {.start = 4500, .tile = 2500, .column = 50},
    .pair = {.start = 1570, .cache_bytes = 59, .shared_bytes = 195, .crowding = 1.48},
    .attention = {.start = 5000,
                  .key = 6.8,
                  .shared_key = 2.65,
                  .searched_key = 3.2,
                  .item_keys = 106,
                  .tile_keys = 43,
                  .doubling_depth = 340},
    .tuned = {.flops_per_microsecond = 150e6, .bytes_per_microsecond = 2e6, .start_microseconds = 2},
    .general = {.flops_per_microsecond = 1.5e6, .bytes_per_microsecond = 0.5e6, .start_microseconds = 2},
    .reference = {.flops_per_microsecond = 8e3, .bytes_per_microsecond = 2e3, .start_microseconds = 40},
};

}  // namespace ingot::cuda
