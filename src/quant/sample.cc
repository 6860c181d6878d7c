#include "quant/sample.h"

#include <xxhash.h>

#include "base/shape.h"

namespace ingot {

uint64_t chain_hash(uint64_t hash, const TensorMap& batch) {
  for (const auto& [name, tensor] : batch) {
    const std::string header = name + to_string(tensor.shape());
    hash = XXH3_64bits_withSeed(header.data(), header.size(), hash);
    hash = XXH3_64bits_withSeed(tensor.data(), tensor.bytes(), hash);
  }
  return hash;
}

size_t bytes_of(const TensorMap& tensors) {
  size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.bytes();
  return bytes;
}

void BatchSampler::add(const TensorMap& batch) {
  constexpr size_t kMostBatches = 256;
  constexpr size_t kUsualBytes = size_t{64} << 20;
  // Large inputs may take more memory, since a handful of them would show little.
  constexpr size_t kFewBatches = 16;
  constexpr size_t kMostBytes = size_t{256} << 20;
  TensorMap& copy = kept_[XXH3_64bits(&count_, sizeof(count_))];
  ++count_;
  for (const auto& [name, tensor] : batch) copy[name] = tensor.clone();
  bytes_ += bytes_of(copy);
  while (kept_.size() > kMostBatches || (kept_.size() > kFewBatches && bytes_ > kUsualBytes) ||
         (kept_.size() > 1 && bytes_ > kMostBytes)) {
    bytes_ -= bytes_of(kept_.extract(std::prev(kept_.end())).mapped());
  }
}

std::vector<TensorMap> BatchSampler::batches() const {
  std::vector<TensorMap> list;
  list.reserve(kept_.size());
  for (const auto& [key, batch] : kept_) list.push_back(batch);
  return list;
}

}  // namespace ingot
