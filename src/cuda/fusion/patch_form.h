// A convolution as the patch kernel sees it. kernels/patch.cu explains the terms.
#pragma once

#include <numeric>
#include <optional>

#include "cuda/fusion/gemm_form.h"
#include "ops/window.h"

namespace ingot::cuda {

struct PatchForm {
  Window window;
  DType element = DType::float16;
  /// For few channels: the kernel reads its input element by element, so that can be any expression in any layout.
  bool from_source = false;
  int folded_rows = 1;
  int channels = 0;  ///< Of a pixel in a cell.
  int planes = 0;
  Pair taps;
  int columns = 0, passes = 0;

  static constexpr int kWarpgroups = 4;

  /// From one row of cells to the next. Those between would never be read.
  int row_step() const { return std::gcd(folded_rows, static_cast<int>(window.strides[0])); }
  /// Four leave too few registers for loads that wait beside the sums of two blocks.
  int warpgroups(int blocks) const { return kWarpgroups - (from_source && blocks * columns > 64 ? 1 : 0); }
  /// For a layer that adds up its results, whose tile decides how many parts those sums have.
  int summing_blocks(const Target& target) const {
    return columns == 32 && shared_bytes(2) <= target.shared_bytes ? 2 : 1;
  }
  /// The packed weights then have each column twice, 16 apart.
  bool has_spare_columns() const { return window.output_channels <= 16; }
  int steps() const { return (planes * taps.y * taps.x + 1) / 2; }
  int weight_bytes() const { return passes * steps() * 32 * columns; }
  int plane_bytes(int blocks) const;
  /// With 2 KiB to spare: compute-sanitizer takes each operand to be that long, however its rows overlap.
  int shared_bytes(int blocks) const { return weight_bytes() + kWarpgroups * planes * plane_bytes(blocks) + 2048; }
};

/// Nothing if the patch kernel cannot run the layer. `pool` is null, or the window that pools its results.
std::optional<PatchForm> patch_form(const Layer& layer, const GemmForm& gemm, const Window* pool, const Target& target);

/// Whether a convolution with this form had better compute the depthwise one before it too.
bool pays_to_absorb_depthwise(const PatchForm& form, int multiprocessors);

/// A first convolution as the patch kernel computes it on the way to the next. kernels/patch_stem.cuh has the layout.
struct StemForm {
  Window window;

  /// What `patch_weights` needs to pack for it.
  PatchForm packing(DType element) const;
  /// The pixels of its input that a patch of `next` needs.
  Pair pixels(const PatchForm& next, int blocks) const;
  int shared_bytes(const PatchForm& next, int blocks) const;
};

/// Whether a convolution with the form `next` can compute the first one, `stem`, too.
bool can_absorb_stem(const PatchForm& next, const PatchForm& stem, const Target& target);

/// [passes, chunks, columns, 16 bytes], with each 32 columns in the order of `WarpTile`.
Constant patch_weights(const Schedule& schedule, const Layer& layer, const PatchForm& form);

}  // namespace ingot::cuda
