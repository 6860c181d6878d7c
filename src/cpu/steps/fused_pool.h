#pragma once

#include "cpu/kernels/rows.h"
#include "cpu/steps/geometry.h"
#include "cpu/steps/step.h"

namespace ingot::cpu {

inline Combiner pool_combiner(const Layer& pool) {
  return pool.get<work::Pool>().is_max ? Combiner::max : Combiner::sum;
}

/// A Pool that a convolution applies before its result leaves the cache. Its windows tile the picture without padding,
/// and only those of a maximum may hang over the edge.
struct FusedPool {
  FusedPool(const StepContext& context, const Layer& pool)
      : geometry(geometry_of(context.schedule, pool)),
        output(context.matrix(pool.outputs[0])),
        run(row_kernels(context.target.isa).pool(pool_combiner(pool), DType::float32)),
        divisor(static_cast<float>(geometry.taps())) {}

  Geometry geometry;
  Matrix output;
  PoolKernel run;
  float divisor;
};

}  // namespace ingot::cpu
