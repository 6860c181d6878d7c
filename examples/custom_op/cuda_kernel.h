#pragma once

#include <cstdint>

/// Queues y = x - clamp(x, -lambda, lambda) on a CUDA stream. The pointers are to GPU memory.
void launch_soft_shrink(const void* x, void* y, int64_t count, float lambda, void* stream);
