#include "cuda/device/block_pool.h"

#include <algorithm>
#include <bit>

#include "base/shape.h"

namespace ingot::cuda {

Owned BlockPool::allocate(size_t bytes) {
  constexpr size_t kLeastBytes = 512;
  constexpr size_t kMostIdleBytes = 256 << 20;
  // Four sizes to each doubling, so that a tensor which grows from run to run seldom needs a new block.
  bytes = std::max(bytes, kLeastBytes);
  bytes = round_up(static_cast<int64_t>(bytes), static_cast<int64_t>(std::bit_floor(bytes) / 4));
  size_t idle_bytes = 0;
  for (const Block& block : blocks_) {
    if (!block.is_free()) continue;
    if (block.bytes == bytes) return block.memory;
    idle_bytes += block.bytes;
  }
  if (idle_bytes > kMostIdleBytes) release_free_blocks();
  return blocks_.emplace_back(Block{gpu_.allocate(bytes), bytes}).memory;
}

void BlockPool::release_free_blocks() {
  std::erase_if(blocks_, [](const Block& block) { return block.is_free(); });
}

}  // namespace ingot::cuda
