#pragma once

#include <vector>

#include "plan/schedule.h"

namespace ingot::cuda {

/// By slot, whether it may carry one of the caller's masks to an Attention or a Softmax. Those stay in FP32: in FP16,
/// -1e9 is -inf, and a row that is masked throughout would come out as NaN.
std::vector<bool> mask_slots(const Schedule& schedule);

}  // namespace ingot::cuda
