// Winograd's transforms mix all the pixels of a tile, so each output takes rounding errors from the largest of them,
// and NaN from one that is not finite. An output where that would show is convolved directly instead.
#pragma once

#include <functional>
#include <span>

#include "cpu/kernels/winograd.h"
#include "cpu/steps/filters.h"

namespace ingot::cpu {

/// Some of a tile's outputs: bit `y * columns + x` for each.
using OutputSet = uint64_t;

/// How many times a window's energy its tile may have. Even pictures give 2 to 7. On photographs, no tile of a
/// trained ResNet-50 is past this, and 0.8% of DenseNet-121's are.
inline constexpr float kLargestEnergyRatio = 1024;

/// Whether the energies of a tile's pixels, which come to `energy`, show a no-data value.
bool holds_no_data(std::span<const float> pixels, float energy);
/// For `InputTile::importance`. `slices` counts the taps along a volume's depth.
const float* channel_importance(const StepContext& context, const Tensor& weights, int64_t slices, int64_t groups);

class OutlierGuard {
 public:
  /// A tile's pixels under each tap along the depth, of which a picture has one.
  using Input = std::function<InputTile(int64_t tap)>;

  /// Takes its memory from `thread_scratch`. `outputs` is the side of a tile of the output.
  OutlierGuard(const StepContext& context, const Tensor& weights, const Geometry& geometry,
               const WinogradKernels& transforms, int outputs, ScratchLayout& thread_scratch);

  /// For `InputTile::importance`.
  const float* importance() const { return importance_; }
  /// Those of the `rows` by `columns` outputs whose windows the tile's `energy` dwarfs. All, if it is not finite.
  OutputSet drowned_outputs(const InputTile& tile, float energy, int rows, int columns) const;
  /// The output transform, with plain sums for the `drowned` outputs.
  void transform_output(const Frame& frame, int thread, const Input& input, const OutputTile& output,
                        OutputSet drowned) const;

 private:
  struct Point {
    int y, x;
  };
  const float* pixel(const InputTile& tile, int y, int x) const;
  OutputSet search_windows(const InputTile& tile, float energy, int rows, int columns) const;
  /// For one group and at most a panel of outputs. `sums` is [filter, point], with rows `pitch_` apart.
  void sum_windows(const Input& slices, int64_t group, std::span<const Point> points, float* windows,
                   float* sums) const;

  Tensor weights_;
  int size_;  ///< Of a filter.
  int64_t groups_;
  int64_t channels_;  ///< Of a slice, in one group.
  GemmKernel<float> gemm_;
  WinogradKernels transforms_;
  const float* importance_;
  const float* zeros_;
  int64_t pitch_;
  size_t windows_;
  size_t sums_;
};

}  // namespace ingot::cpu
