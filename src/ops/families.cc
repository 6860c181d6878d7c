#include "ops/families.h"

namespace ingot {

std::vector<OpDef> builtin_ops() {
  std::vector<OpDef> ops;
  add_control_ops(ops);
  add_conv_ops(ops);
  add_cumulative_ops(ops);
  add_detection_ops(ops);
  add_elementwise_ops(ops);
  add_fourier_ops(ops);
  add_gather_ops(ops);
  add_matmul_ops(ops);
  add_movement_ops(ops);
  add_normalization_ops(ops);
  add_packed_ops(ops);
  add_pool_ops(ops);
  add_prior_ops(ops);
  add_quantization_ops(ops);
  add_noise_ops(ops);
  add_rare_ops(ops);
  add_recurrent_ops(ops);
  add_reduction_ops(ops);
  add_region_ops(ops);
  add_resize_ops(ops);
  add_sample_ops(ops);
  add_shape_ops(ops);
  add_slice_ops(ops);
  add_suppression_ops(ops);
  return ops;
}

}  // namespace ingot
