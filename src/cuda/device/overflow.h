// Numbers that FP16 cannot hold: in weights, which planning sees, and in activations, which kernels flag.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cuda/program.h"

namespace ingot::cuda {

/// The layers that `status` blames, and those that their results reach before anything can have made them small again.
/// Clears the flags, which only a run that is over has settled.
std::vector<std::string> take_overflows(const Program& program, RunStatus& status, bool was_repeated);
bool has_overflows(const Program& program, const RunStatus& status);

}  // namespace ingot::cuda
