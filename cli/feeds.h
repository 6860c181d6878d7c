// From the files of `--input` to the runs that they need.
#pragma once

#include <vector>

#include "inputs.h"

namespace ingot::cli {

/// What one run is given.
struct Feed {
  std::vector<GivenInput> given;
  TensorMap inputs;

  /// The first input that is given pictures, or null.
  const GivenInput* picture_input() const;
};

/// One run, in which each input's pictures are its batch. But if the model leaves their size free and they cannot be
/// one batch, a run for each picture.
std::vector<Feed> make_feeds(const Graph& graph, std::vector<GivenInput> given, const Options& options);

}  // namespace ingot::cli
