// The tiles that the matrix kernels come in, and what each is expected to cost.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "cuda/device/target.h"
#include "cuda/kernels/params.h"

namespace ingot::cuda {

/// The sizes of a matrix product that decide its best tile.
struct GemmWork {
  int64_t rows = 0;
  int columns = 0;  ///< Of one group.
  int groups = 1, batches = 1, phases = 1;
  int depth_bytes = 0, block_bytes = 0;
  /// Bytes per element of the result, of the epilogue's operands that vary by row, and of its others.
  int result_bytes = 0, row_operand_bytes = 0, column_operand_bytes = 0;
  int64_t input_bytes = 0;       ///< Read from memory, per row.
  bool aligned_rows = true;      ///< To 32 bytes.
  bool rows_start_lines = true;  ///< Of the cache.
  bool hopper = false;           ///< Which of the two kernels.
  bool exact_fp32 = false, integer = false;
  bool measures_rows = false;  ///< For a norm, which needs the whole depth in one block.
  int numbers_per_row = 0;     ///< Operands, and its place from a table. Each takes a register.
  bool is_short = false;       ///< See `Description::Matrix::short_products`.
  int lane_columns = 8;        ///< See `GemmForm`.
  /// How the taps could slide. Each line of `width` rows then takes `sliding_width`.
  Slide slide;
  int width = 1, sliding_width = 1;

  int64_t sliding_rows() const { return rows / width * sliding_width; }
  /// The real rows among the first `count` sliding ones.
  int64_t real_rows(int64_t count) const {
    return count / sliding_width * width + std::min<int64_t>(count % sliding_width, width);
  }
};

struct GemmTile {
  int rows = 0, columns = 0;
  /// Hopper's kernel has one or two warpgroups, and the other has this many warps down and across.
  int down = 1, across = 1;
  bool take_turns = false;
  bool can_split = false;
  bool prefetch_rows = false, prefetch_columns = false;
  int early_fragments = 0;  ///< All, with `prefetch_rows`.

  Slide slide;

  int split = 1;
  bool paired = false;
  int stages = 0, activation_slots = 0;
  int64_t launch_rows = 0;  ///< With those that sliding adds.
  int64_t tiles = 0, blocks = 0;
  int threads = 0, shared_bytes = 0;
  double estimate = 0;  ///< Microseconds.

  /// Of the columns that a thread finishes at a time.
  int vector(const GemmWork& work) const { return std::min(work.lane_columns, columns / 4); }
};

/// Large tiles can leave most multiprocessors idle for a last round. Those rows may go to a launch with smaller tiles.
struct GemmTiling {
  GemmTile body;

  std::optional<GemmTile> tail;

  std::string name(const GemmWork& work) const;
  /// A tail finds neither its weights nor its rows in the cache.
  double estimate() const { return body.estimate + (tail ? 1.4 * tail->estimate : 0); }
};

/// Every tile that suits the product's columns and epilogue, with each split and tail that may pay.
std::vector<GemmTiling> gemm_tilings(const GemmWork& work, const Target& target, int multiprocessors);

}  // namespace ingot::cuda
