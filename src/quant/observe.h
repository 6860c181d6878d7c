// What an engine stores during a run, in the terms of the float graph that it came from.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ingot/context.h"

namespace ingot {

struct Observation {
  LayerInfo layer;
  Tensor stored;
  size_t order = 0;  ///< Its place in the run.
  /// The inputs from 1 on, and the attributes, of the Quantize that made it. Empty for a float tensor.
  std::vector<Tensor> steps;
  Attributes attributes;
  /// For a quantised tensor, the layers that read its float form instead.
  std::set<std::string> float_readers;

  /// What the stored elements stand for, in float32.
  Tensor values() const;
  /// `exact` as it would come back from being stored this way.
  Tensor rounded(const Tensor& exact) const;
};

struct ObservedRun {
  /// By the name of the float tensor. One that is stored in float and in 8 bits has two, in that order.
  std::map<std::string, std::vector<Observation>> tensors;
  TensorMap outputs;
};

ObservedRun observe(const Engine& engine, const TensorMap& inputs, const ContextOptions& options);

/// Binds `inputs`, which must be all of the engine's.
void bind_inputs(Context& context, const TensorMap& inputs);

}  // namespace ingot
