// The part of the calibration data that is kept for checking, and a hash of all of it.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "ingot/context.h"

namespace ingot {

/// The hash of the batches so far, and then `batch`. It is 0 for none.
uint64_t chain_hash(uint64_t hash, const TensorMap& batch);

/// An even and repeatable draw from a stream of batches, in bounded memory.
class BatchSampler {
 public:
  void add(const TensorMap& batch);
  /// Shuffled, so that any start of them is an even draw too.
  std::vector<TensorMap> batches() const;

 private:
  std::map<uint64_t, TensorMap> kept_;  ///< By a hash of the position. The lowest stay.
  uint64_t count_ = 0;
  size_t bytes_ = 0;
};

size_t bytes_of(const TensorMap& tensors);

}  // namespace ingot
