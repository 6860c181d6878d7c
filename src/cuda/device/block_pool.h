#pragma once

#include <vector>

#include "cuda/device/gpu.h"

namespace ingot::cuda {

/// Memory for the tensors that outlive a segment, in one stream's order. The driver takes far longer to allocate than a
/// small segment to run, and a graph is replayed only on addresses that come again.
class BlockPool {
 public:
  explicit BlockPool(const Gpu& gpu) : gpu_(gpu) {}

  /// The block is free again once the pool is its only owner.
  Owned allocate(size_t bytes);
  void release_free_blocks();

 private:
  struct Block {
    bool is_free() const { return memory.use_count() == 1; }

    Owned memory;
    size_t bytes;
  };

  const Gpu& gpu_;
  std::vector<Block> blocks_;
};

}  // namespace ingot::cuda
