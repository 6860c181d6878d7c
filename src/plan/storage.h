#pragma once

#include <functional>
#include <vector>

#include "plan/schedule.h"

namespace ingot {

/// For each slot, whether an FP16 plan stores it as float16. That is every float32 tensor between layers, except:
/// - those that a layer which is not `in_fp16` reads or writes;
/// - those that no convolution or matrix product follows, such as logits, scores and boxes;
/// - those whose range FP16 may not hold (sums, squares, exponentials, converted integers, huge constants) and what is
///   computed from them, until it is bounded again or reaches a convolution or matrix product.
std::vector<bool> fp16_slots(const Schedule& schedule, const std::function<bool(const Layer&)>& in_fp16);

}  // namespace ingot
