#pragma once

#include "runtime/specialize.h"

namespace ingot {

/// Sizes of a graph's inputs whose plans, between them, need the code of every batch and every length. A length is a
/// free axis other than the first, in inputs that have only one. Other sizes stay as in `inputs`.
std::vector<std::vector<KnownInput>> sizes_to_warm(const Graph& graph, const std::vector<KnownInput>& inputs);

/// Some graphs fold to constants that grow with their inputs, such as an index for each element of a slice. This keeps
/// sizes that nobody has asked for from taking all the memory, judging by the first two.
class FoldedGrowth {
 public:
  void note(const std::vector<KnownInput>& inputs, const Graph& specialized);
  /// Throws `limit_exceeded` if the constants would grow by over 1 GiB.
  void check(const std::vector<KnownInput>& inputs) const;

 private:
  struct Sample {
    double elements, bytes;
  };
  std::vector<Sample> samples_;
};

}  // namespace ingot
