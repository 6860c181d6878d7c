// Each family of operators appends its definitions to the list that `builtin_ops` returns.
#pragma once

#include <vector>

#include "graph/op.h"

namespace ingot {

void add_control_ops(std::vector<OpDef>& ops);
void add_conv_ops(std::vector<OpDef>& ops);
void add_cumulative_ops(std::vector<OpDef>& ops);
void add_detection_ops(std::vector<OpDef>& ops);
void add_elementwise_ops(std::vector<OpDef>& ops);
void add_fourier_ops(std::vector<OpDef>& ops);
void add_gather_ops(std::vector<OpDef>& ops);
void add_matmul_ops(std::vector<OpDef>& ops);
void add_movement_ops(std::vector<OpDef>& ops);
void add_normalization_ops(std::vector<OpDef>& ops);
void add_packed_ops(std::vector<OpDef>& ops);
void add_pool_ops(std::vector<OpDef>& ops);
void add_prior_ops(std::vector<OpDef>& ops);
void add_quantization_ops(std::vector<OpDef>& ops);
void add_noise_ops(std::vector<OpDef>& ops);
void add_rare_ops(std::vector<OpDef>& ops);
void add_recurrent_ops(std::vector<OpDef>& ops);
void add_reduction_ops(std::vector<OpDef>& ops);
void add_region_ops(std::vector<OpDef>& ops);
void add_resize_ops(std::vector<OpDef>& ops);
void add_sample_ops(std::vector<OpDef>& ops);
void add_shape_ops(std::vector<OpDef>& ops);
void add_slice_ops(std::vector<OpDef>& ops);
void add_suppression_ops(std::vector<OpDef>& ops);

}  // namespace ingot
