// The count of host memory behind `Limits::memory_bytes`.
#pragma once

#include <cstddef>
#include <memory>

namespace ingot {

/// Takes over a block that has just been allocated, and counts it until its last owner goes. Past the limit it frees
/// the block and throws. Linux grants memory that it does not have, and would kill the process once it is written.
std::shared_ptr<void> own_block(void* block, size_t bytes, void (*free_block)(void* block, size_t bytes));

}  // namespace ingot
