// From the options to a network, its inputs and its engine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "inputs.h"
#include "options.h"

namespace ingot::cli {

struct Model {
  /// With the outputs that `--output` asks for.
  Graph graph;
  /// What an engine file holds, as long as it computes those outputs.
  std::optional<Engine> stored;
  /// An engine file's options; the defaults for any other model.
  EngineOptions file_options;
  /// In the order of `--output`, or else the model's own.
  std::vector<std::string> output_names;
  /// The files of `--input` as they were read, and as `graph` takes them.
  std::vector<GivenInput> given;
  TensorMap inputs;
};

Model load_model(const Options& options);
/// Those of an engine file, changed as the flags say.
EngineOptions engine_options(const Model& model, const Options& options);
/// The stored engine, unless the options ask for another.
Engine build_engine(const Model& model, const Options& options);
/// Throws unless there is a tensor for every input.
void require_inputs(const Model& model);

/// The shape to plan each input for: that of its file, of `given`, or the declared one with a free batch taken as 1.
/// Other sizes may stay free.
Shapes planning_shapes(const Model& model, const Shapes& given);
/// Empty if `shapes` are all known; else a sentence that says which is not, and to give it with `flag`.
std::string unsettled_shape(const Model& model, const Shapes& shapes, std::string_view flag);

}  // namespace ingot::cli
