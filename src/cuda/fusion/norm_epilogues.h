// The parts of a norm, as steps in the epilogues of the dense layers after it.
#pragma once

#include <optional>

#include "graph/constant_cache.h"
#include "plan/schedule.h"

namespace ingot::cuda {

/// The slots of a norm's epilogue that is no more than a constant scale and shift for each column, or -1.
struct Affine {
  int scale = -1, shift = -1;
};

std::optional<Affine> affine_of(const Schedule& schedule, const Layer& norm);

/// Makes the epilogue start by combining the sums with a slot.
void combine_first(Layer& product, Function function, int slot);
/// Adds what a shift of its first factor would add to each sum. That joins the product's own bias, if it has one.
void add_shift(Schedule& schedule, Layer& product, const Tensor& shift, ConstantCache& cache);
/// Has the epilogue read the norm's input and the results of its `work::RowMoments`, in place of the norm's result.
void compute_anew(Schedule& schedule, Layer& layer, const Layer& norm, const std::vector<int>& moments, Affine affine,
                  ConstantCache& cache);

}  // namespace ingot::cuda
