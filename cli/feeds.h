// From the files of `--input` to the runs that they need.
#pragma once

#include <vector>

#include "inputs.h"

namespace ingot::cli {

/// A picture's own size, and where it lies in the input.
struct Original {
  int64_t height = 0, width = 0;
  PictureArea placement;
};

/// What one run is given.
struct Feed {
  std::vector<GivenInput> given;
  TensorMap inputs;
  std::vector<Original> originals;  ///< For each picture of `picture_input`.

  /// The first input that is given pictures, or null.
  const GivenInput* picture_input() const;
};

/// One run, in which each input's pictures are its batch. But if the model leaves their size free and they cannot be
/// one batch, a run for each picture.
std::vector<Feed> make_feeds(const Graph& graph, std::vector<GivenInput> given, const Shapes& shapes,
                             const Preprocessing& how);
Feed picture_feed(const std::string& path, const Tensor& picture, const Port& port, const Preprocessing& how);
/// The input with the sizes that `--shape` settles. Importing has applied those already, but not to an engine file.
Port settled_port(const Graph& graph, const std::string& name, const Shapes& shapes);

}  // namespace ingot::cli
