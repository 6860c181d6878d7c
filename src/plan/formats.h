// Number formats: what each tensor is stored in, and what each product multiplies in.
#pragma once

#include <vector>

#include "graph/constant_cache.h"
#include "plan/schedule.h"

namespace ingot {

/// Sets each layer's `factors` and each slot's `dtype`, from the layers' `precision`. Every float32 tensor between
/// layers is stored as float16, or in BF16 as bfloat16, except:
/// - those that an FP32 layer reads or writes, or one whose kernel is promised the graph's types;
/// - those that no convolution or matrix product follows, such as logits, scores and boxes;
/// - those whose range FP16 may not hold (sums, squares, exponentials, converted integers, huge constants) and what is
///   computed from them, until it is bounded again or reaches a convolution or matrix product;
/// - scalars, vectors, the places that Sample and RoiAlign read, and `mask_slots`.
void choose_formats(Schedule& schedule, bool allow_tf32);

/// By slot: it may carry one of the caller's masks to an Attention or a Softmax. In FP16, -1e9 is -inf, and a row that
/// is masked throughout would come out as NaN.
std::vector<bool> mask_slots(const Schedule& schedule);

/// Adds to `fp32_layers` the products whose weights are past FP16's range. Later plans are spared the search
/// for as long as the result is kept.
std::vector<std::shared_ptr<const bool>> pin_layers_with_huge_weights(const Graph& graph,
                                                                      std::vector<std::string>& fp32_layers,
                                                                      ConstantCache& cache);

}  // namespace ingot
