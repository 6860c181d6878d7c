// Merges layers whose intermediate results need never leave the cache.
#pragma once

#include "cpu/steps/step.h"

namespace ingot::cpu {

/// Rewrites a schedule, and then answers for each of its layers, merged or not.
class Fusion {
 public:
  Fusion(Schedule& schedule, const Target& target);

  MemoryRules memory_rules() const;
  StepPtr make_step(const StepContext& context, const Layer& layer) const;

 private:
  /// The original layers, in order: a convolution and its Pool, or row steps that each feed the next.
  std::span<const Layer> members(const Layer& layer) const;
  void fold_embeddings();
  void fold_transposes_into_attention();
  void merge_chains();
  bool takes_pool(const Layer& convolution, const Layer& pool) const;
  bool feeds(std::span<const Layer> chain, const Layer& dense) const;

  Schedule& schedule_;
  Target target_;
  std::vector<std::vector<Layer>> groups_;
};

}  // namespace ingot::cpu
