// A product as launches of one of the two matrix kernels, but for what becomes of its sums.
#pragma once

#include "cuda/steps/gemm_tiles.h"
#include "cuda/steps/step.h"

namespace ingot::cuda {

class GemmLauncher {
 public:
  GemmLauncher(const LayerScope& scope, const GemmForm& form, const ActivationStrides& strides);

  /// The caller fills in what depends on its epilogue.
  GemmWork& work() { return work_; }
  const GemmWork& work() const { return work_; }

  /// Sets all of `p`, which is in the draft's parameters. The caller then adds `Epilogue`, and calls `finish`.
  void describe(LaunchDraft& draft, GemmParams& p, const GemmTile& tile, const Address& a, const Address& b,
                int64_t first_row = 0) const;
  Launch finish(const LaunchDraft& draft, const GemmTile& tile) const;

 private:
  int pace(const GemmTile& tile) const;
  void describe_windows(const ActivationStrides& strides);
  void describe_work();
  void describe_sliding();
  bool is_plain_matrix() const;
  Pair upper_corner(int width) const;
  int last_corner() const;
  int corner_limit() const;
  bool suits_copy_engine() const;
  TensorMapSpec activations_map(const Address& a, int box_rows, int width) const;

  const LayerScope& scope_;
  GemmForm form_;
  GemmParams params_ = {};
  GemmWork work_;
  Pair output_;
};

}  // namespace ingot::cuda
