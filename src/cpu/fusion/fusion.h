// Merges layers whose intermediate results need never leave the cache.
#pragma once

#include "cpu/steps/step.h"

namespace ingot::cpu {

/// Makes a `work::Embedding` of each dense layer over rows that are gathered from constant tables.
void fold_embeddings(Schedule& schedule, const Target& target);
/// Makes a `work::Chain` of a product and its Pool or Transpose, and of row steps that each feed the next.
void merge_chains(Schedule& schedule, const Target& target);
/// In a model that comes quantised, has a product add the residual that follows the rounding of its result.
void join_quantized_residuals(Schedule& schedule);
/// Has float convolutions of volumes read their slices where they lie.
void read_volumes_in_place(Schedule& schedule);

}  // namespace ingot::cpu
