// The two ways of `ingot run`.
#pragma once

#include "draw.h"
#include "stream.h"

namespace ingot::cli {

struct RunOptions : Options {
  std::string save;
  ResultOptions results;
  DrawOptions draw;
  bool json = false;
  int64_t batch_size = 0;
};

/// Runs the pictures and frames of one input as they are decoded. Returns false, having run nothing, if the model
/// needs them as one batch.
bool run_stream(const RunOptions& options, const std::vector<Source>& sources, bool may_be_one_batch);

}  // namespace ingot::cli
