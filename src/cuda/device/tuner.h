#pragma once

#include <map>
#include <string>

#include "cuda/device/executable.h"

namespace ingot::cuda {

/// Drops the variants that are too unlikely to win to be worth compiling and timing.
void keep_short_lists(Program& program);

/// Runs a repeatable segment on random inputs, and times the variants of each step whose signature is not in `winners`
/// yet. The fastest whose result agrees with the first variant's is added.
void tune(const GpuSegment& segment, std::map<std::string, std::string>& winners);

}  // namespace ingot::cuda
