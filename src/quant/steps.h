// What the integers of each 8-bit activation stand for.
#pragma once

#include <optional>
#include <vector>

#include "quant/calibration.h"

namespace ingot {

struct Steps {
  float scale = 1;
  DType type = DType::int8;
  int zero_point = 0;
  /// Empty, or for each channel the share of `scale` that its own is. Integer layers take these into their weights.
  CountedVector<float> factors = {};
};

/// Whether a tensor that `own` was chosen for would lose little with `other`, which was chosen for it and more.
bool can_stand_for(const Steps& other, const Steps& own);

/// Remembers its choices, since a search asks for most of them many times.
class StepChooser {
 public:
  StepChooser(const Graph& graph, const detail::CalibrationData& data, const QuantizeOptions& options)
      : data_(data), options_(options), never_negative_(never_negative(graph)) {}

  /// Nothing if the calibration has no range for the group. `evens_dense_inputs` allows factors on what dense layers
  /// read, where they trade the activations' precision against the weights'.
  std::optional<Steps> choose(const ScaleGroup& group, const Placement& placement, bool evens_dense_inputs);

 private:
  struct Readers;

  std::optional<Steps> for_whole_tensors(const ScaleGroup& group, const Readers& readers) const;
  Steps for_each_channel(const Value& tensor, const Readers& readers, const Steps& whole) const;

  const detail::CalibrationData& data_;
  const QuantizeOptions& options_;
  std::vector<bool> never_negative_;
  std::map<std::vector<int>, std::optional<Steps>> chosen_;
};

}  // namespace ingot
