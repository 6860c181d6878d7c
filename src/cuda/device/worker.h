#pragma once

#include <memory>

#include "cuda/device/gpu.h"

namespace ingot::cuda {

/// Runs `GpuSegment`s on a stream of the slice.
std::unique_ptr<Worker> make_gpu_worker(const Gpu& gpu, const Slice& slice);

}  // namespace ingot::cuda
